"""StableHLO output, on jaxlib."""

from pathlib import Path

import jax
import numpy as np
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers
from stablehlo_support import Compiled
from support import assert_same, feed, integers, litesmith, normal, save, sqnr_db, weights
from test_tflite_operators import X, add_functions, new_model, table

both_forms = pytest.mark.parametrize("output", ["out.mlir", "out.mlirbc"])
IMAGES, ROWS, IDS = normal(2, 6, 8, 4), normal(3, 5), integers(0, 2, 3, 2)


@pytest.fixture(autouse=True)
def keeping_64_bits():
    with jax.enable_x64():
        yield


def convert(output, *flags, model="model"):
    litesmith("convert", model, "-o", output, *flags)
    return Compiled(output)


def from_ir(text, output):
    Path("model.ir").write_text(f"litesmith-ir 1\n\n{text}\n")
    return convert(output, model="model.ir")


def windows(x):
    return [
        tf.nn.relu6(tf.nn.conv2d(x, weights(3, 2, 4, 6), 2, "SAME") + 1),
        tf.nn.conv2d(x, weights(2, 2, 4, 3), 1, "VALID", dilations=2),
        tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1, 2, 2, 1], "SAME"),
        tf.nn.conv2d_transpose(x, weights(3, 4, 4, 4), tf.shape(x) * [1, 2, 2, 1], 2, "SAME"),
        tf.nn.avg_pool(x, 3, 2, "SAME"),
        tf.nn.max_pool(x, 3, 2, "SAME"),
        tf.image.resize(x, [7, 11]),
        tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest"),
        tf.nn.depth_to_space(x, 2),
        tf.nn.space_to_depth(x, 2),
        tf.pad(x, [[0, 0], [2, 1], [0, 3], [0, 0]], "REFLECT"),
    ]


def indexing(x, ids):
    return [
        x[::-2, 1:],
        tf.tile(x, [2, 3]),
        tf.gather(x, ids, batch_dims=1),
        tf.gather_nd(x, ids),
        tf.one_hot(ids, 2, axis=1),
        tf.scatter_nd(ids, x[:, 0], [3, 3]),
        tf.math.unsorted_segment_max(x, ids[:, 0] - 1, 4),
        tf.cumsum(x, 0, exclusive=True, reverse=True),
        tf.cumsum(x, 1, exclusive=True),
        tf.argmax(tf.round(x), 1),
        *tf.math.top_k(tf.round(x), 3),
    ]


def arithmetic(x, ids):
    return [
        tf.nn.softmax(x) + tf.nn.gelu(x) + tf.nn.elu(x) + tf.reduce_mean(x, 0),
        tf.where([True, False, True, True, False], x % -0.7, -np.inf),
        tf.matmul(x, x, transpose_a=True),
        (ids - 5) // 3 + (ids - 5) % 3,
        tf.bitwise.left_shift(ids, ids * 20),
        tf.signal.rfft(x[:, :4]),
    ]


def control(x, ids):
    def step(i, y):
        return i + 1, tf.cond(i > 0, lambda: tf.tanh(y) + x[i], lambda: y * 2)

    return tf.while_loop(lambda i, _: i <= tf.reduce_max(ids), step, [0, x])


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("function", [windows, indexing, arithmetic, control])
def test_ops(function, is_open):
    inputs, axes = ([IMAGES], (0, 1, 2)) if function is windows else ([ROWS, IDS], (0,))
    signature = save(function, *inputs, open_axes=axes if is_open else ())
    expected = signature(*map(tf.constant, inputs))
    for output in ["out.mlir", "out.mlirbc"]:
        assert_same(convert(output)(**feed(*inputs)), expected)


