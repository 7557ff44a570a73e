"""Exit statuses, messages, and what happens to the output when something goes wrong."""

import json
import os
import pty
import random
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf
from support import BINARY, convert, litesmith, normal, refusal, save

X = normal(2, 40)
SHARD = "model/variables/variables.data-00000-of-00001"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


@pytest.fixture
def model():
    kernel = tf.Variable(normal(40, 30))
    save(lambda x: tf.nn.relu(x @ kernel + 1), X, tracked=[kernel], open_axes=[0])


def test_every_unsupported_op_is_listed_in_one_run():
    @tf.function
    def inner(x):
        return tf.linalg.cholesky(x, name="factor")

    def function(x):
        with tf.name_scope("head"):
            square = tf.linalg.inv(tf.linalg.inv(x[:, :2], name="first"), name="second")
            return inner(tf.tanh(square))

    save(function, X)
    assert refusal() == (
        "error: cannot convert this model\n"
        "   = note: Cholesky has no builtin operator, at `head/PartitionedCall/factor`\n"
        "   = note: MatrixInverse has no builtin operator, at `head/first`, `head/second`\n"
        "   = help: describe them with `--define`, use other ops,"
        " cut them off with `--inputs` or `--outputs`,"
        " or pass `--allow-custom-ops` and register kernels in the app\n"
    )


def test_a_type_without_kernels_is_refused():
    save(lambda x: tf.tanh(x, name="squash"), X.astype("float64"))
    assert "no kernel for tanh on f64, at `squash`" in refusal()


@pytest.mark.parametrize(
    ("path", "damage", "cause"),
    [
        ("model/saved_model.pb", lambda _: b"", "the file is empty"),
        ("model/saved_model.pb", lambda data: data[:900], "damaged or cut short"),
        ("model/saved_model.pb", lambda _: LFS_POINTER, "git lfs pull"),
        ("model/saved_model.pb", lambda _: b"<html>Sign in</html>", "not a model"),
        ("model/variables/variables.index", lambda data: data[:-9], "damaged or cut short"),
        ("model/variables/variables.index", None, "No such file"),
        (SHARD, lambda data: data[:100], "cut short, with 100 bytes of "),
        (SHARD, lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "checksum"),
        (SHARD, lambda _: LFS_POINTER, "git lfs pull"),
        (SHARD, None, "No such file"),
    ],
)
def test_a_damaged_file_is_named_and_the_earlier_output_stays(model, path, damage, cause):
    earlier, file = convert().bytes, Path(path)
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    message = litesmith("convert", "model", "-o", "model.tflite", status=1).stderr
    assert message.startswith(f"error: cannot read {path}: ") and cause in message
    assert Path("model.tflite").read_bytes() == earlier


def test_flipped_bytes_never_crash(model):
    file, rng = Path("model/saved_model.pb"), random.Random(0)
    whole = file.read_bytes()
    for _ in range(300):
        damaged = bytearray(whole)
        for _ in range(3):
            damaged[rng.randrange(len(whole))] = rng.choice([0, 1, 2, 3, 48, 49, 127, 255])
        file.write_bytes(damaged)
        done = subprocess.run([BINARY, "convert", "model", "-o", "m.tflite"], capture_output=True)
        assert done.returncode in (0, 1) and b"panicked" not in done.stderr, done.stderr


def test_wrong_choices_say_what_there_is(model):
    assert "it has: serving_default" in refusal("--signature", "serve")
    assert "its graphs have these tags: serve" in refusal("--tags", "train")
    assert "the inputs are: x0" in refusal("--input-shape", "x=1,40")
    assert "is f32[?,40], so it cannot be made f32[1,41]" in refusal("--input-shape", "x0=1,41")
    assert "there is a SavedModel in ./model" in refusal(model=".")
    assert "folder does not exist" in litesmith("convert", "model", "-o", "a/b.ir", status=1).stderr
    litesmith("convert", "model", "-o", "m.tflite", "--quantize", "int7", status=2)
    litesmith("convert", "model", status=2)


def test_an_output_is_replaced_through_its_link_and_keeps_its_mode(model):
    Path("real file é.tflite").touch(0o640)
    Path("link.tflite").symlink_to("real file é.tflite")
    written = convert(model="model/saved_model.pb", output="link.tflite").bytes
    assert Path("link.tflite").is_symlink() and Path("real file é.tflite").read_bytes() == written
    assert Path("link.tflite").stat().st_mode & 0o777 == 0o640


def test_the_trace_times_every_stage(model):
    assert not litesmith("convert", "model", "-o", "m.tflite", "--trace", "t.json", "-q").stderr
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    stages = [event["name"] for event in events if event["ph"] == "E"]
    assert stages == ["read", "optimize", "fit", "tune", "check", "lay out", "write"]


def test_progress_shows_only_on_a_terminal(model):
    assert "optimize" not in litesmith("convert", "model", "-o", "m.tflite").stderr
    ours, theirs = pty.openpty()
    command = [BINARY, "convert", "model", "-o", "m.tflite"]
    subprocess.run(command, stderr=theirs, env={"TERM": "xterm"}, check=True)
    shown = os.read(ours, 1 << 16).decode()
    assert "optimize" in shown and "% " not in shown.split("wrote")[1]


def test_opt_prints_ir_and_explains(model):
    done = litesmith("opt", "model", "--passes", "optimize,fit", "--explain")
    assert "fully_connected %x0, %0, %1 {activation = relu} : f32[s0_0,30]" in done.stdout
    assert 'from "matmul", "add", "Relu"' in done.stdout
    assert "fuse_activation fired `Relu`" in done.stderr
    Path("brief.ir").write_text(done.stdout)
    assert "omits this constant's values\n  --> brief.ir, line 4" in refusal(model="brief.ir")
    complete = litesmith("opt", "model", "--weights").stdout
    Path("windows.ir").write_bytes(("\ufeff" + complete.replace("\n", "\r\n")).encode())
    assert litesmith("opt", "windows.ir", "--weights").stdout == complete


def test_completions_work_in_bash():
    script = litesmith("completions", "bash").stdout
    script += """
COMP_WORDS=(litesmith convert --quantize int) COMP_CWORD=3
_litesmith litesmith int --quantize
echo "${COMPREPLY[@]}"
"""
    assert subprocess.check_output(["bash"], input=script, text=True) == "int8 int16x8\n"
