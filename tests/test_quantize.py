"""int8 models on LiteRT, and the forms that calibration data comes in."""

import numpy as np
import pytest
import tensorflow as tf
from support import convert, feed, integers, litesmith, normal, refusal, save, sqnr_db, weights

INT8 = "--quantize", "int8", "--calibration", "data.npz"
IMAGES, ROWS = normal(16, 8, 8, 6), normal(16, 40)


def conv(x, kernel=None):
    kernel = weights(3, 3, x.shape[3], 8) if kernel is None else kernel
    return tf.nn.conv2d(x, kernel, 1, "SAME") + normal(8)


def dense(x, seed=1):
    return x @ weights(x.shape[-1], 32, seed=seed) + normal(32) / 4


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


@pytest.mark.parametrize("io_type", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("name", CASES)
def test_int8_stays_close(name, io_type):
    function, least_db, *data = CASES[name]
    signature = save(function, *(rows[:1] for rows in data))
    np.savez("data.npz", **feed(*data))
    converted = convert(*INT8, "--io-type", io_type)
    for edge in converted.interpreter.get_output_details():
        assert edge["dtype"] == np.dtype(io_type)
    samples = [[rows[index : index + 1] for rows in data] for index in range(4)]
    found = [converted(**feed(*sample)) for sample in samples]
    expected = [signature(*map(tf.constant, sample)) for sample in samples]
    for output in found[0]:
        assert sqnr_db([y[output] for y in expected], [y[output] for y in found]) > least_db
    large = [t for t in converted.interpreter.get_tensor_details() if np.prod(t["shape"]) > 400]
    assert all(tensor["dtype"] != np.float32 for tensor in large) or io_type == "float32"


def test_a_concatenation_needs_no_requantizing():
    save(lambda x: tf.concat([dense(x), dense(x, 2) * 3], 1), ROWS[:1])
    np.savez("data.npz", x0=ROWS)
    operators = convert(*INT8, "--io-type", "int8").operators()
    assert operators == ["FULLY_CONNECTED", "FULLY_CONNECTED", "CONCATENATION"]


def test_table_rows_that_calibration_missed_are_not_clipped():
    table = normal(20, 8) * np.float32([[1]] * 19 + [[5]])
    save(lambda i: tf.gather(table, i), np.int32([0]))
    np.savez("data.npz", x0=np.arange(4))
    assert sqnr_db(table[19:], convert(*INT8)(x0=np.int32([19]))["y0"]) > 35


@pytest.mark.parametrize("batch", [1, 3, None])
def test_any_form_of_the_data_gives_the_same_model(batch):
    pixels = integers(0, 255, 7, 8, 8, 6, dtype=np.float32)
    save(conv, pixels[: batch or 1], open_axes=[] if batch else [0])
    np.savez("data.npz", x0=pixels)
    expected = convert(*INT8).bytes
    forms = [pixels.astype(dtype) for dtype in (np.uint8, np.float64, ">f4", np.float16)]
    for form in (*forms, np.asfortranarray(pixels), pixels[::-1]):
        np.savez_compressed("data.npz", form)
        assert convert(*INT8).bytes == expected
    np.save("data.npy", pixels if batch == 3 else pixels[:, None])
    assert convert(*INT8[:3], "data.npy").bytes == expected


def test_the_summary_shows_ranges_and_float_ops():
    save(lambda x: tf.sin(dense(x)), ROWS[:1])
    np.savez("data.npz", x0=np.clip(ROWS, -1.5, 2))
    lines = litesmith("convert", "model", "-o", "m.tflite", *INT8, "--effort", "fast").stderr
    assert lines.endswith("  input    x0: -1.5 to 2.0 in 16 samples\n  float    1 sin\n")
    np.savez("data.npz", x0=ROWS * 0)
    warned = litesmith("convert", "model", "-o", "m.tflite", *INT8, "--quiet").stderr
    assert warned.startswith("warning: the calibration data for `x0` is 0 throughout")


def test_bad_data_is_named():
    save(conv, IMAGES[:1])
    np.savez("data.npz", x0=IMAGES.transpose(0, 3, 1, 2))
    assert refusal(*INT8) == (
        "error: cannot calibrate: the samples' shape does not match the model\n"
        "  --> data.npz, array `x0`\n"
        "   = note: input `x0` takes f32[1,8,8,6], and the array, with a sample per row,"
        " is f32[16,6,8,8]\n"
        "   = help: the samples look channels-first; move the channels to the last axis\n"
    )
    np.savez("data.npz", x0=np.where(np.arange(16)[:, None, None, None] >= 5, np.nan, IMAGES))
    assert refusal(*INT8) == (
        "error: cannot calibrate: a sample has a NaN or an infinity\n"
        "  --> data.npz, array `x0`, sample 5\n"
    )
    np.savez("data.npz", x0=IMAGES[:0])
    assert "the array is empty" in refusal(*INT8)
    np.savez("data.npz", images=IMAGES, labels=np.arange(16))
    assert "no array for input `x0`" in refusal(*INT8)
    assert "int8 needs calibration data" in refusal(*INT8[:2])
    assert "only used to quantize" in refusal(*INT8[2:])


def test_scores_keep_their_precision_beside_pixel_coordinates():
    def head(x):
        boxes, scores = (
            tf.sigmoid(tf.nn.conv2d(x, weights(1, 1, 6, n), 1, "SAME")) for n in (4, 3)
        )
        return tf.reshape(tf.concat([640 * boxes, scores], -1), [-1, 7])

    save(head, IMAGES[:1])
    np.savez("data.npz", x0=IMAGES)
    assert sqnr_db(head(IMAGES[:1])[:, 4:], convert(*INT8)(x0=IMAGES[:1])["y0"][:, 4:]) > 30
