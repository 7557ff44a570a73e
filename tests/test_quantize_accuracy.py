"""Each repair on a model with the fault that it is for, measured on samples that it has not seen.

The bounds lie well above what rounding from minimum to maximum gives on these models.
"""

import numpy as np
import pytest
import tensorflow as tf
from quantize_support import DATA, INT8, Trial, conv, dense
from support import convert, normal, weights

IMAGES, ROWS = normal(80, 12, 12, 6), normal(80, 8, 64)
SIZES = np.float32(np.geomspace(0.05, 40, 16))


def uneven(activation):
    """The small channels matter as much as the large ones."""

    def network(x):
        x = activation(tf.nn.conv2d(x, weights(3, 3, 6, 16) * SIZES, 1, "SAME"))
        return conv(x, weights(1, 1, 16, 8) / SIZES[:, None])

    return network


@pytest.mark.parametrize("effort", ["fast", "balanced", "thorough"])
@pytest.mark.parametrize(
    "activation", [tf.nn.relu, tf.nn.silu, tf.nn.gelu, lambda x: x * tf.nn.relu6(x + 3) / 6]
)
def test_uneven_channels_are_evened_out(activation, effort):
    assert Trial(uneven(activation), IMAGES, unseen=16).measure(*INT8, "--effort", effort) > 22


def test_even_channels_get_no_extra_ops():
    Trial(lambda x: conv(tf.nn.silu(conv(x))), IMAGES)
    operators = convert(*INT8, "--io-type", "int8").operators()
    assert operators == ["CONV_2D", "LOGISTIC", "MUL", "CONV_2D"]


def test_a_range_ends_where_the_next_function_is_flat():
    trial = Trial(lambda x: dense(tf.tanh(dense(x) * 30)), ROWS, unseen=16)
    result = convert(*INT8)
    first = result.model.subgraphs[0].operators[result.operators().index("FULLY_CONNECTED")]
    assert result.model.subgraphs[0].tensors[first.outputs[0]].quantization.scale[0] < 10 / 255
    assert trial.sqnr_db(result) > 20


def with_outliers(x):
    """As in a transformer, a few channels are far larger than the rest after normalisation."""
    sizes = np.float32(np.where(np.arange(512) == 7, 60, 1))
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    x = (x - mean) * tf.math.rsqrt(variance + 1e-5) * sizes
    return x @ (weights(512, 128) / sizes[:, None])


def test_outliers_move_into_the_weights():
    assert Trial(with_outliers, normal(80, 8, 512), unseen=16).measure(*INT8) > 25


def test_outliers_are_spread_out_without_data():
    trial, dynamic = Trial(with_outliers, normal(80, 8, 512)), ("--quantize", "dynamic")
    assert trial.measure(*dynamic) > trial.measure(*dynamic, "--effort", "fast") + 3


def test_a_tied_table_is_turned_with_its_layer():
    def language_model(tokens):
        table = tf.constant(normal(300, 64) + 3 * normal(64))
        x = tf.gather(table, tokens)
        x *= tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-5)
        return tf.matmul(x, table, transpose_b=True)

    trial = Trial(language_model, np.arange(60, dtype=np.int32).reshape(6, 10) * 5)
    result = convert("--quantize", "dynamic")
    assert trial.sqnr_db(result) > 55 and len(result.bytes) < 300 * 64 + 20_000


def test_weights_make_up_for_each_others_rounding():
    correlated = normal(80, 8, 6) @ normal(6, 64) + normal(80, 8, 64) / 20
    trial, int4 = Trial(dense, correlated, unseen=16), ("--quantize", "weight-int4")
    assert trial.measure(*int4, *DATA) > trial.measure(*int4) + 6


def test_the_bias_takes_up_the_mean_error():
    kernel = weights(64, 32) - weights(64, 32).mean(0)
    trial, int4 = Trial(lambda x: x @ kernel, ROWS + 5, unseen=16), ("--quantize", "weight-int4")
    assert trial.measure(*int4, *DATA) > trial.measure(*int4) + 6


def test_a_channel_that_slept_through_calibration_is_not_clipped():
    def network(x):
        hidden = tf.nn.relu(x @ np.eye(64, dtype=np.float32) - 0.1)
        return dense(hidden)

    data = ROWS.copy()
    data[:64, :, 5] *= 0.05
    assert Trial(network, data, unseen=16).measure(*INT8) > 24
