"""The wheel that `scripts/test` has built, in an environment that has nothing else."""

import subprocess
import sys
from pathlib import Path

from python_support import SHAPES, python
from support import ROOT, convert


def test_the_wheel_needs_only_numpy():
    (wheel,) = (ROOT / "target" / "wheels").glob("*.whl")
    assert "-abi3-" in wheel.name and wheel.stat().st_size < 15e6
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "clean"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", "clean/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", wheel], check=True)
    (packages,) = Path("clean/lib").glob("*/site-packages")
    assert {each.name.split("-")[0] for each in packages.glob("*-info")} == {"litesmith", "numpy"}
    assert (packages / "litesmith/py.typed").exists()
    assert (packages / "litesmith/_native.pyi").exists()

    model, data = SHAPES / "saved_model", SHAPES / "calibration.npz"
    flags = ["--quantize", "int8", "--calibration", data]
    expected = convert(*flags, model=model).bytes
    subprocess.run(["clean/bin/litesmith", "convert", model, "-o", "a.tflite", *flags], check=True)
    for words, status in [(["convert", "absent", "-o", "b.tflite"], 1), (["convert"], 2)]:
        assert subprocess.run(["clean/bin/litesmith", *words]).returncode == status
    code = f"""
import litesmith, numpy
data = dict(numpy.load({str(data)!r}))
litesmith.convert({str(model)!r}, quantize="int8", calibration=data).save("b.tflite")
"""
    python(code, "clean/bin/python", PYTHONPATH="")
    assert Path("a.tflite").read_bytes() == Path("b.tflite").read_bytes() == expected


def test_no_framework_is_imported():
    code = f"""
import sys, litesmith, litesmith.lite
litesmith.lite.TFLiteConverter.from_saved_model({str(SHAPES / "saved_model")!r}).convert()
print(sorted({{"tensorflow", "keras", "jax", "torch", "numpy"}} & set(sys.modules)))
"""
    assert python(code).stdout == "[]\n"
