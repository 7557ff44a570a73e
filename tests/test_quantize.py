"""int8 models on LiteRT."""

import numpy as np
import pytest
import tensorflow as tf
from quantize_support import IMAGES, INT8, ROWS, Trial, conv, dense, product_types
from support import convert, integers, normal, save, sqnr_db, weights


def attention(x, keep):
    x = tf.reshape(x, [1, 5, 8])
    scores = tf.matmul(x, x, transpose_b=True) / 3 - 1e9 * (1 - keep[:, None])
    return tf.nn.softmax(scores) @ x


# Each is a function, the least SQNR of any output in dB, and calibration data.
CASES = {
    "conv_relu_pool": (lambda x: tf.nn.avg_pool2d(tf.nn.relu(conv(x)), 2, 2, "SAME"), 35, IMAGES),
    "uneven_channels": (
        lambda x: conv(x, weights(3, 3, 6, 8) * np.float32(1e-3 ** np.arange(8))),
        33,
        IMAGES,
    ),
    "depthwise": (
        lambda x: tf.nn.depthwise_conv2d(x, normal(3, 3, 6, 2), [1] * 4, "SAME"),
        30,
        IMAGES,
    ),
    "transposed": (
        lambda x: tf.nn.conv2d_transpose(x, weights(3, 3, 4, 6), [1, 16, 16, 4], 2),
        30,
        IMAGES,
    ),
    "gates": (lambda x: [tf.nn.silu(y := conv(x)), tf.tanh(y) + y, tf.nn.gelu(y)], 26, IMAGES),
    "zero_kernel": (lambda x: conv(x, np.zeros([3, 3, 6, 8], np.float32)), 40, IMAGES),
    "bias_beyond_int32": (lambda x: x @ (weights(40, 32) * 1e-7) + normal(32) * 300, 40, ROWS),
    "cancelling_layer": (lambda x: [x[:, :2] @ [[1e4], [0.0]] * 0 + 1e-4, x], 30, ROWS),
    "joined_branch_is_reused": (
        lambda x: [tf.concat([small := dense(x) / 99, dense(x, 2) * 50], 1), dense(small * 99)],
        28,
        ROWS,
    ),
    "padding_beyond_the_range": (
        lambda x: tf.pad(tf.tanh(x), [[0, 0], [2, 2]], constant_values=3.0),
        33,
        ROWS,
    ),
    "shared_kernel": (lambda x: [dense(x), dense(tf.tanh(x) / 50)], 30, ROWS),
    "float_island": (lambda x: dense(tf.sqrt(tf.abs(dense(x)) + 1)), 30, ROWS),
    "lookup": (lambda i: dense(tf.gather(normal(50, 24), i)), 30, integers(0, 49, 16, 5)),
    "masked_attention": (attention, 28, ROWS, np.float32(integers(0, 1, 16, 5) | [1, 0, 0, 0, 0])),
    "edges": (lambda x: [x, tf.constant(normal(1, 30)), dense(x)], 30, ROWS),
}


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("io_type", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("name", CASES)
def test_int8_stays_close(name, io_type, effort):
    function, least_db, *data = CASES[name]
    trial, converted = (
        Trial(function, *data),
        convert(*INT8, "--io-type", io_type, "--effort", effort),
    )
    for edge in converted.interpreter.get_output_details():
        assert edge["dtype"] == np.dtype(io_type)
    assert trial.sqnr_db(converted) > least_db
    assert all("FLOAT32" not in types for types in product_types(converted))


@pytest.mark.parametrize("name", CASES)
def test_int16x8_stays_closer(name):
    function, least_db, *data = CASES[name]
    assert Trial(function, *data).measure("--quantize", "int16x8", *INT8[2:]) > least_db + 3


def test_a_concatenation_needs_no_requantizing():
    save(lambda x: tf.concat([tf.nn.relu(dense(x)), dense(x, 2) * 3], 1), ROWS[:1])
    np.savez("data.npz", x0=ROWS)
    operators = convert(*INT8, "--io-type", "int8").operators()
    assert operators == ["FULLY_CONNECTED", "FULLY_CONNECTED", "CONCATENATION"]


def test_table_rows_that_calibration_missed_are_not_clipped():
    table = normal(20, 8) * np.float32([[1]] * 19 + [[5]])
    save(lambda i: tf.gather(table, i), np.int32([0]))
    np.savez("data.npz", x0=np.arange(4))
    assert sqnr_db(table[19:], convert(*INT8)(x0=np.int32([19]))["y0"]) > 35


def test_scores_keep_their_precision_beside_pixel_coordinates():
    def head(x):
        boxes, scores = (
            tf.sigmoid(tf.nn.conv2d(x, weights(1, 1, 6, n), 1, "SAME")) for n in (4, 3)
        )
        return tf.reshape(tf.concat([640 * boxes, scores], -1), [-1, 7])

    save(head, IMAGES[:1])
    np.savez("data.npz", x0=IMAGES)
    assert sqnr_db(head(IMAGES[:1])[:, 4:], convert(*INT8)(x0=IMAGES[:1])["y0"][:, 4:]) > 30
