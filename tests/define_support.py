"""Definition files, and an ONNX model that uses the example's."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx_support import MODEL, Fed, Graph, expected
from support import ROOT, normal, refusal, sqnr_db, weights

EXAMPLES = ROOT / "examples" / "define"
ROWS, W, V = normal(64, 24), weights(24, 16), weights(24, 16, seed=2)


def define(text, path="ops.ir"):
    """Writes definitions, which start on line 2, and returns the flag for them."""
    Path(path).write_text(f"litesmith-definitions 1\n{text}")
    return f"--define={path}"


def save_node(op, *operands, outputs=1, **attributes):
    """A model of one op, which records nothing of its results."""
    g = Graph()
    names = g.node(f"local.{op}", *operands, outputs=outputs, name="node", **attributes)
    onnx.save(g.model(*([names] if outputs == 1 else names)), MODEL)
    return g.feeds


def refused(text, *flags):
    return refusal(define(text), *flags, model=MODEL)


class Gated:
    """Saves a model with the example's GatedDense between two layers. ONNX Runtime runs a twin,
    which has that op as a function of standard ones."""

    def __init__(self, rows=1, open_axes=()):
        inner = Graph("f")
        a, beta = inner.MatMul("x", "w"), inner.Constant(value_float=1.5)
        y = inner.Mul(inner.Mul(a, inner.Sigmoid(inner.Mul(a, beta))), inner.MatMul("x", "v"))
        mean = inner.ReduceMean(y, inner.Constant(value_ints=[-1]), keepdims=0)
        opsets = [helper.make_opsetid("", 21)]
        function = helper.make_function(
            "local", "GatedDense", ["x", "w", "v"], [y, mean], inner.nodes, opsets, ["beta"]
        )
        g = Graph()
        x = g.Tanh(g.MatMul(Fed(ROWS[:rows], open_axes), weights(24, 24)))
        y, mean = g.node("local.GatedDense", x, W, V, outputs=2, beta=1.5, name="gated")
        outputs = g.MatMul(y, weights(16, 8)), mean
        onnx.save(g.model(*outputs), MODEL)
        self.twin, self.input = g.model(*outputs, functions=[function]), g.inputs[0].name
        np.savez("data.npz", **{self.input: ROWS})

    def both(self, converted, x):
        return converted(**{self.input: x}), expected(self.twin, {self.input: x})

    def sqnr_db(self, converted):
        """Of the worst output."""
        found, wanted = zip(*(self.both(converted, row[None]) for row in ROWS[:16]), strict=True)
        return min(sqnr_db([y[n] for y in wanted], [y[n] for y in found]) for n in found[0])
