"""Small layers to quantize, and how near the result comes to TensorFlow's."""

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from support import convert, feed, normal, save, sqnr_db, weights

DATA = "--calibration", "data.npz"
INT8 = "--quantize", "int8", *DATA
IMAGES, ROWS = normal(16, 8, 8, 6), normal(16, 40)
TYPE_NAMES = {code: name for name, code in vars(schema.TensorType).items()}
PRODUCTS = "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"


def conv(x, kernel=None):
    kernel = weights(3, 3, x.shape[3], 8) if kernel is None else kernel
    return tf.nn.conv2d(x, kernel, 1, "SAME") + normal(kernel.shape[3])


def dense(x, seed=1, width=32, name=None):
    return tf.matmul(x, weights(x.shape[-1], width, seed=seed), name=name) + normal(width) / 4


class Trial:
    """Saves a function as `model`, and its data, a sample per row, as `data.npz`."""

    def __init__(self, function, *data, unseen=0):
        """The last `unseen` rows are measured on, and are kept out of the calibration data."""
        self.signature = save(function, *(rows[:1] for rows in data))
        count = len(data[0])
        np.savez("data.npz", **feed(*(rows[: count - unseen] for rows in data)))
        measured = range(count - unseen, count) if unseen else range(4)
        self.samples = [[rows[index : index + 1] for rows in data] for index in measured]

    def sqnr_db(self, converted):
        """Of the worst output."""
        found = [converted(**feed(*sample)) for sample in self.samples]
        expected = [self.signature(*map(tf.constant, sample)) for sample in self.samples]
        return min(sqnr_db([y[n] for y in expected], [y[n] for y in found]) for n in found[0])

    def measure(self, *flags):
        return self.sqnr_db(convert(*flags))


def operands(converted, names=PRODUCTS):
    """The input tensors of each operator with one of these names."""
    found = [
        [graph.tensors[index] for index in op.inputs if index >= 0]
        for graph in converted.model.subgraphs
        for op in graph.operators or []
    ]
    return [own for own, name in zip(found, converted.operators(), strict=True) if name in names]


def product_types(converted):
    """The types of each product's input and weights."""
    return [tuple(TYPE_NAMES[tensor.type] for tensor in own[:2]) for own in operands(converted)]


def tensor_types(converted):
    return {TYPE_NAMES[t.type] for graph in converted.model.subgraphs for t in graph.tensors}
