"""What goes wrong on users' machines, for every format."""

import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from onnx import helper, numpy_helper
from python_support import IMAGES, small_cnn
from support import BINARY, ROOT, convert, litesmith, normal, refusal, save, weights

KERNEL = weights(64, 64)
FILES = [
    "saved_model/saved_model.pb",
    "frozen.pb",
    "model.keras",
    "model.h5",
    "model.onnx",
    "model.mlir",
    "model.mlirbc",
    "model.tflite",
    "model.ir",
]
DAMAGES = {
    "empty": (lambda whole: b"", "is empty"),
    "pointer": (
        lambda whole: b"version https://git-lfs.github.com/spec/v1\nsize 9\n",
        "git lfs pull",
    ),
    "page": (lambda whole: b"<!DOCTYPE html><html>Sign in</html>", "not a model"),
    "half": (lambda whole: whole[: len(whole) // 2], "cut short"),
    "most": (lambda whole: whole[: len(whole) * 9 // 10], "cut short"),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    function = save(lambda x: x @ KERNEL, normal(1, 64), path=folder / "saved_model")
    (folder / "frozen.pb").write_bytes(function.graph.as_graph_def().SerializeToString())
    for name in ["model.keras", "model.h5"]:
        small_cnn().save(folder / name)
    ends = [[helper.make_tensor_value_info(name, 1, [1, 64])] for name in "xy"]
    nodes, stored = [helper.make_node("MatMul", "xk", "y")], [numpy_helper.from_array(KERNEL, "k")]
    graph = helper.make_graph(nodes, "graph", *ends, stored)
    (folder / "model.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    exported = jax.export.export(jax.jit(lambda x: jnp.dot(x, KERNEL)))(normal(1, 64))
    (folder / "model.mlir").write_text(exported.mlir_module())
    (folder / "model.mlirbc").write_bytes(exported.mlir_module_serialized)
    for name in ["model.tflite", "model.ir"]:
        litesmith("convert", folder / "frozen.pb", "-o", folder / name)
    return folder


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_named_with_the_cause(models, name, damage):
    spoil, cause = DAMAGES[damage]
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(spoil((models / name).read_bytes()))
    message = refusal(model=Path(name).parts[0])
    assert name in message and cause in message and len(message) < 400


@pytest.mark.parametrize("name", FILES)
def test_odd_paths_and_the_input_as_output(models, name):
    shutil.copytree(models, "mes modèles 模型")
    path = Path("mes modèles 模型") / name
    expected = convert(model=models / name).bytes
    assert convert("--to=tflite", "--verify", model=path, output=path).bytes == expected


@pytest.mark.parametrize("mode", ["none", "float16", "dynamic", "weight-int4", "int8", "int16x8"])
@pytest.mark.parametrize("effort", ["fast", "thorough"])
def test_bytes_do_not_depend_on_threads(models, mode, effort):
    np.save("data.npy", IMAGES)
    flags = [f"--quantize={mode}", f"--effort={effort}"]
    flags += [] if mode == "none" else ["--calibration=data.npy"]
    found = [convert(*flags, f"--threads={n}", model=models / "model.keras") for n in (1, 2, 7, 7)]
    assert len({each.bytes for each in found}) == 1


def test_text_from_windows_editors(models):
    def as_windows(text):
        return b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()

    texts = {
        "--recipe": 'mode = "dynamic"\n[[layer]]\nop = "fully_connected"\ngranularity = "tensor"\n',
        "--target": (ROOT / "crates/target/devices/gpu.toml").read_text(),
        "--define": (ROOT / "examples/define/ops.ir").read_text(),
    }
    for flag, text in texts.items():
        Path("clean.toml").write_text(text)
        Path("windows.toml").write_bytes(as_windows(text))
        more = ["--allow-unused-definitions"] if flag == "--define" else []
        clean, windows = (
            convert(flag, name, *more, model=models / "frozen.pb")
            for name in ["clean.toml", "windows.toml"]
        )
        assert clean.bytes == windows.bytes
    for name in ["model.ir", "model.mlir"]:
        Path(name).write_bytes(as_windows((models / name).read_text()))
        assert convert(model=name).bytes == convert(model=models / name).bytes


def listing():
    return {path: path.is_file() and path.read_bytes() for path in Path("out").rglob("*")}


@pytest.mark.parametrize("to", ["tflite", "stablehlo", "saved-model", "ir"])
def test_a_disk_that_fills_up(models, to):
    def little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    Path("out").mkdir()
    litesmith("convert", models / "model.keras", "-o", "out/model", "--to", to)
    earlier, words = listing(), [BINARY, "convert", models / "frozen.pb", "-o", "out/model"]
    done = subprocess.run([*words, "--to", to], preexec_fn=little_room, capture_output=True)
    assert done.returncode == 1 and b"cannot write" in done.stderr
    assert listing() == earlier


@pytest.mark.parametrize(
    ("stop", "to", "status"),
    [
        (signal.SIGKILL, "tflite", -signal.SIGKILL),
        (signal.SIGINT, "tflite", 1),
        (signal.SIGTERM, "saved-model", 1),
    ],
)
def test_a_stopped_conversion_leaves_nothing(models, stop, to, status):
    """The loop never ends, so the signal finds `--verify` at work on a finished draft."""

    def endless(x):
        return tf.while_loop(lambda y: tf.reduce_max(y) < 1e9, lambda y: [tf.tanh(y)], [x])

    def has_draft(process):
        files = Path(f"/proc/{process.pid}/fd").iterdir()
        is_open = any("/out/" in os.path.realpath(file) for file in files)
        return is_open or len(list(Path("out").iterdir())) > 1

    save(endless, normal(2, 64))
    Path("out").mkdir()
    litesmith("convert", models / "frozen.pb", "-o", "out/model", "--to", to)
    earlier, words = listing(), [BINARY, "convert", "model", "-o", "out/model", "--to", to]
    with subprocess.Popen([*words, "--verify"], stderr=subprocess.PIPE) as process:
        while not has_draft(process):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(stop)
        assert process.wait() == status
        assert process.stderr.read() == (b"error: interrupted\n" if status == 1 else b"")
    assert listing() == earlier
