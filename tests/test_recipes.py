"""Quantization by layer: recipes, `--min-sqnr`, and the report of what was lost."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from quantize_support import DATA, INT8, ROWS, Trial, dense, operands, product_types
from support import convert, litesmith, normal, refusal, weights

RECIPE = "--recipe", "recipe.toml"
INTEGER, FLOAT = ("INT8", "INT8"), ("FLOAT32", "FLOAT32")


def three_layers(x):
    for name in ("body/one", "body/two", "head"):
        x = tf.tanh(dense(x, len(name) + ord(name[-1]), 64, name))
    return x


def with_a_fragile_layer(x):
    """Any weights within a step of these give a very different result."""
    x = tf.tanh(dense(x, 1, 64, "first"))
    common = tf.reduce_sum(x, 1, keepdims=True) * 40
    centring = np.float32(np.eye(64) - 1 / 64)
    return dense(tf.tanh(tf.matmul(tf.sin(x) + common, centring, name="fragile")), 2, 64, "last")


@pytest.mark.parametrize(
    ("layers", "types"),
    [
        ('name = "head"\nskip = true', [INTEGER, INTEGER, FLOAT]),
        ('name = "body/*"\nmode = "int16x8"', [("INT16", "INT8")] * 2 + [INTEGER]),
        (
            'op = "fully_connected"\nmode = "weight-int4"\n[[layer]]\nname = "*two"\nmode = "int8"',
            [("FLOAT32", "INT8"), INTEGER, ("FLOAT32", "INT4")],
        ),
    ],
)
def test_a_recipe_picks_each_layers_mode(layers, types):
    trial = Trial(three_layers, ROWS)
    Path("recipe.toml").write_text(f'version = 1\nmode = "int8"\n[[layer]]\n{layers}')
    result = convert(*RECIPE, *DATA)
    assert product_types(result) == types
    assert trial.sqnr_db(result) > 18


def test_a_recipe_picks_the_granularity():
    Trial(three_layers, ROWS)
    text = '[[layer]]\nname = "body/*"\ngranularity = "tensor"\n'
    Path("recipe.toml").write_text(text)
    result = convert(*INT8, *RECIPE)
    assert [len(own[1].quantization.scale) for own in operands(result)] == [1, 1, 64]
    Path("recipe.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert convert(*INT8, *RECIPE).bytes == result.bytes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[layer]]\nname = "haed"\nskip = true', "no layer has the recipe's name `haed`"),
        ('[[layer]]\nop = "conv"\nskip = true', "no layer has the recipe's op `conv`"),
        ('[[layer]]\nop = "dense"\nskip = true', "there is no op `dense`"),
        ('[[layer]]\nname = "head"\nmode = "int3"', "there is no mode `int3`"),
        ('[[layer]]\nname = "head"\nskipp = true', "line 3"),
        ('mode = "dynamic"', "the recipe's mode is dynamic, not int8"),
        ("version = 2", "recipes of version 1"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(text, message):
    Trial(three_layers, ROWS)
    Path("recipe.toml").write_text(text)
    assert message in refusal(*INT8, *RECIPE)


def test_the_printed_sqnr_is_that_on_litert():
    trial = Trial(three_layers, ROWS[:4])
    summary = litesmith("convert", "model", "-o", "m.tflite", *INT8).stderr
    printed = re.search(r"output   y0: SQNR ([\d.]+) dB.*on 4 samples", summary)
    assert float(printed[1]) == pytest.approx(trial.measure(*INT8), abs=1)
    assert "warning" not in summary


def test_a_poor_result_names_the_guilty_layer():
    Trial(with_a_fragile_layer, ROWS)
    warning = litesmith("convert", "model", "-o", "m.tflite", *INT8, "--quiet").stderr
    assert warning.startswith("warning: output `y0` has an SQNR of only")
    assert "`fragile`" in warning.splitlines()[1]


def test_min_sqnr_widens_the_fewest_layers_and_saves_its_choice():
    def network(x):
        fragile = tf.matmul(
            x + tf.sin(x[:, :1]) * 300, np.float32(np.eye(40) - 1 / 40), name="fragile"
        )
        return dense(tf.tanh(dense(fragile, name="second")), 2, name="last")

    trial = Trial(network, normal(64, 40))
    assert trial.measure(*INT8) < 15
    result = convert(*INT8, "--min-sqnr", 25, "--save-recipe", "recipe.toml")
    assert product_types(result) == [FLOAT, INTEGER, INTEGER]
    assert trial.sqnr_db(result) > 25
    assert convert(*RECIPE, *DATA).bytes == result.bytes


def test_min_sqnr_gives_int4_layers_int8():
    trial = Trial(lambda x: x @ weights(64, 64), normal(64, 64))
    result = convert("--quantize", "weight-int4", *DATA, "--min-sqnr", 30)
    assert product_types(result) == [("FLOAT32", "INT8")] and trial.sqnr_db(result) > 30


def test_an_sqnr_out_of_reach_is_refused():
    Trial(three_layers, ROWS)
    message = refusal(*INT8, "--io-type", "int8", "--min-sqnr", 70)
    assert "no choice of layers brings output `y0` to 70 dB" in message
