"""A ResNet-18 and a six-layer transformer in flax, as SavedModels that hold StableHLO."""

from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf


def cnn(x: Any) -> Any:
    def layer(x: Any, width: int, size: int, stride: int = 1) -> Any:
        convolved = nn.Conv(width, (size, size), stride, use_bias=False)(x)
        return nn.BatchNorm(use_running_average=True)(convolved)

    x = nn.max_pool(nn.relu(layer(x, 64, 7, 2)), (3, 3), (2, 2), "SAME")
    for width in [64, 64, 128, 128, 256, 256, 512, 512]:
        stride = width // x.shape[-1]
        shortcut = layer(x, width, 1, 2) if stride > 1 else x
        x = nn.relu(shortcut + layer(nn.relu(layer(x, width, 3, stride)), width, 3))
    return nn.Dense(1000)(x.mean((1, 2)))


def transformer(tokens: Any) -> Any:
    x = nn.Embed(8000, 384)(tokens)
    for _ in range(6):
        x = x + nn.MultiHeadDotProductAttention(6)(nn.LayerNorm()(x))
        x = x + nn.Dense(384)(nn.gelu(nn.Dense(1536)(nn.LayerNorm()(x))))
    return nn.LayerNorm()(x)


def export(name: str, source: Path, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives the samples, and the result for the first."""
    rng = np.random.default_rng(0)
    data: np.ndarray = rng.integers(8000, size=(samples, 128), dtype=np.int32)
    if name == "flax-cnn":
        data = rng.standard_normal((samples, 224, 224, 3), np.float32)
    body = cnn if name == "flax-cnn" else transformer
    model = type("Model", (nn.Module,), {"__call__": nn.compact(lambda _, x: body(x))})()
    # No bias stays at 0 and no scale at 1, which converters would drop.
    parameters = jax.tree.map(
        lambda leaf: leaf + rng.uniform(-0.01, 0.01, leaf.shape).astype(np.float32),
        model.init(jax.random.key(0), data[:1]),
    )
    module, variables = tf.Module(), jax.tree.map(tf.Variable, parameters)
    module.weights, apply = (
        jax.tree.leaves(variables),
        jax2tf.convert(model.apply, with_gradient=False),
    )
    spec = tf.TensorSpec(data[:1].shape, data.dtype, "x")
    module.serve = tf.function(lambda x: apply(variables, x), [spec], autograph=False)
    tf.saved_model.save(module, str(source), module.serve)
    return data, np.asarray(model.apply(parameters, data[:1]))
