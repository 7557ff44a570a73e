"""Builds ONNX models, and compares LiteRT's results with those of ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from support import assert_same, convert, integers, normal

MODEL = "model.onnx"
OTHER_DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 5, "ai.onnx.preview": 1, "local": 1}
onnxruntime.set_default_logger_severity(4)


class Fed:
    """An operand that is an input of the model. Any other is an initializer."""

    def __init__(self, value, open_axes=()):
        self.value, self.open_axes = array(value), open_axes


def array(value):
    """Python's floats stand for float32."""
    converted = np.asarray(value)
    is_python = not isinstance(value, (np.ndarray, np.generic))
    return converted.astype(np.float32) if is_python and converted.dtype.kind == "f" else converted


def edge(name, value, open_axes=()):
    shape = ["open" if axis in open_axes else size for axis, size in enumerate(value.shape)]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


class Graph:
    """`g.Add(x, y)` adds a node and gives its output's name. Operands are names or values."""

    def __init__(self, prefix=""):
        self.prefix, self.count = prefix, 0
        self.nodes, self.inputs, self.initializers, self.feeds = [], [], [], {}

    def name(self, stem):
        self.count += 1
        return f"{self.prefix}{stem}{self.count}"

    def argument(self, like, open_axes=()):
        self.inputs.append(edge(self.name("x"), array(like), open_axes))
        return self.inputs[-1].name

    def operand(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        if isinstance(operand, Fed):
            name = self.argument(operand.value, operand.open_axes)
            self.feeds[name] = operand.value
            return name
        self.initializers.append(numpy_helper.from_array(array(operand), self.name("w")))
        return self.initializers[-1].name

    def node(self, op, *operands, outputs=1, **attributes):
        domain, _, op = op.rpartition(".")
        inputs, names = list(map(self.operand, operands)), [self.name("y") for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, domain=domain, **attributes))
        return names[0] if outputs == 1 else names

    def __getattr__(self, op):
        return lambda *operands, **attributes: self.node(op, *operands, **attributes)

    def graph(self, *outputs):
        edges = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, "graph", self.inputs, edges, self.initializers)

    def model(self, *outputs, opset=21, functions=()):
        versions = {"": opset, **OTHER_DOMAINS}
        opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
        graph = self.graph(*outputs)
        return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=10)

    def check(self, *outputs, opset=21, functions=(), **options):
        model = self.model(*outputs, opset=opset, functions=functions)
        return check_model(model, self.feeds, **options)


def expected(model, feeds, reference=False):
    """`reference` picks ONNX's own evaluator, for what ONNX Runtime does not implement."""
    names = [output.name for output in model.graph.output]
    if reference:
        with np.errstate(all="ignore"):
            return dict(zip(names, ReferenceEvaluator(model).run(None, feeds), strict=True))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip(names, session.run(None, feeds), strict=True))


def converted(model, *flags):
    onnx.save(model, MODEL)
    return convert(*flags, model=MODEL)


def check_model(model, feeds, reference=False):
    wanted, result = expected(model, feeds, reference), converted(model)
    assert_same(result(**feeds), wanted)
    return result


def case(op, *operands, outputs=1, opset=21, reference=False, **attributes):
    """A test of one node, to be called later."""

    def run():
        g = Graph()
        names = g.node(op, *operands, outputs=outputs, **attributes)
        return g.check(*([names] if outputs == 1 else names), opset=opset, reference=reference)

    run.__name__ = op
    return run


def x(*shape, open_axes=(), seed=0):
    return Fed(normal(*shape, seed=seed), open_axes)


def longs(low, high, *shape):
    return integers(low, high, *shape, dtype=np.int64)


def latest(op, *operands, **attributes):
    return case(op, *operands, opset=29, reference=True, **attributes)
