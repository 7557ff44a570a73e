"""Times the installed Python package: its import, a path beside the command, and a live Keras model
beside TensorFlow's converter.

    .venv/bin/python bench/from_python.py
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import keras
import numpy as np
import tensorflow as tf

import litesmith
from litesmith import lite

BINARY = os.environ.get("LITESMITH", Path(__file__).parent.parent / "target/release/litesmith")
IMPORT = (
    "import numpy, time; t = time.perf_counter(); import litesmith; print(time.perf_counter() - t)"
)


def in_turns(rounds: int, *jobs: Callable[[], object]) -> list[float]:
    """The median seconds of each job."""

    def seconds(job: Callable[[], object]) -> float:
        started = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            job()
        return time.perf_counter() - started

    times = [[seconds(job) for job in jobs] for _ in range(rounds)]
    return [median(each) for each in zip(*times, strict=True)]


def beside_the_command(path: Path, rounds: int, **options: str) -> None:
    output = path.with_suffix(".tflite")
    flags = [f"--{name}={value}" for name, value in options.items()]
    ours, command = in_turns(
        rounds,
        lambda: litesmith.convert(path, output, **options),  # type: ignore[call-overload]
        lambda: subprocess.run([BINARY, "convert", "-q", path, "-o", output, *flags], check=True),
    )
    mode = options.get("quantize", "float")
    print(f"{path.name}, {mode}: {ours:.3f} s, {ours / command:.2f} of the command's time")


def beside_tensorflow(name: str, model: keras.Model) -> None:
    ours, theirs = in_turns(
        3,
        lambda: lite.TFLiteConverter.from_keras_model(model).convert(),
        lambda: tf.lite.TFLiteConverter.from_keras_model(model).convert(),
    )
    print(f"{name}, from_keras_model: {ours:.2f} s, {theirs / ours:.1f}x TensorFlow's speed")


def main(folder: Path) -> None:
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(9)]
    print(f"import after NumPy: {median(imports) * 1e3:.1f} ms")
    np.save(folder / "data.npy", np.random.default_rng(0).random((32, 224, 224, 3), np.float32))
    for name in ["MobileNetV2", "ResNet50"]:
        model = getattr(keras.applications, name)(weights=None)
        beside_tensorflow(name, model)
        model.save(path := folder / f"{name}.keras")
        beside_the_command(path, 21)
        beside_the_command(path, 3, quantize="int8", calibration=str(folder / "data.npy"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
