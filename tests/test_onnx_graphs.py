"""ONNX models of several nodes: control flow, functions, sequences, shapes and quantization."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper
from onnx_support import MODEL, Fed, Graph, check_model, converted, expected
from support import assert_same, integers, normal, refusal, weights


def test_branches_see_the_graphs_around_them():
    g, inner, yes, no, other = Graph(), Graph("i"), Graph("t"), Graph("f"), Graph("o")
    x, first, second = (g.operand(Fed(value)) for value in (normal(2, 3), True, True))
    doubled, shared = g.Add(x, x), g.operand(normal(3))
    nested = inner.If(
        second, then_branch=yes.graph(yes.Mul(doubled, shared)), else_branch=no.graph(no.Neg(x))
    )
    y = g.If(first, then_branch=inner.graph(nested), else_branch=other.graph(other.Exp(x)))
    for outcomes in [(True, True), (True, False), (False, True)]:
        g.feeds.update(zip((first, second), map(np.array, outcomes), strict=True))
        assert g.check(y).operators().count("IF") == 2


def test_a_branch_on_a_shape_is_decided_at_compile_time():
    g, yes, no = Graph(), Graph("t"), Graph("f")
    x = g.operand(Fed(normal(2, 1), open_axes=[0]))
    is_unit = g.Equal(g.Gather(g.Shape(x), -1), 1)
    y = g.If(is_unit, then_branch=yes.graph(yes.Squeeze(x, [1])), else_branch=no.graph(no.Neg(x)))
    assert "IF" not in g.check(y).operators()


@pytest.mark.parametrize("open_axes", [(), (0,)])
@pytest.mark.parametrize(
    ("trips", "limit"), [(4, None), (Fed(3), None), (9, 20.0), (None, 20.0), (Fed(9), 1e9)]
)
def test_loops_stack_their_rows(trips, limit, open_axes):
    g, body = Graph(), Graph("b")
    x = g.operand(Fed(np.abs(normal(2, 3)), open_axes))
    counter, goes_on, total = (
        body.argument(0),
        body.argument(True),
        body.argument(normal(2, 3), [0]),
    )
    total = body.Add(body.Add(total, x), body.Cast(counter, to=TensorProto.FLOAT))
    if limit:
        goes_on = body.Less(body.ReduceSum(total, keepdims=0), limit)
    graph = body.graph(body.Identity(goes_on), total, body.Neg(total))
    result = g.check(*g.Loop(trips, True, x, body=graph, outputs=2))
    assert ("WHILE" in result.operators()) == (trips != 4 or bool(open_axes))


def test_a_carried_value_may_grow():
    g, body = Graph(), Graph("b")
    _, goes_on, rows = body.argument(0), body.argument(True), body.argument(normal(1, 2), [0])
    graph = body.graph(body.Identity(goes_on), body.Concat(rows, body.Exp(rows), axis=0))
    g.check(g.Loop(Fed(3), True, Fed(normal(1, 2)), body=graph))


@pytest.mark.parametrize("open_axes", [(), (1,)])
def test_scan_axes_and_directions(open_axes):
    g, body = Graph(), Graph("b")
    scale, state, row = g.Exp(Fed(normal(3))), body.argument(normal(3)), body.argument(normal(3))
    state = body.Add(body.Mul(state, scale), row)
    settings = dict(scan_input_axes=[1], scan_input_directions=[1], num_scan_inputs=1)
    settings |= dict(scan_output_axes=[-1], scan_output_directions=[1], outputs=2)
    graph = body.graph(state, body.Tanh(state))
    g.check(*g.Scan(normal(3), Fed(normal(3, 4), open_axes), body=graph, **settings))


def test_sequences_of_known_length():
    g, body = Graph(), Graph("b")
    pieces = g.SplitToSequence(Fed(normal(5, 2), open_axes=[1]), 2)
    counter, goes_on = body.argument(0), body.argument(True)
    body.inputs.append(helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, None))
    longer = body.SequenceInsert("list", body.Neg(body.SequenceAt(pieces, counter)), 0)
    graph = body.graph(body.Identity(goes_on), longer)
    built = g.Loop(g.SequenceLength(pieces), True, g.SequenceEmpty(), body=graph)
    picked = g.SequenceAt(g.SequenceErase(pieces), Fed(-1))
    g.check(g.ConcatFromSequence(built, axis=0), g.SequenceAt(pieces, -1), picked)


def function(name, nodes, **options):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, opsets, **options)


def passing(op, name, source, **options):
    node = helper.make_node(op, ["a"], ["b"], **options)
    node.attribute.append(
        AttributeProto(name=name, ref_attr_name=source, type=AttributeProto.FLOAT)
    )
    return node


def test_functions_pass_attributes_on_and_have_defaults():
    default = helper.make_attribute("slope", 0.5)
    leak = function("Leak", [passing("LeakyRelu", "alpha", "slope")], attribute_protos=[default])
    outer = function("Outer", [passing("Leak", "slope", "k", domain="local")], attributes=["k"])
    g, x = Graph(), normal(8)
    name = g.operand(Fed(x))
    outputs = g.node("local.Outer", name, k=3.0), g.node("local.Outer", name)
    found = converted(g.model(*outputs, functions=[leak, outer]))(**g.feeds)
    wanted = [np.where(x > 0, x, x * np.float32(slope)) for slope in (3, 0.5)]
    assert_same(found, dict(zip(outputs, wanted, strict=True)))


def test_functions_that_never_end_are_refused():
    g = Graph()
    y = g.node("local.F0", Fed(normal(2)))
    call = lambda index: [helper.make_node(f"F{index}", ["a"], ["b"], domain="local")]  # noqa: E731
    onnx.save(g.model(y, functions=[function("F0", call(1)), function("F1", call(0))]), MODEL)
    assert "the function F0 calls itself" in refusal(model=MODEL)
    chain = [function(f"F{index}", call(index + 1)) for index in range(5000)]
    onnx.save(g.model(y, functions=chain), MODEL)
    assert "100 nested calls" in refusal(model=MODEL)


def test_shape_arithmetic_as_pytorch_exports_it():
    g = Graph()
    x = g.operand(Fed(normal(2, 5, 8), open_axes=[0, 1]))
    batch, time, width = (g.Unsqueeze(g.Gather(g.Shape(x), axis), [0]) for axis in range(3))
    heads = g.Reshape(x, g.Concat(batch, time, [2], g.Div(width, 2), axis=0))
    wanted = g.Concat(batch, [-1], [2], [-1], axis=0)
    wanted = g.Where(g.Equal(wanted, -1), [1, 1, 1, 1], wanted)
    positions = g.Slice(normal(1, 16, 1, 4), [0], time, [1])
    y = g.MatMul(g.Add(heads, g.Expand(positions, wanted)), weights(4, 3))
    result = g.check(y)
    assert not {"SELECT_V2", "EQUAL", "FLOOR_MOD"} & set(result.operators())
    feeds = {x: normal(3, 7, 8)}
    assert_same(result(**feeds), expected(g.model(y), feeds))


def test_sizes_with_one_name_may_differ():
    g = Graph()
    a, b = (g.operand(Fed(normal(size), open_axes=[0])) for size in (2, 5))
    g.check(g.Sub(g.Shape(a), g.Shape(b)))


def test_common_image_ops_stay_whole():
    g = Graph()
    x = g.Conv(Fed(normal(1, 4, 8, 8)), weights(4, 1, 3, 3), normal(4), group=4, pads=[1] * 4)
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    x = g.Resize(x, None, [1.0, 1.0, 2.0, 2.0], mode="linear")
    old = dict(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    x = g.Resize(x, None, [1.0, 1.0, 2.0, 2.0], **old)
    x = g.ConvTranspose(x, weights(4, 2, 3, 3), normal(2), strides=[2, 2], pads=[0, 0, 1, 1])
    wanted = "DEPTHWISE_CONV_2D MAX_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TRANSPOSE_CONV"
    assert [op for op in g.check(x).operators() if op != "TRANSPOSE"] == wanted.split()


def test_float16_edges_keep_their_type():
    g, x, w = Graph(), normal(2, 3).astype(np.float16), normal(3, 4).astype(np.float16)
    y = g.MatMul(Fed(x), w)
    model = g.model(y)
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT16
    wanted = (x.astype(np.float32) @ w.astype(np.float32)).astype(np.float16)
    assert_same(converted(model)(**g.feeds), {y: wanted}, tolerance=1e-3)


def test_a_cast_to_float16_and_back_rounds():
    g = Graph()
    narrow = g.Cast(Fed([2049.0, 1e-9, 1e9]), to=TensorProto.FLOAT16)
    g.check(g.Cast(narrow, to=TensorProto.FLOAT), reference=True)


def grids(result):
    tensors = [t for graph in result.model.subgraphs for t in graph.tensors if t.quantization]
    found = [t.quantization for t in tensors if t.quantization.scale is not None]
    return [(grid.scale.tolist(), grid.zeroPoint.tolist()) for grid in found]


def codes(*shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    return integers(limits.min + 1, limits.max, *shape, dtype=dtype)


INPUT, OUTPUT = (0.03125, np.uint8(120)), (0.25, np.uint8(131))
SCALES = [2**-8, 2**-7, 2**-9]


def check_steps(g, y):
    """Integer kernels may round to the neighbouring step of the output."""
    model = g.model(y)
    result = converted(model)
    found, wanted = result(**g.feeds)[y], expected(model, g.feeds)[y]
    assert np.abs(found - wanted).max() <= OUTPUT[0] and np.mean(found == wanted) > 0.9
    return result


@pytest.mark.parametrize("form", ["qdq", "qlinear"])
def test_quantized_models_keep_their_grids(form):
    g, filter, zeros = Graph(), codes(3, 2, 3, 3), np.int8([0, 0, 0])
    x, bias = g.QuantizeLinear(Fed(normal(1, 2, 8, 8)), *INPUT), integers(-999, 999, 3)
    if form == "qdq":
        bias = g.DequantizeLinear(bias, np.float32(SCALES) * np.float32(INPUT[0]), axis=0)
        filter = g.DequantizeLinear(filter, SCALES, zeros, axis=0)
        y = g.QuantizeLinear(g.Conv(g.DequantizeLinear(x, *INPUT), filter, bias), *OUTPUT)
    else:
        y = g.QLinearConv(x, *INPUT, filter, SCALES, zeros, *OUTPUT, bias)
    y = g.Flatten(g.MaxPool(y, kernel_shape=[2, 2]))
    result = check_steps(g, g.DequantizeLinear(y, *OUTPUT))
    for grid in [([INPUT[0]], [-8]), (SCALES, [0, 0, 0]), ([OUTPUT[0]], [3])]:
        assert grid in grids(result)
    assert "ROUND" not in result.operators()


def test_quantized_operators_of_onnx_runtime():
    g = Graph()
    x = g.QuantizeLinear(Fed(normal(2, 3, 4, 4)), *INPUT)
    gate = g.node("com.microsoft.QLinearSigmoid", x, *INPUT, *INPUT)
    y = g.node("com.microsoft.QLinearMul", x, *INPUT, gate, *INPUT, 0.04, INPUT[1])
    y = g.node("com.microsoft.QLinearAdd", y, 0.04, INPUT[1], x, *INPUT, *INPUT)
    y = g.node("com.microsoft.QLinearConcat", *INPUT, y, *INPUT, x, *INPUT, axis=1)
    y = g.Flatten(g.node("com.microsoft.QLinearGlobalAveragePool", y, *INPUT, *INPUT))
    layer = codes(6, 3), SCALES, np.int8([0, 0, 0]), integers(-9999, 9999, 3)
    y = g.node("com.microsoft.QGemm", y, *INPUT, *layer, *OUTPUT)
    check_steps(g, g.DequantizeLinear(y, *OUTPUT))


@pytest.mark.parametrize("zero", [np.uint8(3), np.int8(-5), np.int16(7), np.uint16(900)])
@pytest.mark.parametrize("scale", [0.5, 0.3, 7.0])
def test_integers_at_the_edge_are_exact(scale, zero):
    g, ties = Graph(), (np.arange(-300, 300, dtype=np.float32) + 0.5) * np.float32(scale)
    g.check(g.QuantizeLinear(Fed(ties), scale, zero), reference=True)


@pytest.mark.parametrize("element", ["INT4", "UINT4", "INT8", "UINT8"])
@pytest.mark.parametrize("block", [0, 32, 24])
@pytest.mark.parametrize("symmetric", [False, True])
def test_weights_per_axis_and_in_blocks(element, block, symmetric):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, element))
    g, shape = Graph(), (-(-64 // block), 5) if block else (5,)
    zeros = None if symmetric else integers(0, 7, *shape, dtype=dtype)
    stored = integers(-8 * (element[0] == "I"), 7, 64, 5, dtype=dtype)
    scales = integers(1, 9, *shape, dtype=np.float32) / 16
    filter = g.DequantizeLinear(stored, scales, zeros, axis=int(not block), block_size=block)
    g.check(g.MatMul(Fed(normal(2, 64)), filter))


@pytest.mark.parametrize("zeros", [None, codes(5, 2, dtype=np.uint8)])
def test_products_with_packed_weights(zeros):
    g, packed = Graph(), codes(5, 3, 16, dtype=np.uint8)
    operands = Fed(normal(2, 90)), packed, integers(1, 9, 15, dtype=np.float32) / 16, zeros
    g.check(g.node("com.microsoft.MatMulNBits", *operands, K=90, N=5, bits=4, block_size=32))


def test_long_integer_sums_are_exact():
    g, large = Graph(), integers(250, 255, 3, 1001, dtype=np.uint8)
    g.check(g.MatMulInteger(Fed(large), large.T.copy(), np.uint8(1), np.uint8([0, 1, 255])))


def test_dynamically_quantized_products():
    g = Graph()
    x, scale, zero = g.DynamicQuantizeLinear(Fed(normal(4, 300), open_axes=[0]), outputs=3)
    sums = g.MatMulInteger(x, integers(-60, 60, 300, 5, dtype=np.int8), zero, np.int8(2))
    model = g.model(g.Mul(g.Cast(sums, to=TensorProto.FLOAT), scale))
    check_model(model, g.feeds)


def test_a_range_whose_limit_lies_behind_its_start_is_empty():
    g = Graph()
    g.check(g.Concat(g.Range(Fed(5), Fed(2), 1), [7], axis=0))


def test_a_pool_that_the_runtimes_disagree_on_is_refused():
    settings = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    g = Graph()
    g.check(g.AveragePool(Fed(normal(1, 2, 8)), **settings))
    g = Graph()
    onnx.save(g.model(g.AveragePool(Fed(normal(1, 2, 8)), dilations=[2], **settings)), MODEL)
    assert "count different pixels" in refusal(model=MODEL)
