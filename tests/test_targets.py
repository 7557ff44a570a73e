"""Models that are fitted to a device run whole on its real back end, with the right results."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from support import (
    assert_same,
    convert,
    feed,
    integers,
    litesmith,
    normal,
    refusal,
    save,
    sqnr_db,
    weights,
)
from target_support import compile_for_gpu, inspection, left_by_vela, on_gpu, on_micro
from test_graphs import random_graph

IMAGES, ROWS, IDS = normal(2, 6, 8, 4), normal(3, 5), integers(0, 2, 3, 2)
BORDER = [[0, 0], [1, 0], [1, 2], [0, 0]]
INT8 = ("--quantize", "int8", "--io-type", "int8", "--calibration", "data.npz")
BACK_ENDS = {"gpu": on_gpu, "micro": on_micro}


def misread_by_the_gpu(x):
    layer, scaled = tf.nn.conv2d(x, weights(1, 1, 4, 4), 1, "VALID"), x * weights(4)
    return [
        tf.nn.conv2d(tf.pad(x, BORDER, constant_values=0.7), weights(2, 2, 4, 3), 1, "VALID"),
        tf.nn.avg_pool(tf.pad(x * 2, BORDER), 2, 1, "VALID"),
        tf.nn.relu(tf.nn.conv2d_transpose(x, weights(3, 3, 5, 4), [2, 12, 16, 5], 2, "SAME")),
        tf.nn.leaky_relu(x, -0.4),
        tf.nn.leaky_relu(x, 1.5),
        tf.pad(x, [[1, 0], [0, 0], [0, 0], [1, 1]]),
        tf.reduce_sum(tf.math.log(x[..., :3] ** 2), 3),
        tf.math.rsqrt(x[..., :1] ** 2) @ weights(1, 2) + (x[..., :3] / x[..., 1:]) @ weights(3, 2),
        tf.nn.depthwise_conv2d(x, weights(1, 1, 4, 2), [1] * 4, "SAME") + tf.minimum(x, x)[..., :1],
        scaled,
        tf.nn.conv2d(tf.pad(scaled, BORDER), weights(3, 2, 4, 2), 1, "SAME"),
        layer,
        tf.nn.relu(layer * weights(4)),
    ]


def high_ranks(x):
    blocks = tf.reshape(x, [2, 3, 2, 4, 2, 4])
    results = [
        tf.transpose(blocks, [0, 4, 1, 5, 3, 2]),
        tf.reduce_mean(blocks, [1, 3, 4]),
        tf.nn.softmax(blocks * weights(3, 1, 4, 1, 1)),
        tf.concat([blocks, blocks[:, :, :1]], 2),
        tf.tile(blocks, [1, 1, 3, 1, 1, 2]),
        tf.gather(blocks, [[3, 0], [1, 1]], axis=3),
        tf.cumsum(blocks, 3),
    ]
    return [tf.reshape(result, [2, -1]) for result in results]


def arithmetic(x, ids):
    return [
        tf.nn.log_softmax(x) + tf.nn.gelu(x) + tf.nn.l2_normalize(x, 1) + tf.sign(x),
        x**5 + tf.abs(x) ** weights(5) + x ** tf.cast(ids[:, :1], tf.float32),
        tf.atan2(x, weights(3, 5)) + tf.atan2(x, -0.0),
        1.7**x + x * weights(3, 5) + weights(3, 1) + x / tf.reduce_sum(x * x),
        tf.reduce_prod(x, 1),
        tf.cumsum(x, 1, exclusive=True, reverse=True),
        tf.cast(tf.reduce_any(x > 1, 1), tf.float32),
        tf.matmul(weights(2, 4, 3), x[None] * weights(2, 1, 1)),
        tf.matmul(x, x, transpose_b=True),
        (ids - 5) // 3 + (ids - 5) % 3,
    ]


def indexing(x, ids):
    return [
        x[::-2, 1:],
        tf.pad(x, [[1, 2], [0, 1]], "SYMMETRIC"),
        tf.broadcast_to(x, [2, 3, 5]),
        tf.gather(x, ids, batch_dims=1) + tf.gather_nd(x, ids)[:, None],
        tf.one_hot(ids, 4, 2.0, 0.5, axis=1),
        tf.where([True, False, True, True, False], x, tf.math.log(x * x))
        + tf.where(x[0] > 0, x, 2),
        tf.concat([x * scale for scale in range(2, 15)], 0),
        tf.argmin(x, 1, tf.int32),
        *tf.math.top_k(tf.round(x), 4),
    ]


def check_on(target, function, *inputs, open_axes=()):
    expected = save(function, *inputs, open_axes=open_axes)(*map(tf.constant, inputs))
    assert_same(convert("--target", target)(**feed(*inputs)), expected, 1e-4)
    assert inspection("model.tflite", target)["placement"]["whole"]
    assert_same(BACK_ENDS[target]("model.tflite", feed(*inputs)), expected, 1e-3)


@pytest.mark.parametrize("target", BACK_ENDS)
@pytest.mark.parametrize("function", [misread_by_the_gpu, high_ranks, arithmetic, indexing])
def test_ops(function, target):
    check_on(target, function, *([ROWS, IDS] if function in (arithmetic, indexing) else [IMAGES]))


@pytest.mark.parametrize("target", BACK_ENDS)
@pytest.mark.parametrize("seed", range(8))
def test_random_graph(seed, target):
    check_on(target, random_graph(seed), normal(1, 5, 5, 4), open_axes=[0] * (seed % 2))


def test_what_the_gpu_cannot_take_is_named_or_left_to_the_cpu():
    def function(x):
        with tf.name_scope("head"):
            return tf.nn.log_softmax(x @ weights(5, 4)), tf.argmax(x, 1)

    signature = save(function, ROWS)
    message = refusal("--target", "gpu")
    assert "on i64" in message and "head/ArgMax" in message and "`--target gpu,cpu`" in message

    summary = litesmith("convert", "model", "-o", "both.tflite", "--target", "gpu,cpu").stderr
    assert "1 on cpu" in summary and "gpu has no kernel for arg_max with 64-bit" in summary
    both = convert("--target", "gpu,cpu")
    assert_same(both(x0=ROWS), signature(tf.constant(ROWS)))
    assert "LOG_SOFTMAX" not in both.operators()
    either = HardwareAccelerator.GPU | HardwareAccelerator.CPU
    assert compile_for_gpu("both.tflite", either).get_signature_list()

    convert(output="plain.tflite")
    placed = inspection("plain.tflite", "gpu")["placement"]["ops"]
    assert {op["op"] for op in placed if op["device"] == "cpu"} == {"log_softmax", "arg_max"}


def test_an_op_stays_on_the_cpu_where_moving_it_costs_more():
    save(lambda x: tf.nn.log_softmax(x), ROWS)
    kernel = 'ops = ["reduce_max", "sum", "sub", "exp", "log"]\ntypes = ["f32"]'
    for handover, stays in [(1, True), (10**6, False)]:
        costs = f"[costs]\nop = 1000\nhandover = {handover}"
        Path("npu.toml").write_text(f'version = 1\nname = "npu"\n{costs}\n[[kernel]]\n{kernel}')
        assert ("LOG_SOFTMAX" in convert("--target", "npu.toml,cpu").operators()) == stays


def test_a_time_says_whose_costs_it_rests_on():
    save(lambda x: tf.exp(x), ROWS)
    device = 'version = 1\nname = "npu"\n[costs]\nmeasured = true\n[[kernel]]\nops = ["exp"]'
    Path("npu.toml").write_text(device + '\ntypes = ["f32"]')
    bases = {"cpu": "costs measured on one x86", "gpu": "estimated", "npu.toml": "measured costs"}
    for target, basis in bases.items():
        assert f"from {basis}" in litesmith("inspect", "model", "--target", target).stdout


def test_ethos_u():
    def function(x):
        y = tf.nn.elu(tf.nn.conv2d(x, weights(3, 3, 4, 8) / 6, 1, "SAME"))
        centred = y - tf.reduce_mean(y, -1, True)
        y = centred * tf.math.rsqrt(tf.reduce_mean(centred**2, -1, True) + 0.1)
        return tf.nn.depth_to_space(y, 2)[:, ::-1] / weights(2)

    expected = save(function, IMAGES)(tf.constant(IMAGES))
    np.savez("data.npz", x0=normal(32, 6, 8, 4))
    assert "--quantize int8 --io-type int8" in refusal("--target", "ethos-u")
    assert sqnr_db(expected["y0"], convert("--target", "ethos-u", *INT8)(x0=IMAGES)["y0"]) > 20
    convert(*INT8, output="plain.tflite")
    for path, whole in [("model.tflite", True), ("plain.tflite", False)]:
        assert inspection(path, "ethos-u")["placement"]["whole"] == whole
        assert (left_by_vela(path) == 0) == whole


def test_micro_refuses_weights_that_it_would_misread():
    save(lambda x: x @ weights(64, 64), normal(2, 64))
    assert "several scales" in refusal("--target", "micro", "--quantize", "dynamic")


def test_old_runtimes():
    x = normal(2, 3, 64)
    expected = save(lambda x: tf.nn.gelu(x @ weights(64, 64)), x)(tf.constant(x))["y0"]
    for release, lacks in [("2.14.1", {"FULLY_CONNECTED"}), ("2.8", {"FULLY_CONNECTED", "GELU"})]:
        model = convert("--runtime-version", release, "--quantize", "dynamic")
        assert "CONV_2D" in model.operators() and not lacks & set(model.operators())
        assert sqnr_db(expected, model(x0=x)["y0"]) > 35
        oldest = inspection("model.tflite", "cpu")["oldest_runtime"]
        assert int(oldest.split(".")[1]) <= int(release.split(".")[1])
    assert "before release" in refusal("--runtime-version", "2.14", "--quantize", "weight-int4")
    litesmith("convert", "model", "-o", "x.tflite", "--runtime-version", "new", status=2)


NPU = 'version = 1\nname = "npu"\n\n[[kernel]]\nops = ["exp"]\ntypes = ["f32"]\n'


def test_a_target_file_from_a_windows_editor():
    save(tf.exp, ROWS)
    Path("npu.toml").write_bytes(b"\xef\xbb\xbf" + NPU.replace("\n", "\r\n").encode())
    assert convert("--target", "npu.toml").operators() == ["EXP"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NPU.replace("version = 1", "version = 2"), "version 1"),
        (NPU.replace('"exp"', '"exq"'), "there is no op `exq`"),
        (NPU.replace("f32", "float"), "there is no type `float`"),
        (NPU + 'needs = ["luck"]', "line 7"),
        (NPU + "[costs]\nop = -1", "negative"),
        ("", "version"),
    ],
)
def test_bad_target_files(text, message):
    save(tf.exp, ROWS)
    Path("npu.toml").write_text(text)
    found = refusal("--target", "npu.toml")
    assert "npu.toml" in found and message in found


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "tpu"], "there is no target `tpu`"),
        (["--target", "cpu,gpu"], "put cpu last"),
        (["--target", "gpu,micro"], "no runtime has both"),
        (["--target", "micro", "--runtime-version", "2.14"], "no numbered releases"),
        (["--target", "gpu", "--to", "stablehlo"], "are for .tflite files"),
    ],
)
def test_targets_that_make_no_sense(flags, message):
    save(tf.exp, ROWS)
    assert message in refusal(*flags)


def test_inspect_finds_what_the_gpu_would_get_wrong():
    expected = save(lambda x: tf.nn.leaky_relu(x, -0.4), IMAGES)(tf.constant(IMAGES))["y0"]
    convert()
    [op] = inspection("model.tflite", "gpu")["placement"]["ops"]
    assert op["device"] == "gpu" and "slope" in op["may_be_wrong"]
    assert not np.allclose(on_gpu("model.tflite", feed(IMAGES))["y0"], expected, atol=0.1)


def test_a_table_that_sends_rewrites_in_circles_ends_in_a_refusal():
    signature = save(lambda x: x * weights(3, 1), ROWS)
    kernel = 'ops = ["mul"]\ntypes = ["f32"]\nmost_rank = 3\nneeds = ["four_axes_to_broadcast"]'
    reshapes = NPU.replace("exp", "reshape")
    Path("npu.toml").write_text(f"{reshapes}\n[[kernel]]\n{kernel}")
    assert "no kernel for mul" in refusal("--target", "npu.toml")
    model = convert("--target", "npu.toml,cpu")
    assert model.operators() == ["MUL"]
    assert_same(model(x0=ROWS), signature(tf.constant(ROWS)))
