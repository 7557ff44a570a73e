"""Each quantized form that the target accepts computes on LiteRT what its float form does."""

import base64
import re
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, integers, litesmith, normal, sqnr_db
from tflite_support import load, operators, round_trip, run

DTYPES = {"i8": np.int8, "u8": np.uint8, "i16": np.int16, "i32": np.int32, "i64": np.int64}


def save(arguments, body):
    Path("model").write_text(f"litesmith-ir 1 func @serving_default({arguments}) {{ {body} }}")
    litesmith("convert", "model", "-o", "source.tflite")


def sizes(shape):
    return str(list(shape)).replace(" ", "")


def constant(element, values):
    return f'{element}{sizes(values.shape)}{{"{base64.b64encode(values.tobytes()).decode()}"}}'


def element(dtype, scales, zero=0, layout=""):
    return f"{dtype}<{layout}{','.join(f'{scale}:{zero}' for scale in np.ravel(scales))}>"


def spanning(dtype, reach):
    """The scale and zero point of a grid from `-reach` to `reach`."""
    return reach / (32768 if dtype == "i16" else 128), 128 if dtype == "u8" else 0


def rounded(values, dtype, scale, zero):
    return (np.rint(values / scale) + zero).astype(DTYPES[dtype])


def assert_close(inputs, expected, scale=1, zero=0, least_db=25):
    for delegate in True, False:
        found = run("source.tflite", *inputs, delegate=delegate)[0]
        assert found.shape == expected.shape
        assert sqnr_db(expected, (found.astype(np.float64) - zero) * scale) > least_db


PAIRS = "i32[4,2]{0,0,1,1,1,1,0,0}"
# Each op's operands and attributes, on two images %x and %y.
OPS = {
    "abs sqrt rsqrt exp log tanh logistic relu relu6 relu_n1_to_1 hard_swish gelu gelu_tanh": "%x",
    "softmax log_softmax l2_normalize": "%x",
    "leaky_relu": "%x {alpha = 0.25}",
    "add sub mul div maximum minimum squared_difference prelu matmul": "%x, %y",
    "less less_equal greater greater_equal equal not_equal": "%x, %y",
    "select": "bool[4]{1,0,0,1}, %x, %y",
    "max_pool average_pool": "%x {size = [2,2]}",
    "resize_bilinear resize_nearest": "%x, [6,6]",
    "depth_to_space space_to_depth": "%x {block = 2}",
    "space_to_batch": "%x, i32[2,2]{1} {block = [2,2]}",
    "batch_to_space": "%x, i32[2,2]{0} {block = [2,1]}",
    "sum mean reduce_max reduce_min product": "%x {axes = [0]}",
    "arg_max arg_min": "%x {axis = 3, to = i32}",
    "top_k": "%x, 2",
    "overwrite": "%x, %y, [0,0,0,0]",
    "transpose": "%x {order = [0,2,3,1]}",
    "broadcast_to": "%x, [3,2,4,4,4]",
    "concat": "%x, %y {axis = 1}",
    "tile": "%x, [1,2,1,1]",
    "gather": "%x, [3,0,3] {axis = 1}",
    "gather_nd": "%x, i32[1,2]{1,2}",
    "slice": "%x, [0,0,0,0], [2,4,4,4], [1,2,1,3]",
    "extract": "%x, [0,1,0,0], [2,2,4,4]",
    "mirror_pad": f"%x, {PAIRS}",
}
OPERANDS = {name: operands for names, operands in OPS.items() for name in names.split()}
RESCALING = "abs sqrt rsqrt exp log hard_swish gelu gelu_tanh leaky_relu add sub mul div prelu"
RESCALING += " squared_difference matmul sum product"


def target_table():
    """The ops above, each with the element types that the target lists for it."""
    source = (ROOT / "crates/target/src/cpu.rs").read_text()
    sets = dict(re.findall(r"const (\w+): &\[DType\] = (&\[.*\]);", source))
    for names, types in re.findall(r'^    \("(.*)", .*, (&\[I8\]|[A-Z_]+), \w+\),$', source, re.M):
        for name in set(names.split()) & OPERANDS.keys():
            yield from ((name, each.lower()) for each in re.findall(r"\w+", sets.get(types, types)))


def result_grid(name, dtype, expected, operand_grid):
    levels, lowest = (32768, 0) if dtype == "i16" else (256, -128 if dtype == "i8" else 0)
    if name in ("logistic", "softmax"):
        return 1 / levels, lowest
    if name in ("tanh", "l2_normalize"):
        return spanning(dtype, 1)
    if name == "log_softmax":
        return 1 / 16, lowest + 255
    if name in RESCALING.split():
        return spanning(dtype, 1.1 * np.abs(expected).max())
    return operand_grid


