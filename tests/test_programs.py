"""Control flow, lists, state and tables."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support import assert_same, check, convert, normal, refusal, save, trace, weights

X, W = normal(4, 3), weights(3, 3)


def collatz(n):
    def step(n, count):
        return tf.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return tf.while_loop(lambda n, _: n > 1, step, (n, 0))[1]


def growing_list(n):
    def step(i, rows):
        return i + 1, rows.write(i, X[0] * tf.cast(i, tf.float32))

    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    return tf.while_loop(lambda i, _: i <= n, step, (0, rows))[1].stack()


def growing_tensor(n):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, 3]))
    return tf.while_loop(
        lambda i, _: i < n, lambda i, x: (i + 1, tf.concat([x, x[-1:] @ W], 0)), (0, X), shapes
    )[1]


def switch(n):
    return tf.switch_case(n - 1, [lambda: X + 1, lambda: X @ W, lambda: -X])


def map_of_found(n):
    return tf.concat([X, tf.map_fn(tf.nn.softmax, tf.boolean_mask(X, tf.range(4) < n))], 0)


def asserted(n):
    with tf.control_dependencies([tf.debugging.assert_non_negative(n, message="no")]):
        return n + 1


@pytest.mark.parametrize(
    "program", [collatz, growing_list, growing_tensor, switch, map_of_found, asserted]
)
def test_each_path_through_a_program(program):
    signature, converted = save(program, np.int32(0)), convert()
    for n in map(np.int32, (0, 1, 2, 7)):
        assert_same(converted(x0=n), signature(tf.constant(n)))


@pytest.mark.parametrize("open_axes", [(), (0,)])
def test_map_and_scan(open_axes):
    def program(x):
        return tf.map_fn(tf.nn.softmax, x), tf.scan(lambda a, b: tf.tanh(a + b), x, reverse=True)

    converted = check(program, X, open_axes=open_axes)
    assert ("WHILE" in converted.operators()) == bool(open_axes)


@pytest.mark.parametrize("shape", [(2, 5), (None, None)])
def test_masked_recurrent_layers(shape):
    tokens = keras.Input(batch_shape=shape, dtype="int32", name="tokens")
    x = layers.Embedding(9, 4, mask_zero=True)(tokens)
    x = layers.Bidirectional(layers.LSTM(5, return_sequences=True))(x)
    model = keras.Model(tokens, layers.GRU(3)(x))
    model.export("model", verbose=False)
    batch = np.int32([[3, 1, 8, 0, 0], [0, 2, 0, 5, 7]])
    assert_same(convert()(tokens=batch), {"output_0": model(batch)})


def test_state_lasts_across_calls_and_signatures():
    module = tf.Module()
    module.total, module.resets = tf.Variable(X), tf.Variable(0)

    def add(x):
        before = module.total.read_value()
        tf.while_loop(lambda i: i < 2, lambda i: [module.total.assign_add(x), i + 1][1:], [0])
        return before, module.total + 0

    def reset(x):
        # Only a branch that depends on state writes this, so it is found late.
        tf.cond(module.resets > 0, lambda: module.total.assign(x), lambda: x)
        return module.resets.assign_add(1)

    signatures = {"add": trace(add, X), "reset": trace(reset, X)}
    tf.saved_model.save(module, "model", signatures)
    converted = convert()
    for step, name in enumerate(["add", "reset", "add", "reset", "add"]):
        x = normal(4, 3, seed=step)
        assert_same(converted(name, x0=x), signatures[name](tf.constant(x)))


WORDS = np.array([[b"pear", b"", b"fig"], [b"caf\xc3\xa9", b"kiwi", b"fig"]], dtype=object)


def test_tables_from_constants_and_vocabulary_files():
    Path("words.txt").write_bytes("fig\r\ncafé\r\npear\r\n".encode())
    lookup, index = tf.lookup, tf.lookup.TextFileIndex
    file = lookup.TextFileInitializer(
        "words.txt", tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    pairs = lookup.KeyValueTensorInitializer(np.int64([2, 0]), ["two", "zero"])
    numbers, names = lookup.StaticHashTable(file, -1), lookup.StaticHashTable(pairs, "other")
    check(lambda x: [numbers[x], names[numbers[x]]], WORDS, tracked=[numbers, names])


def test_a_table_from_the_checkpoint():
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    table.insert(["fig", "kiwi"], np.int64([4, 5]))
    check(table.lookup, WORDS, tracked=[table])
    save(
        lambda x: [table.insert(x[0], np.int64([1, 2, 3])), table.lookup(x)][1],
        WORDS,
        tracked=[table],
    )
    assert "LookupTableInsertV2" in refusal()


def test_keras_3_through_saved_model_save():
    model = keras.Sequential(
        [keras.Input((3,), name="inputs"), layers.Dense(2), layers.BatchNormalization()]
    )
    model.set_weights([abs(normal(*w.shape, seed=i)) for i, w in enumerate(model.weights)])
    tf.saved_model.save(model, "model")
    assert_same(convert()(inputs=X), {"output_0": model(X)})


def test_a_variable_that_changes_its_length_is_refused():
    seen = tf.Variable(X[:1], shape=(None, 3), name="seen")
    save(lambda x: seen.assign(tf.concat([seen, x], 0)), X, tracked=[seen])
    assert "changes from f32[1,3] to f32[5,3]" in refusal()


def test_a_reshaped_tensor_is_not_overwritten_while_it_is_needed():
    """LiteRT's own kernels, which take all integer arithmetic, work in place."""

    def program(x):
        shared = tf.abs(x) + x * x
        scaled = tf.reshape(shared, [-1]) * tf.range(6)
        return tf.cumsum(scaled), tf.cumsum(shared)

    check(program, np.int32([[1, -2, 3], [4, 5, -6]]))
