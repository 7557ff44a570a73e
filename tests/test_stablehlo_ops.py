"""StableHLO's ops, with JAX for the expected values."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_support import check, executed, expected, numbered, write
from support import assert_same, integers, normal, weights

X, Y, IMAGE = normal(3, 4, 5), normal(3, 4, 5, seed=1), normal(2, 9, 8, 4)
WHOLE, SHIFTS = integers(-(2**31), 2**31 - 1, 6, 7), integers(-2, 34, 6, 7)
EDGES = np.float32(
    [0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 1e-30, 65520, -7e4, np.inf, np.nan]
)
TIES = np.float32(integers(-3, 3, 4, 11))


def together(library, names):
    return lambda *inputs: [getattr(library, name)(*inputs) for name in names.split()]


def window(start, step, size, stride, padding, **more):
    return lambda x: lax.reduce_window(x, start, step, size, stride, padding, **more)


def conv(*shape, layout="NHWC HWIO NHWC", padding="SAME", stride=None, **more):
    stride = stride or [1] * (len(shape) - 2)
    axes = tuple(layout.split())
    return lambda x: lax.conv_general_dilated(
        x, weights(*shape), stride, padding, dimension_numbers=axes, **more
    )


CASES = {
    "arithmetic": (together(jnp, "add subtract multiply divide maximum arctan2"), X, Y[0, :, :1]),
    "rounding": (lambda x: (lax.round(x), jnp.round(x), lax.sign(x), jnp.isfinite(x)), EDGES),
    "roots": (lambda x: (jnp.cbrt(x), jnp.expm1(x), jnp.log1p(x * x)), X),
    "chlo": (together(lax, "asin acos atanh sinh erf erfc erf_inv tan"), np.tanh(X)),
    "special": (together(lax, "digamma lgamma bessel_i1e"), X * 6),
    "next_after": (
        lambda x, y: lax.bitcast_convert_type(lax.nextafter(x, y), jnp.int32),
        EDGES[:-1],
        -EDGES[::-1][1:],
    ),
    "half_precision": (lambda x: lax.reduce_precision(x, 5, 10), EDGES),
    "remainders": (lambda x, y: (x % y, x // y, lax.rem(x, y)), WHOLE, SHIFTS * 2 + 1),
    "narrow_remainders": (
        lambda x, y: [lax.rem(to(x), to(y)) for to in (jnp.uint8, jnp.int8, jnp.int32)],
        np.int32([-(2**31), -128, 200, -7, 7]),
        np.int32([3, 5, 130, 2, -4]),
    ),
    "bits": (
        lambda x, y: (x & y, x | y, x ^ y, ~x, lax.clz(y), lax.population_count(x)),
        WHOLE,
        SHIFTS,
    ),
    "shifts": (
        together(lax, "shift_left shift_right_logical shift_right_arithmetic"),
        WHOLE,
        SHIFTS,
    ),
    "byte_shifts": (
        together(lax, "shift_left shift_right_logical shift_right_arithmetic"),
        np.uint8(WHOLE),
        np.uint8(SHIFTS % 10),
    ),
    "complex": (lambda x, y: jnp.abs(jnp.exp(z := lax.complex(x, y)) / (z * z + 3)).sum(0), X, Y),
    "fourier": (lambda x: (jnp.fft.irfft(jnp.fft.rfft(x, 8) ** 2), jnp.fft.fft2(x).imag), X),
    "threefry": (lambda seed: jax.random.uniform(jax.random.key(seed), (3, 5)), np.int32(7)),
    "dots": (lambda x, y: (jnp.einsum("abc,adc->dba", x, y), jnp.einsum("abc,abc->b", x, y)), X, Y),
    "integer_dot": (
        partial(lax.dot, preferred_element_type=jnp.int32),
        np.int8(WHOLE),
        np.int8(WHOLE.T),
    ),
    "conv_any_layout": (
        conv(8, 3, 6, 2, layout="HWCN IWOH NCWH", padding=[(-1, 2), (0, 1)]),
        IMAGE,
    ),
    "conv_groups": (conv(3, 3, 2, 6, feature_group_count=2, rhs_dilation=(2, 1)), IMAGE),
    "conv_batch_groups": (conv(3, 3, 4, 6, batch_group_count=2), IMAGE),
    "conv_spread": (conv(3, 2, 4, 5, padding=[(3, 0), (0, 2)], lhs_dilation=(2, 3)), IMAGE),
    "conv_spread_strided": (
        conv(3, 2, 4, 5, padding=[(1, 1)] * 2, lhs_dilation=(2, 3), stride=(3, 2)),
        IMAGE,
    ),
    "conv_integers": (
        lambda x: lax.conv(x, integers(-9, 9, 3, 9, 2, 2), (2, 1), "SAME"),
        np.int32(IMAGE * 9),
    ),
    "reduce": (
        lambda x: (x.sum((0, 2)), x.prod(1), lax.reduce(x, 0.5, lax.max, (1,)), (x > 0).all(0)),
        X,
    ),
    "reduce_by_any_function": (lambda x: lax.reduce(x, 0, lax.bitwise_xor, (1,)), WHOLE),
    "last_argmax": (
        lambda x: lax.reduce(
            (x, lax.broadcasted_iota(jnp.int32, x.shape, 1)),
            (-np.inf, 0),
            lambda p, q: (
                (lax.max(p[0], q[0])),
                jnp.where((p[0] > q[0]) | (p[0] == q[0]) & (p[1] > q[1]), p[1], q[1]),
            ),
            (1,),
        ),
        TIES,
    ),
    "running": (
        lambda x: (lax.cumsum(x, 1, True), lax.cummax(x, 2), lax.cumlogsumexp(x, 2, True)),
        X,
    ),
    "window_sum": (window(0.0, lax.add, (2, 3, 1), (1, 2, 2), "SAME", base_dilation=(1, 2, 1)), X),
    "window_min": (window(np.inf, lax.min, (1, 1, 3, 2), (1, 1, 2, 1), "SAME"), IMAGE),
    "window_dilated": (
        window(-np.inf, lax.max, (1, 2, 2), (1, 1, 1), "VALID", window_dilation=(1, 2, 3)),
        X,
    ),
    "window_gradient": (
        jax.grad(lambda x: (nn.max_pool(x, (3, 2), (2, 1), "SAME") ** 2).sum()),
        IMAGE,
    ),
    "sort": (lambda x: (jnp.sort(x), jnp.argsort(x), jnp.argsort(x, descending=True)), EDGES),
    "sort_by_two_keys": (
        lambda *rows: lax.sort(rows, num_keys=2),
        TIES,
        TIES[::-1].copy(),
        normal(4, 11),
    ),
    "pad": (lambda x: lax.pad(x, 1.5, [(-1, 2, 1), (0, -2, 0), (3, -1, 2)]), X),
    "slices": (
        lambda x, at: (
            lax.dynamic_slice(x, at, (2, 2, 3)),
            lax.dynamic_update_slice(x, x[:1, :2], at),
        ),
        X,
        np.int32([9, 1, -30]),
    ),
    "take": (
        lambda x, at: (jnp.take(x, at, 1, fill_value=7), x[at, 1:, at.T]),
        X,
        integers(-6, 6, 3, 3),
    ),
    "scatter": (
        lambda x, at: (x.at[:, at].add(x[:, :3]), x.at[at].max(x[::-1]), x.at[1:, ::2].set(2)),
        X,
        np.int32([1, 7, 1]),
    ),
    "scatter_by_any_function": (lambda x, at: x.at[at].apply(jnp.sin), X, np.int32([1, 7, 1, 0])),
    "triangles": (
        lambda a, y: [
            lax.linalg.triangular_solve(
                a + 4 * jnp.eye(4), y, left_side=side, lower=lower, transpose_a=flip
            )
            for side in (False, True)
            for lower in (False, True)
            for flip in (False, True)
        ],
        normal(2, 4, 4),
        normal(2, 4, 4, seed=1),
    ),
    "switch": (
        lambda at, x: lax.switch(at, [jnp.sin, lambda v: v * x, jnp.abs], x),
        np.int32(1),
        X,
    ),
    "loop": (
        lambda x: lax.while_loop(
            lambda s: s[1].max() < 99, lambda s: (s[0] + 1, s[1] * 2 + x), (0, x)
        ),
        X,
    ),
    "scan": (lambda x: lax.scan(lambda s, row: (jnp.tanh(s @ weights(5, 5) + row), s), x[0], x), X),
    "composite": (lax.composite(lambda x, y: x + 2 * y, name="my.residual"), X, Y),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name):
    # Triangular solves become calls of LAPACK on a CPU.
    platform = {"platforms": ["tpu"]} if name == "triangles" else {}
    check(*CASES[name], form="generic", **platform)
    wanted = expected(*CASES[name])
    for form in ["bytecode", "located"] + ["lowered"] * (not platform):
        write(form, *CASES[name], **platform)
        assert_same(executed(*CASES[name][1:]), wanted)


def some(rng, items, count=None):
    count = rng.integers(len(items) + 1) if count is None else count
    return [int(item) for item in rng.permutation(list(items))[:count]]


def random_indexing(seed):
    """An operand, indices that may be out of range, window sizes, and the five lists of axes."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 5, rng.integers(1, 5))
    batch = sorted(some(rng, range(len(shape)), rng.integers(min(len(shape), 2))))
    free = [axis for axis in range(len(shape)) if axis not in batch]
    indexed, collapsed = some(rng, free, rng.integers(1, len(free) + 1)), sorted(some(rng, free))
    sizes = [
        1 if axis in batch + collapsed else int(rng.integers(1, size + 1))
        for axis, size in enumerate(shape)
    ]
    places = [*rng.integers(1, 4, rng.integers(3)), *shape[batch]]
    kept = len(free) - len(collapsed)
    window = sorted(some(rng, range(len(places) + kept), kept))
    indices = rng.integers(-1, 4, [*places, len(indexed)]).astype(np.int32)
    axes = window, collapsed, indexed, batch, range(len(places) - len(batch), len(places))
    return normal(*shape), indices, tuple(sizes), [tuple(each) for each in axes]


