"""ONNX operators on sequences: recurrent layers, attention and signals."""

import numpy as np
import pytest
from onnx_support import Fed, case, latest, longs, x
from support import normal, weights


def recurrent(op, gates, directions, *rest, steps=5, open_axes=(), **attributes):
    filters = [weights(directions, gates * 3, width) for width in (4, 3)]
    inputs = x(steps, 2, 4, open_axes=open_axes), *filters, normal(directions, gates * 6), *rest
    return case(op, *inputs, outputs=2 + (op == "LSTM"), hidden_size=3, **attributes)


def attention(*rest, open_axes=(), **attributes):
    shapes = (2, 4, 3, 6), (2, 2, 5, 6), (2, 2, 5, 4)
    operands = [x(*shape, open_axes=open_axes) for shape in shapes]
    return case("Attention", *operands, *rest, opset=25, **attributes)


LENGTHS = Fed(np.int32([5, 2]))
SEQUENCES = [
    recurrent(
        "LSTM",
        4,
        2,
        LENGTHS,
        x(2, 2, 3),
        x(2, 2, 3, seed=1),
        normal(2, 9),
        direction="bidirectional",
        clip=0.6,
    ),
    recurrent("LSTM", 4, 1, open_axes=[0, 1], input_forget=1),
    recurrent("LSTM", 4, 1, None, x(5, 1, 3), x(5, 1, 3), layout=1, reference=True),
    recurrent("GRU", 3, 2, LENGTHS, direction="bidirectional", linear_before_reset=1),
    recurrent(
        "GRU",
        3,
        1,
        open_axes=[0],
        direction="reverse",
        activations=["HardSigmoid", "LeakyRelu"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
    recurrent("RNN", 1, 1, LENGTHS, direction="reverse", activations=["Relu"]),
    attention(is_causal=1, softcap=2.0),
    attention(Fed(normal(3, 4) > 1), open_axes=[0, 2], reference=True),
    attention(None, None, None, Fed([2, 5]), is_causal=1, left_window_size=1, reference=True),
    *[
        attention(
            x(3, 7),
            x(2, 2, 2, 6),
            x(2, 2, 2, 4),
            outputs=4,
            is_causal=1,
            softcap=1.5,
            qk_matmul_output_mode=mode,
        )
        for mode in range(4)
    ],
    latest(
        "Attention",
        x(2, 3, 8),
        x(2, 5, 4),
        x(2, 5, 6),
        q_num_heads=4,
        kv_num_heads=2,
        right_window_size=1,
    ),
    latest(
        "RotaryEmbedding",
        x(2, 3, 12),
        normal(9, 2),
        normal(9, 2, seed=1),
        Fed(longs(0, 8, 2, 3)),
        num_heads=2,
        rotary_embedding_dim=4,
        interleaved=1,
    ),
    latest(
        "LinearAttention",
        x(2, 4, 6),
        x(2, 4, 6, seed=1),
        x(2, 4, 8),
        None,
        x(2, 4, 12),
        x(2, 4, 1),
        outputs=3,
        q_num_heads=2,
        kv_num_heads=2,
        v_num_heads=4,
    ),
    latest(
        "LinearAttention",
        x(2, 0, 12),
        x(2, 0, 6),
        x(2, 0, 8),
        x(2, 2, 3, 4),
        outputs=3,
        q_num_heads=4,
        kv_num_heads=2,
        update_rule="linear",
    ),
    latest("GroupedMatMul", x(3, 4), x(2, 5, 4), Fed(longs(0, 1, 3, 2)), x(2, 5), transB=1),
]


@pytest.mark.parametrize("check", SEQUENCES)
def test_operator(check):
    check()
