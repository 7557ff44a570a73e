"""The Python package's own functions."""

import os
import pickle
import pty
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from python_support import IMAGES, ROOT, SHAPES, one_by_one, python, small_cnn
from support import Converted, assert_same, convert, integers, normal, save
from support import litesmith as command

import litesmith
from litesmith import _options

MODEL, DATA = SHAPES / "saved_model", SHAPES / "calibration.npz"


@pytest.fixture(scope="module")
def cnn():
    return litesmith.convert(small_cnn())


def test_paths_and_bytes_give_what_the_command_gives():
    expected = convert("--quantize=int8", "--calibration", DATA, "--io-type=uint8", model=MODEL)
    found = litesmith.convert(MODEL, quantize="int8", calibration=DATA, io_type=np.uint8)
    assert found == expected.bytes
    assert found.summary["bytes_after"] == len(found)
    assert found.summary["accuracy"][0]["outputs"][0]["sqnr_db"] > 20
    assert "SQNR" in repr(found) and len(repr(found)) < 1000
    assert pickle.loads(pickle.dumps(found)).summary == found.summary

    assert litesmith.convert(found) == convert(model="model.tflite", output="b.tflite").bytes
    summary = litesmith.convert(MODEL, "-odd ü.mlir")
    assert summary["bytes_after"] == Path("-odd ü.mlir").stat().st_size
    assert litesmith.inspect("-odd ü.mlir")["format"] == "stablehlo"


@pytest.mark.parametrize(
    ("name", "kind", "named_apart"),
    [
        ("convert", _options.Convert, {"output", "calibration"}),
        ("inspect", _options.Inspect, {"json"}),
        ("run", _options.Run, {"input", "output", "repeat", "quiet"}),
        ("compare", _options.Compare, {"data", "json"}),
    ],
)
def test_keywords_are_the_commands_flags(name, kind, named_apart):
    flags = re.findall(r"^ +(?:-., )?--([\w-]+)", command(name, "-h").stdout, re.MULTILINE)
    expected = {flag.replace("-", "_") for flag in flags} - named_apart - {"help"}
    assert set(kind.__annotations__) == expected


def test_options_take_pythons_values():
    save(lambda x, y: x + y, normal(2, 3), normal(2, 3), open_axes=[0, 1])
    found = litesmith.inspect(
        "model", input_shape={"x0": (4, None), "x1": ["<=8", 3]}, target=["gpu", "cpu"]
    )
    assert [edge["shape"] for edge in found["signatures"][0]["inputs"]] == [[4, None], [None, 3]]
    assert found["target"]["name"] == "gpu,cpu" and "x0: f32[4,?]" in str(found)


def reused_buffer():
    buffer = np.empty_like(IMAGES[:1])
    for image in IMAGES:
        buffer[0] = image
        yield buffer


