"""The forms that calibration data comes in, and statistics that stand in for it."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from quantize_support import DATA, IMAGES, INT8, ROWS, Trial, conv, dense
from support import convert, integers, litesmith, normal, refusal, save

FAST = "--quantize", "int8", "--effort", "fast"
PIXELS = integers(0, 255, 5, 8, 8, 3, dtype=np.uint8)


@pytest.mark.parametrize("batch", [1, 3, None])
def test_any_form_of_the_data_gives_the_same_model(batch):
    pixels = integers(0, 255, 7, 8, 8, 6, dtype=np.float32)
    save(conv, pixels[: batch or 1], open_axes=[] if batch else [0])
    np.savez("data.npz", x0=pixels)
    expected = convert(*INT8).bytes
    forms = [pixels.astype(dtype) for dtype in (np.uint8, np.float64, ">f4", np.float16)]
    for form in (*forms, np.asfortranarray(pixels)):
        np.savez_compressed("data.npz", form)
        assert convert(*INT8).bytes == expected
    np.save("data.npy", pixels if batch == 3 else pixels[:, None])
    assert convert(*INT8[:3], "data.npy").bytes == expected


def test_the_summary_shows_ranges_and_float_ops():
    save(lambda x: tf.sin(dense(x)), ROWS[:1])
    np.savez("data.npz", x0=np.clip(ROWS, -1.5, 2))
    lines = litesmith("convert", "model", "-o", "m.tflite", *INT8, "--effort", "fast").stderr
    assert "  input    x0: -1.5 to 2.0 in 16 samples\n  float    1 sin\n" in lines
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


def test_a_folder_of_arrays_is_its_files_in_order():
    Trial(conv, IMAGES)
    Path("folder/more").mkdir(parents=True)
    np.savez("folder/a.npz", x0=IMAGES[:13])
    np.save("folder/b.npy", IMAGES[13])
    np.save("folder/more/c.npy", IMAGES[14:])
    Path("folder/._a.npz").write_text("what macOS leaves")
    Path("folder/labels.txt").write_text("cat")
    assert convert(*INT8[:3], "folder").bytes == convert(*INT8).bytes


def write_images(images, suffix="png"):
    Path("photos").mkdir(exist_ok=True)
    encode = tf.io.encode_png if suffix == "png" else tf.io.encode_jpeg
    for index, image in enumerate(images):
        Path(f"photos/{index}.{suffix}").write_bytes(encode(image).numpy())


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_images_are_prepared_as_the_options_say(order):
    prepared = (PIXELS[..., ::-1] - np.float32([100, 110, 120])) / 64
    Trial(lambda x: conv(tf.transpose(x, np.argsort(order))), prepared.transpose(order))
    write_images(PIXELS)
    options = "--image-bgr", "--image-mean", "100,110,120", "--image-scale", "1/64"
    assert convert(*INT8[:3], "photos", *options).bytes == convert(*INT8).bytes


def test_photos_are_stretched_or_cropped():
    save(conv, np.float32(PIXELS[:1]))
    wide = np.pad(np.full([16, 32, 3], 128, np.uint8), [[0, 0], [16, 16], [0, 0]])
    write_images([wide], "JPG")
    command = "convert", "model", "-o", "m.tflite", *INT8[:3], "photos"
    stretched = litesmith(*command).stderr
    assert "x0: 0.0 to 128.0 in 1 sample" in stretched and "from 0 to 255" in stretched
    assert "x0: 128.0 to 128.0" in litesmith(*command, "--image-resize", "crop").stderr
    Path("photos/1.png").write_text("<html>")
    assert "1.png" in refusal(*INT8[:3], "photos")


def test_each_signature_has_its_own_data():
    module, spec = tf.Module(), tf.TensorSpec([1, 40], name="x")
    layer = tf.function(lambda x: {"y": dense(x)}).get_concrete_function(spec)
    other = tf.function(lambda x: {"y": dense(x, 2)}).get_concrete_function(spec)
    tf.saved_model.save(module, "model", {"small": layer, "large": other})
    np.savez("data.npz", **{"small/x": ROWS, "large/x": ROWS * 100})
    converted = convert(*INT8, "--io-type", "int8")
    runners = map(converted.interpreter.get_signature_runner, ["small", "large"])
    small, large = (runner.get_input_details()["x"]["quantization"][0] for runner in runners)
    assert large == pytest.approx(100 * small)
    for name, rows in {"small": ROWS, "large": ROWS * 100}.items():
        Path("folder", name).mkdir(parents=True)
        np.save(f"folder/{name}/rows.npy", rows)
    assert convert(*INT8[:3], "folder", "--io-type", "int8").bytes == converted.bytes


def test_merged_statistics_give_the_same_model_as_all_the_data():
    Trial(lambda x: conv(tf.nn.silu(conv(x))), IMAGES)
    expected = convert(*FAST, *DATA).bytes
    for name, rows in {"a": IMAGES[:5], "b": IMAGES[5:]}.items():
        np.save(f"{name}.npy", rows)
        convert(*FAST, "--calibration", f"{name}.npy", "--save-statistics", f"{name}.json")
    assert convert(*FAST, "--statistics", "b.json", "--statistics", "a.json").bytes == expected
    assert convert(*FAST, "--statistics", "a.json", "--calibration", "b.npy").bytes == expected
    assert convert(*FAST, "--statistics", "a.json").bytes != expected


def test_statistics_that_do_not_fit_are_refused():
    Trial(conv, IMAGES)
    convert(*INT8, "--save-statistics", "a.json")
    saved = json.loads(Path("a.json").read_text())
    Path("later.json").write_text(json.dumps(saved | {"litesmith_statistics": 99}))
    assert "later version" in refusal(*FAST, "--statistics", "later.json")
    assert "does not hold litesmith's statistics" in refusal(*FAST, "--statistics", "data.npz")
    save(lambda x: conv(x, normal(1, 1, 6, 8)), IMAGES[:1])
    assert "another model" in refusal(*FAST, "--statistics", "a.json")
