"""Builds Keras models, saves them, and compares LiteRT's results with Keras's."""

import json
from contextlib import contextmanager

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import assert_same, convert, normal

both = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])
FILES = ("model.keras", "model.h5")
TOKENS = np.array([[3, 1, 4, 0, 0], [0, 2, 0, 5, 6], [0, 0, 0, 0, 0]], np.int32)


def randomised(model):
    """Initial zeros and ones would hide weights that are mixed up."""
    for index, weight in enumerate(model.weights):
        name = getattr(weight, "path", weight.name)
        if "count" not in name:
            noise = normal(*weight.shape, seed=index) * np.float32(0.3)
            noise = abs(noise) + 0.5 if "variance" in name else noise
            weight.assign(tf.cast(noise, weight.dtype))
    for layer in model.layers:
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def expected(model, *inputs):
    results = tf.nest.flatten(model(list(inputs) if inputs[1:] else inputs[0], training=False))
    return {f"output_{index}": result for index, result in enumerate(results)}


def named(model, inputs):
    names = [x.name for x in model.inputs]
    return dict(zip(names, inputs, strict=True))


def check_model(model, *inputs, files=FILES, flags=(), tolerance=2e-5):
    wanted = expected(model, *map(tf.constant, inputs))
    for file in files:
        model.save(file)
        converted = convert(*flags, model=file)
        found = converted(**named(model, inputs))
        assert found.keys() == wanted.keys()
        for name in wanted:
            try:
                assert_same({name: found[name]}, {name: wanted[name]}, tolerance)
            except AssertionError as error:
                raise AssertionError(f"{name} of {file}: {error}") from None
    return converted


def build(k, function, *inputs, open_axes=(0,)):
    def declare(index, x):
        shape = [None if axis in open_axes else size for axis, size in enumerate(x.shape)]
        dtype = "string" if x.dtype.kind == "S" else x.dtype.name
        return k.Input(shape[1:], batch_size=shape[0], dtype=dtype, name=f"x{index}")

    declared = [declare(index, x) for index, x in enumerate(inputs)]
    outputs = tf.nest.flatten(function(*declared))
    return k.Model(*[each if each[1:] else each[0] for each in (declared, outputs)])


def check(k, function, *inputs, open_axes=(0,), **options):
    model = randomised(build(k, function, *inputs, open_axes=open_axes))
    return check_model(model, *inputs, **options)


def check_each(k, layers, x, **options):
    return check(k, lambda x: [layer(x) for layer in layers], x, **options)


@contextmanager
def edited_config(file="model.h5"):
    with h5py.File(file, "r+") as saved:
        config = json.loads(saved.attrs["model_config"])
        yield config, saved
        saved.attrs["model_config"] = json.dumps(config)
