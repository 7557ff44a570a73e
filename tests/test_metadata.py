"""MediaPipe is given plain pixels, and must name and score them as the source framework does."""

import ctypes.util
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import flatbuffers
import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers
from keras_support import randomised
from onnx_support import Fed, Graph, expected
from support import ROOT, convert, integers, litesmith, normal, refusal, weights
from tflite_support import load, table

NAMES = ["cat", "tabby cat", "Bär", "犬", "ant"]
MEAN, STD = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.4])
PER_CHANNEL = ("--image-mean", "123.7,116.3,103.5", "--image-std", "58.4,57.1,57.4")
CENTRED = ("--image-mean", "127.5", "--image-std", "127.5")
LABELS = ("--labels", "labels.txt")
INT8 = ("--quantize", "int8", "--calibration", "data.npy")
UINT8 = (*INT8, "--io-type", "uint8")
PHOTOS = integers(0, 255, 24, 6, 8, 3, dtype=np.uint8)
# Too dull to reach black or white, so that a measured range would not be that of pixels.
DULL = PHOTOS // 4 * 3 + 60

# MediaPipe reports its use to its makers, so it runs without a network.
OFFLINE = ["unshare", "--net", "--map-root-user"]


def mediapipe(function, *arguments):
    if not (shutil.which("unshare") and subprocess.run([*OFFLINE, "true"]).returncode == 0):
        pytest.skip("MediaPipe cannot be kept from the network here")
    if not all(map(ctypes.util.find_library, ["EGL", "GLESv2"])):
        pytest.skip("MediaPipe needs libEGL and libGLESv2")
    tool = ROOT / "tests" / "mediapipe_tool.py"
    command = [*OFFLINE, sys.executable, tool, function, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def app(task, data):
    np.save("input.npy", data)
    return mediapipe(task, "model.tflite", "input.npy")


def assert_named(found, values, tolerance, names=NAMES):
    """`values` has the classes on its last axis."""
    assert sorted(found) == sorted(names)
    stacked = np.stack([found[name] for name in names], -1)
    np.testing.assert_allclose(stacked, values, atol=tolerance)


@pytest.fixture(autouse=True)
def labels(in_own_folder):
    Path("labels.txt").write_text("\n".join(NAMES), encoding="utf-8")


def centred(pixels):
    return np.float32(pixels) / np.float32(127.5) - 1


def saved(shape, *heads):
    x = keras.Input(shape, name="image")
    model = randomised(keras.Model(x, [head(x) for head in heads] if heads[1:] else heads[0](x)))
    model.save("model.keras")
    return model


def scores(count=5):
    def head(x):
        x = layers.Flatten()(layers.Conv2D(4, 3, 2, padding="same", activation="tanh")(x))
        return layers.Dense(count, activation="softmax")(x)

    return head


def classifier(shape=(6, 8, 3)):
    return saved(shape, scores())


def segmenter(shape=(6, 8, 3)):
    return saved(shape, layers.Conv2D(5, 3, padding="same", activation="softmax"))


def warnings(*flags, model="model.keras"):
    return litesmith("convert", model, "-o", "model.tflite", "--quiet", *flags).stderr


def refused(*flags, model="model.keras"):
    return refusal(*flags, model=model)


def described(model="model.tflite"):
    return json.loads(litesmith("inspect", model, "--json").stdout)["metadata"]


def test_float_classifier_with_two_heads():
    model = saved((6, 8, 3), scores(), scores(2))
    Path("lr=1.txt").write_text("no\nyes\n")
    assert warnings(*LABELS, "--labels", "lr=1.txt", *CENTRED, "--verify") == ""
    found, wanted = app("classify", PHOTOS[0]), model(centred(PHOTOS[:1]))
    assert_named(found["output_0"], wanted[0][0], 1e-5)
    assert_named(found["output_1"], wanted[1][0], 1e-5, ["no", "yes"])
    assert described() == {
        "inputs": [{"name": "image", "mean": [127.5], "std": [127.5], "sample_rate": None}],
        "outputs": [
            {"name": "output_0", "labels": NAMES},
            {"name": "output_1", "labels": ["no", "yes"]},
        ],
        "files": ["labels.txt", "labels_2.txt"],
    }
    assert "output_0: 5 labels" in litesmith("inspect", "model.tflite").stdout


@pytest.mark.parametrize("flags", [INT8, UINT8])
def test_quantized_classifier(flags):
    model = classifier()
    np.save("data.npy", centred(DULL))
    assert warnings(*LABELS, *CENTRED, *flags) == ""
    assert_named(app("classify", DULL[0])["output_0"], model(centred(DULL[:1]))[0], 0.03)


def test_one_statement_serves_calibration_and_metadata():
    classifier()
    Path("photos").mkdir()
    for index, photo in enumerate(DULL):
        Path(f"photos/{index:02}.png").write_bytes(tf.io.encode_png(photo).numpy())
    flags = (*UINT8[:3], "photos", *UINT8[4:], "--image-scale", "1/255")
    assert warnings(*flags) == "" and described() is None
    with_metadata = convert(*flags, "--metadata", model="model.keras")
    assert described()["inputs"][0]["std"] == [255]
    scale, zero = with_metadata.interpreter.get_input_details()[0]["quantization"]
    assert (scale, zero) == (pytest.approx(1 / 255), 0)


@pytest.mark.parametrize("flags, tolerance", [((), 1e-5), (UINT8, 0.03)])
def test_channels_first_bgr_model_with_a_mean_for_each_channel(flags, tolerance):
    prepared = ((PHOTOS[:1, ..., ::-1] - MEAN) / STD).transpose(0, 3, 1, 2)
    g = Graph()
    x = g.Tanh(g.Conv(Fed(prepared), weights(4, 3, 3, 3), pads=[1] * 4, strides=[2, 2]))
    model = g.model(g.Softmax(g.MatMul(g.Flatten(x), weights(48, 5) * 2)))
    onnx.save(model, "model.onnx")
    np.save("data.npy", PHOTOS)
    flags = (*LABELS, *PER_CHANNEL, "--image-bgr", *flags)
    assert "--channels-last" in refused(*flags, "--raw-pixels", model="model.onnx")
    assert "--raw-pixels" in refused(*flags, "--channels-last", model="model.onnx")
    assert warnings(*flags, "--channels-last", "--raw-pixels", "--verify", model="model.onnx") == ""
    ((name, wanted),) = expected(model, g.feeds).items()
    assert_named(app("classify", PHOTOS[0])[name], wanted[0], tolerance)


def test_raw_pixels_need_no_metadata():
    model = saved((3, 6, 8), lambda x: scores()(layers.Permute((2, 3, 1))(x)))
    converted = convert(*PER_CHANNEL, "--raw-pixels", model="model.keras")
    found = converted(image=np.float32(PHOTOS.transpose(0, 3, 1, 2)))["output_0"]
    wanted = model(((PHOTOS - MEAN) / STD).transpose(0, 3, 1, 2))
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert described() is None


@pytest.mark.parametrize("flags, tolerance", [((), 1e-5), (INT8, 0.03), (UINT8, 0.03)])
def test_segmenter(flags, tolerance):
    model = segmenter()
    np.save("data.npy", centred(PHOTOS))
    assert warnings(*LABELS, *CENTRED, *flags) == ""
    assert_named(app("segment", PHOTOS[0]), model(centred(PHOTOS[:1]))[0], tolerance)


def test_audio_classifier():
    model, sound = saved((80,), layers.Dense(5, activation="softmax")), normal(80) / 3
    assert warnings(*LABELS) == "" and described()["inputs"] == []
    assert warnings(*LABELS, "--sample-rate", 8000) == ""
    assert_named(app("listen", sound)["output_0"], model(sound[None])[0], 1e-5)


@pytest.mark.parametrize(
    "channels, flags, remedy, complaint",
    [
        (3, (), "--image-mean", "NormalizationOptions"),
        (3, PER_CHANNEL, "--raw-pixels", "Per-channel"),
        (3, (*CENTRED, *INT8, "--io-type", "int8"), "--io-type", "INT8"),
        (1, CENTRED, "grey", "RGB"),
    ],
)
def test_what_mediapipe_will_not_load_is_foretold(channels, flags, remedy, complaint):
    classifier((6, 8, channels))
    np.save("data.npy", centred(PHOTOS))
    said = warnings(*LABELS, *flags)
    assert "MediaPipe will not load" in said and remedy in said
    with pytest.raises(RuntimeError, match=complaint):
        app("classify", PHOTOS[0])


def test_what_an_app_would_misread_is_refused():
    classifier()
    np.save("data.npy", centred(PHOTOS))
    assert "plain pixels" in refused(*LABELS, *UINT8)
    assert "--raw-pixels" in refused(*LABELS, *UINT8, *PER_CHANNEL)
    assert "--input-range" in refused(*LABELS, *UINT8, *CENTRED, "--input-range", "image=-2,2")
    assert "will give it 0 to 1" in refused(*LABELS, *INT8, "--image-std", 255)
    assert "will give it 0 to 255" in warnings(*INT8, *CENTRED, "--raw-pixels")
    assert "by 255" in warnings(*LABELS, "--image-mean", 0.45, "--image-std", 0.22)
    assert "2 numbers" in refused(*LABELS, "--image-mean", "1,2")
    assert "cannot be 0" in refused(*LABELS, "--image-scale", 0)
    assert "--metadata" in refused(*CENTRED)
    assert "no metadata to write" in refused("--metadata")
    assert "nothing to put" in refused("--raw-pixels")
    for to in "c", "stablehlo", "saved-model":
        assert "only a .tflite file" in refused(*LABELS, "--to", to)
    segmenter((None, None, 3))
    assert "--input-shape" in refused(*LABELS, *CENTRED)
    assert warnings(*LABELS, *CENTRED, "--input-shape", "image=1,6,8,3") == ""


def test_several_inputs_and_signatures():
    def both(mask, photo):
        return {"y": tf.reduce_mean(photo * mask, (1, 2))}

    def spec(name, channels):
        return tf.TensorSpec([1, 6, 8, channels], name=name)

    masked = tf.function(both).get_concrete_function(spec("mask", 1), spec("photo", 3))
    stereo = tf.function(both).get_concrete_function(spec("mask", 3), spec("photo", 3))
    tf.saved_model.save(tf.Module(), "model", {"serving_default": masked, "stereo": stereo})
    assert "only the signature `serving_default`" in warnings("--metadata", *CENTRED, model="model")
    assert [each["name"] for each in described()["inputs"]] == ["photo"]
    assert "--signature" in refusal("--raw-pixels", *CENTRED)
    assert "may be the image" in refusal("--metadata", *CENTRED, "--signature", "stereo")


def test_labels_must_fit_one_output():
    saved((6, 8, 3), scores(), scores())
    assert "--labels output_0=labels.txt" in refused(*LABELS)
    assert "no output `y`" in refused("--labels", "y=labels.txt")
    assert "twice" in refused(*["--labels", "output_1=labels.txt"] * 2)
    warnings("--labels", "output_1=labels.txt")
    assert described()["outputs"] == [{"name": "output_1", "labels": NAMES}]
    for contents, cause in [
        (b"a\nb\nc\n", "has 3 labels"),
        (b"a\nb\n\nc\nd\ne\n", "line 3 is empty"),
        (b"\r\n", "no labels"),
        ("a\nb\nc\nd\nBär".encode("cp1252"), "not UTF-8"),
    ]:
        Path("labels.txt").write_bytes(contents)
        assert cause in refused("--labels", "output_1=labels.txt")


def test_labels_from_any_editor_give_the_same_file():
    classifier()
    clean = convert(*LABELS, model="model.keras").bytes
    for ending, encoding in ("\r\n", "utf-8-sig"), ("\r\n", "utf-16"), (" \r", "utf-8"):
        Path("Labels (2).TXT").write_bytes((ending.join(NAMES) + 2 * ending).encode(encoding))
        assert convert("--labels", "Labels (2).TXT", model="model.keras").bytes == clean


def test_a_source_with_metadata_is_quantized_by_it():
    model = classifier()
    convert(*LABELS, *CENTRED, model="model.keras", output="float.tflite")
    np.save("data.npy", centred(DULL))
    assert "add `--metadata`" in warnings(*UINT8, model="float.tflite")
    assert warnings(*UINT8, "--metadata", model="float.tflite") == ""
    assert described() == described("float.tflite")
    assert_named(app("classify", DULL[0])["output_0"], model(centred(DULL[:1]))[0], 0.03)
    assert "is replaced" in warnings("--metadata", "--image-std", 255, model="float.tflite")


def test_the_rest_of_a_sources_metadata_survives():
    def dump(path):
        model = load(path)
        (entry,) = (each for each in model.metadata if each.name == b"TFLITE_METADATA")
        Path("entry").write_bytes(model.buffers[entry.buffer].data)
        return mediapipe("dump", "entry")

    classifier()
    model = convert(model="model.keras").model
    Path("files").mkdir()
    model.metadata.append(table("Metadata", name="TFLITE_METADATA", buffer=len(model.buffers)))
    model.buffers.append(table("Buffer", data=mediapipe("everything")))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    Path("source.tflite").write_bytes(builder.Output())
    with zipfile.ZipFile("source.tflite", "a") as archive:
        for file in Path("files").iterdir():
            archive.write(file, file.name)

    assert "labels that `output_0` had are replaced" in warnings(*LABELS, model="source.tflite")
    assert dump("model.tflite") == dump("source.tflite")
    with zipfile.ZipFile("source.tflite") as old, zipfile.ZipFile("model.tflite") as new:
        assert sorted(old.namelist()) == sorted(new.namelist())
        assert [name for name in old.namelist() if old.read(name) != new.read(name)] == ["en.txt"]
    assert described()["outputs"][0]["labels"] == NAMES


def test_metadata_that_cannot_be_read_is_not_overwritten():
    classifier()
    convert(*LABELS, model="model.keras")
    whole = Path("model.tflite").read_bytes()
    Path("source.tflite").write_bytes(whole.replace(b"M001", b"M002"))
    assert "without losing some" in refused(*LABELS, model="source.tflite")
    assert "unknown format" in described("source.tflite")["error"]
    assert b"M002" in convert(model="source.tflite").bytes