FORMS = {
    "dict": lambda: {"image": IMAGES},
    "float64": lambda: IMAGES.astype(np.float64),
    "column-major": lambda: np.asfortranarray(IMAGES),
    "tensor": lambda: tf.constant(IMAGES),
    "list without a batch axis": lambda: list(IMAGES),
    "function": lambda: one_by_one,
    "generator": one_by_one,
    "reused buffer": reused_buffer,
    "tf.data in uneven batches": lambda: tf.data.Dataset.from_tensor_slices(IMAGES).batch(5),
    "by signature": lambda: (("serving_default", {"image": x}) for x in IMAGES),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_gives_the_same_model(cnn, form):
    np.save("images.npy", IMAGES)
    expected = litesmith.convert(cnn, quantize="int8", calibration="images.npy")
    assert litesmith.convert(cnn, quantize="int8", calibration=FORMS[form]()) == expected


def test_a_call_without_a_batch_axis_stays_whole():
    save(lambda x: tf.cumsum(x) * 2, normal(5), open_axes=[0])
    sounds = [np.ones(length, np.float32) for length in (50, 100)]
    found = litesmith.convert("model", quantize="int8", io_type="int8", calibration=sounds)
    assert found.summary["inputs"][0]["samples"] == 2
    assert Converted(found)(x0=sounds[1])["y0"][-1] == pytest.approx(200, rel=0.02)


def test_run_and_compare():
    inputs = [normal(2, 3), integers(0, 2, 4), np.array([b"a", b"bcd"], object)]
    signature = save(lambda x, i, s: (tf.gather(x, i, axis=1), tf.reduce_sum(i), s[::-1]), *inputs)
    found = litesmith.run("model", inputs)
    assert_same(found, signature(*map(tf.constant, inputs)))
    assert found["y0"].flags.writeable

    rounded = litesmith.convert(MODEL, quantize="int8", calibration=DATA)
    (compared,) = litesmith.compare(MODEL, rounded, data=dict(np.load(DATA)), layers=True)
    assert 20 < compared["outputs"][0]["sqnr_db"] < 90 and compared["layers"]
    with pytest.raises(litesmith.AccuracyError, match="under 200 dB"):
        litesmith.compare(MODEL, rounded, data=DATA, min_sqnr=200)


def test_errors_have_types(cnn):
    def refused(kind, message, model=cnn, output=None, **options):
        with pytest.raises(kind, match=message) as caught:
            litesmith.convert(model, output, **options)
        assert isinstance(caught.value, litesmith.Error)
        assert type(pickle.loads(pickle.dumps(caught.value))) is kind

    refused(litesmith.OptionError, "did you mean `quantize`", quantise="int8")
    refused(litesmith.OptionError, "'int7'.*possible values: none", quantize="int7")
    refused(litesmith.OptionError, "only used to quantize", calibration=IMAGES)
    refused(litesmith.OptionError, "needs an `output`", to="saved-model")
    refused(litesmith.ModelError, "cannot read absent", "absent")
    refused(litesmith.ModelError, "cannot read the model: it is not a model", b"hello")
    refused(litesmith.ModelError, "int is not a model", 7)
    refused(litesmith.TargetError, "ethos-u", target="ethos-u")
    refused(litesmith.OutputError, "folder does not exist", output="absent/model.tflite")
    spoilt = [IMAGES[0], np.full_like(IMAGES[0], np.nan)]
    for message, data in [
        ("no sample", iter([])),
        ("(?s)NaN.*batch 1, array `image`", spoilt),
        ("2 arrays for 1 inputs", [(IMAGES[0], 3)]),
        ("channels-first", IMAGES.transpose(0, 3, 1, 2)),
        ("not an array", [[{}]]),
        ("needs calibration data", None),
    ]:
        refused(litesmith.DataError, message, quantize="int8", calibration=data)
    only_integers = {"quantize": "int8", "calibration": IMAGES, "integer_only": True}
    refused(litesmith.AccuracyError, "no choice of layers", min_sqnr=150, **only_integers)


def test_an_error_in_the_users_generator_is_theirs(cnn):
    with pytest.raises(ZeroDivisionError):
        litesmith.convert(cnn, quantize="int8", calibration=(1 // 0 for _ in IMAGES))


def test_warnings_point_at_the_caller(cnn):
    with pytest.warns(litesmith.ConversionWarning, match="is 0 throughout") as caught:
        litesmith.convert(cnn, quantize="int8", calibration=IMAGES * 0)
    assert caught[0].filename == __file__


def save_endless():
    def endless(x):
        return tf.while_loop(lambda y: tf.reduce_max(y) < 2, lambda y: [tf.tanh(y)], [x])

    save(endless, normal(2, 64))


def test_ctrl_c_stops_the_work_while_other_threads_run():
    """Only a second thread can send the signal, and only the signal can end the loop."""
    save_endless()
    Path("model.tflite").write_text("earlier")
    done = python("""
import os, signal, threading, numpy, litesmith
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    litesmith.convert("model", "model.tflite", quantize="int8", calibration=numpy.ones((4, 64)))
except KeyboardInterrupt:
    print("stopped")
""")
    assert (done.stdout, done.stderr) == ("stopped\n", "")
    assert Path("model.tflite").read_text() == "earlier"


def test_a_terminal_shows_progress():
    def drawn(quiet):
        ours, theirs = pty.openpty()
        code = f"import litesmith; litesmith.convert({str(MODEL)!r}, quiet={quiet})"
        environment = {**os.environ, "TERM": "xterm"}
        subprocess.run([sys.executable, "-c", code], stderr=theirs, env=environment, check=True)
        os.write(theirs, b"end")
        return os.read(ours, 1 << 16)

    assert b"read" in drawn(False) and drawn(True) == b"end"


def test_a_notebook_shows_progress():
    from jupyter_client import KernelManager

    save_endless()
    kernel = KernelManager(transport="ipc")
    kernel.start_kernel()
    try:
        client = kernel.client()
        client.start_channels()
        client.wait_for_ready(timeout=60)
        client.execute(
            "import litesmith, numpy\n"
            "litesmith.convert('model', quantize='int8', calibration=numpy.ones((4, 64)))"
        )

        def next_of(*kinds):
            while (message := client.get_iopub_msg(timeout=60))["msg_type"] not in kinds:
                assert message["msg_type"] != "error", message
            return message["content"]

        while "calibrate" not in (
            shown := next_of("display_data", "update_display_data")["data"]["text/html"]
        ):
            pass
        assert '<progress value="0.000">' in shown
        kernel.interrupt_kernel()
        assert next_of("error")["ename"] == "KeyboardInterrupt"
    finally:
        kernel.shutdown_kernel(now=True)


def test_statistics_merge_exactly(cnn):
    how = {"quantize": "int8", "effort": "fast"}
    shares = [litesmith.calibrate(cnn, IMAGES[start::3]) for start in range(3)]
    whole = litesmith.convert(cnn, calibration=IMAGES, **how)
    assert (
        litesmith.convert(cnn, statistics=pickle.loads(pickle.dumps(sum(shares))), **how) == whole
    )
    shares[0].save("first.json")
    assert litesmith.convert(cnn, statistics=["first.json", *shares[1:]], **how) == whole
    assert litesmith.convert(cnn, statistics=shares[0], **how) != whole
    with pytest.raises(litesmith.DataError, match="another model"):
        shares[0] + litesmith.calibrate(MODEL, DATA)


def test_the_dask_example_gives_what_one_process_gives():
    ((name, images),) = np.load(DATA).items()
    shards = [f"shard{index}.npz" for index in range(3)]
    for index, shard in enumerate(shards):
        np.savez(shard, **{name: images[index::3]})
    example = (ROOT / "examples" / "dask_calibration.py").read_text()
    python(example.replace("sys.argv[1:]", repr([str(MODEL), "many.tflite", *shards])))
    alone = convert("--quantize=int8", "--effort=fast", "--calibration", DATA, model=MODEL)
    assert Path("many.tflite").read_bytes() == alone.bytes
