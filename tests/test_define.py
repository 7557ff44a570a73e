"""Ops that a user defines: from each source, in floats and in integers, and as composites."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
from define_support import EXAMPLES, ROWS, Gated, define, save_node
from flatbuffers import flexbuffers
from onnx_support import MODEL, Fed, Graph
from quantize_support import INT8, Trial, dense, product_types, tensor_types
from support import (
    ROOT,
    assert_same,
    convert,
    feed,
    integers,
    litesmith,
    normal,
    refusal,
    save,
    sqnr_db,
    trace,
)
from tflite_support import grid, new_model, operators, run

EXAMPLE = f"--define={EXAMPLES / 'ops.ir'}"
X, Y = normal(2, 3, 4), normal(2, 3, 4, seed=1)

# TensorFlow has kernels for these, and litesmith does not know them.
LEAKY = """define @LeakyReluGrad(%g: T[s...], %x: T[s...], $alpha: float) -> T[s...] {
  %positive = greater %x, 0
  %slope = mul %g, $alpha
  %y = select %positive, %g, %slope
  return %y
}"""
CLIPPED = """define @FakeQuantWithMinMaxVarsGradient(%g: f32[a,b,c], %x, %low: f32[], %high: f32[],
    $num_bits: ignored, $narrow_range: ignored) {
  %under = less %x, %low
  %over = greater %x, %high
  %outside = or %under, %over
  %inner = select %outside, 0, %g
  %lower = select %under, %g, 0
  %upper = select %over, %g, 0
  %a = sum %lower {axes = [-1, 0, 1]}
  %flat = reshape %upper, [-1, c]
  %b = sum %flat {axes = [0, 1]}
  return %inner, %a, %b
}"""


def leaky(g, x, **attributes):
    return tf.raw_ops.LeakyReluGrad(gradients=g, features=x, **attributes)


def clipped(g, x):
    return tf.raw_ops.FakeQuantWithMinMaxVarsGradient(gradients=g, inputs=x, min=-1.0, max=1.55)


def test_tensorflow_in_a_loop_and_a_function_with_open_sizes():
    def function(g, x):
        inner = tf.function(lambda g: leaky(g, x, alpha=0.4))
        step = lambda i, g: (i + 1, leaky(inner(g), g + x, alpha=0.7))  # noqa: E731
        return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, (0, g))[1]

    signature = save(function, X, Y, open_axes=[0])
    assert "--define" in refusal()
    converted = convert(define(LEAKY))
    assert "WHILE" in converted.operators()
    for rows in 2, 5:
        inputs = normal(rows, 3, 4), normal(rows, 3, 4, seed=1)
        assert_same(converted(**feed(*inputs)), signature(*map(tf.constant, inputs)))


def test_a_default_that_a_saved_model_records_comes_first():
    signature, flag = save(leaky, X, Y), define(LEAKY.replace("float)", "float = 9)"))
    assert_same(convert(flag)(**feed(X, Y)), signature(tf.constant(X), tf.constant(Y)))


def test_tensorflow_with_several_results():
    signature = save(clipped, X, Y, open_axes=[0, 2])
    assert_same(convert(define(CLIPPED))(**feed(X, Y)), signature(tf.constant(X), tf.constant(Y)))
    assert "it gives 2 results, but is used for 3" in refusal(define(CLIPPED.replace(", %b\n", "")))
    assert "it gives bool where the model has f32" in refusal(
        define(CLIPPED.replace("return %inner", "return %over"))
    )


def test_a_frozen_graph_finds_results_by_their_names():
    signature = trace(lambda g, x: tf.function(clipped)(g, x)[2], X, Y)
    Path("model").write_bytes(signature.graph.as_graph_def().SerializeToString())
    assert "name the results" in refusal(define(CLIPPED))
    names = "%inner as backprops_wrt_input, %a as backprop_wrt_min, %b as backprop_wrt_max"
    (found,) = convert(define(CLIPPED.replace("%inner, %a, %b", names)))(**feed(X, Y)).values()
    assert_same({"y0": found}, signature(tf.constant(X), tf.constant(Y)))


def test_a_tensorflow_1_variable_as_an_operand():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x0, variable = v1.placeholder(tf.float32, X.shape), v1.Variable(Y, use_resource=False)
        y0 = leaky(x0, variable, alpha=0.3)
        session.run(variable.initializer)
        v1.saved_model.simple_save(session, "model", {"x0": x0}, {"y0": y0})
        wanted = session.run(y0, {x0: X})
    assert_same(convert(define(LEAKY))(x0=X), {"y0": wanted})


def test_a_definition_replaces_a_known_op_and_takes_any_number_of_operands():
    save(lambda a, b: tf.add_n([a, b, a * b]), X, Y)
    flag = define("define @AddN(%xs...: T[s...]) { %y = maximum %xs return %y }")
    assert_same(convert(flag)(**feed(X, Y)), {"y0": np.max([X, Y, X * Y], axis=0)})


def test_tensorflow_in_int8():
    flag = define(
        "define @TanhGrad(%y, %g) { %s = square %y %d = sub 1, %s %r = mul %g, %d return %r }"
    )
    trial = Trial(lambda x: dense(tf.raw_ops.TanhGrad(y=tf.tanh(dense(x)), dy=dense(x, 2))), ROWS)
    converted = convert(flag, *INT8, "--integer-only", "--io-type=int8")
    assert "FLOAT32" not in tensor_types(converted)
    assert trial.sqnr_db(converted) > 25


def test_the_example_in_floats():
    model = Gated(open_axes=[0])
    converted = convert(EXAMPLE, "--verify", model=MODEL)
    assert_same(*model.both(converted, ROWS[:5]))
    assert (EXAMPLES / "ops.ir").read_text() in (ROOT / "docs" / "define.md").read_text()


def test_the_example_in_int8():
    model = Gated()
    converted = convert(EXAMPLE, *INT8, "--integer-only", "--io-type=int8", model=MODEL)
    assert "FLOAT32" not in tensor_types(converted)
    assert product_types(converted) == [("INT8", "INT8")] * 4
    assert model.sqnr_db(converted) > 25


def test_every_command_takes_definitions():
    model = Gated()
    convert(EXAMPLE, model=MODEL)
    assert "logistic" in litesmith("opt", MODEL, EXAMPLE).stdout
    assert "logistic" in litesmith("inspect", MODEL, EXAMPLE).stdout
    litesmith("compare", MODEL, "model.tflite", EXAMPLE, "--min-sqnr=90")
    np.save("x.npy", ROWS[:1])
    litesmith("run", MODEL, EXAMPLE, "-i", "x.npy", "-o", "y.npz")
    assert_same(*model.both(lambda **_: dict(np.load("y.npz")), ROWS[:1]))


def composites(converted):
    options = [op.builtinOptions2 for op in converted.model.subgraphs[0].operators]
    named = [each for each in options if each]
    return {each.name: flexbuffers.Loads(bytes(each.compositeAttributes)) for each in named}


@pytest.mark.parametrize("open_axes", [[], [0]])
def test_a_composite_in_floats(open_axes):
    model = Gated(rows=3, open_axes=open_axes)
    converted = convert(EXAMPLE, "--keep-composite=GatedDense", "--verify", model=MODEL)
    assert composites(converted) == {b"GatedDense": {"beta": 1.5, "axis": -1}}
    assert_same(*model.both(converted, ROWS[: 5 if open_axes else 3]))


@pytest.mark.parametrize("name", ["Swish", "GatedDense"])
def test_a_composite_in_int8(name):
    model = Gated()
    flags = f"--keep-composite={name}", "--integer-only", "--io-type=int8", "--verify"
    converted = convert(EXAMPLE, *INT8, *flags, model=MODEL)
    assert list(composites(converted)) == [name.encode()]
    assert "FLOAT32" not in tensor_types(converted)
    assert model.sqnr_db(converted) > 25


@pytest.mark.parametrize("mode", ["int16x8", "dynamic", "float16"])
def test_a_composite_in_the_other_modes(mode):
    model = Gated()
    flags = "--keep-composite=GatedDense", f"--quantize={mode}", "--calibration=data.npz"
    converted = convert(EXAMPLE, *flags, model=MODEL)
    assert list(composites(converted)) == [b"GatedDense"]
    assert model.sqnr_db(converted) > 25


def test_a_quantized_tflite_file():
    g = new_model()
    source = g.input([2, 3, 4], np.int8, quantization=grid(0.03, 5))
    result = g.output([], np.int8, quantization=grid(0.02, -100))
    options = list(flexbuffers.Dumps({"beta": 2}))
    g.op("CUSTOM", [source], [result], custom="Swish", customOptions=options)
    g.save()
    stored = integers(-128, 127, 2, 3, 4, dtype=np.int8)
    real = (stored - 5.0) * 0.03
    wanted = real / (1 + np.exp(-2 * real))
    flags = "convert", "source.tflite", EXAMPLE, "--allow-unused-definitions", "-o", "model.tflite"

    litesmith(*flags)
    assert np.abs(run("model.tflite", stored)[0] - (wanted / 0.02 - 100)).max() <= 0.501
    np.save("data.npy", np.linspace(-4, 3.7, 240, dtype=np.float32).reshape(20, 3, 4))
    litesmith(*flags, "--quantize=int8", "--calibration=data.npy", "--integer-only")
    assert "DEQUANTIZE" not in operators("model.tflite")
    assert sqnr_db(wanted, (run("model.tflite", stored)[0] + 100.0) * 0.02) > 30

    g.graph.operators[0].customOptions = list(b"a raw struct")
    g.save()
    assert "not a FlexBuffer map" in litesmith(*flags, status=1).stderr


def test_one_definition_for_several_types_ranks_and_attributes():
    flag = define("""define @"local.Mix"(%first: T[..., n], %rest...: T[..., ?], $axis: int = -1,
        $offsets: ints = [0], $negate: bool = false) {
      %all = concat %first, %rest {axis = $axis}
      %moved = add %all, $offsets
      %y = if $negate, %moved {
        on_true = (%v) { %w = neg %v return %w },
        on_false = (%v) { return %v }}
      %z = mul %y, n
      return %z
    }""")
    g, a, b = Graph(), integers(0, 9, 3), integers(0, 9, 2)
    first = g.node("local.Mix", Fed(a, [0]), Fed(b), Fed(b), negate=1)
    second = g.node("local.Mix", Fed(X), Fed(Y), axis=-2, offsets=[1, 2, 3, 4])
    onnx.save(g.model(first, second), MODEL)
    wanted = -np.concatenate([a, b, b]) * 3, (np.hstack([X, Y]) + np.float32([1, 2, 3, 4])) * 4
    assert_same(convert(flag, model=MODEL)(**g.feeds), {first: wanted[0], second: wanted[1]})


def test_a_loop_in_a_definition():
    feeds = save_node("Halve", Fed(X), times=3)
    flag = define("""define @Halve(%x, $times: int) {
      %n, %y = while 0, %x {
        condition = (%i, %v) { %more = less %i, $times return %more },
        body = (%i, %v) { %j = add %i, 1 %w = div %v, 2 return %j, %w }}
      return %y
    }""")
    assert_same(convert(flag, model=MODEL)(**feeds), {"y2": X / 8})


def test_files_as_editors_save_them():
    Gated()
    text = (EXAMPLES / "ops.ir").read_text().replace("  ", "\t").replace("\n", "\r\n").strip()
    Path("saved.ir").write_bytes(text.encode("utf-8-sig"))
    assert convert("--define=saved.ir", model=MODEL).bytes == convert(EXAMPLE, model=MODEL).bytes
    Path("saved.ir").write_bytes(text.encode("utf-16"))
    assert "not UTF-8" in refusal("--define=saved.ir", model=MODEL)
