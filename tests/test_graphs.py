"""Seeded random graphs, made of the patterns that the optimizer rewrites and of near misses."""

import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, convert, normal, save


def random_graph(seed):
    def function(x):
        rng = np.random.default_rng(seed)

        def pick(*options):
            return options[rng.integers(len(options))]

        def constant(*shape):
            return np.float32(rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape))

        def beside(x):
            return constant(*pick([], [x.shape[3]], [x.shape[2], 1], x.shape[1:]))

        def kernel(x, outputs):
            return constant(side := pick(1, 3), side, x.shape[3], outputs) / (side * 2)

        def order():
            return [0, *rng.permutation([1, 2, 3])]

        def border():
            return [[0, 0], *[pick([1, 1], [0, 1])] * 2, [0, 0]]

        steps = [
            lambda x: tf.nn.conv2d(x, kernel(x, pick(3, 4)), pick(1, 1, 2), "SAME"),
            lambda x: tf.nn.conv2d(tf.pad(tf.pad(x, border()), border()), kernel(x, 4), 2, "VALID"),
            lambda x: tf.nn.depthwise_conv2d(x, kernel(x, 1), [1] * 4, "SAME"),
            lambda x: x @ constant(x.shape[3], 4) / 2,
            lambda x: pick(tf.add, tf.subtract, tf.multiply, tf.divide)(x, beside(x)),
            lambda x: pick(tf.subtract, tf.multiply)(beside(x), x),
            lambda x: pick(tf.nn.relu, tf.nn.relu6, tf.tanh, tf.nn.gelu)(x),
            lambda x: tf.minimum(tf.maximum(x, pick(0.0, -1.0, -0.9)), pick(6.0, 1.0)),
            lambda x: x * tf.nn.relu6(x + pick(3.0, 2.9)) / pick(6.0, 5.0),
            lambda x: tf.maximum(x, x * pick(0.2, 1.5)),
            lambda x: tf.transpose(x, order()),
            lambda x: tf.reshape(x, [-1, *rng.permutation(x.shape[1:])]),
            lambda x: tf.concat([x, tf.sigmoid(x)], pick(1, 3))[:, :6, :, :6],
            lambda x: x - tf.reduce_mean(x, pick(1, 3), True) / 2,
            lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME"),
        ]
        values = [x]
        for _ in range(14):
            values.append(pick(*steps)(pick(values[-1], values[-1], values[-1], pick(*values))))
        return [values[-1], values[-2], pick(*values[1:])]

    return function


@pytest.mark.parametrize("seed", range(60))
def test_random_graph(seed):
    signature = save(random_graph(seed), normal(2, 5, 5, 4), open_axes=[0] * (seed % 2))
    converted = convert()
    for batch in (2, 3)[: 1 + seed % 2]:
        x = normal(batch, 5, 5, 4, seed=seed)
        assert_same(converted(x0=x), signature(tf.constant(x)), 1e-4)
