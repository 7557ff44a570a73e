"""Trains the example: a small network that tells drawn discs, squares, triangles and crosses apart.

Run it from anywhere to write saved_model/ and calibration.npz beside this file.
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

SIDE = 24
CLASSES = ("disc", "square", "triangle", "cross")


def draw(count: int, seed: int) -> tuple[Any, Any]:
    """Noisy grey images of 0 to 255, each with one shape somewhere in it, and their classes."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(CLASSES), size=count)
    centres = rng.uniform(9, SIDE - 9, (2, count, 1, 1))
    radii = rng.uniform(5, 8, (count, 1, 1))
    y, x = (np.mgrid[:SIDE, :SIDE][:, None] - centres) / radii
    in_box = np.maximum(abs(x), abs(y)) < 1
    masks = [
        np.hypot(x, y) < 1,
        in_box,
        in_box & (2 * abs(x) < y + 1),
        in_box & (np.minimum(abs(x), abs(y)) < 0.3),
    ]
    shapes = np.choose(labels[:, None, None], masks) * rng.uniform(90, 200, radii.shape)
    pixels = np.clip(shapes + rng.normal(30, 15, shapes.shape), 0, 255)
    return pixels.astype(np.uint8)[..., None], labels


def network() -> Any:
    x = image = keras.Input((SIDE, SIDE, 1), name="image")
    x = layers.Rescaling(1 / 255)(x)
    for width, stride in ((8, 1), (16, 2), (32, 2)):
        x = layers.Conv2D(width, 3, stride, padding="same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    x = layers.Dense(len(CLASSES), activation="softmax")(layers.GlobalAveragePooling2D()(x))
    return keras.Model(image, x, name="shapes")


def main() -> None:
    keras.utils.set_random_seed(0)
    model = network()
    model.compile(keras.optimizers.Adam(5e-3), "sparse_categorical_crossentropy")
    model.fit(*draw(4000, seed=0), epochs=6, verbose=0)
    here = Path(__file__).parent
    model.export(here / "saved_model", verbose=False)
    np.savez_compressed(here / "calibration.npz", image=draw(64, seed=1)[0])


if __name__ == "__main__":
    main()
