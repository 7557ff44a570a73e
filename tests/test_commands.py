"""`inspect`, `run`, `compare` and `convert --verify`."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support import Converted, assert_same, convert, litesmith, normal, refusal, save, weights

FILTER, MATRIX = weights(3, 3, 3, 8), weights(8, 5)


def network(x, filter=FILTER):
    y = tf.nn.relu(tf.nn.conv2d(x, filter, 1, "SAME"), name="features")
    return tf.matmul(tf.reduce_mean(y, [1, 2], name="pooled"), MATRIX, name="logits")


def run(*flags, model="model", **inputs):
    np.savez("x.npz", **inputs)
    litesmith("run", model, "--input", "x.npz", "-o", "y.npz", *flags)
    return dict(np.load("y.npz"))


def compare(*arguments):
    (found,) = json.loads(litesmith("compare", *arguments, "--json").stdout)
    return found


def test_inspect_shows_edges_weights_and_arithmetic():
    save(network, normal(1, 6, 6, 3), open_axes=[0])
    found = json.loads(litesmith("inspect", "model", "--json").stdout)
    (signature,) = found["signatures"]
    edge = {"name": "x0", "type": "f32", "shape": [None, 6, 6, 3], "quantization": None}
    assert signature["inputs"] == [edge]
    assert signature["multiply_adds"] == 6 * 6 * FILTER.size + MATRIX.size
    assert found["ops"]["conv"] == 1 and found["target"]["fits"]
    assert found["weights"]["f32"] >= FILTER.size + MATRIX.size
    assert "x0: f32[?,6,6,3]" in litesmith("inspect", "model").stdout


def test_inspect_says_what_the_target_lacks():
    save(tf.exp, np.ones(3))
    assert "no kernel for exp on f64" in litesmith("inspect", "model").stdout


def test_run_takes_one_call_or_a_call_per_row():
    save(network, normal(1, 6, 6, 3))
    for rows in (1, 3):
        x = normal(rows, 6, 6, 3)
        assert_same(run(x0=x.astype(np.float64)), {"y0": network(x)})


def test_run_keeps_state_between_rows():
    total = tf.Variable(0.0)
    save(lambda x: total.assign_add(x), np.float32(1), tracked=[total])
    assert run(x0=np.float32([1, 2, 4]))["y0"].tolist() == [1, 3, 7]


def test_run_takes_and_gives_every_type():
    words = np.array([b"a", b"bcd"])
    save(lambda s, n: (s[::-1], n > 1, n * 2), words, np.int64([1, 2]))
    found = run(x0=words.astype(str), x1=[1, 2])
    expected = {"y0": words[::-1], "y1": [False, True], "y2": np.int64([2, 4])}
    assert_same(found, expected)


def test_run_names_a_missing_input():
    save(tf.add, normal(2), normal(2))
    np.savez("x.npz", x0=normal(2), other=normal(2))
    done = litesmith("run", "model", "--input", "x.npz", "-o", "y.npz", status=1)
    assert "no array for input `x1`" in done.stderr and not Path("y.npz").exists()


@pytest.mark.parametrize(
    "stride, dilation, padding", [(1, 1, "SAME"), (2, 1, "SAME"), (1, 2, "VALID")]
)
def test_run_is_within_a_step_of_litert(stride, dilation, padding):
    x = normal(20, 9, 11, 3)
    save(lambda x: tf.nn.conv2d(x, FILTER, stride, padding, dilations=dilation) + 0.5, x[:1])
    np.save("data.npy", x)
    model = convert("--quantize", "int8", "--calibration", "data.npy", "--io-type", "int8")
    step = model.interpreter.get_output_details()[0]["quantization"][0]
    found = run("--dequantize", model="model.tflite", x0=x[:1])["y0"]
    assert np.abs(found - model(x0=x[:1])["y0"]).max() <= 1.001 * step
    assert run(model="model.tflite", x0=x[:1])["y0"].dtype == np.int8


def test_compare_measures_what_litert_does():
    x = normal(16, 6, 6, 3)
    save(network, x[:1])
    np.save("data.npy", x)
    model = convert("--quantize", "int8", "--calibration", "data.npy")
    noise = np.concatenate([model(x0=row[None])["y0"] for row in x]) - network(x)
    measured = 10 * np.log10(np.sum(network(x) ** 2) / np.sum(noise**2))
    (output,) = compare("model", "model.tflite", "--data", "data.npy")["outputs"]
    assert output["sqnr_db"] == pytest.approx(measured, abs=1.5)
    litesmith("compare", "model", "model.tflite", "--min-sqnr", "90", status=1)


def test_compare_gives_each_layers_statistics_and_grid():
    x = normal(16, 6, 6, 3)
    layer = save(lambda x: tf.nn.conv2d(x, FILTER, 1, "SAME"), x[:1])
    np.save("data.npy", x)
    flags = ["--calibration", "data.npy", "--io-type", "int8", "--input-range", "x0=-1,3"]
    model = convert("--quantize", "int8", "--effort", "fast", *flags)
    errors = np.array([model(x0=row)["y0"] - layer(tf.constant(row))["y0"] for row in x[:, None]])
    (found,) = compare("model", "model.tflite", "--data", "data.npy", "--layers")["layers"]
    grid = model.interpreter.get_output_details()[0]["quantization"]
    assert (found["op"], found["scale"], found["zero_point"]) == ("conv", *grid)
    figures = [found[key] for key in ("mean_error", "error_stddev", "mean_squared_error")]
    assert figures == pytest.approx([errors.mean(), errors.std(), np.mean(errors**2)], rel=0.02)


def test_compare_names_the_first_layer_that_differs():
    save(network, normal(1, 6, 6, 3))
    save(lambda x: network(x, FILTER * 1.1), normal(1, 6, 6, 3), path="other")
    convert()
    assert compare("model", "model.tflite", "--layers")["parts_at"] is None
    assert compare("other", "model.tflite", "--layers")["parts_at"].endswith("features")


def test_verify_passes_a_right_conversion():
    save(network, normal(1, 6, 6, 3), open_axes=[0, 1, 2])
    assert "verified y0" in litesmith("convert", "model", "-o", "m.tflite", "--verify").stderr


def test_verify_refuses_results_that_differ():
    # Folding the factor into the filter changes the last digits, and the sine magnifies those.
    save(lambda x: tf.sin(tf.nn.conv2d(x, FILTER, 1, "SAME") * 3e6), normal(1, 6, 6, 3))
    assert "does not compute what its source does" in refusal("--verify")


def test_channels_last_removes_the_transposes_at_the_edges():
    def channels_first(x, bias):
        y = tf.nn.conv2d(tf.transpose(x * 2, [0, 2, 3, 1]), FILTER, 1, "SAME")
        return tf.nn.relu(tf.transpose(y, [0, 3, 1, 2]) + bias[:, None, None])

    x, bias = normal(1, 3, 6, 7), normal(8)
    save(channels_first, x, bias)
    assert convert().operators().count("TRANSPOSE") == 2
    litesmith("convert", "model", "-o", "last.tflite", "--channels-last", "--verify")
    model = Converted("last.tflite")
    assert "TRANSPOSE" not in model.operators()
    expected = {"y0": tf.transpose(channels_first(x, bias), [0, 2, 3, 1])}
    assert_same(model(x0=x.transpose(0, 2, 3, 1), x1=bias), expected)
    assert (compare("model", "last.tflite")["outputs"][0]["sqnr_db"] or 200) > 100
