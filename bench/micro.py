"""Compares the arena that LiteRT Micro reports for litesmith's and TFLiteConverter's models.

The networks have the layers of common microcontroller models, and random weights.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

BINARY = os.environ.get("LITESMITH", "target/release/litesmith")
REPORT = """
import sys
from tflite_micro.python.tflite_micro import runtime
runtime.Interpreter.from_file(sys.argv[1], arena_size=1 << 26).print_allocations()
"""


def conv(x: Any, width: int, side: int = 3, stride: int = 1, activation: Any = "relu") -> Any:
    return layers.Conv2D(width, side, stride, "same", activation=activation)(x)


def classify(x: Any) -> Any:
    return layers.Dense(10, "softmax")(layers.GlobalAveragePooling2D()(x))


def separable(x: Any, stages: list[tuple[int, int]]) -> Any:
    for width, stride in stages:
        x = conv(layers.DepthwiseConv2D(3, stride, "same", activation="relu")(x), width, 1)
    return classify(x)


def autoencoder(x: Any) -> Any:
    for width in 128, 128, 8, 128, 128:
        x = layers.Dense(width, "relu")(x)
    return layers.Dense(640)(x)


def resnet(x: Any) -> Any:
    x = conv(x, 16)
    for width, stride in (16, 1), (32, 2), (64, 2):
        y = conv(conv(x, width, 3, stride), width, activation=None)
        x = layers.ReLU()(y + (x if stride == 1 else conv(x, width, 1, stride, None)))
    return classify(x)


def inception(x: Any) -> Any:
    for _ in range(2):
        x = conv(x, 16, 3, 2)
        narrow = [conv(conv(x, width, 1), 8, side) for width, side in ((32, 3), (96, 5))]
        x = layers.Concatenate()([conv(x, 32, 1), *narrow])
    return classify(x)


def excitation(x: Any) -> Any:
    x = conv(x, 8, 3, 2)
    for _ in range(2):
        y = conv(x, 48, 1)
        mean = layers.GlobalAveragePooling2D(keepdims=True)(y)
        x = x + conv(y * conv(conv(mean, 12, 1), 48, 1, 1, "sigmoid"), 8, 1, 1, None)
    return classify(x)


MOBILENET = [(16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), (128, 1), (256, 2)]
MODELS: dict[str, tuple[tuple[int, ...], Callable[[Any], Any]]] = {
    "Autoencoder": ((640,), autoencoder),
    "DS-CNN": ((49, 10, 1), lambda x: separable(conv(x, 64, 4, 2), [(64, 1)] * 4)),
    "MobileNet": ((96, 96, 3), lambda x: separable(conv(x, 8, 3, 2), MOBILENET)),
    "ResNet-8": ((32, 32, 3), resnet),
    "Inception": ((64, 64, 3), inception),
    "Squeeze and excitation": ((64, 64, 3), excitation),
    "LSTM": ((49, 10), lambda x: layers.Dense(10, "softmax")(layers.LSTM(32)(x))),
    "GRU": ((49, 10), lambda x: layers.Dense(10, "softmax")(layers.GRU(32)(x))),
}
# TFLiteConverter crashes as it calibrates a loop.
LOOPS = "LSTM", "GRU"


def reported(model: Path) -> int | None:
    done = subprocess.run([sys.executable, "-c", REPORT, model], capture_output=True, text=True)
    found = re.search(r"allocation total (\d+)", done.stderr)
    return int(found[1]) if found else None


def from_tensorflow(folder: Path, samples: Any) -> int | None:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "model"))
    if samples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([row[None]] for row in samples)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    (folder / "theirs.tflite").write_bytes(converter.convert())
    return reported(folder / "theirs.tflite")


def from_litesmith(folder: Path, samples: Any) -> int | None:
    command = [BINARY, "convert", str(folder / "model"), "-o", str(folder / "ours.tflite")]
    if samples is not None:
        np.save(folder / "data.npy", samples)
        command += ["--quantize=int8", "--io-type=int8", f"--calibration={folder / 'data.npy'}"]
    subprocess.run([*command, "--target=micro", "--quiet"], check=True)
    return reported(folder / "ours.tflite")


def main() -> None:
    keras.utils.set_random_seed(0)
    for name, (shape, build) in MODELS.items():
        x, cells = keras.Input(shape, batch_size=1), [name]
        model, archive = keras.Model(x, build(x)), keras.export.ExportArchive()
        # Biases start at zero, and would be left out.
        model.set_weights([w + np.random.normal(0, 0.05, w.shape) for w in model.get_weights()])
        archive.track(model)
        archive.add_endpoint("serving_default", model.call, [tf.TensorSpec(x.shape)])
        with tempfile.TemporaryDirectory() as folder:
            archive.write_out(f"{folder}/model", verbose=False)
            for samples in None, np.random.rand(8, *shape).astype(np.float32):
                for convert in from_tensorflow, from_litesmith:
                    if name in LOOPS and samples is not None and convert is from_tensorflow:
                        cells.append("crashes")
                        continue
                    size = convert(Path(folder), samples)
                    cells.append(f"{size:,}" if size else "does not start")
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