@pytest.mark.parametrize(("name", "dtype"), sorted(target_table()))
def test_kernels_of_the_target(name, dtype):
    scale, zero = spanning(dtype, 4)
    x, y = (np.round(normal(2, 4, 4, 4, seed=seed).clip(-3, 3) * 8) / 8 for seed in (0, 1))
    if name in ("sqrt", "rsqrt", "log", "div"):
        x, y = np.abs(x) + 0.5, np.abs(y) + 0.5
    results = "%r, %i" if name == "top_k" else "%r"

    def write(kind, types):
        op = f"{results} = {name} {OPERANDS[name]} {types} return %r"
        save(f"%x: {kind}[2,4,4,4], %y: {kind}[2,4,4,4]", op)

    write("f32", "")
    expected = run("source.tflite", x, y)[0]
    inputs = [rounded(each, dtype, scale, zero) for each in (x, y)]
    if expected.dtype != np.float32:
        write(element(dtype, scale, zero), "")
        return assert_close(inputs, expected, least_db=100)
    result = result_grid(name, dtype, expected, (scale, zero))
    shape = sizes(expected.shape)
    more = f", i32{shape}" if name == "top_k" else ""
    write(element(dtype, scale, zero), f": {element(dtype, *result)}{shape}{more}")
    assert_close(inputs, expected, *result)


# The input's shape, the filter's, its axis of outputs, and further operands.
LAYERS = {
    "conv": ((1, 5, 5, 4), (6, 3, 3, 4), 0, ""),
    "conv grouped": ((1, 5, 5, 4), (6, 3, 3, 2), 0, ""),
    "depthwise": ((1, 5, 5, 4), (1, 3, 3, 4), 3, ""),
    "transpose_conv": ((1, 3, 3, 4), (6, 3, 3, 4), 0, ", [1,5,5,6]"),
    "fully_connected": ((2, 3, 64), (6, 64), 0, ""),
}
ALL_LAYERS = list(LAYERS)
HYBRID_LAYERS = ["conv", "conv grouped", "depthwise", "fully_connected"]
# Activations, bias, bits of the weights, what shares a scale, and the layers that take these.
SCHEMES = [
    ("i8", "i32", 8, "channel", ALL_LAYERS),
    ("i8", "i32", 4, "channel", HYBRID_LAYERS),
    ("i8", "i32", 2, "channel", ["fully_connected"]),
    ("u8", "i32", 8, "tensor", ALL_LAYERS),
    ("i16", "i64", 8, "channel", ALL_LAYERS),
    ("i16", "i32", 8, "channel", ["conv", "transpose_conv", "fully_connected"]),
    ("i16", "i64", 4, "channel", ["conv", "fully_connected"]),
    ("f32", "f32", 8, "channel", HYBRID_LAYERS),
    ("f32", "f32", 8, "tensor", HYBRID_LAYERS),
    ("f32", "f32", 4, "channel", ["conv", "conv grouped", "fully_connected"]),
    ("f32", "f32", 4, "tensor", ["fully_connected"]),
    ("f32", "f32", 2, "channel", ["fully_connected"]),
    ("f32", "f32", 4, "block", ["fully_connected"]),
]


