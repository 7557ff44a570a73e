"""StableHLO's containers, signatures and types, and what is refused."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
import tensorflow as tf
from jax.experimental import jax2tf
from jax_support import check, executed, expected, exported, numbered, reprinted, write
from jaxlib.mlir.dialects import stablehlo
from support import assert_same, convert, litesmith, normal, refusal, weights

X = normal(3, 40)


def layer(x):
    with jax.named_scope("hidden"):
        return jnp.take(jnp.tanh(x @ weights(40, 30)), np.int32([3, 1]), axis=1)


def written(text):
    Path("model").write_text(text)


@pytest.mark.parametrize(
    "version",
    ["0.9.0", "0.13.0", "0.14.0", "0.15.0", "1.0.0", "1.8.0", stablehlo.get_current_version()],
)
def test_bytecode_of_every_age(version):
    text = exported(layer, X).mlir_module()
    Path("model").write_bytes(stablehlo.serialize_portable_artifact_str(text, version))
    assert_same(convert()(args_0=X), expected(layer, X))


@pytest.mark.parametrize("form", ["bytecode", "located", "generic"])
def test_locations_name_the_layers(form):
    write(form, layer, X)
    assert re.search(r'tanh .* from "\S*hidden/tanh"', litesmith("opt", "model").stdout)


def test_text_as_editors_save_it():
    write("located", layer, X)
    clean, text = convert().bytes, Path("model").read_text()
    Path("model").write_bytes(
        ("\ufeff" + text.replace("  ", "\t").replace("\n", "\r\n")).rstrip().encode()
    )
    assert convert().bytes == clean


def test_resources_tuples_and_several_functions():
    blob = np.float32([1, 2, 3]).tobytes().hex()
    written(f"""
        // Written by hand.
        !row = tensor<3xf32>
        func.func @negate(%x: !row) -> !row {{
          %0 = stablehlo.negate %x : !row
          return %0 : !row
        }}
        func.func @main(%pair: tuple<!row, !row>) -> tuple<!row, tensor<f32>> {{
          %x = stablehlo.get_tuple_element %pair[1] : (tuple<!row, !row>) -> !row
          %w = stablehlo.constant dense_resource<weights> : !row
          %y = chlo.broadcast_multiply %x, %w : (!row, !row) -> !row
          %z = stablehlo.dot %x, %w : (!row, !row) -> tensor<f32>
          %both = stablehlo.tuple %y, %z : tuple<!row, tensor<f32>>
          return %both : tuple<!row, tensor<f32>>
        }}
        {{-# dialect_resources: {{ builtin: {{ weights: "0x04000000{blob}" }} }} #-}}""")
    converted, x = convert(), normal(3)
    assert_same(
        converted(args_0=-x, args_1=x),
        numbered("output", [x * np.float32([1, 2, 3]), x @ np.float32([1, 2, 3])]),
    )
    assert_same(converted("negate", args_0=x), {"output_0": -x})


def test_cholesky_and_batch_norm():
    written("""
        func.func @main(%a: tensor<2x3x3xf32>, %v: tensor<3xf32>)
            -> (tensor<2x3x3xf32>, tensor<2x3x3xf32>) {
          %0 = stablehlo.cholesky %a, lower = true : tensor<2x3x3xf32>
          %1 = "stablehlo.batch_norm_inference"(%a, %v, %v, %v, %v)
            {epsilon = 0.5 : f32, feature_index = 1 : i64}
            : (tensor<2x3x3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>)
            -> tensor<2x3x3xf32>
          return %0, %1 : tensor<2x3x3xf32>, tensor<2x3x3xf32>
        }""")
    a, v = normal(2, 3, 5) @ normal(2, 3, 5).mT, np.float32([[1], [2], [3]])
    wanted = [np.linalg.cholesky(a), (a - v) / np.sqrt(v + np.float32(0.5)) * v + v]
    assert_same(convert()(args_0=a, args_1=v[:, 0].copy()), numbered("output", wanted))


def test_quantized_types_become_integer_operators():
    stored = support.integers(-127, 127, 40, 32, dtype=np.int8)
    scales = np.float32(np.linspace(0.001, 0.002, 32))
    given, made = "!quant.uniform<i8:f32, 0.03125:-3>", "!quant.uniform<i8:f32, 0.0625:5>"
    filter = (
        f"!quant.uniform<i8<-127:127>:f32:1, {{{','.join(f'{scale:.9e}' for scale in scales)}}}>"
    )
    text = f"""
        func.func @main(%x: tensor<3x40xf32>) -> tensor<3x32xf32> {{
          %w = stablehlo.constant() {{value = dense<{stored.tolist()}> : tensor<40x32xi8>}}
            : () -> tensor<40x32x{filter}>
          %q = stablehlo.uniform_quantize %x : (tensor<3x40xf32>) -> tensor<3x40x{given}>
          %p = stablehlo.dot_general %q, %w, contracting_dims = [1] x [0]
            : (tensor<3x40x{given}>, tensor<40x32x{filter}>) -> tensor<3x32x{made}>
          %y = stablehlo.uniform_dequantize %p : (tensor<3x32x{made}>) -> tensor<3x32xf32>
          return %y : tensor<3x32xf32>
        }}"""
    wanted = np.rint(np.rint(X * 32) / 32 @ (stored * scales) * 16) / 16
    for contents in [text.encode(), stablehlo.serialize_portable_artifact_str(text, "1.0.0")]:
        Path("model").write_bytes(contents)
        converted = convert()
        assert converted.operators() == ["QUANTIZE", "FULLY_CONNECTED", "DEQUANTIZE"]
        np.testing.assert_allclose(converted(args_0=X)["output_0"], wanted, atol=0.0626)


def test_short_floats_and_narrow_integers():
    table, half = jnp.int4(support.integers(-8, 7, 40, 6)), weights(6).astype(jnp.bfloat16)
    check(lambda x: jnp.float16(x @ jnp.float32(table) + half), np.float16(X), tolerance=2e-3)


def test_a_program_for_several_platforms():
    check(layer, X, platforms=["tpu", "cpu"])


def test_xla_call_module_with_variables_and_an_open_batch():
    variable = tf.Variable(weights(40, 7))
    function = jax2tf.convert(
        lambda w, x: jax.nn.softmax(x @ w) / x.shape[0],
        polymorphic_shapes=[None, "N, 40"],
        with_gradient=False,
    )
    converted = support.check(lambda x: function(variable, x), X, open_axes=[0], tracked=[variable])
    assert {"FULLY_CONNECTED", "SOFTMAX"} <= set(converted.operators())


def test_open_sizes_can_be_fixed_but_not_against_the_program():
    write("bytecode", jnp.add, X, X, open_batch=True)
    shapes = ["--input-shape", "args_0=3,40", "--input-shape"]
    assert convert(*shapes, "args_1=3,40").operators() == ["ADD"]
    assert "does not take inputs of these shapes" in refusal(*shapes, "args_1=2,40")


def test_debugging_prints_are_dropped():
    def noisy(x):
        jax.debug.print("{}", x.sum())
        return -x

    write("lowered", noisy, X)
    assert_same(executed(X), {"output_0": -X})


def test_every_obstacle_is_named():
    write("located", lambda x: (jnp.linalg.eigvalsh(x @ x.T), jnp.linalg.svdvals(x)), X)
    message = refusal()
    assert "lapack_ssyevd" in message and "lapack_sgesdd" in message and "eigh" in message


BAD_TEXT = {
    "%0 = stablehlo.add %x, %nothing : tensor<2xf32>": (
        "%nothing is not defined\n  --> model, line 2"
    ),
    "%0 = stablehlo.negate %x : tensor<3xf32>": "f32[2] does not match f32[3]",
    "%0 = stablehlo.constant dense<[1.0, 2.0, 3.0]> : tensor<2xf32>": "do not fill",
    "%0 = stablehlo.constant dense_resource<__elided__> : tensor<2xf32>": (
        "leaves out this constant's values"
    ),
    "%0 = stablehlo.transpose %x, dims = [4] : (tensor<2xf32>) -> tensor<2xf32>": (
        "no order of the axes"
    ),
    "%0 = func.call @main(%x) : (tensor<2xf32>) -> tensor<2xf32>": "calls itself",
    "%0 = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2xf8E5M2>": (
        "f8E5M2 tensors are not supported"
    ),
}


@pytest.mark.parametrize("line", BAD_TEXT)
def test_bad_text(line):
    written(
        f"func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{\n{line}\n"
        "return %0 : tensor<2xf32> }"
    )
    assert BAD_TEXT[line] in refusal()


@pytest.mark.parametrize("form", ["bytecode", "located"])
def test_files_that_are_cut_short(form):
    write(form, layer, X)
    whole = Path("model").read_bytes()
    for length in range(
        8, whole.rfind(b"return") if form == "located" else len(whole), len(whole) // 20
    ):
        Path("model").write_bytes(whole[:length])
        assert "error" in refusal()


def test_elided_constants_are_refused():
    written(reprinted(exported(layer, X).mlir_module(), large_elements_limit=16))
    assert "save it as bytecode" in refusal()
