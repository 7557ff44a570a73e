"""The arena that litesmith plans and prints, on the real LiteRT Micro; and C source for it."""

import re
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras_support import build, randomised
from quantize_support import IMAGES, INT8, ROWS, Trial, conv, dense
from support import litesmith, normal, refusal, save, sqnr_db, trace, weights
from test_graphs import random_graph
from tflite_micro.python.tflite_micro import runtime
from tflite_support import assert_all_same, new_model, operators, run, table

PLAN = b"OfflineMemoryAllocation"
ROOMY = 1 << 24
X = normal(1, 8, 8, 6)


@pytest.fixture
def on_micro(capfd):
    def call(model, inputs=(), arena=ROOMY):
        """The bytes that the runtime uses, and its outputs from two calls."""
        interpreter, outputs = runtime.Interpreter.from_bytes(model, arena_size=arena), []
        count = len(runtime.convert_bytearray_to_object(model).subgraphs[0].outputs)
        for _ in range(2 if inputs else 0):
            for index, value in enumerate(inputs):
                interpreter.set_input(value, index)
            interpreter.invoke()
            outputs += [interpreter.get_output(index) for index in range(count)]
        capfd.readouterr()
        interpreter.print_allocations()
        return int(re.search(r"allocation total (\d+)", capfd.readouterr().err)[1]), outputs

    return call


@pytest.fixture
def check(on_micro):
    def convert_and_run(*inputs, flags=(), model="model", tolerance=1e-4):
        """Holds the file to its printed arena, and to LiteRT's results. Returns the bytes used."""
        summary = litesmith("convert", model, "-o", "micro.tflite", "--target", "micro", *flags)
        sizes = re.search(r"arena +(\d+) bytes(?: to start, then (\d+) in use)?", summary.stderr)
        file = Path("micro.tflite").read_bytes()
        used, outputs = on_micro(file, inputs, arena=int(sizes[1]))
        assert 0 <= int(sizes[2] or sizes[1]) - used < 16

        unplanned, same = on_micro(file.replace(PLAN, PLAN.lower()), inputs)
        assert used < unplanned if PLAN in file else used == unplanned
        assert_all_same(outputs, same, tolerance=0)

        litesmith("convert", model, "-o", "cpu.tflite", *flags)
        reference = "micro.tflite" if flags else "cpu.tflite"
        expected = [y for calls in (1, 2) for y in run(reference, *inputs, calls=calls)]
        assert_all_same(outputs, expected, tolerance)
        found = run("micro.tflite", *inputs, delegate=False, calls=2)
        assert_all_same(found, expected[len(found) :], tolerance)
        return used

    return convert_and_run


def from_tensorflow(samples=None):
    converter = tf.lite.TFLiteConverter.from_saved_model("model")
    if samples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([row[None]] for row in samples)
    return converter.convert()


def branching(x):
    """Three branches that each widen and narrow again, written layer by layer."""
    wide = [tf.nn.relu(conv(x, weights(1, 1, 6, 48, seed=seed))) for seed in range(3)]
    gated = [tf.tanh(y) * 0.5 for y in wide]
    narrow = [conv(y, weights(3, 3, 48, 4, seed=seed)) for seed, y in enumerate(gated)]
    return tf.concat(narrow, 3)


@pytest.mark.parametrize("flags", [(), INT8], ids=["float", "int8"])
def test_a_branching_model_needs_a_fifth_less_than_from_tensorflow(check, on_micro, flags):
    images = normal(8, 24, 24, 6)
    Trial(branching, images)
    used = check(images[:1], flags=flags, tolerance=0.03 if flags else 1e-4)
    assert used <= 0.8 * on_micro(from_tensorflow(images if flags else None))[0]


def test_the_branch_with_the_highest_peak_runs_first(check):
    """Neither order of the outputs may hold the broad result while the other branch is wide."""

    def branches(x):
        tall = conv(tf.nn.relu(conv(x, weights(1, 1, 6, 256))), weights(3, 3, 256, 2))
        return [conv(x, weights(1, 1, 6, 128)), tall]

    for step in 1, -1:
        save(lambda x, step=step: branches(x)[::step], X)
        assert check(X) < 4 * 8 * 8 * (256 + 64)


