"""Builtins that the IR spells in several ops come back whole, and mean what they should."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers
from quantize_support import product_types
from support import convert, integers, litesmith, normal, sqnr_db, trace, weights
from tflite_support import (
    assert_all_same,
    assert_meaning,
    grid,
    load,
    new_model,
    round_trip,
    run,
    table,
)

X = normal(2, 3, 4)
VOLUME, CUBE = normal(1, 4, 5, 4, 2), weights(2, 3, 2, 2, 3)


def with_tensorflow(function, *inputs, open_axes=(), **settings):
    signature = trace(function, *inputs, open_axes=open_axes)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([signature], tf.Module())
    vars(converter).update(settings)
    Path("source.tflite").write_bytes(converter.convert())


WRITTEN_BY_TENSORFLOW = {
    "PACK": lambda x: tf.stack([x, x * x], -2),
    "UNPACK": lambda x: tf.unstack(x, axis=1),
    "SPLIT": lambda x: tf.split(x, 2, -1),
    "SPLIT_V": lambda x: tf.split(x, [1, -1], 2),
    "STRIDED_SLICE": lambda x: x[::-1, tf.argmax(x[0, :, 0], output_type=tf.int32), 1:],
    "ADD_N": lambda x: tf.add_n([x, tf.sin(x), tf.cos(x)]),
    "LOCAL_RESPONSE_NORMALIZATION": lambda x: tf.nn.lrn(x[None], 1, 2.0, 0.5, 0.75),
    "MATRIX_DIAG": lambda x: tf.raw_ops.MatrixDiag(diagonal=x),
    "MATRIX_SET_DIAG": lambda x: tf.raw_ops.MatrixSetDiag(input=x, diagonal=x[..., 0]),
    "REVERSE_SEQUENCE": lambda x: tf.reverse_sequence(x, tf.argmax(x[:, 0], 1) + 1, 2, 0),
    "SEGMENT_SUM": lambda x: tf.math.segment_sum(
        x[0], tf.cast(x[0, :, 0] < 0, "int32") * [0, 0, 1]
    ),
    "CONV_3D": lambda x: tf.nn.conv3d(VOLUME * x[0, 0, 0], CUBE, [1, 2, 1, 2, 1], "SAME"),
}


@pytest.mark.parametrize("name", WRITTEN_BY_TENSORFLOW)
def test_operators_that_tensorflow_writes(name):
    with_tensorflow(WRITTEN_BY_TENSORFLOW[name], X, open_axes=[0] * name.endswith(("K", "T")))
    assert name in round_trip(X)
    assert_meaning(X)


def test_a_short_loop_stays_a_loop():
    def step(count, rows):
        return count + 1, tf.tanh(rows @ weights(4, 4)) + tf.pow(rows, 3.0) / 99

    with_tensorflow(lambda x: tf.while_loop(lambda count, _: count < 9, step, [0, x])[1], X)
    assert {"WHILE", "POW"} <= set(round_trip(X))


def test_loops_and_branches_on_open_shapes():
    def function(x):
        def body(count, rows):
            grown = tf.cond(count % 2 == 0, lambda: rows @ weights(4, 4), lambda: tf.tanh(rows))
            return count + 1, tf.concat([grown, x], 0)

        loose = [tf.TensorShape([]), tf.TensorShape([None, 3, 4])]
        return tf.while_loop(lambda count, _: count < tf.shape(x)[0], body, [0, x], loose)[1]

    with_tensorflow(function, X, open_axes=[0])
    assert {"WHILE", "IF"} <= set(round_trip(normal(3, 3, 4)))


@pytest.mark.parametrize("rows", ["2", "rows"])
def test_branches_that_hand_on_inputs_and_constants(rows):
    kind, ones = f"f32[{rows},3,4]", "f32[4]{1.0}"
    Path("branches.ir").write_text(
        f"""litesmith-ir 1 func @serving_default(%c: bool[], %x: {kind}, %y: {kind}) {{
        %0, %1, %2 = if %c, %x, %y {{
          on_true = (%a: {kind}, %b: {kind}) {{ return %b, %b, {ones} }},
          on_false = (%a: {kind}, %b: {kind}) {{ %s = sin %b return %s, %a, f32[4]{{2.0}} }}
        }}
        %3 = add %0, %2 %4 = neg %1 return %3, %4 }}"""
    )
    litesmith("convert", "branches.ir", "-o", "source.tflite")
    y = X[::-1].copy()
    assert_all_same(run("source.tflite", np.array(True), X, y), [y + 1, -y])
    assert_all_same(run("source.tflite", np.array(False), X, y), [np.sin(y) + 2, -X])
    assert "RESHAPE" not in round_trip(np.array(True), X, y)


@pytest.mark.parametrize("mode", ["dynamic", "int8", "int16x8"])
def test_quantized_models_keep_their_numbers(mode):
    def function(x):
        y = tf.nn.relu6(tf.nn.conv2d(x, weights(3, 3, 8, 32), 2, "SAME") + normal(32))
        a, b = tf.split(y, 2, 3)
        return tf.nn.softmax(tf.reshape(tf.stack([a + b, a * b]), [2, -1]) @ weights(256, 8))

    x, settings = normal(1, 8, 8, 8), {"optimizations": [tf.lite.Optimize.DEFAULT]}
    if mode != "dynamic":
        settings["representative_dataset"] = lambda: [[x]]
    if mode == "int16x8":
        sixteen = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        settings["target_spec"] = tf.lite.TargetSpec([sixteen])
    with_tensorflow(function, x, **settings)
    round_trip(x)
    assert_meaning(x, tolerance=0.03)


def ints(*numbers, dtype=np.int32):
    return np.array(numbers, dtype)


def longs(*numbers):
    return ints(*numbers, dtype=np.int64)


IMAGE, HALF = normal(1, 4, 4, 2), np.float32(0.5)
POOL = {"strideW": 2, "strideH": 1, "filterWidth": 2, "filterHeight": 3}
VOLUME_STRIDES = {"strideD": 2, "strideH": 1, "strideW": 1}
BAGS = [
    ints(3, 0, 2, 1),
    ints([0, 0], [0, 1], [2, 0], [2, 1]),
    ints(3, 2),
    np.float32([1, 2, 3, 4]),
]
# The operator, its inputs with the model's own first among the floats, its result, and its options.
WRITTEN_BY_HAND = [
    ("RELU_0_TO_1", [X], X.shape, None),
    ("L2_POOL_2D", [IMAGE], (1, 4, 2, 2), table("Pool2DOptions", **POOL)),
    ("SOFTMAX", [X], X.shape, table("SoftmaxOptions", beta=0.25)),
    ("FAKE_QUANT", [X], X.shape, table("FakeQuantOptions", min=-1.1, max=2, numBits=5)),
    ("FULLY_CONNECTED", [X, weights(5, 12), -1], (2, 5), table("FullyConnectedOptions")),
    ("BATCH_MATMUL", [X, X], (2, 4, 4), table("BatchMatMulOptions", adjX=True)),
    ("DILATE", [X, ints(1, 2, 3), HALF], (2, 5, 10), None),
    ("BUCKETIZE", [X], X.shape, table("BucketizeOptions", boundaries=[-1, 0, 0.5])),
    ("SPARSE_TO_DENSE", [ints([0, 1], [2, 0]), ints(3, 2), normal(2), HALF], (3, 2), None),
    (
        "STRIDED_SLICE",
        [X, ints(0, 0, -1), ints(0, 0, 0), ints(1, 1, 1)],
        (2, 3, 1),
        table("StridedSliceOptions", ellipsisMask=1, newAxisMask=2, shrinkAxisMask=4),
    ),
    (
        "CONV_3D_TRANSPOSE",
        [ints(1, 8, 5, 4, 2), weights(2, 3, 2, 2, 2), VOLUME],
        (1, 8, 5, 4, 2),
        table("Conv3DOptions", **VOLUME_STRIDES),
    ),
    (
        "REDUCE_WINDOW",
        [X, HALF, longs(1, 2, 2), longs(1, 1, 2), longs(1, 2, 1)],
        (2, 1, 2),
        table("ReduceWindowOptions", reduceFunction=4),
    ),
    (
        "STABLEHLO_PAD",
        [X, HALF],
        (3, 4, 5),
        table(
            "StablehloPadOptions",
            edgePaddingLow=[1, -1, 0],
            edgePaddingHigh=[0, 0, 1],
            interiorPadding=[0, 1, 0],
        ),
    ),
    (
        "STABLEHLO_GATHER",
        [X, ints([1, 3], [0, 1], [5, 0])],
        (3, 3, 2),
        table(
            "StablehloGatherOptions",
            offsetDims=[1, 2],
            collapsedSliceDims=[0],
            startIndexMap=[0, 2],
            indexVectorDim=1,
            sliceSizes=[1, 3, 2],
        ),
    ),
    *[
        (
            "EMBEDDING_LOOKUP_SPARSE",
            [*BAGS, normal(4, 2)],
            (3, 2),
            table("EmbeddingLookupSparseOptions", combiner=combiner),
        )
        for combiner in range(3)
    ],
]


@pytest.mark.parametrize("case", WRITTEN_BY_HAND, ids=lambda case: case[0])
def test_operators_that_older_or_other_tools_write(case):
    name, inputs, shape, options = case
    g, inputs = new_model(), list(inputs)
    floats = [i for i, each in enumerate(inputs) if getattr(each, "dtype", None) == np.float32]
    place = floats[name == "CONV_3D_TRANSPOSE"]
    x, inputs[place] = inputs[place], g.input(inputs[place].shape)
    g.op(name, inputs, [g.output(shape, np.int32 if name == "BUCKETIZE" else np.float32)], options)
    g.save()
    assert round_trip(x) == [name]
    assert_meaning(x)


def combining(g, name):
    """A subgraph of one operator on two scalars. Without a name, it gives the second."""
    body = g.another()
    pair = [body.input([]), body.input([])]
    if name:
        body.op(name, pair, [body.output([])])
    else:
        body.graph.outputs = pair[1:]


@pytest.mark.parametrize("body", ["STABLEHLO_ADD", "STABLEHLO_MAXIMUM", None])
def test_stablehlo_scatter(body):
    g = new_model()
    options = table(
        "StablehloScatterOptions",
        updateWindowDims=[1],
        insertedWindowDims=[0, 1],
        scatterDimsToOperandDims=[0, 1],
        indexVectorDim=1,
        updateComputationSubgraphIndex=1,
    )
    inputs = [g.input(X.shape), ints([0, 2], [1, 0], [7, 0]), normal(3, 4)]
    g.op("STABLEHLO_SCATTER", inputs, [g.output(X.shape)], options)
    combining(g, body)
    g.save()
    round_trip(X)
    assert_meaning(X)


def test_stablehlo_reduce_window():
    g = new_model()
    options = table(
        "StablehloReduceWindowOptions",
        windowDimensions=[1, 2, 3],
        windowStrides=[1, 2, 1],
        baseDilations=[1, 1, 2],
        windowDilations=[1, 1, 2],
        padding=[0, 0, 1, 0, 0, 1],
        bodySubgraphIndex=1,
    )
    g.op("STABLEHLO_REDUCE_WINDOW", [g.input(X.shape), HALF], [g.output((2, 2, 4))], options)
    combining(g, "STABLEHLO_ADD")
    g.save()
    round_trip(X)
    assert_meaning(X)


def add_functions(g, *names):
    for name in names:
        body = g.another()
        body.op(name, [body.input(X.shape)], [body.output(X.shape)])


@pytest.mark.parametrize("index", [0, 1, 7])
def test_case(index):
    g, index = new_model(), np.array(index, np.int32)
    branches = table("StablehloCaseOptions", branchSubgraphIndices=[1, 2, 3])
    g.op("STABLEHLO_CASE", [g.input([], np.int32), g.input(X.shape)], [g.output(X.shape)], branches)
    add_functions(g, "SIN", "COS", "TANH")
    g.save()
    assert round_trip(index, X)[0] == "STABLEHLO_CASE"
    assert_meaning(index, X)


def test_composite():
    g, attributes = new_model(), flexbuffers.Dumps({"epsilon": 0.5})
    options = table("StableHLOCompositeOptions", name="our.op", decompositionSubgraphIndex=1)
    options.compositeAttributes = list(attributes)
    g.op("STABLEHLO_COMPOSITE", [g.input(X.shape)], [g.output(X.shape)], options)
    add_functions(g, "EXP")
    g.save()
    assert round_trip(X) == ["STABLEHLO_COMPOSITE", "EXP"]
    kept = load("again.tflite").subgraphs[0].operators[0].builtinOptions2
    assert (kept.name, bytes(kept.compositeAttributes)) == (b"our.op", attributes)
    assert_meaning(X)


def test_hashtable_lookup():
    g, queries = new_model(), ints(8, 3, 2)
    outputs = [g.output((3, 4)), g.output([3], np.uint8)]
    g.op("HASHTABLE_LOOKUP", [g.input([3], np.int32), ints(2, 5, 8), normal(3, 4)], outputs)
    g.save()
    round_trip(queries)
    np.savez("inputs.npz", t2=queries)
    litesmith("run", "source.tflite", "--input", "inputs.npz", "-o", "outputs.npz")
    assert_all_same(np.load("outputs.npz").values(), run("source.tflite", queries))


def lstm_weights(g, coupled, projected, peepholes, hybrid=False):
    """Of 5 cells on 4 features, and the number of outputs."""
    outputs, seeds = 3 if projected else 5, iter(range(len(g.graph.tensors), 1000))

    def some(present, *shape):
        values = weights(*shape, seed=next(seeds)) / 2
        if hybrid and present and len(shape) == 2:
            steps = np.rint(values * 100).clip(-127, 127)
            return g.constant(steps, np.int8, quantization=grid(0.01))
        return values if present else -1

    def gates(*shape, count=4, present=True):
        return [some(present and not (coupled and gate == 0), *shape) for gate in range(count)]

    projection = [some(projected, outputs, 5), some(projected, outputs)]
    holes = gates(5, count=3, present=peepholes)
    return [*gates(5, 4), *gates(5, outputs), *holes, *gates(5), *projection], outputs


def state(g, *shape):
    return g.tensor(shape, isVariable=True)


def check_stateful(g, name, x, tolerance=2e-5):
    g.save()
    assert round_trip(x, calls=3) == [name]
    assert_meaning(x, calls=3, tolerance=tolerance)


@pytest.mark.parametrize("variant", ["plain", "time_major", "everything", "hybrid", "one_step"])
def test_lstm(variant):
    g, fancy = new_model(), variant == "everything"
    x, batch = X[:, 0] if variant == "one_step" else X, 3 if variant == "time_major" else 2
    parts, outputs = lstm_weights(g, fancy, fancy, fancy, variant == "hybrid")
    norms = [-1, *(normal(5, seed=gate) for gate in range(3))] if fancy else [-1] * 4
    inputs = [g.input(x.shape), *parts, state(g, batch, outputs), state(g, batch, 5), *norms]
    shared = {"fusedActivationFunction": 4, "cellClip": 0.4 * fancy, "projClip": 0.2 * fancy}
    if variant == "one_step":
        name, options = "LSTM", table("LSTMOptions", **shared)
    else:
        name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
        options = table("UnidirectionalSequenceLSTMOptions", timeMajor=batch == 3, **shared)
    g.op(name, inputs, [g.output((*x.shape[:-1], outputs))], options)
    check_stateful(g, name, x, 0.02 if variant == "hybrid" else 2e-5)


def test_a_fused_lstm_is_opened_to_be_quantized():
    g = new_model()
    parts, outputs = lstm_weights(g, False, False, False)
    inputs = [g.input(X.shape), *parts, state(g, 2, outputs), state(g, 2, 5), *[-1] * 4]
    options = table("UnidirectionalSequenceLSTMOptions", fusedActivationFunction=4)
    g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [g.output((2, 3, outputs))], options)
    g.save()
    np.save("data.npy", [X] * 3)
    model = convert("--quantize", "int8", "--calibration", "data.npy", model="source.tflite")
    assert set(product_types(model)) == {("INT8", "INT8")}
    found, expected = (run(path, X, calls=3) for path in ("model.tflite", "source.tflite"))
    assert sqnr_db(expected, np.array(found)) > 25


def test_integer_lstm():
    g, x, unit = new_model(), integers(-100, 100, 2, 3, 4, dtype=np.int8), 1 / 128

    def gates(*shape, dtype=np.int8, scale=unit):
        values = [normal(*shape, seed=gate).clip(-2, 2) * 0.4 / scale for gate in range(4)]
        return [g.constant(each, dtype, quantization=grid(scale)) for each in values]

    inputs = [g.input(x.shape, np.int8, quantization=grid(unit)), *gates(5, 4), *gates(5, 5)]
    inputs += [-1] * 3 + gates(5, dtype=np.int32, scale=unit * unit) + [-1] * 2
    for dtype, steps in (np.int8, grid(unit, 3)), (np.int16, grid(2**-11)):
        inputs.append(g.tensor((2, 5), dtype, quantization=steps, isVariable=True))
    inner = [g.tensor([0]) for _ in range(4)]
    inner.append(g.tensor([0], np.int8, quantization=grid(unit, 3)))
    result = g.tensor((2, 3, 5), np.int8, quantization=grid(unit, 3))
    options = table("UnidirectionalSequenceLSTMOptions", fusedActivationFunction=4)
    name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    g.op(name, inputs + [-1] * 4, [result], options, intermediates=inner)
    g.op("DEQUANTIZE", [result], [g.output((2, 3, 5))], version=2)
    g.save()
    assert round_trip(x, calls=2) == [name, "DEQUANTIZE"]
    assert_meaning(x, calls=2, tolerance=0.05)


def test_basic_lstm():
    g = new_model()
    inputs = [g.input((2, 4)), state(g, 2, 5), weights(20, 9), normal(20), state(g, 2, 5)]
    outputs = [g.output((2, 5)), g.output((2, 5)), g.tensor((2, 9)), g.tensor((2, 20))]
    g.op("LSTM", inputs, outputs, table("LSTMOptions", kernelType=1, fusedActivationFunction=4), 2)
    check_stateful(g, "LSTM", X[:, 0])


@pytest.mark.parametrize("second_input", [False, True])
def test_bidirectional_lstm(second_input):
    g = new_model()
    parts = [part for _ in "fb" for part in lstm_weights(g, False, False, True)[0]]
    extra = [normal(2, 3, 4, seed=5), *(weights(5, 4, seed=seed) for seed in range(8))]
    inputs = [g.input(X.shape), *parts, *(state(g, 2, 5) for _ in range(4))]
    options = table("BidirectionalSequenceLSTMOptions", fusedActivationFunction=4, timeMajor=False)
    inputs += extra if second_input else [-1] * 9
    g.op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [g.output((2, 3, 5)) for _ in "fb"], options)
    check_stateful(g, "BIDIRECTIONAL_SEQUENCE_LSTM", X)


@pytest.mark.parametrize("kind", ["", "UNIDIRECTIONAL_SEQUENCE_", "BIDIRECTIONAL_SEQUENCE_"])
def test_rnn(kind):
    g, x = new_model(), X if kind else X[:, 0]
    inputs, both = [g.input(x.shape)], kind.startswith("BI")
    for seed in range(1 + both):
        inputs += [weights(5, 4, seed=seed), weights(5, 5, seed=seed), normal(5), state(g, 2, 5)]
    options = table("SequenceRNNOptions" if kind else "RNNOptions", fusedActivationFunction=1)
    if both:
        options = table("BidirectionalSequenceRNNOptions", fusedActivationFunction=4)
        options.mergeOutputs, inputs = True, [*inputs, -1, -1, -1]
    g.op(f"{kind}RNN", inputs, [g.output((*x.shape[:-1], 5 + 5 * both))], options)
    check_stateful(g, f"{kind}RNN", x)


def test_svdf():
    g = new_model()
    inputs = [g.input((2, 4)), weights(6, 4), weights(6, 5), normal(3), state(g, 2, 30)]
    g.op("SVDF", inputs, [g.output((2, 3))], table("SVDFOptions", rank=2))
    check_stateful(g, "SVDF", X[:, 0])


def test_state_that_two_operators_share_becomes_a_resource():
    g = new_model()
    parts, between = [weights(4, 4), weights(4, 4, seed=2), normal(4), state(g, 2, 4)], g.tensor([])
    options = table("RNNOptions", fusedActivationFunction=4)
    g.op("RNN", [g.input((2, 4)), *parts], [between], options)
    g.op("RNN", [between, *parts], [g.output((2, 4))], options)
    g.save()
    assert "ASSIGN_VARIABLE" in round_trip(X[:, 0], calls=3, may_grow=True)


def test_the_oldest_hybrid_weights_are_signed():
    g, steps = new_model(), integers(-127, 127, 5, 4, dtype=np.int8)
    filter_ = g.constant(steps.view(np.uint8), quantization=grid(0.01))
    g.op("EMBEDDING_LOOKUP", [g.input([2], np.int32), filter_], [g.output((2, 4))])
    g.save()
    round_trip(ints(4, 1))
    assert_meaning(ints(4, 1))


@pytest.mark.parametrize("densified", [False, True])
def test_sparse_weights_stay_sparse(densified):
    g, rows, blocks = new_model(), [0, 2, 2, 3], [0, 3, 1]

    def dense(size):
        return table("DimensionMetadata", denseSize=size)

    listed = table("DimensionMetadata", format=1, arraySegmentsType=1, arrayIndicesType=1)
    listed.arraySegments = table("Int32Vector", values=rows)
    listed.arrayIndices = table("Int32Vector", values=blocks)
    layout = table("SparsityParameters", traversalOrder=[0, 1, 2], blockMap=[1])
    layout.dimMetadata = [dense(3), listed, dense(4)]
    filter_ = g.tensor((3, 16), data=normal(12).tobytes(), sparsity=layout)
    if densified:
        sparse, filter_ = filter_, g.tensor((3, 16))
        g.op("DENSIFY", [sparse], [filter_])
    inputs = [g.input((2, 16)), filter_, normal(3)]
    g.op("FULLY_CONNECTED", inputs, [g.output((2, 3))], table("FullyConnectedOptions"), 8)
    g.save()
    round_trip(normal(2, 16))
    assert normal(12).tobytes() in Path("model.tflite").read_bytes()
    assert_meaning(normal(2, 16))
