"""Writes .tflite files field by field, and runs them on LiteRT before and after a conversion."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support import OPERATOR_NAMES, assert_same, litesmith


def run(path, *inputs, delegate=True, calls=1):
    """The stored outputs of the first subgraph by position, from the last of some calls."""
    resolver = OpResolverType.AUTO if delegate else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_path=str(path), experimental_op_resolver_type=resolver)
    edges = list(zip(interpreter.get_input_details(), inputs, strict=True))
    for details, value in edges:
        interpreter.resize_tensor_input(details["index"], value.shape)
    interpreter.allocate_tensors()
    for _ in range(calls):
        for details, value in edges:
            interpreter.set_tensor(details["index"], value)
        interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def load(path):
    return schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())


def operators(path):
    model = load(path)
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    graphs = model.subgraphs
    return [OPERATOR_NAMES.get(codes[op.opcodeIndex]) for g in graphs for op in g.operators or []]


def assert_all_same(found, expected, tolerance=2e-5):
    assert_same(dict(enumerate(found)), dict(enumerate(expected)), tolerance)


def round_trip(*inputs, calls=1, may_grow=False):
    """Converts `source.tflite`, directly and through IR text. Returns the operators that result."""
    litesmith("convert", "source.tflite", "-o", "model.tflite")
    litesmith("convert", "source.tflite", "-o", "model.ir")
    litesmith("convert", "model.ir", "-o", "again.tflite")
    expected = run("source.tflite", *inputs, calls=calls)
    for path in "model.tflite", "again.tflite":
        assert_all_same(run(path, *inputs, calls=calls), expected)
    assert may_grow or len(operators("model.tflite")) <= len(operators("source.tflite"))
    return operators("model.tflite")


def assert_meaning(*inputs, calls=1, tolerance=2e-5):
    """After `round_trip`: what the IR says of each kept operator computes what its kernel does."""
    text = Path("model.ir").read_text()
    text = re.sub(r", bodies = \[.*?\n *\}\]", "", text, flags=re.DOTALL)
    text, count = re.subn(r"= kept (.*?)\{form = .*, meaning = ", r"= call \1{body = ", text)
    assert count > 0
    Path("spelled.ir").write_text(text)
    litesmith("convert", "spelled.ir", "-o", "spelled.tflite")
    found, expected = (run(f"{n}.tflite", *inputs, calls=calls) for n in ("spelled", "source"))
    assert_all_same(found, expected, tolerance)


def table(name, /, **fields):
    made = getattr(schema, f"{name}T")()
    for key, value in fields.items():
        assert hasattr(made, key), key
        setattr(made, key, value)
    return made


def grid(scale, zero=0, axis=0):
    scales = np.atleast_1d(scale).tolist()
    zeros = [zero] * len(scales)
    return table("QuantizationParameters", scale=scales, zeroPoint=zeros, quantizedDimension=axis)


@dataclass
class Subgraph:
    model: schema.ModelT
    graph: schema.SubGraphT = field(
        default_factory=lambda: table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
    )

    def tensor(self, shape, dtype=np.float32, data=None, **fields):
        """`dtype` may be one of the schema's names."""
        name = dtype if isinstance(dtype, str) else np.dtype(dtype).name.upper()
        defaults = {"name": f"t{len(self.graph.tensors)}", "shape": [abs(size) for size in shape]}
        if -1 in shape:
            defaults["shapeSignature"] = list(shape)
        if data is not None:
            defaults["buffer"] = len(self.model.buffers)
            self.model.buffers.append(table("Buffer", data=np.frombuffer(data, np.uint8)))
        kind = getattr(schema.TensorType, name)
        self.graph.tensors.append(table("Tensor", type=kind, **defaults | fields))
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype=np.float32, **fields):
        self.graph.inputs.append(self.tensor(shape, dtype, **fields))
        return self.graph.inputs[-1]

    def output(self, shape, dtype=np.float32, **fields):
        self.graph.outputs.append(self.tensor(shape, dtype, **fields))
        return self.graph.outputs[-1]

    def constant(self, values, dtype=None, **fields):
        values = np.asarray(values, dtype)
        return self.tensor(values.shape, values.dtype, values.tobytes(), **fields)

    def op(self, name, inputs, outputs, options=None, version=1, custom=None, **fields):
        """An input that is an array becomes a constant."""
        code = getattr(schema.BuiltinOperator, name) if isinstance(name, str) else name
        codes = self.model.operatorCodes
        codes.append(table("OperatorCode", builtinCode=code, version=version, customCode=custom))
        codes[-1].deprecatedBuiltinCode = min(code, 127)
        if options:
            kind = type(options).__name__[:-1]
            union = "" if hasattr(schema.BuiltinOptions, kind) else "2"
            fields[f"builtinOptions{union}"] = options
            tags = getattr(schema, f"BuiltinOptions{union}")
            fields[f"builtinOptions{union}Type"] = getattr(tags, kind)
        inputs = [each if isinstance(each, int) else self.constant(each) for each in inputs]
        self.graph.operators.append(
            table("Operator", opcodeIndex=len(codes) - 1, inputs=inputs, outputs=outputs, **fields)
        )

    def another(self):
        """Adds a subgraph to the same model."""
        other = Subgraph(self.model)
        self.model.subgraphs.append(other.graph)
        return other

    def save(self, path="source.tflite"):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        Path(path).write_bytes(builder.Output())


def new_model():
    """The first subgraph of an empty model."""
    model = table("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")])
    return Subgraph(model).another()
