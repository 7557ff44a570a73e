"""For the tests of the Python package."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
from support import ROOT, normal

import litesmith

SHAPES = ROOT / "examples" / "shapes"
IMAGES = normal(24, 12, 12, 3)


def small_cnn(k=keras):
    k.utils.set_random_seed(1)
    layers = [
        k.Input((12, 12, 3), name="image"),
        k.layers.Conv2D(16, 3, activation="relu", name="first"),
        k.layers.Dropout(0.5),
        k.layers.Conv2D(16, 3, strides=2, activation="relu", name="second"),
        k.layers.Flatten(),
        k.layers.Dense(10, name="head"),
    ]
    return k.Sequential(layers)


def one_by_one():
    for image in IMAGES:
        yield [image[np.newaxis]]


def python(code, interpreter=sys.executable, status=0, **environment):
    """Runs a script in a process of its own, where it finds this litesmith."""
    if not Path("packages").exists():
        Path("packages").mkdir()
        Path("packages/litesmith").symlink_to(Path(litesmith.__file__).parent)
    Path("script.py").write_text(code)
    environment = {**os.environ, "PYTHONPATH": "packages", **environment}
    done = subprocess.run(
        [interpreter, "script.py"], capture_output=True, text=True, env=environment
    )
    assert done.returncode == status, done.stderr
    return done