def test_bytecode_is_what_the_text_says_on_any_threads():
    save(lambda x: tf.nn.relu(x @ weights(300, 700)), normal(2, 300))
    text, bytecode = convert("out.mlir"), convert("out.mlirbc")
    assert bytecode.bytecode[5:].startswith(b"StableHLO_v1.0.0\0")
    assert str(bytecode.module) == str(text.module)
    assert 'loc("Relu")' in bytecode.text()
    assert convert("one.mlirbc", "--threads", 1).bytecode == bytecode.bytecode


@both_forms
def test_state_is_updated_in_place(output):
    module, spec = tf.Module(), tf.TensorSpec([3, 5], name="x")
    module.total, module.calls = tf.Variable(ROWS, name="sum"), tf.Variable(7, name="n")
    add = tf.function(
        lambda x: {"y": module.total.assign_add(x) * 2, "n": module.calls.assign_add(1)}
    )
    peek = tf.function(lambda x: {"y": module.total + x})
    add, peek = add.get_concrete_function(spec), peek.get_concrete_function(spec)
    tf.saved_model.save(module, "model", {"serving_default": add, "main": peek, "again": add})

    model = convert(output)
    assert set(model.functions) == {"main", "main_1", "again", "initial_state"}
    header = model.compile().hlo_modules()[0].to_string().splitlines()[0]
    assert "input_output_alias={ {2}: (1, {}, may-alias), {3}: (2, {}, may-alias) }" in header
    for name, function in [("main", add), ("again", add), ("main_1", peek)]:
        before = dict(model.state)
        assert_same(model(name, x=ROWS), function(tf.constant(ROWS)))
        assert function is peek or [old.is_deleted() for old in before.values()] == [True, True]


@both_forms
def test_all_reduce_over_two_devices(output):
    body = "%y = all_reduce %x {combine = add, groups = [[0,1]]}\n  return %y"
    model = from_ir(f"func @f(%x: f32[5]) {{\n  {body}\n}}", output)
    assert "mhlo.num_replicas = 2 : i32" in model.text()
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ["replicas"])
    rows = jax.device_put(ROWS[:2].ravel(), jax.NamedSharding(mesh, jax.P("replicas")))
    [sums] = (
        model.compile(replicas=2).execute_sharded([rows]).disassemble_into_single_device_arrays()
    )
    np.testing.assert_array_equal(sums, [ROWS[0] + ROWS[1]] * 2)


@both_forms
def test_bounds(output):
    signature = save(lambda x: tf.concat([x, x], 0) @ weights(5, 2) + 1, ROWS, open_axes=[0])
    model = convert(output, "--input-shape", "x0=<=512,5")
    types = "(tensor<?x5xf32, #stablehlo.bounds<512, ?>>) -> tensor<?x2xf32>"
    assert str(model.functions["main"].type) == types
    assert_same(model(x0=ROWS), signature(tf.constant(ROWS)))


@pytest.mark.parametrize(
    ("mode", "mark", "least_db"),
    [
        ("float16", "xf16>", 60),
        ("dynamic", "uniform<i8", 35),
        ("weight-int8", "uniform<i8", 35),
        ("weight-int4", "xi4>", 15),
        ("int8", "uniform<i32", 28),
        ("int16x8", "uniform<i16", 35),
    ],
)
def test_quantized(mode, mark, least_db):
    def network(x):
        x = tf.nn.relu(tf.nn.conv2d(x, weights(3, 3, 4, 32), 1, "SAME") + normal(32))
        x = tf.nn.depthwise_conv2d(x, weights(3, 3, 32, 1), [1, 2, 2, 1], "SAME")
        return tf.reshape(x, [2, -1]) @ weights(384, 16) + normal(16) / 9

    expected = save(network, IMAGES)(tf.constant(IMAGES))["y0"]
    np.savez("data.npz", x0=np.concatenate([IMAGES, normal(30, 6, 8, 4)]))
    data = ["--calibration", "data.npz"] * mode.startswith("int")
    for output in ["out.mlir", "out.mlirbc"]:
        model = convert(output, "--quantize", mode, *data)
        assert mark in model.text()
        assert sqnr_db(expected, model(x0=IMAGES)["y0"]) > least_db
    if mode == "int8":
        [*_, last, _] = model.functions["main"].entry_block
        assert "uniform<i32" in str(last.operands[0].type)