@pytest.mark.parametrize("seed", range(24))
def test_any_gather_and_scatter(seed):
    operand, indices, sizes, axes = random_indexing(seed)

    def both(operand, indices):
        windows = lax.gather(
            operand, indices, lax.GatherDimensionNumbers(*axes), sizes, mode="promise_in_bounds"
        )
        scatter = [lax.scatter_add, lax.scatter_max, lax.scatter_sub][seed % 3]
        return windows, scatter(
            -operand, indices, windows, lax.ScatterDimensionNumbers(*axes), mode="drop"
        )

    check(both, operand, indices)


def test_unsigned_64_bits():
    x = np.uint64([0, 1, 2**63 - 1, 2**63, 2**63 + 2**39 + 1, 2**64 - 1, 12345])
    y = np.uint64([5, 2**63, 3, 2**64 - 1, 7, 2, 2**40])
    with jax.enable_x64():
        check(
            lambda x, y: (
                lax.div(x, y),
                lax.rem(x, y),
                x < y,
                x.max(),
                x >> 3,
                jnp.float32(x),
                jnp.sort(y),
            ),
            x,
            y,
        )


RAISED = {
    "softmax": (jax.nn.softmax, ["SOFTMAX"]),
    "gelu": (jax.nn.gelu, ["GELU"]),
    "elu": (jax.nn.elu, ["ELU"]),
    "argmax": (partial(jnp.argmax, axis=1), ["ARG_MAX"]),
    "cumsum": (partial(jnp.cumsum, axis=1), ["CUMSUM"]),
    "top_k": (partial(lax.top_k, k=2), ["TOPK_V2"]),
    "dense": (lambda x: jax.nn.relu(x @ weights(4, 6) + weights(6)), ["FULLY_CONNECTED"]),
    "max_pool": (
        partial(nn.max_pool, window_shape=(3, 3), strides=(2, 2), padding="SAME"),
        ["MAX_POOL_2D"],
    ),
    "average_pool": (partial(nn.avg_pool, window_shape=(2, 2)), ["AVERAGE_POOL_2D"]),
    "depthwise": (conv(3, 3, 1, 4, feature_group_count=4, stride=(2, 2)), ["DEPTHWISE_CONV_2D"]),
    "transposed": (
        lambda x: lax.conv_transpose(x, weights(4, 4, 4, 3), (2, 2), "SAME"),
        ["TRANSPOSE_CONV"],
    ),
}


@pytest.mark.parametrize("name", RAISED)
def test_general_ops_become_plain_ones(name):
    function, operators = RAISED[name]
    assert check(function, IMAGE).operators() == operators


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=True)(nn.Conv(8, (3, 3), 2)(x)).reshape(
            x.shape[0], -1, 8
        )
        x = x + nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
        return nn.RNN(nn.GRUCell(4))(x), jnp.cumsum(x.mean(1), 0) + jnp.arange(x.shape[0])[:, None]


def test_a_flax_model_keeps_its_batch_open():
    model = partial(Block().apply, Block().init(jax.random.key(0), IMAGE))
    converted, other = check(model, IMAGE, open_batch=True), normal(5, 9, 8, 4)
    assert_same(converted(**numbered("args", [other])), expected(model, other))
    assert converted.operators().count("SOFTMAX") == 1
    assert "REDUCE_MAX" not in converted.operators()
