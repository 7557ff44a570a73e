"""The forms that are chosen for XNNPACK: that it takes them, and that they compute the same."""

import numpy as np
import pytest
import tensorflow as tf
from quantize_support import INT8, Trial, conv, dense, operands, tensor_types
from support import check, convert, normal, weights

PHOTOS, MAPS = normal(16, 32, 32, 3), normal(16, 16, 16, 8)
BORDER = [[0, 0], [1, 1], [1, 1], [0, 0]]


def depthwise(x, size, stride=1, padding="SAME"):
    kernel = normal(*size, x.shape[3], 1) / 7
    return tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], padding)


def first_layer(size, stride, padding):
    return lambda x: tf.nn.conv2d(x, weights(size, size, 3, 8), stride, padding)


def upsampling(size, side, padding):
    kernel = weights(size, size, 4, 8)
    return lambda x: tf.nn.relu(
        tf.nn.conv2d_transpose(conv(x), kernel, [1, side, side, 4], 2, padding) + normal(4)
    )


def end_of_stage(x):
    x = tf.nn.relu(x + conv(tf.nn.relu(conv(x)), weights(1, 1, 8, 8)))
    return sum(tf.nn.conv2d(x, weights(1, 1, 8, 8, seed=n), 2, "VALID") for n in (2, 3))


def attention(x):
    x = tf.reshape(x, [1, 64, 32])
    query, key, value = tf.split(dense(x, width=48) + 0.5, 3, 2)
    return dense(tf.nn.softmax(tf.matmul(query, key, transpose_b=True) / 8) @ value)


def hard_swish(x):
    return x * tf.nn.relu6(x + 3) * (1 / 6)


def prelu(x):
    return tf.nn.relu(x) - np.float32(np.linspace(0.1, 0.4, 8)) * tf.nn.relu(-x)


def mirrored(mode):
    return lambda x: conv(tf.pad(conv(x), [[0, 0], [1, 2], [3, 3], [0, 0]], mode))


# Each is a function and its data.
CASES = {
    "large_depthwise": (lambda x: tf.nn.relu6(depthwise(x, (7, 7))), MAPS),
    "strided_depthwise": (lambda x: depthwise(x, (7, 9), 2), MAPS),
    "unpadded_depthwise": (lambda x: depthwise(x, (7, 7), 1, "VALID"), MAPS),
    "end_of_stage": (end_of_stage, MAPS),
    "stem_3": (first_layer(3, 2, "SAME"), PHOTOS),
    "stem_5": (first_layer(5, 2, "SAME"), PHOTOS),
    "stem_7": (first_layer(7, 2, "VALID"), PHOTOS),
    "padded_stem": (lambda x: first_layer(3, 2, "VALID")(tf.pad(x, BORDER)), PHOTOS),
    "padded_pool": (lambda x: tf.nn.max_pool2d(tf.pad(conv(x), BORDER), 3, 2, "VALID"), PHOTOS),
    "patches": (first_layer(4, 4, "VALID"), PHOTOS),
    "mean_pixel": (lambda x: conv((x - normal(3)) * [0.5, 1.0, 2.0]), PHOTOS),
    "upsampling_2": (upsampling(2, 32, "SAME"), MAPS),
    "upsampling_4": (upsampling(4, 32, "SAME"), MAPS),
    "unpadded_upsampling": (upsampling(4, 34, "VALID"), MAPS),
    "reflected": (mirrored("REFLECT"), MAPS),
    "symmetric": (mirrored("SYMMETRIC"), MAPS),
    "attention": (attention, MAPS),
    "product_with_fixed_grid": (lambda x: dense(x[0] @ tf.sigmoid(dense(x[0, :, :8]))), MAPS),
    "hard_swish": (lambda x: conv(hard_swish(conv(x))), MAPS),
    "gelu": (lambda x: dense(tf.nn.gelu(dense(x))), MAPS),
    "prelu": (lambda x: conv(prelu(conv(x))), MAPS),
    "average_pool": (lambda x: conv(tf.nn.avg_pool2d(conv(x), 3, 1, "SAME")), MAPS),
}


def is_delegated_whole(converted):
    """Whether one call of XNNPACK goes from the model's inputs to its outputs."""
    interpreter = converted.interpreter
    interpreter.allocate_tensors()
    calls = [op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE"]
    inputs = {edge["index"] for edge in interpreter.get_input_details()}
    outputs = {edge["index"] for edge in interpreter.get_output_details()}
    return len(calls) == 1 and inputs <= {*calls[0]["inputs"]} and outputs == {*calls[0]["outputs"]}


@pytest.mark.parametrize("name", CASES)
def test_floats(name):
    function, data = CASES[name]
    assert is_delegated_whole(check(function, data[:1]))


@pytest.mark.parametrize("name", CASES)
def test_int8(name):
    trial, converted = Trial(*CASES[name]), convert(*INT8)
    assert trial.sqnr_db(converted) > 26
    assert is_delegated_whole(converted)
    for _, kernel, _ in operands(converted, ["DEPTHWISE_CONV_2D"]):
        assert kernel.shape[1] * kernel.shape[2] <= 25


@pytest.mark.parametrize("name", CASES)
def test_integer_only_takes_no_detour_through_floats(name):
    trial = Trial(*CASES[name])
    converted = convert(*INT8, "--integer-only", "--io-type", "int8")
    assert trial.sqnr_db(converted) > 20
    assert "FLOAT32" not in tensor_types(converted)


@pytest.mark.parametrize("mode", ["float16", "dynamic", "weight-int8"])
@pytest.mark.parametrize("name", ["large_depthwise", "end_of_stage", "upsampling_4", "mean_pixel"])
def test_modes_without_ranges(name, mode):
    assert Trial(*CASES[name]).measure("--quantize", mode) > 30


@pytest.mark.parametrize("name", ["large_depthwise", "unpadded_depthwise", "end_of_stage"])
def test_open_sizes(name):
    check(CASES[name][0], normal(2, 15, 18, 8), open_axes=(0, 1, 2))


@pytest.mark.parametrize("name", ["large_depthwise", "end_of_stage"])
def test_saved_statistics_cover_the_new_tensors(name):
    trial = Trial(*CASES[name])
    convert(*INT8, "--save-statistics", "ranges.json")
    assert trial.measure("--quantize", "int8", "--statistics", "ranges.json") > 26
