"""TensorFlow's ops, each on LiteRT and on litesmith's own executor."""

import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, check, convert, integers, normal, save, weights

nn, m, raw = tf.nn, tf.math, tf.raw_ops
X, Y, ROW = normal(3, 4, 5) * 2, normal(3, 4, 5, seed=2), normal(5)
POSITIVE, IMAGE = abs(X) + 0.1, normal(2, 9, 8, 4)
INTS, DIVISORS = integers(-20, 20, 3, 5), np.int32([3, -4, 5, -1, 7])
FLAGS, UNIT, VOLUME = X > 0, np.tanh(X) * np.float32(0.99), normal(2, 5, 6, 4, 3)
PLACES, SEGMENTS = np.int32([[0, 1], [2, 3], [0, 1]]), np.int32([2, 0, 2])
CORNERS = abs(normal(12, 2))
BOXES, SCORES = np.hstack([CORNERS, CORNERS + 1]), normal(12)


def each(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


CASES = {
    "rounding": (each(tf.abs, tf.negative, tf.sign, tf.floor, m.ceil, tf.round, tf.square), X),
    "roots": (each(tf.sqrt, m.rsqrt, m.log, m.reciprocal), POSITIVE),
    "smooth": (each(tf.exp, tf.sin, tf.cos, tf.tanh, tf.sigmoid, m.erf, m.erfc), X),
    "activations": (each(nn.relu, nn.relu6, nn.elu, nn.silu, nn.gelu, nn.leaky_relu), X * 2),
    "softplus": (lambda x: [nn.softplus(x * 40), nn.softplus(-abs(x) - 20)], X),
    "arithmetic": (each(tf.add, tf.subtract, tf.multiply, tf.divide, m.squared_difference), X, ROW),
    "extremes": (each(tf.maximum, tf.minimum, m.floordiv, m.floormod), X, ROW),
    "pow": (tf.pow, POSITIVE, ROW),
    "integers": (each(tf.add, tf.multiply, m.floordiv, m.floormod, tf.maximum), INTS, DIVISORS),
    "integer_unary": (each(tf.abs, tf.negative, tf.sign, tf.square, nn.relu), INTS),
    "long_integers": (lambda x: [abs(x) * 2**33, tf.sign(x), x % 7], INTS.astype(np.int64)),
    "bytes_wrap": (lambda x: x * x + x, INTS.astype(np.uint8)),
    "comparisons": (each(tf.equal, tf.not_equal, tf.less, tf.greater_equal), INTS % 8, DIVISORS),
    "logic": (lambda a, b: [a & b, a | ~b, tf.equal(a, b)], FLAGS, Y > 0),
    "select": (lambda c, x, y: [tf.where(c, x, y), tf.where(c, x, 2.0)], FLAGS, X, Y),
    "select_rows": (lambda c, x: raw.Select(condition=c, x=x, y=-x), FLAGS[:, 0, 0], X),
    "casts": (lambda x: [tf.cast(x, t) for t in (tf.int32, tf.int8, tf.int64, tf.bool)], X),
    "half_round_trip": (lambda x: tf.cast(tf.cast(x * 999, tf.half), tf.float32), X),
    "conv": (lambda x: nn.conv2d(x, weights(3, 2, 4, 6), [1, 2, 1, 1], "SAME"), IMAGE),
    "conv_dilated": (lambda x: nn.conv2d(x, weights(2, 3, 4, 3), 1, "SAME", dilations=2), IMAGE),
    "conv_grouped": (lambda x: nn.conv2d(x, weights(3, 3, 2, 6), 1, "VALID"), IMAGE),
    "conv_far_strides": (lambda x: nn.conv2d(x, weights(2, 2, 4, 3), 5, "SAME"), IMAGE),
    "conv_explicit": (
        lambda x: nn.conv2d(x, weights(3, 3, 4, 2), 2, [[0, 0], [2, 1], [0, 1], [0, 0]]),
        IMAGE,
    ),
    "conv_by_input": (lambda x, w: nn.conv2d(x, w, 1, "SAME"), IMAGE, weights(3, 3, 4, 2)),
    "conv1d": (lambda x: nn.conv1d(x, weights(2, 5, 3), 1, "SAME", dilations=2), X),
    "depthwise": (lambda x: nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1] * 4, "SAME"), IMAGE),
    "conv_transposed": (
        lambda x: nn.conv2d_transpose(x, weights(3, 4, 5, 4), [2, 17, 16, 5], 2),
        IMAGE,
    ),
    "pools": (lambda x: [nn.max_pool(x, 3, 2, "SAME"), nn.avg_pool(x, [2, 3], 1, "SAME")], IMAGE),
    "resizes": (
        lambda x: [tf.image.resize(x, [13, 5], how) for how in ("bilinear", "nearest")],
        IMAGE,
    ),
    "resize_corners": (
        lambda x: raw.ResizeBilinear(images=x, size=[4, 11], align_corners=True),
        IMAGE,
    ),
    "blocks": (lambda x: [y := nn.depth_to_space(x, 2), nn.space_to_depth(y[:, :6], 2)], IMAGE),
    "batches": (
        lambda x: [
            y := tf.space_to_batch(x, [2, 3], [[1, 0], [0, 1]]),
            tf.batch_to_space(y, [3, 2], [[1, 1], [0, 2]]),
        ],
        IMAGE,
    ),
    "matmuls": (
        lambda x, y: [tf.matmul(x, y, True), tf.matmul(x, y[:1], False, True), x @ weights(5, 7)],
        X,
        Y,
    ),
    "einsums": (
        lambda x, y: [
            tf.einsum(equation, x, y)
            for equation in ("abc,adc->dba", "...c,...c->...", "abc,dec->eb", "abc,abd->cd")
        ],
        X,
        Y,
    ),
    "einsum_diagonal": (lambda x: tf.einsum("aii->ia", x[:, :, :4]), X),
    "batch_norm": (
        lambda x: [
            tf.compat.v1.nn.fused_batch_norm(x, *abs(normal(4, 4)), is_training=training)[0]
            for training in (False, True)
        ],
        IMAGE,
    ),
    "normalizations": (
        each(nn.softmax, nn.log_softmax, lambda x: nn.l2_normalize(x, -1), nn.l2_normalize),
        X,
    ),
    "reductions": (
        lambda x: [
            reduce(x, axes, keep)
            for reduce in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_prod)
            for axes, keep in (([0, 2], True), (1, False))
        ],
        X,
    ),
    "integer_reductions": (lambda x: [tf.reduce_mean(x, 1), tf.reduce_min(x, 0)], INTS),
    "logical_reductions": (lambda x: [tf.reduce_any(x, 0), tf.reduce_all(x, 0)], FLAGS),
    "arg_reductions": (lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32)], X),
    "shapes": (
        lambda x: [tf.shape(x), tf.size(x), tf.reshape(x, [-1, 10]), tf.transpose(x, [2, 0, 1])],
        X,
    ),
    "joins": (lambda x, y: [tf.concat([x, y, x], 1), tf.stack([x, y], -1)], X, Y),
    "splits": (lambda x: [tf.unstack(x, axis=1), tf.split(x, 2, 1), tf.split(x, [1, -1, 2], 2)], X),
    "repeats": (lambda x: [tf.tile(x, [2, 1, 3]), tf.repeat(x, 2, 1), tf.ones_like(x)], X),
    "pads": (
        lambda x: [
            tf.pad(x, [[0, 0], [2, 1], [0, 3]], *how)
            for how in (["CONSTANT"], ["CONSTANT", 1.5], ["REFLECT"], ["SYMMETRIC"])
        ],
        X,
    ),
    "subscripts": (
        lambda x: [x[1:, ::-2], x[..., None, -1], x[-1, 3:0:-1, :99], x[:, 1:3], x[::2, :-1]],
        X,
    ),
    "run_time_subscripts": (lambda x, i: [x[:, i], x[..., i::2], x[..., ::i]], X, np.int32(-1)),
    "gathers": (
        lambda x, i: [
            tf.gather(x, i, axis=2),
            tf.gather(x, i, batch_dims=1),
            tf.gather_nd(x, i),
        ],
        X,
        integers(0, 2, 3, 2),
    ),
    "one_hot": (lambda i: [tf.one_hot(i, 9), tf.one_hot(i, 4, 2, -1, axis=0)], INTS),
    "ranges": (lambda n: [tf.range(n), tf.range(1.0, tf.cast(n, tf.float32), 0.75)], np.int32(7)),
    "inverse_trigonometry": (each(tf.asin, tf.acos, tf.atan, tf.atanh, tf.tan, m.log1p), UNIT),
    "hyperbolic": (each(tf.sinh, tf.cosh, tf.asinh, m.expm1, nn.selu, nn.softsign), X),
    "near_zero": (each(m.expm1, m.log1p, tf.sinh, tf.asinh, tf.atanh), X * 1e-6),
    "guarded": (each(m.divide_no_nan, m.multiply_no_nan, tf.atan2), X, np.maximum(ROW, 0)),
    "classification": (lambda x: each(m.is_nan, m.is_inf, m.is_finite)(m.log(tf.round(x))), X),
    "bits": (
        each(tf.bitwise.bitwise_and, tf.bitwise.bitwise_or, tf.bitwise.bitwise_xor),
        INTS,
        DIVISORS,
    ),
    "cumulative": (
        lambda x: [tf.cumsum(x, 1, True, True), m.cumprod(x, 2), m.cumprod(x, 0, True)],
        X,
    ),
    "rolls": (lambda x: [tf.roll(x, [2, -7], [1, 2]), tf.linalg.band_part(x, 1, 0)], X),
    "diagonals": (each(tf.linalg.diag, tf.linalg.diag_part, tf.linalg.trace), X),
    "ordering": (lambda x: [*m.top_k(x, 3), tf.sort(x, 1), tf.argsort(x)], X),
    "sparse_results": (
        lambda i: [tf.where(i > 0), *tf.unique(i[0] // 9), tf.boolean_mask(i, i < 3)],
        INTS,
    ),
    "scatters": (
        each(
            tf.tensor_scatter_nd_add,
            tf.tensor_scatter_nd_max,
            lambda x, i, u: tf.scatter_nd(i, u, x.shape),
        ),
        X,
        PLACES,
        normal(3, 5),
    ),
    "overwrites": (tf.tensor_scatter_nd_update, X, PLACES[:2], normal(2, 5)),
    "segments": (
        lambda x, i: [
            f(x, i, 4)
            for f in (m.unsorted_segment_sum, m.unsorted_segment_prod, m.unsorted_segment_mean)
        ],
        X,
        SEGMENTS,
    ),
    "volumes": (
        lambda x: [
            nn.conv3d(x, weights(2, 3, 2, 3, 4), [1, 2, 1, 1, 1], "SAME"),
            nn.max_pool3d(x, 2, 2, "SAME"),
            nn.avg_pool3d(x, 3, 2, "SAME"),
        ],
        VOLUME,
    ),
    "patches": (
        lambda x: tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 2, 1], [1] * 4, "SAME"),
        IMAGE,
    ),
    "resamples": (
        lambda x: [tf.image.resize(x, (5, 11), kind) for kind in ("bicubic", "area", "lanczos3")],
        IMAGE,
    ),
    "crops": (lambda x, b: tf.image.crop_and_resize(x, b, [0, 1, 1], (3, 4)), IMAGE, BOXES[:3] / 2),
    "suppression": (lambda b, s: tf.image.non_max_suppression(b, s, 9, 0.3, 0.0), BOXES, SCORES),
    "class_suppression": (
        lambda b, s: [
            tf.image.combined_non_max_suppression(b, s, 3, 7, 0.3, 0.2),
            tf.image.combined_non_max_suppression(b[:, :, :1], s, 2, 9, 0.1, clip_boxes=False),
            tf.image.combined_non_max_suppression(b, s, 2, 9, 0.5, 1.0, pad_per_class=True),
        ],
        np.stack([BOXES, BOXES[::-1]]).reshape(2, 4, 3, 4) / 2,
        normal(2, 4, 3),
    ),
    "colours": (
        each(
            tf.image.rgb_to_hsv,
            tf.image.hsv_to_rgb,
            lambda x: tf.image.adjust_hue(x, -0.3),
            lambda x: [tf.image.adjust_saturation(x, 1.5), tf.image.adjust_contrast(x, 2.0)],
        ),
        np.round(abs(np.tanh(IMAGE[..., :3])), 1),
    ),
    "histogram": (lambda x: tf.histogram_fixed_width(x, [-1.0, 2.0], 7), X),
    "spectra": (lambda x: each(tf.abs, m.real, m.imag)(tf.signal.stft(x, 16, 8)), normal(2, 64)),
    "inverse_spectra": (lambda x: tf.signal.irfft(tf.signal.rfft(x) * (1 + 2j)), normal(3, 12)),
    "complex": (lambda x, y: m.angle(tf.signal.fft(tf.exp(tf.complex(x, y)))), X, Y),
    "high_ranks": (
        lambda x: tf.transpose(x, [6, 0, 5, 1, 4, 2, 3])[..., ::-1, 1:] * 2,
        normal(*[2, 3] * 3, 2),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_on_litert(name):
    check(*CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_on_the_executor(name):
    """With constants for inputs, the executor computes everything during conversion."""
    function, *inputs = CASES[name]
    signature = save(lambda _: function(*map(tf.constant, inputs)), ROW)
    converted = convert()
    assert set(converted.operators()) == {"RESHAPE"}
    assert_same(converted(x0=ROW), signature(tf.constant(ROW)))


@pytest.mark.parametrize(
    "name",
    [
        *("conv", "conv_explicit", "depthwise", "pools", "resizes", "einsums", "normalizations"),
        *("reductions", "shapes", "joins", "repeats", "pads", "subscripts"),
    ],
)
def test_with_open_sizes(name):
    check(*CASES[name], open_axes=(0, 1))


def test_expm1_keeps_nan():
    check(tf.math.expm1, np.float32([np.nan, -np.inf, 0, 0.25, 3]))