@pytest.mark.parametrize("seed", range(24))
def test_random_graph(check, seed):
    x = normal(1, 5, 5, 4)
    save(random_graph(seed), x, open_axes=[0] * (seed % 2))
    check(x, tolerance=1e-3)


IN_PLACE = {
    "abs": tf.abs,
    "add": lambda y: y + normal(8, 1, 1),
    "ceil": tf.math.ceil,
    "cos": tf.cos,
    "div": lambda y: normal(16) / y,
    "elu": lambda y: tf.nn.elu(y - 2),
    "exp": tf.exp,
    "floor": tf.floor,
    "floor_div": lambda y: y // 0.7,
    "floor_mod": lambda y: y % 0.7,
    "hard_swish": lambda y: y * tf.nn.relu6(y + 3) / 6,
    "leaky_relu": lambda y: tf.nn.leaky_relu(y - 2),
    "log": tf.math.log,
    "logistic": tf.sigmoid,
    "maximum": lambda y: tf.maximum(normal(16) + 2, y),
    "minimum": lambda y: tf.minimum(y, normal(16) + 2),
    "mul": lambda y: y * y,
    "neg": tf.negative,
    "reshape": lambda y: tf.reshape(y, [32, 32]),
    "round": tf.round,
    "rsqrt": tf.math.rsqrt,
    "sin": tf.sin,
    "softmax": tf.nn.softmax,
    "sqrt": tf.sqrt,
    "squared_difference": lambda y: tf.math.squared_difference(normal(16), y),
    "sub": lambda y: normal(8, 16) - y,
    "tanh": tf.tanh,
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_an_operator_works_in_place(check, name):
    x = np.abs(normal(1, 8, 8, 16)) + 0.5
    save(IN_PLACE[name], x)
    assert check(x) < 2 * x.nbytes


def test_a_tensor_that_is_still_needed_is_not_overwritten(check):
    def program(x):
        flat = tf.reshape(tf.tanh(x), [8, -1])
        return tf.exp(flat), flat, tf.sin(x) + x

    save(program, X)
    check(X)


LAYERS = {
    "conv": lambda x: tf.nn.max_pool2d(tf.nn.relu(conv(x)), 2, 2, "VALID"),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x, weights(3, 3, 6, 2), [1] * 4, "SAME"),
    "transposed": lambda x: tf.nn.conv2d_transpose(x, weights(2, 2, 3, 6), [1, 16, 16, 3], 2),
    "mean": lambda x: dense(tf.reduce_mean(conv(x), [1, 2])),
    "attention": lambda x: tf.nn.softmax(tf.matmul(x, conv(x)[..., :6], transpose_b=True)) @ x,
    "residual": lambda x: tf.sigmoid(y := conv(x)) * tf.tanh(conv(y)) + y,
    "mirror": lambda x: conv(tf.pad(x, [[0, 0], [1, 1], [2, 2], [0, 0]], "REFLECT")),
    "cumsum": lambda x: tf.cumsum(conv(x), 1),
    "gather": lambda x: tf.gather(conv(x), [3, 0, 5], axis=1),
    "split": lambda x: tf.multiply(*tf.split(conv(x), 2, 3)),
}


@pytest.mark.parametrize("mode", ["none", "int8", "int16x8"])
@pytest.mark.parametrize("name", LAYERS)
def test_kernels_get_what_they_ask_for(check, name, mode):
    Trial(LAYERS[name], IMAGES)
    flags = () if mode == "none" else ("--quantize", mode, "--calibration", "data.npz")
    check(IMAGES[:1], flags=flags, tolerance=0.03 if flags else 1e-4)


