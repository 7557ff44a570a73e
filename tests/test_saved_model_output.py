"""litesmith writes a SavedModel, and TensorFlow loads it and runs it beside the source."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import keras
import numpy as np
import onnx
import onnx_support
import pytest
import tensorflow as tf
import test_graphs
import test_ops
import test_programs
import tflite_support
from quantize_support import DATA, INT8, Trial, conv, dense
from serving import load_in_a_session, load_in_python
from support import assert_same, feed, integers, litesmith, normal, save, sqnr_db, trace, weights
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

nn, IMAGE, ROWS = tf.nn, normal(2, 9, 8, 4), normal(3, 40)
SERVE = "serving_default"


@pytest.fixture(scope="module")
def serve():
    """Gives the results of calls twice: from a session here, and from Python with oneDNN on."""
    spawn = multiprocessing.get_context("spawn")
    with pytest.MonkeyPatch.context() as patch, ProcessPoolExecutor(1, spawn) as other:
        patch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
        other.submit(int).result()
        patch.undo()

        def run(calls):
            path = str(Path("out").resolve())
            loaded = other.submit(load_in_python, path, calls)
            return load_in_a_session(path, calls), loaded.result()

        yield run


@pytest.fixture
def expect(serve):
    def run(calls, expected, tolerance=2e-5):
        for results in serve(calls):
            for found, wanted in zip(results, expected, strict=True):
                assert_same(found, wanted, tolerance)

    return run


@pytest.fixture
def check(expect):
    def run(function, *inputs, flags=(), tolerance=2e-5, **options):
        signature = save(function, *inputs, **options)
        write(*flags)
        expect([(SERVE, feed(*inputs))], [signature(*map(tf.constant, inputs))], tolerance)

    return run


def write(*flags, model="model", output="out", status=0):
    return litesmith("convert", model, "-o", output, "--to", "saved-model", *flags, status=status)


def nodes():
    graph = SavedModel.FromString(Path("out/saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    return [node for function in graph.library.function for node in function.node_def]


def contents(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def size(folder):
    return sum(len(data) for data in contents(folder).values() if data)


@pytest.mark.parametrize("name", test_ops.CASES)
def test_op(check, name):
    # On the random inputs of `--verify`, these two divide by zero and step by zero.
    takes_any_input = name not in ("integers", "run_time_subscripts")
    check(*test_ops.CASES[name], flags=["--verify"] * takes_any_input)


@pytest.mark.parametrize("name", ["conv", "depthwise", "einsums", "shapes", "pads", "subscripts"])
def test_op_with_open_sizes(check, name):
    check(*test_ops.CASES[name], open_axes=(0, 1))


@pytest.mark.parametrize("seed", range(30))
def test_random_graph(check, seed):
    graph, x = test_graphs.random_graph(seed), normal(2, 5, 5, 4, seed=seed)
    check(graph, x, open_axes=[0] * (seed % 2), tolerance=1e-4)


def transposed_conv(x):
    return nn.conv2d_transpose(x, weights(2, 2, 6, 4), [2, 18, 16, 6], 2) + normal(6)


MISREAD_BY_TENSORFLOW = {
    "steep_leak": lambda x: tf.maximum(x, x * 1.5),
    "padded_batch": lambda x: nn.conv2d(
        tf.pad(x, [[1, 0], [1, 0], [0, 0], [0, 0]]), weights(1, 2, 4, 3), 1, "VALID"
    ),
    "bias_then_offset": lambda x: transposed_conv(x) + normal(1, 1, 16, 1),
    "rounded_quotient": lambda x: tf.round(tf.round(x * 999) / 14),
    "squared_bytes": lambda x: tf.square(tf.cast(x, tf.int8) - tf.cast(x * x, tf.int8)),
    "ties_from_rounding": lambda x: tf.argmax(tf.floor(x), 1),
    "empty_segments": lambda x: tf.math.unsorted_segment_max(tf.tanh(x), [0, 2], 4) > -2,
}


@pytest.mark.parametrize("name", MISREAD_BY_TENSORFLOW)
def test_patterns_that_tensorflows_optimizer_gets_wrong(check, name):
    check(MISREAD_BY_TENSORFLOW[name], IMAGE)


@pytest.mark.parametrize("open_axes", [(), (0, 2, 3)])
def test_onnx_forms_that_tensorflows_kernels_lack(expect, open_axes):
    g = onnx_support.Graph()
    image, kernel = onnx_support.x(2, 4, 9, 8, open_axes=open_axes), normal(8, 1, 3, 2)
    left, right = onnx_support.x(2, 1, 2, 1, 2, 1), onnx_support.x(1, 3, 1, 3, 1, 3)
    model = g.model(
        g.Conv(image, kernel, group=4, dilations=[2, 3], strides=[2, 2], pads=[2, 1, 2, 2]),
        g.Conv(image, kernel, group=4, strides=[2, 3], auto_pad="SAME_UPPER"),
        g.Add(left, right),
        g.Softmax(right),
        g.Range(np.int64(5), onnx_support.Fed(np.int64(2)), np.int64(1)),
        g.Abs(onnx_support.Fed(np.uint8([0, 3, 200]))),
        g.Sign(onnx_support.Fed(np.uint8([0, 3, 200]))),
    )
    onnx.save(model, "model.onnx")
    write("--verify", model="model.onnx")
    expect([(SERVE, g.feeds)], [onnx_support.expected(model, g.feeds)])


@pytest.mark.parametrize("name", ["collatz", "growing_list", "growing_tensor", "switch"])
def test_each_path_through_a_program(expect, name):
    signature, counts = save(getattr(test_programs, name), np.int32(0)), np.int32([0, 1, 2, 7])
    write()
    expect([(SERVE, feed(n)) for n in counts], [signature(tf.constant(n)) for n in counts])


def test_weights_and_tables_reach_into_nested_regions(check):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", ""], [3, 5]), 1)

    def program(x, word):
        def step(i, x):
            layers = [lambda seed=seed: tf.tanh(dense(x, seed, 80)) for seed in (1, 2)]
            return i + table[word], tf.cond(i % 2 == 0, *layers)

        return tf.while_loop(lambda i, _: i < 9, step, (0, x))

    check(program, normal(2, 80), np.array(b"a", object), tracked=[table], flags=["--verify"])
    assert len(tf.train.list_variables("out/variables/variables")) == 2


def test_state_lasts_across_calls_and_signatures_but_not_across_loads(expect):
    module = tf.Module()
    module.total, module.word = tf.Variable(ROWS), tf.Variable(["first", ""])

    def swap(x):
        before = module.total.read_value(), module.word.read_value()
        module.total.assign(x)
        module.word.assign(module.word[::-1])
        return before

    signatures = {"add": trace(module.total.assign_add, ROWS), "swap": trace(swap, ROWS)}
    tf.saved_model.save(module, "model", signatures)
    write("--verify")
    names = ["add", "add", "swap", "swap", "add"]
    calls = [(name, feed(normal(3, 40, seed=step))) for step, name in enumerate(names)]
    expected = [signatures[name](tf.constant(inputs["x0"])) for name, inputs in calls]
    expect(calls, expected)
    first, second = (tf.saved_model.load("out").signatures["add"] for _ in range(2))
    for add in first, second:
        assert_same(add(x0=tf.constant(calls[0][1]["x0"])), expected[0])


def test_names_that_are_no_identifiers(expect):
    Path("model.ir").write_text("""litesmith-ir 1
        func @serving_default(%"in/put:0": f32[2], %"_ünused": i64[]) {
          %0 = neg %"in/put:0" from "_a b"
          return %0 as "1st out", %0 as again, %"in/put:0" as same, f32[1]{4.0} as fixed
        }""")
    write(model="model.ir")
    x = normal(2)
    expected = {"1st out": -x, "again": -x, "same": x, "fixed": np.float32([4])}
    expect([(SERVE, {"in/put:0": x, "_ünused": np.int64(0)})], [expected])


def test_a_window_that_fits_nowhere_gives_an_empty_result(expect):
    Path("model.ir").write_text("""litesmith-ir 1
        func @serving_default(%x0: f32[2,9,8,4]) {
          %0 = average_pool %x0 {size = [10,2]}
          return %0 as y
        }""")
    write(model="model.ir")
    expect([(SERVE, feed(IMAGE))], [{"y": np.zeros((2, 0, 7, 4), np.float32)}])


def test_keras_file_with_a_recurrent_layer(expect):
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    model = keras.Model(tokens, keras.layers.LSTM(40)(keras.layers.Embedding(200, 32)(tokens)))
    model.save("model.keras")
    write(model="model.keras")
    batch = integers(0, 199, 2, 5)
    expect([(SERVE, {"tokens": batch})], [{"output_0": model(batch)}])


@pytest.mark.parametrize(
    ("function", "x", "fused"),
    [
        (lambda x: nn.relu6(conv(x)), IMAGE, ["_FusedConv2D BiasAdd Relu6"]),
        (lambda x: nn.elu(conv(x)), IMAGE, ["_FusedConv2D BiasAdd Elu"]),
        (lambda x: tf.tanh(conv(x)), IMAGE, ["_FusedConv2D BiasAdd"]),
        (lambda x: tf.clip_by_value(conv(x), -1, 1), IMAGE, ["_FusedConv2D BiasAdd"]),
        (lambda x: [y := conv(x), nn.elu(y)], IMAGE, ["_FusedConv2D BiasAdd"]),
        (lambda x: nn.relu(conv(x, weights(3, 3, 2, 6))), IMAGE, []),
        (lambda x: nn.relu(dense(x)), ROWS, ["_FusedMatMul BiasAdd Relu"]),
        (lambda x: nn.elu(dense(x)), IMAGE, ["_FusedMatMul BiasAdd Elu"]),
        (lambda x: x @ weights(40, 5), ROWS, []),
    ],
)
def test_fused_kernels(check, function, x, fused):
    check(function, x, open_axes=range(x.ndim - 1), flags=["--verify"])
    steps = [[n.op.encode(), *n.attr["fused_ops"].list.s] for n in nodes() if "Fused" in n.op]
    assert [b" ".join(own).decode() for own in steps] == fused


def network(images, ids):
    """A convolution, a table, an einsum and a matrix product."""
    x = nn.relu(conv(images, weights(3, 3, 32, 128)))
    words = tf.gather(normal(1000, 128), ids)
    x = tf.einsum("bsd,dhk->bshk", tf.reshape(x, [-1, 16, 128]) + words, weights(128, 4, 64) * 2)
    return dense(tf.reshape(nn.relu(x), [-1, 16, 256]), width=256)


@pytest.mark.parametrize(
    ("flags", "share", "least_db", "roundings"),
    [
        (("--quantize", "float16"), 0.51, 65, False),
        (("--quantize", "weight-int8"), 0.28, 38, False),
        (("--quantize", "weight-int4"), 0.20, 16, True),
        (("--quantize", "dynamic"), 0.28, 36, True),
        (INT8, 0.28, 30, True),
        (("--quantize", "int16x8", *DATA), 0.28, 33, True),
    ],
)
def test_quantized(serve, flags, share, least_db, roundings):
    trial = Trial(network, normal(36, 4, 4, 32), integers(0, 999, 36, 16), unseen=4)
    write(output="float")
    write(*flags, "--verify")
    assert size("out") < share * size("float")
    assert any(node.op in ("Rint", "Round") for node in nodes()) == roundings
    expected = [trial.signature(*map(tf.constant, sample))["y0"] for sample in trial.samples]
    for results in serve([(SERVE, feed(*sample)) for sample in trial.samples]):
        assert sqnr_db(expected, [found["y0"] for found in results]) > least_db


@pytest.mark.parametrize("io_type", ["int8", "uint8"])
def test_a_quantized_tflite_file_keeps_its_integer_edges(serve, io_type):
    def layers(x):
        x = nn.depthwise_conv2d(nn.relu(conv(x)), weights(3, 3, 8, 2), [1] * 4, "SAME")
        return dense(tf.concat([x, nn.max_pool2d(x, 2, 1, "SAME")], 1))

    Trial(layers, normal(16, 8, 8, 6))
    litesmith("convert", "model", "-o", "model.tflite", *INT8, "--io-type", io_type)
    write("--verify", model="model.tflite")
    x = integers(0, 127, 1, 8, 8, 6, dtype=io_type)
    (expected,) = tflite_support.run("model.tflite", x)
    for (found,) in serve([(SERVE, feed(x))]):
        assert found["y0"].dtype == io_type
        assert np.abs(found["y0"].astype(int) - expected).max() <= 1


def test_the_same_bytes_on_any_number_of_threads_and_read_back():
    save(lambda x: dense(dense(x, width=2100), width=1100), ROWS)
    write("--threads", 1)
    first = contents("out")
    write("--threads", 3)
    assert contents("out") == first
    litesmith("compare", "model", "out")
    assert "2,397,200 f32" in litesmith("inspect", "out").stdout


@pytest.mark.parametrize(
    ("output", "extra", "flags", "message"),
    [
        ("papers", "papers/thesis.txt", (), "neither empty nor a SavedModel"),
        ("out", "out/notes.txt", (), "`notes.txt`, which is no part"),
        ("out", "out/variables/mine", (), "which is no part"),
        ("file", "file", (), "it is not a folder"),
        ("model", None, (), "the model that is being read"),
        (".", None, (), "the model that is being read"),
        ("missing/out", None, (), "its folder does not exist"),
        ("out", None, ("--outputs", "nothing"), "nothing"),
        ("out", None, (*INT8, "--io-type", "int8"), "drop `--io-type`"),
        ("out", None, (*INT8, "--integer-only"), "drop `--integer-only`"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(output, extra, flags, message):
    save(dense, ROWS)
    write()
    if extra:
        Path(extra).parent.mkdir(exist_ok=True)
        Path(extra).write_text("mine")
    before = contents()
    assert message in write(*flags, output=output, status=1).stderr
    assert contents() == before


def test_a_failure_after_writing_leaves_the_earlier_output():
    save(lambda x: x // (x - x), np.int32([1]))
    write()
    before = contents()
    assert "cannot verify" in write("--verify", status=1).stderr
    assert contents() == before


def test_an_earlier_saved_model_is_replaced_whole(check):
    variable = tf.Variable(ROWS)
    save(lambda x: x + variable, ROWS, tracked=[variable], path="out")
    check(tf.tanh, ROWS)
    assert sorted(map(str, contents("out"))) == ["out/saved_model.pb", "out/variables"]
    assert sorted(path.name for path in Path().iterdir()) == ["model", "out"]


def test_a_custom_op_is_refused_by_its_layer():
    save(lambda x: tf.math.digamma(x, name="odd"), ROWS)
    message = write("--allow-custom-ops", status=1).stderr
    assert "odd" in message and "cut them off" in message
    assert not Path("out").exists()