def quantized_weights(shape, bits, sharing, axis=0, dtype="i8"):
    """A constant's text, its real values and its scales."""
    highest = 2 ** (bits - 1) - 1
    steps = integers(-highest, highest, *shape)
    count = {"tensor": 1, "channel": shape[axis], "block": steps.size // 32}[sharing]
    scales = (1 + np.arange(count) % 4) / 2 ** (bits + 2)
    if sharing == "block":
        reals = (steps.reshape(-1, 32) * scales[:, None]).reshape(shape)
    else:
        reals = steps * scales.reshape(-1, *[1] * (len(shape) - axis - 1))
    layout = {"tensor": "", "channel": f"axis {axis},", "block": "block 32,"}[sharing]
    layout += f"bits {bits}," if bits < 8 else ""
    zero = 128 if dtype == "u8" else 0
    text = constant(element(dtype, scales, zero, layout), (steps + zero).astype(DTYPES[dtype]))
    return text, reals.astype(np.float32), scales


@pytest.mark.parametrize(
    ("dtype", "bias_type", "bits", "sharing", "layer"),
    [(*scheme[:-1], layer) for scheme in SCHEMES for layer in scheme[-1]],
)
def test_layers(dtype, bias_type, bits, sharing, layer):
    shape, filter_shape, axis, more = LAYERS[layer]
    x, bias = normal(*shape).clip(-3.9, 3.9), normal(filter_shape[axis])
    stored = "u8" if dtype == "u8" else "i8"
    text, reals, scales = quantized_weights(filter_shape, bits, sharing, axis, stored)

    def write(kind, filter_text, bias_text, result=""):
        op = f"%r = {layer.split()[0]} %x, {filter_text}, {bias_text}{more} {result} return %r"
        save(f"%x: {kind}{sizes(shape)}", op)

    write("f32", constant("f32", reals), constant("f32", bias))
    expected, result = run("source.tflite", x)[0], (1, 0)
    if dtype == "f32":
        write("f32", text, constant("f32", bias))
    else:
        operand, result = spanning(dtype, 4), spanning(dtype, 1.1 * np.abs(expected).max())
        scales, layout = scales * operand[0], "axis 0," if sharing == "channel" else ""
        bias = constant(element(bias_type, scales, 0, layout), rounded(bias, bias_type, scales, 0))
        declared = f": {element(dtype, *result)}{sizes(expected.shape)}"
        write(element(dtype, *operand), text, bias, declared)
        x = rounded(x, dtype, *operand)
    assert_close([x], expected, *result, least_db=30)
    assert len(round_trip(x)) == 1


@pytest.mark.parametrize("sharing", ["tensor", "channel"])
@pytest.mark.parametrize("transposed", [False, True])
def test_hybrid_matmul(sharing, transposed):
    text, reals, _ = quantized_weights((2, 8, 8), 8, sharing, 1 if transposed else 2)
    attributes, x = f"{{transpose_rhs = {str(transposed).lower()}}}", normal(2, 3, 8)
    save("%x: f32[2,3,8]", f"%r = matmul %x, {text} {attributes} return %r")
    assert_close([x], x @ (reals.swapaxes(1, 2) if transposed else reals))
    assert round_trip(x) == ["BATCH_MATMUL"]


@pytest.mark.parametrize("sharing", ["tensor", "channel"])
@pytest.mark.parametrize("bits", [8, 4, 2])
def test_weights_that_are_dequantized(bits, sharing):
    # An odd number of elements, in tiles that end inside a byte.
    shape = (3, 70001)
    text, reals, _ = quantized_weights(shape, bits, sharing)
    x = normal(*shape)
    save(f"%x: f32{sizes(shape)}", f"%w = dequantize {text} %r = add %x, %w return %r")
    assert_close([x], x + reals, least_db=100)
    assert round_trip(x) == ["DEQUANTIZE", "ADD"]


@pytest.mark.parametrize(
    ("bits", "sharing"), [(8, "channel"), (4, "channel"), (2, "channel"), (4, "block")]
)
@pytest.mark.parametrize("ids", ["i32[3]", "i64[2,3]", "i32[batch,time]", "i32[]"])
def test_tied_embeddings(bits, sharing, ids):
    text, reals, _ = quantized_weights((200, 64), bits, sharing)
    body = f"%w = const {text} %e = gather %w, %x %r = fully_connected %e, %w, f32[200]{{0}}"
    save(f"%x: {ids}", f"{body} return %r")
    shape = {"i32[3]": (3,), "i32[]": ()}.get(ids, (2, 3))
    x = np.asarray(integers(0, 199, 6, dtype=DTYPES[ids[:3]])[: int(np.prod(shape))]).reshape(shape)
    assert_close([x], reals[x] @ reals.T)
    assert "EMBEDDING_LOOKUP" in operators("source.tflite")
    stored = [len(each.data) for each in load("source.tflite").buffers if each.data is not None]
    assert [size for size in stored if size > 1000] == [200 * 64 * bits // 8]
    round_trip(x)


@pytest.mark.parametrize(
    ("op", "shape", "bits", "sharing"),
    [
        ("transpose_conv %x, %w, f32[6]{0}, [1,5,5,6]", (6, 3, 3, 32), 8, "channel"),
        ("depthwise %x, %w, f32[32]{0}", (1, 3, 3, 32), 4, "tensor"),
        ("conv %x, %w, f32[6]{0}", (6, 3, 3, 32), 4, "block"),
        ("matmul %x, %w", (32, 8), 8, "channel"),
    ],
)
def test_weights_that_no_kernel_takes_are_dequantized(op, shape, bits, sharing):
    text, _, _ = quantized_weights(shape, bits, sharing)
    save("%x: f32[1,3,3,32]", f"%w = const {text} %r = {op} return %r")
    assert "DEQUANTIZE" in operators("source.tflite")
    x = normal(1, 3, 3, 32)
    np.save("x.npy", x)
    litesmith("run", "model", "-i", "x.npy", "-o", "y.npz")
    (expected,) = np.load("y.npz").values()
    assert sqnr_db(expected, run("source.tflite", x)[0]) > 35