@pytest.mark.parametrize(
    "function, operator",
    [
        (lambda x: [tf.tanh(y) for y in tf.split(x, 4, 1)], "SPLIT"),
        (lambda x: [tf.tanh(y) for y in tf.split(x, [1, 2, 5], 1)], "SPLIT_V"),
        (lambda x: [tf.tanh(y) for y in tf.unstack(x, axis=2)], "UNPACK"),
        (lambda x: tf.stack([tf.sin(x), tf.cos(x), tf.exp(x)], 1), "PACK"),
        (lambda x: tf.add_n([tf.sin(x), x, tf.cos(x), x]), "ADD_N"),
        (lambda x: tf.reverse(x, [1]), "REVERSE_V2"),
        (lambda x: tf.reverse(tf.cast(x * 9, tf.int32), [1, 2]), "REVERSE_V2"),
        (lambda x: tf.stack(tf.unstack(x, axis=2), 1), "TRANSPOSE"),
        (lambda x: x[:, -3], "GATHER"),
        (lambda x: (y := x[:, :2, :2]) @ tf.matmul(y, tf.sin(y), transpose_a=True), "BATCH_MATMUL"),
        (lambda x: (y := tf.reshape(x, [2, 1, 2, 2, 2, 3])) * (y - normal(4, 1, 2, 1, 3)), "MUL"),
        (
            lambda x: tf.reshape(x, [2, 2, 2, 2, 3]) / tf.exp(tf.reshape(x[0], [2, 2, 1, 2, 3])),
            "DIV",
        ),
        (lambda x: x[:, 6:0:-2], "GATHER"),
        (lambda x: x[1, 2, 0], "SQUEEZE"),
        (lambda x: x[::2, -1, ::2], "STRIDED_SLICE"),
        (lambda x: tf.split(tf.reshape(x, [2, 2, 2, 2, 3]), 2, 3), "SPLIT"),
        (lambda x: conv(x[None], weights(1, 1, 3, 5)), "FULLY_CONNECTED"),
    ],
)
def test_several_ops_become_one_operator(check, on_micro, function, operator):
    x = normal(2, 8, 3)
    save(function, x)
    assert check(x) <= on_micro(from_tensorflow())[0]
    assert operator in operators("micro.tflite")


def test_outputs_need_no_copies(check):
    save(lambda x: [x, y := tf.tanh(x), y, tf.constant([1.0, 2.0])], X)
    check(X)
    assert operators("micro.tflite") == ["TANH"]


@pytest.mark.parametrize("sign", [1, -1])
def test_branches_and_loops(check, sign):
    def program(x, turns):
        kept = tf.sin(x)

        def body(turn, y, z):
            z = tf.cond(y[0, 0, 0, 0] > 0, lambda: tf.tanh(z + y), lambda: tf.cos(z) * 2)
            return turn + 1, tf.tanh(conv(y, weights(1, 1, 6, 6))), z

        _, y, z = tf.while_loop(lambda turn, *_: turn < turns, body, (0, tf.exp(x), x))
        return y + kept, z

    inputs = sign * X, np.array(5, np.int32)
    save(program, *inputs)
    check(*inputs)
    assert {"IF", "WHILE"} <= set(operators("micro.tflite"))
    assert PLAN in Path("micro.tflite").read_bytes()


@pytest.mark.parametrize("seed", range(16))
def test_a_loop_shares_only_the_copies_that_it_may(check, seed):
    """The carried values swap places, are overwritten, or pass through, in test and body."""
    rng = np.random.default_rng(seed)
    steps = [lambda a, b: a, lambda a, b: tf.sin(a), lambda a, b: tf.tanh(a + b)]
    picks, tested = rng.integers(0, [3, 4, 4], (3, 3)), rng.integers(4)

    def program(x, turns):
        fixed = tf.cos(x)

        def test(turn, *carried):
            return tf.logical_and(
                turn < turns, tf.reduce_max(tf.sin([*carried, fixed][tested])) < 2
            )

        def body(turn, *carried):
            values = [*carried, fixed]
            return turn + 1, *(steps[step](values[a], values[b]) for step, a, b in picks)

        return *tf.while_loop(test, body, (0, x, tf.exp(x), fixed))[1:], tf.tanh(fixed)

    inputs = X, np.array(seed % 4, np.int32)
    save(program, *inputs)
    check(*inputs)