@pytest.mark.parametrize("io_type", ["float32", "uint8"])
def test_trained_ranges_reach_through_float_ops(io_type):
    def network(x):
        fake = tf.quantization.fake_quant_with_min_max_args
        x = tf.nn.conv2d(
            fake(x, -4, 4 - 1 / 32), fake(weights(3, 3, 4, 8), -1, 1, narrow_range=True), 1, "SAME"
        )
        return fake(tf.nn.max_pool(tf.nn.relu(x), 2, 2, "VALID"), 0, 5.1)

    expected = save(network, IMAGES)(tf.constant(IMAGES))["y0"]
    model = convert("out.mlirbc", "--quantize", "int8", "--io-type", io_type)
    if io_type == "uint8":
        found = model(x0=np.clip(np.rint(IMAGES * 32) + 128, 0, 255).astype(np.uint8))["y0"]
        found = found.view(np.uint8) * 0.02
    else:
        found = model(x0=IMAGES)["y0"]
    assert "uniform<i32" in model.text() and sqnr_db(expected, found) > 35


@both_forms
def test_composite(output):
    options = list(flexbuffers.Dumps({"epsilon": 0.5}))
    g = new_model()
    options = table(
        "StableHLOCompositeOptions",
        name="our.op",
        decompositionSubgraphIndex=1,
        compositeAttributes=options,
    )
    g.op("STABLEHLO_COMPOSITE", [g.input(X.shape)], [g.output(X.shape)], options)
    add_functions(g, "EXP")
    g.save()
    model = convert(output, model="source.tflite")
    assert "composite_attributes = {epsilon = 5.000000e-01 : f32}" in model.text()
    [(name, _)] = model.edges("main", "arg")
    np.testing.assert_allclose(*model(**{name: X}).values(), np.exp(X), rtol=1e-6)


@both_forms
def test_names_stay_text(output):
    name = 'a"b\\é }'
    function = tf.function(lambda x: {name: -x}).get_concrete_function(tf.TensorSpec([], name="x"))
    tf.saved_model.save(tf.Module(), "model", {"serving_default": function, name: function})
    assert convert(output)(name, x=np.float32(2)) == {name: -2}


def test_refusals_are_listed():
    save(lambda x, s: [tf.where(x > 0, name="positive"), tf.equal(s, "a")], ROWS, np.array("a"))
    message = litesmith("convert", "model", "-o", "out.mlir", status=1).stderr
    assert "depends on the data" in message and "`positive`" in message and "no strings" in message
    assert not Path("out.mlir").exists()


@both_forms
@pytest.mark.parametrize("function", [windows, indexing, arithmetic, control])
def test_output_reads_back(function, output):
    save(function, *([IMAGES] if function is windows else [ROWS, IDS]))
    inputs = feed(*([IMAGES] if function is windows else [ROWS, IDS]))
    np.savez("data.npz", **inputs)
    litesmith("convert", "model", "-o", output)
    litesmith("compare", "model", output, "--data", "data.npz", "--min-sqnr", 90)


@both_forms
def test_state_reads_back(output):
    module, spec = tf.Module(), tf.TensorSpec([3, 5], name="x")
    module.total = tf.Variable(ROWS, name="sum")
    add = tf.function(lambda x: {"y": module.total.assign_add(x)}).get_concrete_function(spec)
    peek = tf.function(lambda x: {"y": module.total * x}).get_concrete_function(spec)
    tf.saved_model.save(module, "model", {"add": add, "peek": peek})
    assert litesmith("convert", "model", "-o", output, "--verify").stderr.count("verified") == 2
    assert "variable   sum: f32[3,5]" in litesmith("inspect", output).stdout
