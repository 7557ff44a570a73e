"""Each way to quantize, on LiteRT: modes, sources, trained ranges, loops and state."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from onnx_support import Fed, Graph, converted, expected
from quantize_support import (
    DATA,
    IMAGES,
    INT8,
    ROWS,
    Trial,
    conv,
    dense,
    operands,
    product_types,
    tensor_types,
)
from support import convert, integers, litesmith, normal, refusal, save, sqnr_db, weights

WIDE, TOKENS = normal(16, 4, 128), integers(0, 499, 16, 12)
# The types of a dense layer's input and weights, the least SQNR in dB, and bits for each weight.
MODES = {
    "float16": (("FLOAT32", "FLOAT32"), 65, 16),
    "dynamic": (("FLOAT32", "INT8"), 36, 8),
    "weight-int8": (("FLOAT32", "FLOAT32"), 39, 8),
    "weight-int4": (("FLOAT32", "INT4"), 17, 4.5),
    "int8": (("INT8", "INT8"), 30, 8),
    "int16x8": (("INT16", "INT8"), 39, 8),
}


def mode_flags(mode, with_data=False):
    return "--quantize", mode, *(DATA if with_data or mode.startswith("int") else ())


@pytest.mark.parametrize("source", ["saved_model", "tflite", "keras", "onnx"])
@pytest.mark.parametrize("mode", MODES)
def test_every_mode_from_every_source(mode, source):
    types, least_db, bits = MODES[mode]
    first, second = weights(128, 256), weights(256, 128)
    wanted, name = np.maximum(WIDE @ first, 0) @ second, "x0"
    np.savez("data.npz", WIDE)
    if source == "keras":
        dense_layers = [keras.layers.Dense(256, "relu"), keras.layers.Dense(128)]
        model = keras.Sequential([keras.Input([4, 128], name=name), *dense_layers])
        model.set_weights([first, np.zeros(256), second, np.zeros(128)])
        model.save("model.keras")
        result = convert(*mode_flags(mode), model="model.keras")
    elif source == "onnx":
        g, name = Graph(), "x1"
        result = converted(
            g.model(g.MatMul(g.Relu(g.MatMul(Fed(WIDE[:1]), first)), second)), *mode_flags(mode)
        )
    else:
        save(lambda x: tf.nn.relu(x @ first) @ second, WIDE[:1])
        convert(output="float.tflite")
        result = convert(*mode_flags(mode), model="float.tflite" if source == "tflite" else "model")
    found = [next(iter(result(**{name: row[None]}).values()))[0] for row in WIDE]
    assert sqnr_db(wanted, found) > least_db
    assert product_types(result) == [types] * 2
    assert len(result.bytes) < (first.size + second.size) * bits / 8 + 20_000


def language_model(tokens):
    table = tf.constant(normal(500, 128))
    hidden = tf.tanh(dense(tf.gather(table, tokens), width=128))
    return tf.matmul(hidden, table, transpose_b=True)


@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize("mode", ["dynamic", "weight-int8", "weight-int4"])
def test_a_tied_table_is_stored_once(mode, with_data):
    (_, least_db, bits), trial = MODES[mode], Trial(language_model, TOKENS)
    result = convert(*mode_flags(mode, with_data))
    assert trial.sqnr_db(result) > least_db - 3
    assert len(result.bytes) < (500 + 128) * 128 * bits / 8 + 22_000


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_on_every_kind_of_convolution(mode):
    def network(x):
        x = tf.nn.relu(conv(x, weights(3, 3, 6, 128)))
        x = conv(
            tf.nn.depthwise_conv2d(x, normal(3, 3, 128, 1), [1] * 4, "SAME"), weights(1, 1, 128, 32)
        )
        return tf.nn.conv2d_transpose(x, weights(3, 3, 4, 32), [1, 16, 16, 4], 2)

    assert Trial(network, IMAGES).measure(*mode_flags(mode)) > MODES[mode][1] - 3


@pytest.mark.parametrize("mode", ["int8", "int16x8", "weight-int4"])
def test_the_bytes_do_not_depend_on_the_threads(mode):
    Trial(lambda x: dense(tf.reshape(tf.nn.silu(conv(tf.nn.silu(conv(x)))), [1, -1])), IMAGES)
    assert len({convert(*mode_flags(mode, True), "--threads", n).bytes for n in (1, 2, 5)}) == 1


def test_weights_beyond_half_floats_stay_whole():
    trial = Trial(lambda x: x @ (weights(40, 32) * 1e7), ROWS)
    assert trial.measure("--quantize", "float16") > 100


def test_a_model_with_nothing_to_quantize_is_named():
    save(lambda x: tf.sin(x) @ weights(40, 4), ROWS[:1])
    warned = litesmith("convert", "model", "-o", "m.tflite", "--quantize", "dynamic").stderr
    assert warned.startswith("warning: dynamic changes nothing in this model")


def normalised(x):
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-3)


@pytest.mark.parametrize(("mode", "io_type"), [("int8", "int8"), ("int16x8", "int16")])
def test_integer_only_leaves_no_floats(mode, io_type):
    trial = Trial(lambda x: tf.nn.softmax(dense(normalised(dense(x)), 2)), ROWS)
    result = convert(*mode_flags(mode), "--integer-only", "--io-type", io_type)
    assert "FLOAT32" not in tensor_types(result)
    assert trial.sqnr_db(result) > 22


def test_integer_only_names_what_has_no_integer_kernel():
    Trial(lambda x: dense(tf.atan2(dense(x), 2.0, name="angle")), ROWS)
    message = refusal(*INT8, "--integer-only")
    assert "has no integer form" in message and "angle" in message


def test_an_input_range_replaces_the_measured_one():
    Trial(conv, IMAGES / 8)
    result = convert(*INT8, "--io-type", "uint8", "--input-range", "x0=-1,254/255")
    scale, zero = result.interpreter.get_input_details()[0]["quantization"]
    assert (scale, zero) == (pytest.approx(509 / 255**2), 128)
    assert "no float input `image`" in refusal(*INT8, "--input-range", "image=0,1")


@pytest.mark.parametrize("with_data", [False, True])
def test_trained_ranges_are_kept_exactly(with_data):
    fake = tf.quantization.fake_quant_with_min_max_args

    def trained(x):
        kernel = fake(weights(40, 32), -0.635, 0.635, narrow_range=True)
        return fake(tf.nn.relu(fake(x, -2.56, 2.54) @ kernel + normal(32) / 4), 0, 5.1)

    trial = Trial(trained, ROWS)
    result = convert(*INT8[: 4 if with_data else 2], "--io-type", "int8")
    assert result.operators() == ["FULLY_CONNECTED"]
    scales = [tensor.quantization.scale[0] for tensor in operands(result)[0][:2]]
    assert scales == pytest.approx([0.02, 0.005])
    assert result.interpreter.get_output_details()[0]["quantization"] == (pytest.approx(0.02), -128)
    assert trial.sqnr_db(result) > 50


def test_onnx_roundings_around_a_layer_become_an_integer_layer():
    g, stored = Graph(), integers(-127, 127, 8, 6, 3, 3, dtype=np.int8)

    def rounded(x, scale, zero):
        return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)

    kernel = g.DequantizeLinear(stored, np.float32(np.arange(1, 9) / 4096), axis=0)
    x = rounded(Fed(IMAGES[:1].transpose(0, 3, 1, 2)), 0.03, np.uint8(120))
    model = g.model(rounded(g.Relu(g.Conv(x, kernel)), 0.01, np.uint8(0)))
    result = converted(model)
    assert product_types(result) == [("INT8", "INT8")]
    assert list(operands(result)[0][1].quantization.scale * 4096) == list(range(1, 9))
    for name, wanted in expected(model, g.feeds).items():
        np.testing.assert_allclose(result(**g.feeds)[name], wanted, atol=0.0101)


@pytest.mark.parametrize("flags", [(), ("--integer-only", "--io-type", "int8")])
def test_layers_inside_a_loop_are_calibrated(flags):
    def repeated(x, trips):
        def step(trip, state):
            return trip + 1, tf.tanh(dense(state, width=40))

        return tf.while_loop(lambda trip, _: trip < trips[0], step, (0, x))[1]

    trial, result = Trial(repeated, ROWS, integers(1, 4, 16)), convert(*INT8, *flags)
    assert "WHILE" in result.operators() and product_types(result) == [("INT8", "INT8")]
    assert ("FLOAT32" in tensor_types(result)) == (not flags)
    assert trial.sqnr_db(result) > 26


@pytest.mark.parametrize("flags", [(), ("--integer-only", "--io-type", "int8")])
def test_state_is_calibrated_over_calls_in_a_row(flags):
    state = tf.Variable(tf.zeros([1, 32]))

    def accumulate(x):
        return dense(state.assign(state * 0.9 + tf.nn.relu(dense(x))), 2)

    signature = save(accumulate, ROWS[:1], tracked=[state])
    np.savez("data.npz", x0=ROWS)
    result = convert(*INT8, *flags)
    wanted = [signature(tf.constant(row[None]))["y0"] for row in ROWS]
    assert sqnr_db(wanted, [result(x0=row[None])["y0"] for row in ROWS]) > 28
    assert product_types(result) == [("INT8", "INT8")] * 2
    assert ("FLOAT32" in tensor_types(result)) == (not flags)