def test_a_long_loop_is_not_unrolled(check):
    def step(turn, y):
        return turn + 1, tf.tanh(dense(y, width=40))

    save(lambda x: tf.while_loop(lambda turn, _: turn < 20, step, (0, x))[1], ROWS[:1])
    check(ROWS[:1])
    assert "WHILE" in operators("micro.tflite")
    assert "WHILE" not in operators("cpu.tflite")


RECURRENT = {
    "last": lambda layers, x: layers.LSTM(16)(x),
    "backwards": lambda layers, x: layers.LSTM(16, go_backwards=True, return_sequences=True)(x),
    "stacked": lambda layers, x: layers.LSTM(4)(layers.LSTM(16, return_sequences=True)(x)),
    "both_ways": lambda layers, x: layers.Bidirectional(layers.LSTM(8, return_sequences=True))(x),
    "memory": lambda layers, x: layers.LSTM(16, return_state=True)(x)[2],
    "gru": lambda layers, x: layers.GRU(16, return_sequences=True)(x),
}


def quantizing(mode):
    return () if mode == "none" else ("--quantize", mode, "--calibration", "data.npy")


@pytest.mark.parametrize("mode", ["none", "int8", "int16x8"])
@pytest.mark.parametrize("name", RECURRENT)
def test_a_recurrent_layer_starts_each_call_afresh(check, on_micro, name, mode):
    samples = normal(16, 24, 6)
    x = samples[: 2 if name in ("stacked", "gru") else 1]
    model = build(keras, lambda x: RECURRENT[name](keras.layers, x), x, open_axes=())
    randomised(model).save("model.keras")
    np.save("data.npy", samples)
    flags = quantizing(mode)
    used = check(x, model="model.keras", flags=flags, tolerance=0.1 if flags else 1e-4)
    is_fused = name not in ("memory", "gru") and mode != "int16x8"
    assert ("UNIDIRECTIONAL_SEQUENCE_LSTM" if is_fused else "WHILE") in operators("micro.tflite")
    assert used < 16_000

    _, (first, second) = on_micro(Path("micro.tflite").read_bytes(), [x])
    np.testing.assert_array_equal(first, second)
    least = {"none": 100, "int8": 25, "int16x8": 35}[mode]
    assert sqnr_db(model(x), second) > least

    litesmith("convert", "model.keras", "-o", "again.tflite", "--target=micro", "--verify", *flags)
    check(x, model="again.tflite", tolerance=0.1 if flags else 1e-4)


@pytest.mark.parametrize("mode", ["none", "int8"])
def test_the_fused_lstm_needs_less_than_tensorflows_which_keeps_its_state(check, on_micro, mode):
    samples = normal(8, 24, 6)
    x, layer = samples[:1], tf_keras.layers.LSTM(16, return_sequences=True)
    expected = layer(x)
    save(layer, x, tracked=[layer])
    np.save("data.npy", samples)
    theirs, (_, second) = on_micro(from_tensorflow(None if mode == "none" else samples), [x])
    assert sqnr_db(expected, second) < 25
    assert check(x, flags=quantizing(mode), tolerance=1e-4 if mode == "none" else 0.1) <= theirs


@pytest.mark.parametrize(
    "function, exact",
    [
        (tf.math.expm1, np.expm1),
        (tf.math.log1p, np.log1p),
        (tf.math.softplus, lambda x: np.logaddexp(x, 0)),
    ],
)
def test_formulas_keep_their_digits_where_tensorflows_lose_all(on_micro, function, exact):
    sizes = np.logspace(-30, 30, 601)
    x = np.concatenate([sizes, -sizes, [0, -np.inf]]).astype(np.float32)
    save(function, x)
    litesmith("convert", "model", "-o", "micro.tflite", "--target", "micro")
    with np.errstate(all="ignore"):
        # Micro's arithmetic stops at the largest float.
        expected = np.minimum(exact(x.astype(np.float64)), np.finfo(np.float32).max)
    files = Path("micro.tflite").read_bytes(), from_tensorflow()
    ours, theirs = (on_micro(file, [x])[1][1] for file in files)
    np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-37)
    assert np.any((theirs == 0) & (abs(expected) > 1e-9))


