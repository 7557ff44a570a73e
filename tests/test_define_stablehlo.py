"""Definitions that are written in StableHLO, and definitions of its custom calls."""

from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from define_support import EXAMPLES, Gated, define, save_node
from onnx_support import MODEL, Fed, Graph
from quantize_support import INT8, tensor_types
from support import ROOT, assert_same, convert, integers, litesmith, normal, refusal

SWISH = f"--define={EXAMPLES / 'swish.mlir'}"
X = normal(2, 3, 4)


def swish(x, beta):
    return x / (1 + np.exp(-beta * x))


def mlir(text):
    Path("ops.mlir").write_text(text)
    return "--define=ops.mlir"


def test_any_rank_and_open_sizes():
    g = Graph()
    first, second = g.node("local.Swish", Fed(X, [0]), beta=2.5), g.node("local.Swish", Fed(X[0]))
    onnx.save(g.model(first, second), MODEL)
    converted = convert(SWISH, model=MODEL)
    assert_same(converted(**g.feeds), {first: swish(X, 2.5), second: swish(X[0], 1)})

    text = (EXAMPLES / "swish.mlir").read_text()
    assert text in (ROOT / "docs" / "define.md").read_text()
    saved = text.replace("  ", "\t").replace("\n", "\r\n").strip()
    Path("saved.mlir").write_bytes(saved.encode("utf-8-sig"))
    assert convert("--define=saved.mlir", model=MODEL).bytes == converted.bytes


@pytest.mark.parametrize("flags", [[], ["--keep-composite=Swish"]])
def test_called_from_ir_text_in_int8(flags):
    model, text = Gated(), (EXAMPLES / "ops.ir").read_text()
    gated = define(text[text.index("define @GatedDense") :])
    converted = convert(
        gated, SWISH, *INT8, "--integer-only", "--io-type=int8", *flags, model=MODEL
    )
    assert "FLOAT32" not in tensor_types(converted)
    assert model.sqnr_db(converted) > 25


def test_wider_element_types():
    flag = mlir("""func.func @Shift(%x: tensor<?xi32>,
        %by: tensor<?xi32> {litesmith.attribute = "by"}) -> tensor<?xi32> {
      %two = stablehlo.constant dense<2> : tensor<i32>
      %a = chlo.broadcast_multiply %x, %two : (tensor<?xi32>, tensor<i32>) -> tensor<?xi32>
      %y = stablehlo.add %a, %by : tensor<?xi32>
      return %y : tensor<?xi32>
    }""")
    longs = integers(0, 9, 2, dtype=np.int64) << 40
    feeds = save_node("Shift", Fed(longs), by=[1, 1 << 35])
    assert_same(convert(flag, model=MODEL)(**feeds), {"y2": 2 * longs + [1, 1 << 35]})
    save_node("Shift", Fed(integers(0, 9, 2)), by=[1, 1 << 35])
    assert "attribute `by`: 34359738368 does not fit i32" in refusal(flag, model=MODEL)
    save_node("Shift", Fed(X[0, 0]), by=[1])
    assert "line 1): it takes i32, which cannot stand for f32" in refusal(flag, model=MODEL)
    save_node("Shift", Fed(integers(0, 9, 2, 2)), by=[1])
    assert "%arg0 must be Int[?], but is i32[2,2]" in refusal(flag, model=MODEL)


def test_bytecode_that_jax_exported():
    def function(x):
        return jax.nn.softmax(x) * 3, x.sum(axis=0)

    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("a, b"), np.float32)
    exported = jax.export.export(jax.jit(function))(like)
    Path("Spread.mlirbc").write_bytes(exported.mlir_module_serialized)
    feeds = save_node("Spread", Fed(X[0], [0]), outputs=2)
    wanted = dict(zip(["y2", "y3"], function(X[0]), strict=True))
    assert_same(convert("--define=Spread.mlirbc", model=MODEL)(**feeds), wanted)


def test_a_custom_call_that_jax_exported():
    def function(x):
        return jax.ffi.ffi_call("Swish", x)(x, beta=np.float32(0.5)) + 1

    checks = [jax.export.DisabledSafetyCheck.custom_call("Swish")]
    exported = jax.export.export(jax.jit(function), disabled_checks=checks)(X)
    Path("model").write_bytes(exported.mlir_module_serialized)
    assert "--define" in refusal()
    assert_same(convert(SWISH)(args_0=X), {"output_0": swish(X, 0.5) + 1})


def passing(name, *ops):
    """A function that applies these in turn, each on a line of its own."""
    ty = "tensor<*xf32>"
    steps = [f"%x{i + 1} = {op}(%x{i}) : ({ty}) -> {ty}\n" for i, op in enumerate(ops)]
    return (
        f"func.func {name}(%x0: {ty}) -> {ty} {{\n{''.join(steps)}return %x{len(ops)} : {ty} }}\n"
    )


def test_faults():
    save_node("F", Fed(X))
    text = define("define @G(%x) {\n%y = @F %x return %y }")
    message = refusal(mlir(passing("@F", "stablehlo.custom_call @G")), text, model=MODEL)
    assert "F calls itself: F -> G -> F\n  --> ops.ir, line 3" in message
    message = refusal(mlir(passing("@F", "call @F")), model=MODEL)
    assert "F calls itself: F -> F\n  --> ops.mlir, line 2" in message
    message = refusal(mlir(passing("@F", '"stablehlo.unheard_of"')), model=MODEL)
    assert "F (ops.mlir, line 1)" in message
    assert "unheard_of has no translation, at `node/unheard_of in line 2`" in message
    assert "ops.mlir, line 2" in refusal(mlir(passing("@F", "= =")), model=MODEL)

    levels = [passing(f"private @f{i}", *[f"call @f{i + 1}"] * 2) for i in range(60)]
    doubling = "".join([passing("@F", "call @f0"), *levels, passing("private @f60")])
    assert "it expands to over the limit" in refusal(mlir(doubling), model=MODEL)
    litesmith("opt", MODEL, mlir(passing("@F", "call @G") + passing("@G")))
