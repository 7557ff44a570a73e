"""Operators of ONNX's other domains: classical models, and ONNX Runtime's own."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_support import Fed, case, longs, x
from support import integers, normal, weights

TREES = dict(
    tree_roots=[0, 2],
    nodes_modes=numpy_helper.from_array(np.uint8([0, 6, 3])),
    nodes_splits=numpy_helper.from_array(np.float32([1, 0, 2])),
    nodes_featureids=[0, 1, 1],
    nodes_truenodeids=[1, 0, 3],
    nodes_trueleafs=[0, 1, 1],
    nodes_falsenodeids=[2, 1, 4],
    nodes_falseleafs=[1, 1, 1],
    nodes_missing_value_tracks_true=[1, 0, 0],
    membership_values=numpy_helper.from_array(np.float32([2, 3, np.nan])),
    leaf_targetids=[0, 1, 0, 1, 0],
    leaf_weights=numpy_helper.from_array(normal(5)),
    n_targets=2,
)
GRAMS = dict(
    min_gram_length=1,
    max_gram_length=2,
    max_skip_count=2,
    ngram_counts=[0, 2],
    pool_int64s=[1, 2, 1, 2, 2, 0],
    ngram_indexes=[2, 0, 3, 1],
    weights=[0.5, 2.0, 3.0, 4.0],
)
OTHER_DOMAINS = [
    *[
        case(
            "ai.onnx.ml.TreeEnsemble",
            Fed([[1.0, 2.0], [np.nan, 3.0], [0.0, 1.0], [2.0, np.nan]]),
            aggregate_function=how,
            **TREES,
        )
        for how in (0, 1, 3)
    ],
    case(
        "ai.onnx.ml.LabelEncoder",
        Fed([[1, 5, 9]]),
        keys_int64s=[9, 1],
        values_floats=[0.5, 2.0],
        default_float=7.0,
    ),
    case("ai.onnx.ml.Scaler", x(3, 2), offset=[1.0, 2.0], scale=[0.5, 3.0]),
    case("ai.onnx.ml.ArrayFeatureExtractor", x(5), Fed([3, 0])),
    *[
        case("TfIdfVectorizer", Fed(integers(0, 2, 2, 9)), mode=mode, **GRAMS)
        for mode in ("TF", "IDF", "TFIDF")
    ],
    *[case(f"com.microsoft.{op}", x(3, 4), normal(4)) for op in ("BiasGelu", "FastGelu")],
    case("com.microsoft.QuickGelu", x(3, 4)),
    case("com.microsoft.SkipLayerNormalization", x(2, 3, 4), x(2, 3, 4, seed=1), *normal(3, 4)),
    case(
        "com.microsoft.SkipSimplifiedLayerNormalization",
        x(2, 3, 4),
        x(2, 3, 4, seed=1),
        *normal(2, 4),
    ),
    case("SimplifiedLayerNormalization", x(2, 3, 4), normal(4)),
    case(
        "com.microsoft.FusedMatMul",
        x(4, 2, 3),
        x(2, 5, 4),
        transA=1,
        transBatchA=1,
        transB=1,
        alpha=0.5,
    ),
    case(
        "com.microsoft.FusedConv",
        x(2, 4, 7, 8),
        weights(3, 4, 2, 2),
        normal(3),
        activation="Clip",
        activation_params=[-0.5, 1.0],
    ),
]


def grouped_queries(time, past, last_places, *rest, open_axes=(), **attributes):
    flat = [x(len(last_places), time, width, seed=seed) for seed, width in enumerate([64, 32, 32])]
    caches = [x(len(last_places), 2, past, 16, seed=seed, open_axes=open_axes) for seed in (0, 1)]
    lengths = Fed(np.int32(last_places)), Fed(np.int32(max(last_places) + 1))
    attributes |= dict(num_heads=4, kv_num_heads=2, outputs=3)
    return case("com.microsoft.GroupQueryAttention", *flat, *caches, *lengths, *rest, **attributes)


TOKENS, ANGLES, PADDING = x(2, 3, 8), normal(2, 9, 8), Fed(np.int32([[1, 1, 0], [1, 1, 1]]))
TRANSFORMERS = [
    case(
        "com.microsoft.EmbedLayerNormalization",
        Fed(integers(0, 4, 2, 3)),
        PADDING,
        *normal(3, 5, 8),
        *normal(2, 8),
        PADDING,
        outputs=3,
    ),
    case("com.microsoft.RotaryEmbedding", x(2, 3, 32), Fed([4]), *ANGLES),
    case(
        "com.microsoft.RotaryEmbedding",
        x(2, 2, 3, 16),
        Fed(longs(0, 8, 2, 3)),
        *ANGLES,
        interleaved=1,
    ),
    case(
        "com.microsoft.Attention",
        TOKENS,
        weights(8, 24),
        normal(24),
        Fed(np.int32([2, 3])),
        num_heads=2,
    ),
    case(
        "com.microsoft.Attention",
        TOKENS,
        weights(8, 20),
        normal(20),
        PADDING,
        None,
        x(1, 2, 3, 3),
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 4],
    ),
    case(
        "com.microsoft.MultiHeadAttention",
        TOKENS,
        x(2, 3, 8, seed=1),
        x(2, 3, 4),
        normal(20),
        PADDING,
        num_heads=2,
    ),
    case(
        "com.microsoft.MultiHeadAttention",
        TOKENS,
        TOKENS,
        TOKENS,
        None,
        None,
        None,
        x(2, 2, 5, 4),
        x(2, 2, 5, 4),
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    grouped_queries(3, 0, [2, 2], *ANGLES, do_rotary=1, open_axes=[2]),
    grouped_queries(1, 4, [4, 2], *ANGLES, do_rotary=1, rotary_interleaved=1, open_axes=[2]),
    grouped_queries(2, 8, [5], local_window_size=3, softcap=2.0),
]


@pytest.mark.parametrize("check", [*OTHER_DOMAINS, *TRANSFORMERS])
def test_operator(check):
    check()
