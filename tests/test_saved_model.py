"""Signatures, variables and shapes, and the files that LiteRT gets for them."""

import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support import ROOT, Converted, assert_same, check, convert, litesmith, normal, save, trace

X = normal(2, 40)


def export_with_random_weights(model):
    for index, weight in enumerate(model.weights):
        noise = normal(*weight.shape, seed=index) * 0.1
        weight.assign(weight + (abs(noise) if "variance" in weight.name else noise))
    model.export("model", verbose=False)


def test_keras_export_is_fused_and_serves_both_signatures():
    x = image = keras.Input((12, 12, 4), name="image")
    x = layers.Conv2D(8, 3, strides=2)(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
    x = layers.ReLU(6.0)(layers.BatchNormalization()(x))
    x = layers.Conv2D(8, 3, groups=8, padding="same", activation="hard_swish")(x)  # uses XLA
    x = layers.Dense(3)(layers.Dropout(0.5)(layers.Dense(16, activation="gelu")(x)))
    export_with_random_weights(model := keras.Model(image, x))
    converted = convert()
    assert converted.operators() == [
        *("CONV_2D", "DEPTHWISE_CONV_2D", "HARD_SWISH"),
        *("FULLY_CONNECTED", "GELU", "FULLY_CONNECTED"),
    ]
    for signature, batch in (("serve", 1), ("serving_default", 3)):
        images = normal(batch, 12, 12, 4)
        assert_same(converted(signature, image=images), {"output_0": model(images)})


def test_transformer_with_open_length():
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    x = layers.Embedding(50, 16)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x))
    export_with_random_weights(model := keras.Model(tokens, x))
    ids = np.arange(14, dtype=np.int32).reshape(2, 7)
    assert_same(convert()(tokens=ids), {"output_0": model(ids)})
    fixed = convert("--input-shape", "tokens=2,7")
    assert "SHAPE" not in fixed.operators()
    assert_same(fixed(tokens=ids), {"output_0": model(ids)})


def test_input_shape_fixes_some_sizes_and_bounds_others():
    save(lambda x: x * 2, normal(1, 2, 3, 4), open_axes=(0, 1, 2))
    (details,) = convert("--input-shape", "x0=5,?,<=9,4").interpreter.get_input_details()
    assert details["shape"].tolist() == [5, 1, 1, 4]
    assert details["shape_signature"].tolist() == [5, -1, -1, 4]


def test_variables_with_one_name_are_not_confused():
    first, second = (tf.Variable(normal(40, seed=seed), name="v") for seed in (1, 2))
    check(lambda x: x * second + first, X, tracked=[first, second])


def test_a_variable_split_over_shards():
    kernel = tf.Variable(normal(40, 300))
    policy = tf.train.experimental.MaxShardSizePolicy(9000)
    check(lambda x: x @ kernel, X, tracked=[kernel], experimental_sharding_callback=policy)
    assert len(list(Path("model/variables").glob("*.data-*"))) > 4


def test_every_signature_and_one_copy_of_shared_weights():
    module = tf.Module()
    module.kernel, module.twin = tf.Variable(normal(40, 500)), tf.Variable(normal(40, 500))
    signatures = {
        "raw": trace(lambda x: x @ module.kernel, X),
        "squashed": trace(lambda x: tf.tanh(x @ module.twin / 8 @ normal(500, 2) / 20), X),
        "twin": trace(lambda x: tf.abs(x @ module.twin), X),
    }
    tf.saved_model.save(module, "model", signatures)
    converted = convert()
    for name, signature in signatures.items():
        assert_same(converted(name, x0=X), signature(tf.constant(X)))
    pair = convert("--signature", "raw", "--signature", "twin")
    assert set(pair.interpreter.get_signature_list()) == {"raw", "twin"}
    assert len(pair.bytes) < 1.1 * 40 * 500 * 4


def test_outputs_keep_their_order_and_each_has_its_own_tensor():
    def outputs(x):
        return [x, y := x * 2, y, tf.constant(X), *(x + n for n in range(1, 9))]

    details = check(outputs, X, open_axes=[0]).interpreter.get_output_details()
    assert [output["name"] for output in details] == [f"y{index}" for index in range(12)]


def test_assertions_fall_away():
    def guarded(x):
        with tf.control_dependencies([tf.debugging.assert_less(x, 99.0)]):
            return tf.tanh(x)

    assert check(guarded, X).operators() == ["TANH"]


@pytest.mark.parametrize("quantized", [False, True])
def test_same_bytes_on_any_number_of_threads_and_through_ir_text(quantized):
    kernel = tf.Variable(normal(40, 9000))
    save(lambda x: tf.nn.relu(x @ kernel * normal(9000)), X, tracked=[kernel])
    np.savez("data.npz", x0=normal(30, 40))
    flags = ["--quantize", "int8", "--calibration", "data.npz"] if quantized else []
    litesmith("convert", "model", "-o", "model.ir", *flags)
    files = {convert(*flags, "--threads", threads).bytes for threads in (1, 2, 7)}
    assert files == {convert(model="model.ir").bytes}


@pytest.mark.parametrize("quantized", [False, True])
def test_no_op_version_differs_from_tensorflows(quantized):
    def network(x):
        x = tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 4, 8), 1, "SAME"))
        x = tf.nn.depthwise_conv2d(x, normal(3, 3, 8, 1), [1] * 4, "SAME") + x
        x = tf.image.resize(tf.nn.max_pool2d(x, 2, 2, "SAME"), [5, 5])
        x = tf.transpose(tf.concat([x, tf.sigmoid(x)], 1), [0, 2, 1, 3])
        x = tf.nn.max_pool2d(x, 2, 1, "SAME")[:, ::2]
        return tf.nn.softmax(tf.reduce_mean(x, [1, 2]) @ normal(8, 3) + normal(3))

    save(network, normal(1, 6, 6, 4))
    np.save("data.npy", data := normal(8, 6, 6, 4))
    converter = tf.lite.TFLiteConverter.from_saved_model("model")
    if quantized:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([row[None]] for row in data)
    Path("theirs.tflite").write_bytes(converter.convert())
    int8 = ["--quantize", "int8", "--calibration", "data.npy", "--integer-only"]
    flags = int8 if quantized else []
    assert convert(*flags).versions() == Converted("theirs.tflite").versions()


def test_loops_and_conditionals_in_ir_text():
    Path("model.ir").write_text("""litesmith-ir 1
    func @serving_default(%x: f32[n], %trips: i32[]) {
      %i, %y, %t = while 0, %x, %trips {
        condition = (%i: i32[], %y: f32[n], %t: i32[]) { %go = less %i, %t return %go },
        body = (%i: i32[], %y: f32[n], %t: i32[]) {
          %first = equal %i, 0
          %z = if %first, %y {
            on_true = (%y: f32[n]) { return %y },
            on_false = (%y: f32[n]) { %z = mul %y, 2.0 return %z }}
          %j = add %i, 1
          return %j, %z, %t
        }}
      return %y
    }""")
    assert_same(convert(model="model.ir")(x=X[0], trips=np.int32(4)), {"output_0": X[0] * 8})


def test_the_example_keeps_its_accuracy_in_int8():
    example = ROOT / "examples" / "shapes"
    sys.path.append(str(example))
    from train import draw

    flags = "--quantize", "int8", "--calibration", example / "calibration.npz"
    images, labels = draw(300, seed=5)
    scores = convert(*flags, model=example / "saved_model")(image=np.float32(images))
    assert np.mean(scores["output_0"].argmax(1) == labels) > 0.97
