"""TensorFlow's ops for XLA, clusters and collectives."""

import numpy as np
import pytest
import tensorflow as tf
from support import check, convert, integers, litesmith, normal, refusal, save, weights
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2 as axes

X, IMAGE, PLACES = normal(3, 4, 5), normal(2, 7, 6, 4), integers(-1, 4, 6, 1)


def scalars(function, *dtypes):
    specs = [tf.TensorSpec([], dtype) for dtype in dtypes or [tf.float32] * 2]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def convolve(x):
    layout = axes.ConvolutionDimensionNumbers(
        input_feature_dimension=3, input_spatial_dimensions=[1, 2],
        kernel_output_feature_dimension=1, kernel_spatial_dimensions=[3, 2],
        output_feature_dimension=1, output_spatial_dimensions=[2, 3],
    )  # fmt: skip
    return xla.conv(
        x, weights(2, 6, 3, 2), [2, 1], [[1, 0], [2, 2]], [1, 2], [2, 1], layout, 2, use_v2=True
    )


DOT = axes.DotDimensionNumbers(
    lhs_contracting_dimensions=[1],
    rhs_contracting_dimensions=[1],
    lhs_batch_dimensions=[2],
    rhs_batch_dimensions=[2],
)
GATHER = axes.GatherDimensionNumbers(
    offset_dims=[0, 2], collapsed_slice_dims=[2], start_index_map=[1], index_vector_dim=1
)
SCATTER = axes.ScatterDimensionNumbers(
    update_window_dims=[1, 2],
    inserted_window_dims=[0],
    scatter_dims_to_operand_dims=[0],
    index_vector_dim=1,
)
CASES = {
    "dot": (
        lambda x: (xla.dot_general(x, -x, DOT, use_v2=True), xla.einsum(x, x, "abc,dbc->ad")),
        X,
    ),
    "conv": (convolve, IMAGE),
    "pad": (lambda x: xla.pad(x, 2.0, [1, -1, 0], [0, 2, -2], [1, 0, 2]), X),
    "slices": (
        lambda x, at: (
            xla.dynamic_slice(x, at, [2, 2, 2]),
            xla.dynamic_update_slice(x, x[:1, 1:], at),
        ),
        X,
        np.int32([2, 1, -4]),
    ),
    "gather": (lambda x, at: xla.gather(x, at, GATHER, [3, 2, 1]), X, PLACES),
    "scatter": (
        lambda x, at: xla.scatter(x, at, normal(6, 4, 5), scalars(tf.maximum), SCATTER),
        X,
        PLACES,
    ),
    "reduce": (
        lambda x: xla.variadic_reduce(
            [x, -x],
            [0.0, 0.0],
            [1],
            scalars(lambda a, b, c, d: (a + c, tf.maximum(b, d)), *[tf.float32] * 4),
        ),
        X,
    ),
    "window": (lambda x: xla.reduce_window(x, 0.0, scalars(tf.add), [1, 2, 3], [1, 2, 1]), X),
    "select_and_scatter": (
        lambda x: xla.select_and_scatter(
            x,
            [1, 2, 2],
            [1, 2, 1],
            [[0, 0]] * 3,
            normal(3, 2, 4),
            0.0,
            scalars(tf.greater_equal),
            scalars(tf.add),
        ),
        X,
    ),
    "sorts": (
        lambda x: (
            xla.sort(x),
            xla.key_value_sort(-x, x),
            xla.variadic_sort([x], 1, scalars(tf.greater), True),
        ),
        X,
    ),
    "broadcast": (lambda x: xla.add(x, x[0, :, 0], broadcast_dims=[1]), X),
    "precision": (lambda x: gen_xla_ops.xla_sharding(xla.reduce_precision(x, 4, 3)), X),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name):
    function, *inputs = CASES[name]
    check(tf.function(function, jit_compile=True, autograph=False), *inputs)


def test_a_cluster_is_flattened():
    def clustered(x):
        tf.raw_ops.TPUReplicateMetadata(num_replicas=1)
        inside = tf.raw_ops.TPUReplicatedInput(inputs=[x])
        return [
            tf.raw_ops.TPUReplicatedOutput(input=y, num_replicas=1)[0] for y in (tf.tanh(inside), x)
        ]

    save(clustered, X)
    converted = convert()
    np.testing.assert_allclose(converted(x0=X)["y0"], np.tanh(X), atol=1e-6)
    np.testing.assert_array_equal(converted(x0=X)["y1"], X)
    save(lambda x: tf.raw_ops.TPUReplicatedInput(inputs=[x, -x]), X)
    assert "several replicas" in refusal()


def collective(x, size, key):
    return tf.raw_ops.CollectiveReduceV2(
        input=x,
        group_size=size,
        group_key=key,
        instance_key=1,
        ordering_token=[],
        merge_op="Add",
        final_op="Div",
    )


def test_collectives_become_all_reduce():
    def assigned(x):
        size, key = tf.raw_ops.CollectiveAssignGroupV2(
            group_assignment=[[0, 2], [1, 3]], device_index=0, base_key=7
        )
        return collective(x, size, key)

    save(assigned, X)
    text = litesmith("opt", "model").stdout
    assert (
        "all_reduce %x0 {combine = add, groups = [[0,2],[1,3]]}" in text and "div %0, 2.0" in text
    )
    assert "write StableHLO" in refusal()
    check(lambda x: collective(x, 1, 5), X)


def test_unclear_groups_are_refused():
    save(lambda x: collective(collective(x, 2, 1), 2, 2), X)
    assert "different groups" in refusal()
    save(lambda x: gen_xla_ops.xla_all_reduce(x, [0, 1], "Add", "CrossReplica"), X)
    assert "must be a matrix" in refusal()