def test_conversions_at_the_edges_overlap_their_floats(check):
    x = normal(4, 64, 64)
    Trial(lambda x: dense(tf.nn.relu(dense(x, width=4)), width=64), x)
    assert check(x[:1], flags=INT8, tolerance=0.03) < 1.25 * x[:1].nbytes


def test_variables_are_read_before_they_are_written(check):
    total, last = tf.Variable(tf.ones(X.shape)), tf.Variable(tf.zeros(X.shape))

    def program(x):
        before = tf.identity(last)
        last.assign(x)
        return tf.tanh(total.assign_add(tf.sin(x))) + before

    save(program, X, tracked=[total, last])
    check(X)


def test_operators_that_only_tflite_files_have(check):
    g, x = new_model(), normal(2, 4)
    state, between = g.tensor((2, 30), isVariable=True), g.tensor((2, 3))
    inputs = [g.input((2, 4)), weights(6, 4), weights(6, 5), normal(3), state]
    g.op("SVDF", inputs, [between], table("SVDFOptions", rank=2))
    g.op("ADD_N", [between, between, between], [g.output((2, 3))])
    g.save()
    check(x, model="source.tflite")


def test_a_second_signature_is_kept_unless_it_needs_scratch_memory(check):
    def save_both(second):
        traced = {"a": trace(lambda x: tf.tanh(conv(x)), X), "b": trace(second, X)}
        tf.saved_model.save(tf.Module(), "model", traced)

    save_both(lambda x: tf.sin(tf.exp(x)))
    check(X)
    save_both(tf.reduce_mean)
    assert "--signature" in refusal("--target", "micro")


def reshaped_and_still_needed(x, needs_result):
    shared = tf.abs(x) - tf.sin(x)
    scaled = tf.tanh(tf.reshape(shared, [8, 48]) * normal(48))
    return scaled, tf.tanh(shared - tf.reshape(scaled, x.shape) if needs_result else shared)


@pytest.mark.parametrize("needs_result", [False, True])
def test_the_guard_for_litert_stays_only_where_no_order_helps(check, needs_result):
    save(lambda x: reshaped_and_still_needed(x, needs_result), X)
    check(X)
    assert "SHAPE" in operators("cpu.tflite")
    assert ("SHAPE" in operators("micro.tflite")) == needs_result
    messages = litesmith("convert", "model", "-o", "gpu.tflite", "--target", "gpu").stderr
    assert "SHAPE" not in operators("gpu.tflite")
    assert ("may run this file wrongly" in messages) == needs_result


def test_a_file_for_vela_has_no_plan():
    Trial(LAYERS["residual"], IMAGES)
    flags = *INT8, "--io-type", "int8", "--target", "ethos-u"
    assert "arena" not in litesmith("convert", "model", "-o", "npu.tflite", *flags).stderr
    assert PLAN not in Path("npu.tflite").read_bytes()


def test_an_arena_beyond_the_runtime_is_refused():
    body = "%y = transpose %x {order = [1,0]}\nreturn %y"
    Path("model.ir").write_text(f"litesmith-ir 1\nfunc @f(%x: f32[20000,20000]) {{\n{body} }}")
    assert "2 GiB" in refusal("--target", "micro", model="model.ir")


