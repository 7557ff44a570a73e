"""How ONNX files store their tensors and ends, and what becomes of bad ones."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers
from onnx import TensorProto, helper, numpy_helper
from onnx_support import MODEL, Fed, Graph, check_model, converted, edge
from support import BINARY, assert_same, convert, normal, refusal

X, W = normal(2, 3), normal(3, 4)


def product(open_axes=()):
    """y3 = x1 @ w2, and y4 = relu(y3)."""
    g = Graph()
    return g.model(g.Relu(g.MatMul(Fed(X, open_axes), W)))


def refused(model, *flags):
    Path(MODEL).write_bytes(model.SerializeToString())
    return refusal(*flags, model=MODEL)


def assert_product(result):
    assert_same(result(x1=X), {"y4": np.maximum(X @ W, 0)})


@pytest.mark.parametrize(
    "element", ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT8", "UINT32", "INT64", "BOOL"]
)
def test_tensors_in_typed_fields(element):
    g, values = Graph(), [0, 1, 1] if element == "BOOL" else [0, 3, 96]
    values = [-value for value in values] if element[0] in "IF" else values
    constant = g.Constant(value=helper.make_tensor("", getattr(TensorProto, element), [3], values))
    y = g.Add(Fed(X), g.Cast(constant, to=TensorProto.FLOAT))
    assert_same(converted(g.model(y))(**g.feeds), {y: X + np.float32(values)})


@pytest.mark.parametrize("indices", [[1, 11], [[0, 1], [2, 3]]])
def test_sparse_initializers(indices):
    model = product()
    parts = (
        numpy_helper.from_array(np.float32([2, -3]), "w2"),
        numpy_helper.from_array(np.int64(indices)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3, 4]))
    model.graph.initializer.pop()
    check_model(model, {"x1": X})
    model.graph.sparse_initializer[0].dims[0] = 2
    assert "is out of range" in refused(model)


def test_ends_keep_their_order_and_leave_initializers_out():
    g = Graph()
    first, unused, last = (g.operand(Fed(value)) for value in ([1, 2], 0.5, [3, 4]))
    total = g.Add(g.Add(first, last), [5, 6])
    g.inputs = [g.inputs[2], edge(g.initializers[0].name, np.int64([5, 6])), *g.inputs[:2]]
    g.nodes.reverse()
    result = g.check(total, first)
    names = lambda details: [each["name"] for each in details]  # noqa: E731
    assert names(result.interpreter.get_input_details()) == [last, first, unused]
    assert names(result.interpreter.get_output_details())[0] == total


def test_input_shapes_fix_open_sizes():
    signature = lambda result: result.interpreter.get_input_details()[0]["shape_signature"].tolist()  # noqa: E731
    assert signature(converted(product([0]))) == [-1, 3]
    assert signature(converted(product([0]), "--input-shape", "x1=2,3")) == [2, 3]
    assert "there is no input `x`" in refused(product(), "--input-shape", "x=2,3")


def test_cuts():
    assert_same(converted(product(), "--outputs", "y3")(x1=X), {"y3": X @ W})
    assert_same(converted(product(), "--inputs", "y3")(y3=W[:2]), {"y4": np.maximum(W[:2], 0)})
    assert_same(
        converted(product(), "--inputs", "w2,x1", "--outputs", "y3")(x1=X, w2=-W), {"y3": X @ -W}
    )
    assert "there is no tensor `y9`" in refused(product(), "--outputs", "y9")
    assert "must name every input" in refused(product(), "--inputs", "w2")


def test_custom_ops():
    g = Graph()
    y = g.node("local.Warp", Fed(X), steps=3, mode="fast", name="warp")
    model = g.model(g.Relu(y))
    assert "local.Warp has no builtin operator, at `warp`" in refused(model)
    assert "does not record the type" in refused(model, "--allow-custom-ops")
    model.graph.value_info.append(edge(y, X))
    written = converted(model, "--allow-custom-ops").model
    operator = written.subgraphs[0].operators[0]
    assert written.operatorCodes[operator.opcodeIndex].customCode == b"Warp"
    assert flexbuffers.Loads(bytes(operator.customOptions)) == {"steps": 3, "mode": "fast"}


def test_one_error_lists_every_obstacle():
    g, yes, no = Graph(), Graph("t"), Graph("f")
    x = g.operand(Fed(X))
    text = g.StringSplit(g.Dropout(x, 0.5, True, name="drop"), name="split")
    branches = dict(then_branch=yes.graph(yes.Unknown(text)), else_branch=no.graph(no.Other(x)))
    message = refused(g.model(g.If(Fed(True), **branches), g.Softmax(x, axis=1.0, name="soft")))
    for part in [
        "Dropout: it may be training, and LiteRT cannot draw the same numbers, at `drop`",
        "StringSplit has no builtin operator, at `split`",
        "Softmax: its attribute `axis` has the wrong type, at `soft`",
        "Unknown has no builtin operator",
        "Other has no builtin operator",
        "export the model for inference",
    ]:
        assert part in message


def external(location, folder="."):
    model = product()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset=3)
    model.graph.initializer[0].ClearField("raw_data")
    Path(folder).mkdir(exist_ok=True)
    Path(folder, MODEL).write_bytes(model.SerializeToString())
    return Path(folder, MODEL)


def test_external_data():
    model = external("weights.bin")
    assert "cannot read weights.bin" in refusal(model=model)
    Path("weights.bin").write_bytes(b"pad" + W.tobytes()[:-1])
    assert "weights.bin is cut short at 50 bytes" in refusal(model=model)
    Path("weights.bin").write_bytes(b"pad" + W.tobytes())
    assert_product(convert(model=model))


def test_external_data_stays_in_the_folder():
    Path("other.bin").write_bytes(b"pad" + W.tobytes())
    Path("inner").mkdir()
    Path("inner/link.bin").symlink_to("../other.bin")
    os.mkfifo("inner/pipe")
    for location in ["../other.bin", str(Path("other.bin").resolve()), "link.bin"]:
        assert "outside the model's folder" in refusal(model=external(location, "inner"))
    assert "not a regular file" in refusal(model=external("pipe", "inner"))


def test_a_cache_of_links_is_followed():
    model = external("weights.bin", "blobs")
    Path("blobs/1234").write_bytes(b"pad" + W.tobytes())
    Path("snapshot").mkdir()
    Path("snapshot/weights.bin").symlink_to("../blobs/1234")
    Path("snapshot", MODEL).symlink_to(".." / model)
    assert_product(convert(model=Path("snapshot", MODEL)))


def changed(edit):
    model = product()
    edit(model)
    return model


def nested(depth):
    """The bytes of a model with graphs within graphs, deeper than Python's library writes them."""

    def field(key, content):
        size = len(content)
        return bytes([key, size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + content

    graph = b""
    for _ in range(depth):
        graph = field(0x0A, field(0x2A, field(0x32, graph)))
    return b"\x08\x0a" + field(0x3A, graph)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.graph.node[0].input.insert(0, "y4"), "the graph has a cycle"),
        (lambda m: m.graph.node[1].output.append("y3"), "`y3` is defined twice"),
        (lambda m: m.graph.input.pop(), "nothing gives `x1` a value"),
        (lambda m: m.graph.node[0].input.pop(), "MatMul: an input is missing"),
        (lambda m: m.graph.initializer[0].dims.append(2), "has 48 bytes, but its shape needs 96"),
        (lambda m: m.graph.initializer[0].dims.extend([2**40] * 2), "over the limit"),
        (lambda m: m.graph.initializer[0].dims.append(-1), "negative size"),
        (lambda m: setattr(m.graph.initializer[0], "data_type", 17), "float8"),
        (lambda m: setattr(m.opset_import[0], "version", 99), "operator set 99 is not among"),
        (lambda m: m.graph.output[0].CopyFrom(edge("y4", np.int64(0))), "declared as int64"),
        (lambda m: m.graph.output.pop(), "no outputs"),
    ],
)
def test_bad_models(edit, message):
    assert message in refused(changed(edit))


def test_bad_files():
    for contents in [product().SerializeToString()[:60], nested(3000)]:
        Path(MODEL).write_bytes(contents)
        assert "damaged or cut short" in refusal(model=MODEL)


def test_changed_bytes_never_crash():
    g, random = Graph(), np.random.default_rng(0)
    x = g.Conv(Fed(normal(1, 1, 4, 4)), normal(1, 1, 2, 2), pads=[1] * 4, strides=[2, 1])
    x = g.Resize(g.MaxPool(x, kernel_shape=[2, 2]), None, None, [1, 1, 3, 3], mode="cubic")
    whole = g.model(g.Softmax(g.Slice(g.Reshape(x, [0, -1]), [1], [5], [1]))).SerializeToString()
    statuses = set()
    for _ in range(150):
        contents = bytearray(whole)
        contents[random.integers(len(whole))] = random.choice([0, 1, 2, 7, 127, 255])
        Path(MODEL).write_bytes(contents)
        command = [BINARY, "convert", MODEL, "-o", "model.tflite"]
        done = subprocess.run(command, capture_output=True, timeout=20)
        assert b"panicked" not in done.stderr
        statuses.add(done.returncode)
    assert statuses == {0, 1}