RESOLVER = """
#include <cstdio>
enum TfLiteStatus { kTfLiteOk, kTfLiteError };
#define ADD(name) TfLiteStatus Add##name() { return add(#name); }
namespace tflite {
template <unsigned int N> class MicroMutableOpResolver {
  unsigned int count = 0;
  TfLiteStatus add(const char* name) {
    std::fprintf(stderr, "%s ", name);
    return ++count > N ? kTfLiteError : kTfLiteOk;
  }
 public:
  ADD(BatchMatMul) ADD(CircularBuffer) ADD(Conv2D) ADD(CumSum) ADD(MaxPool2D) ADD(PadV2) ADD(Tanh)
};
}
"""
APPLICATION = """
#include <cstdint>
#include "HEADER"
int main() {
  tflite::MicroMutableOpResolver<UPPER_OP_COUNT> resolver;
  if (LOWER_add_ops(resolver) || reinterpret_cast<std::uintptr_t>(LOWER_data) % 16) return 1;
  std::fprintf(stderr, "%d %d", UPPER_OP_COUNT, UPPER_ARENA_SIZE);
  std::fwrite(LOWER_data, 1, UPPER_DATA_SIZE, stdout);
}
"""


def build_and_run(source, prefix):
    mock = Path("tensorflow/lite/micro/micro_mutable_op_resolver.h")
    mock.parent.mkdir(parents=True)
    mock.write_text(RESOLVER)
    text = APPLICATION.replace("HEADER", Path(source).with_suffix(".h").name)
    Path("main.cc").write_text(text.replace("UPPER", prefix.upper()).replace("LOWER", prefix))
    strict = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
    standard = "-std=c11" if source.endswith(".c") else "-std=c++17"
    subprocess.run(["gcc", standard, *strict, "-c", source, "-o", "model.o"], check=True)
    subprocess.run(["g++", "-std=c++17", *strict, "-I.", "main.cc", "model.o"], check=True)
    return subprocess.run(["./a.out"], capture_output=True, check=True)


@pytest.mark.parametrize(
    "source, prefix", [("wake.cc", "wake"), ("3 Wörter--v2.c", "model_3_w_rter_v2")]
)
def test_c_source_holds_the_file_and_its_operators(source, prefix):
    def program(x):
        y = tf.pad(LAYERS["conv"](x), [[0, 0], [1, 1], [0, 0], [0, 0]], constant_values=2)
        return tf.matmul(tf.cumsum(y, 1), y, transpose_b=True)

    save(program, X)
    summary = litesmith("convert", "model", "-o", "micro.tflite", "--target", "micro").stderr
    litesmith("convert", "model", "-o", source, "--verify")
    done, arena = build_and_run(source, prefix), re.search(r"arena +(\d+)", summary)[1]
    assert done.stdout == Path("micro.tflite").read_bytes()
    assert done.stderr.decode() == f"BatchMatMul Conv2D CumSum MaxPool2D PadV2 5 {arena}"


def test_names_from_the_model_stay_in_comments():
    g, name = new_model(), 'a\n#error no */ "??/\\'
    between = g.tensor([4])
    g.op("TANH", [g.input([4], name=name)], [between])
    g.op("CUSTOM", [between], [g.output([4])], custom="CIRCULAR_BUFFER")
    g.save()
    summary = litesmith("convert", "source.tflite", "-o", "model.cc", "--allow-custom-ops").stderr
    assert "plus what" in summary
    assert build_and_run("model.cc", "model").stderr.startswith(b"CircularBuffer Tanh 2 ")


def test_c_source_replaces_only_its_own_header():
    save(tf.tanh, X)
    for _ in range(2):
        litesmith("convert", "model", "-o", "model.cc")
    Path("mine.h").write_text("int mine;")
    for flags, cause in [
        (["-o", "mine.cc"], "did not write"),
        (["-o", "other.h", "--to", "c"], "needs a source file"),
        (["-o", "other.cc", "--target", "gpu"], "for LiteRT Micro"),
    ]:
        assert cause in litesmith("convert", "model", *flags, status=1).stderr
    assert Path("mine.h").read_text() == "int mine;"
    assert {path.name for path in Path().iterdir()} == {"model", "model.cc", "model.h", "mine.h"}
