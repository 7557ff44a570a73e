"""Keras writes `.keras` and `.h5` files, and LiteRT must compute what Keras does."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops
from keras_support import (
    FILES,
    TOKENS,
    both,
    build,
    check,
    check_each,
    check_model,
    edited_config,
    expected,
    randomised,
)
from support import assert_same, convert, integers, normal, refusal, sqnr_db


@both
def test_activations(k):
    n = k.layers
    names = {name for name in dir(k.activations) if not name.startswith("_")}
    names -= {"get", "serialize", "deserialize", "threshold"}
    layers = [n.Activation(name) for name in sorted(names)]
    layers += [n.ReLU(), n.ReLU(6.0), n.ReLU(1.5), n.ReLU(None, 0.1), n.ReLU(2.0, 0.2, 0.5)]
    layers += [n.LeakyReLU(), n.LeakyReLU(0.1), n.ELU(0.7), n.PReLU(), n.PReLU(shared_axes=[1])]
    layers += [n.Softmax(1), n.Softmax([1, 2]), n.Dense(3, activation=n.LeakyReLU(0.4))]
    layers += [n.ThresholdedReLU(0.4)] if k is tf_keras else []
    check_each(k, layers, normal(2, 3, 8) * 3)


@both
def test_products_and_normalisation(k):
    n = k.layers
    layers = [
        n.Dense(5, activation="tanh"),
        n.Dense(2, use_bias=False),
        n.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="d", activation="relu"),
        n.BatchNormalization(),
        n.BatchNormalization(axis=1, center=False, epsilon=0.1),
        n.BatchNormalization(scale=False, renorm=True),
        n.LayerNormalization(),
        n.LayerNormalization(axis=[1, 2], scale=False),
        n.LayerNormalization(axis=1),
        n.GroupNormalization(2),
        n.GroupNormalization(-1, axis=1, center=False),
        n.UnitNormalization(),
        n.Normalization(),
        n.Normalization(axis=None, mean=2.0, variance=3.0, invert=True),
        n.Normalization(axis=1, mean=[1, 2, 3], variance=[1, 0.5, 2]),
        n.Rescaling(0.5, -1),
        n.TimeDistributed(n.Dense(4)),
        n.Dropout(0.5),
        n.GaussianNoise(1.0),
        n.SpatialDropout1D(0.5),
        n.Identity(),
    ]
    if k is keras:
        layers += [n.RMSNormalization(), n.LayerNormalization(rms_scaling=True)]
        layers += [n.SpectralNormalization(n.Dense(4))]
    check_each(k, layers, normal(2, 3, 8))


@both
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_windows(k, axes):
    def layer(kind, *arguments, **options):
        return getattr(k.layers, kind.replace("#", f"{axes}D"))(*arguments, **options)

    layers = [
        layer("Conv#", 3, 3, strides=2, padding="same", activation="relu"),
        layer("Conv#", 3, 2, dilation_rate=2, use_bias=False),
        layer("Conv#Transpose", 3, 3, strides=2, padding="same"),
        layer("Conv#Transpose", 3, 2, strides=3),
        layer("Conv#Transpose", 2, 3, strides=2, output_padding=1),
        layer("MaxPooling#", 2),
        layer("AveragePooling#", 3, 2, "same"),
        layer("GlobalMaxPooling#"),
        layer("GlobalAveragePooling#", keepdims=True),
        layer("ZeroPadding#", (1, 2) if axes == 1 else [(1, 2)] * axes),
        layer("Cropping#", (1, 0) if axes == 1 else [(1, 0)] * axes),
        layer("UpSampling#", 3),
    ]
    if axes == 1:
        layers += [layer("Conv#", 3, 3, dilation_rate=2, padding="causal")]
    if axes < 3:
        layers += [
            layer("Conv#", 6, 3, groups=2),
            layer("DepthwiseConv#", 3, depth_multiplier=2, padding="same"),
            layer("SeparableConv#", 5, 3, strides=2, depth_multiplier=2),
        ]
        layers += [layer("LocallyConnected#", 3, 2, strides=2)] if k is tf_keras else []
    if k is keras:
        layers += [layer("AdaptiveAveragePooling#", 4), layer("AdaptiveMaxPooling#", 3)]
    check_each(k, layers, normal(2, *[6, 9, 6][:axes], 4))


@both
def test_channels_first_is_channels_last_transposed(k):
    """TensorFlow runs few of these on a CPU, so the same weights are run with channels last."""

    def network(x, **form):
        n = k.layers
        x = n.Conv2D(4, 3, **form)(n.ZeroPadding2D(((1, 0), (2, 1)), **form)(x))
        x = n.BatchNormalization(axis=1 if form else -1)(x)
        x = n.MaxPooling2D(**form)(n.SeparableConv2D(4, 2, **form)(x))
        x = n.Cropping2D(((1, 0), (0, 2)), **form)(n.UpSampling2D(**form)(x))
        x = n.Conv2DTranspose(2, 3, 2, **form)(x)
        return n.Flatten(**form)(x), n.GlobalAveragePooling2D(**form)(x)

    x = normal(2, 8, 7, 3)
    moved, last = x.transpose(0, 3, 1, 2), randomised(build(k, network, x))
    first = build(k, lambda x: network(x, data_format="channels_first"), moved)
    first.set_weights(last.get_weights())
    first.save("model.h5")
    converted = convert(model="model.h5")
    assert_same(converted(x0=moved), expected(last, x))
    assert converted.operators().count("TRANSPOSE") == 1


@both
def test_merging_and_reshaping(k):
    def network(a, b, row):
        n = k.layers
        merges = [n.Add, n.Subtract, n.Multiply, n.Average, n.Maximum, n.Minimum, n.Concatenate]
        return [merge()([a, b]) for merge in merges] + [
            n.Add()([a, row, b]),
            n.Concatenate(1)([a, b]),
            n.Dot(2)([a, b]),
            n.Dot((2, 1), normalize=True)([a, row]),
            n.Dot(1)([row, row]),
            n.Reshape((-1, 2, 3))(a),
            n.Permute((2, 1))(a),
            n.Flatten()(a),
            n.RepeatVector(3)(row),
        ]

    check(k, network, normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(2, 4))


@both
def test_images(k):
    n = k.layers
    methods = ["bilinear", "nearest", "bicubic", "lanczos3"]
    layers = [n.Resizing(7, 15, method) for method in methods]
    layers += [n.UpSampling2D((2, 3), interpolation=method) for method in methods]
    layers += [n.Resizing(4, 8, crop_to_aspect_ratio=True), n.CenterCrop(5, 4), n.CenterCrop(12, 6)]
    layers += [n.RandomFlip(), n.RandomRotation(0.3), n.RandomZoom(0.3), n.RandomCrop(4, 6)]
    layers += [n.RandomContrast(0.5), n.RandomBrightness(0.5), n.RandomTranslation(0.2, 0.2)]
    if k is keras:
        layers += [n.Resizing(6, 12, pad_to_aspect_ratio=True, fill_value=2.0)]
        layers += [n.Resizing(4, 5, antialias=True), n.Rescaling([1.0, 2.0, 3.0], 1.0)]
        random = [n.AugMix(), n.CutMix(), n.Equalization(), n.MixUp(), n.RandAugment()]
        random += [n.Solarization(0.5, 0.5), n.RandomGrayscale(1.0), n.RandomInvert()]
        layers += [n.Pipeline([*random, n.Rescaling(2.0)])]
    check_each(k, layers, normal(2, 10, 9, 3), files=FILES[:1])


@both
def test_categories(k):
    def network(numbers, reals, words):
        n, adapted = k.layers, k.layers.IntegerLookup()
        adapted.adapt([5, 5, 5, 2, 2, 3])
        modes = ["multi_hot", "count"]
        return [n.CategoryEncoding(7, mode)(numbers) for mode in modes] + [
            n.CategoryEncoding(7, "one_hot")(numbers[:, :1]),
            n.Discretization([-1.0, 0.0, 0.5])(reals),
            n.Discretization([0.0], output_mode="count")(reals),
            n.IntegerLookup(vocabulary=[4, 1, 6], mask_token=0, num_oov_indices=2)(numbers),
            n.IntegerLookup(vocabulary=[4, 1, 6], mask_token=0, output_mode="count")(numbers),
            n.IntegerLookup(vocabulary=[40, 10], invert=True)(numbers),
            n.StringLookup(vocabulary=["b", "a"])(words),
            adapted(numbers),
        ]

    words = np.array([[b"a"], [b"z"], [b"b"]])
    inputs = TOKENS.astype(np.int64), np.round(normal(3, 4) * 2) / 2, words
    check_model(build(k, network, *inputs), *inputs, files=FILES[:1])


@both
@pytest.mark.parametrize("open_axes", [(), (0, 1)], ids=["fixed", "open"])
def test_recurrent_layers(k, open_axes):
    def network(x, state):
        n, all_of_it = k.layers, {"return_sequences": True, "return_state": True}
        return [
            n.SimpleRNN(3, go_backwards=True, return_sequences=True)(x),
            n.LSTM(4, **all_of_it)(x, initial_state=[state, state]),
            n.LSTM(2, recurrent_activation="hard_sigmoid", use_bias=False)(x),
            n.GRU(4, reset_after=False, activation="relu")(x, initial_state=state),
            n.Bidirectional(n.GRU(2, **all_of_it))(x),
            n.Bidirectional(n.SimpleRNN(2), "ave", backward_layer=n.GRU(2, go_backwards=True))(x),
            n.RNN([n.LSTMCell(3), n.GRUCell(2)], return_sequences=True)(x),
        ]

    converted = check(k, network, normal(2, 5, 3), normal(2, 4), open_axes=open_axes)
    assert ("WHILE" in converted.operators()) == bool(open_axes)


@both
def test_rarer_forms_of_recurrence(k):
    def network(x, state):
        n, sequences = k.layers, {"return_sequences": True}
        masked = n.Masking(2.0)(x)
        outputs = [
            n.Bidirectional(n.LSTM(2, **sequences), None)(x, initial_state=[state] * 4),
            n.Bidirectional(n.GRU(2, **sequences), "mul")(masked),
            n.RNN(n.GRUCell(2), zero_output_for_mask=True, **sequences)(masked),
            n.LSTM(2, unroll=True)(masked),
            n.LSTMCell(2)(x[:, 0], [state, state]),
            n.ConvLSTM1D(2, 2)(n.Reshape((4, 3, 1))(x)),
        ]
        if k is tf_keras:
            outputs += [n.Bidirectional(n.GRU(2, time_major=True, **sequences), "sum")(x)]
        return outputs

    x = normal(2, 4, 3)
    x[0, 2:] = x[1, 0] = 2
    check(k, network, x, normal(2, 2), open_axes=())


def test_a_loop_with_large_weights_is_unrolled_only_to_be_quantized():
    x = normal(1, 20, 4)
    model = build(keras, keras.layers.LSTM(128), x, open_axes=())
    assert "WHILE" in check_model(model, x, files=FILES[:1]).operators()
    np.save("samples.npy", normal(8, 20, 4))
    quantized = convert("--quantize", "int8", "--calibration", "samples.npy", model="model.keras")
    assert "WHILE" not in quantized.operators()
    assert sqnr_db(model(x), quantized(x0=x)["output_0"]) > 20


@both
def test_convolutional_recurrence(k):
    n = k.layers
    layers = [
        n.ConvLSTM2D(2, 3, strides=2, return_sequences=True, return_state=True),
        n.ConvLSTM2D(3, 2, padding="same", go_backwards=True),
        n.TimeDistributed(n.Conv2D(2, 3)),
    ]
    check_each(k, layers, normal(2, 3, 7, 6, 2))


@both
def test_masks_reach_the_layers_that_keras_hands_them_to(k):
    def network(tokens, others):
        n, sequences = k.layers, {"return_sequences": True}
        embed = n.Embedding(7, 4, mask_zero=True)
        x, y = n.Dropout(0.1)(n.Dense(4)(embed(tokens))), embed(others)
        sources = [
            n.LSTM(4, **sequences)(x),
            n.Bidirectional(n.GRU(2, **sequences))(x),
            n.TimeDistributed(n.Dense(4))(x),
            n.Conv1D(4, 1)(x),
            n.Add()([x, y]),
            n.Multiply()([x, y]),
            n.Maximum()([x, y]),
            n.Concatenate()([x, y]),
            n.Concatenate(1)([x, y]),
            n.Concatenate()([x, n.Reshape((5, 4))(y)]),
            n.Masking()(n.Multiply()([n.Reshape((5, 4))(x), n.ReLU()(n.Conv1D(1, 1)(y))])),
        ]
        pooled = n.GlobalAveragePooling1D()(y)
        return [n.SimpleRNN(2, **sequences)(source) for source in sources] + [
            pooled,
            n.GRU(4, go_backwards=True, return_state=True, **sequences)(x, initial_state=pooled),
        ]

    check(k, network, TOKENS, integers(0, 2, 3, 5) + np.eye(3, 5, dtype=np.int32), open_axes=())


@pytest.mark.parametrize("version", ["3.15.1", "3.16.0"])
def test_recurrent_layers_of_keras3_pass_masks_on_until_3_16(version):
    n = keras.layers
    layers = [n.Embedding(7, 4, mask_zero=True), n.GRU(3, return_sequences=True), n.GRU(2)]
    model = randomised(keras.Sequential([keras.Input((5,), dtype="int32", name="x"), *layers]))
    model.save("model.h5")
    with edited_config() as (_, saved):
        saved.attrs["keras_version"] = version
    mask = tf.constant(TOKENS != 0) if version == "3.15.1" else None
    wanted = layers[2](tf.identity(layers[1](layers[0](TOKENS))), mask=mask)
    assert_same(convert(model="model.h5")(x=TOKENS), {"output_0": wanted})


@both
@pytest.mark.parametrize("open_axes", [(), (0, 1)], ids=["fixed", "open"])
def test_attention(k, open_axes):
    def network(tokens, query, value, allowed):
        n, scores = k.layers, {"return_attention_scores": True}

        def masked():
            return n.Embedding(7, 4, mask_zero=True)(tokens)

        x = masked()
        block = n.Add()([x, n.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)])
        outputs = [
            n.GRU(2)(n.LayerNormalization()(block)),
            n.MultiHeadAttention(2, 3, 5, output_shape=(2, 3))(query, value, **scores),
            n.MultiHeadAttention(2, 3, use_bias=False)(query, value, attention_mask=allowed),
            n.MultiHeadAttention(2, 3, dropout=0.1)(query, masked(), key=value),
            n.Attention(use_scale=True)([query, value], use_causal_mask=True, **scores),
            n.Attention(score_mode="concat")([masked(), masked()]),
            n.AdditiveAttention()([query, masked(), value]),
        ]
        if k is keras:
            outputs += [
                n.GroupQueryAttention(3, 4, 2)(masked(), value, use_causal_mask=True),
                n.MultiHeadAttention(2, 3, use_gate=True, sliding_window=2)(query, value),
            ]
        return outputs

    inputs = TOKENS, normal(3, 2, 4), normal(3, 5, 4), normal(3, 2, 5) > 0
    check(k, network, *inputs, open_axes=open_axes)


@both
def test_attention_over_the_axes_of_an_image(k):
    def network(x):
        choices = [None, (2,)]
        return [k.layers.MultiHeadAttention(2, 3, attention_axes=axes)(x, x) for axes in choices]

    check(k, network, normal(2, 3, 4, 5))


@both
def test_state_lasts_from_call_to_call(k):
    def network(x):
        x = k.layers.LSTM(3, stateful=True, return_sequences=True)(x)
        return k.layers.Bidirectional(k.layers.GRU(2, stateful=True))(x)

    chunks = [normal(2, 3, 4, seed=seed) for seed in range(3)]
    model = randomised(build(k, network, chunks[0], open_axes=()))
    for file in FILES:
        model.save(file)
    converted = [convert(model=file) for file in FILES]
    for chunk in chunks:
        wanted = expected(model, chunk)
        for each in converted:
            assert_same(each(x0=chunk), wanted)


@both
def test_nested_shared_and_frozen_models(k):
    n, x = k.layers, normal(2, 4)

    def block(x):
        x = n.BatchNormalization()(n.Dense(4, trainable=False)(x))
        return n.Dense(4)(n.BatchNormalization(trainable=False)(n.Dense(4)(x)))

    def network(a, b):
        inner, frozen, shared = build(k, block, x), build(k, block, x), n.Dense(4)
        frozen.trainable = False
        middle = k.Sequential([n.BatchNormalization(), frozen, shared, n.Dense(4)])
        twice = n.Dense(4)
        first = inner(twice(n.Dense(4)(twice(a))))
        return first, inner(shared(b)), n.Dense(4)(middle(first))

    check(k, network, x, normal(2, 4, seed=1))


@both
def test_dictionaries_are_ordered_by_key(k):
    inputs = {name: k.Input((3,), name=name) for name in ["b", "a"]}
    inner = k.Model(
        inputs, {"z": k.layers.Dense(1)(inputs["a"]), "y": k.layers.ReLU()(inputs["b"])}
    )
    inputs = {name: k.Input((3,), name=name) for name in ["b", "a"]}
    model, feed = k.Model(inputs, inner(inputs)), {"a": normal(2, 3), "b": normal(2, 3, seed=1)}
    wanted = model(feed)
    model.save("model.keras")
    found = convert(model="model.keras")(**feed)
    assert_same(found, {"output_0": wanted["y"], "output_1": wanted["z"]})


def test_functions_of_keras3():
    def network(x, whole):
        unary = [ops.abs, ops.exp, ops.sin, ops.tanh, ops.square, ops.sigmoid, ops.relu, ops.gelu]
        unary += [ops.silu, ops.softplus, ops.hard_sigmoid, ops.softmax, ops.log_softmax, ops.floor]
        unary += [ops.leaky_relu, ops.normalize, ops.round, ops.stop_gradient, ops.zeros_like]
        reductions = [ops.sum, ops.mean, ops.max, ops.min, ops.var, ops.std, ops.argmax]
        return [
            [function(x) for function in unary],
            [function(x, axis=1, keepdims=True) for function in [*reductions, ops.logsumexp]],
            [
                2 * x - 1,
                1 / (x**2 + 1),
                -x + np.arange(4, dtype="f4"),
                x * whole,
                whole // 2,
                whole / 2,
            ],
            [whole % 3, ops.sum(whole > 1), ops.cast(x * 3, "int32"), ops.cumsum(x, 2)],
            [x[:, 1], x[..., None, ::-2], x[:, 1:, -1], ops.take(x, [2, -1], axis=2)],
            [ops.where((x > 0) & (whole != 2), x, 0.5), ops.clip(x, -0.5, float("inf"))],
            [ops.reshape(x, (-1, 6)), ops.transpose(x, (0, 2, 1)), ops.expand_dims(x, -2)],
            [ops.concatenate([x, x], 1), ops.stack([x, x], -1), ops.split(x, [1, 3], 2)],
            [ops.tile(x, (1, 2)), ops.repeat(x, 2, 1), ops.flip(x, 1), ops.roll(x, 1, 2)],
            [ops.pad(x, ((0, 0), (1, 2), (0, 1)), "reflect"), ops.unstack(x, axis=1)],
            [ops.pad(x, ((0, 0), (1, 2), (0, 1)), constant_values=2.0), ops.one_hot(whole, 4)],
            [x @ ops.swapaxes(x, 1, 2), ops.einsum("abc,adc->abd", x, x), ops.moveaxis(x, 0, 2)],
            [ops.image.resize(x[..., None], (5, 6)), ops.squeeze(x[:, :1], 1)],
        ]

    check(keras, network, normal(2, 3, 4), integers(0, 4, 2, 3, 4))


def test_functions_of_keras2():
    def network(x, whole):
        unary = [tf.abs, tf.exp, tf.sin, tf.tanh, tf.square, tf.sigmoid, tf.nn.relu, tf.nn.gelu]
        unary += [tf.nn.silu, tf.nn.softplus, tf.nn.relu6, tf.nn.softmax, tf.nn.log_softmax]
        unary += [tf.nn.leaky_relu, tf.nn.l2_normalize, tf.identity, tf.zeros_like, tf.argmax]
        reductions = [tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.math.reduce_std]
        return [
            [function(x) for function in unary],
            [function(x, axis=1, keepdims=True) for function in reductions],
            [2 * x - 1, 1 / (x**2 + 1), -x + tf.range(4.0), whole // 2, whole % 3],
            [x * tf.cast(whole, tf.float32), tf.cumsum(x, 2, reverse=True)],
            [x[:, 1], x[:, None, ::-2], x[:, 1:, -1], tf.gather(x, [2, 0], axis=2)],
            [tf.where((x > 0) & tf.not_equal(whole, 2), x, 0.5), tf.clip_by_value(x, -0.5, 1.0)],
            [tf.reshape(x, (tf.shape(x)[0], -1)), tf.transpose(x, (0, 2, 1)), tf.expand_dims(x, 2)],
            [tf.concat([x, x], 1), tf.stack([x, x], -1), tf.split(x, [1, -1, 1], 2)],
            [tf.tile(x, (1, 2, 1)), tf.reverse(x, [1]), tf.unstack(x, axis=1)],
            [tf.pad(x, ((0, 0), (1, 2), (0, 1)), "SYMMETRIC"), tf.one_hot(whole, 4)],
            [tf.matmul(x, x, transpose_b=True), tf.squeeze(x[:, :1], 1)],
            [tf.image.resize(x[:, :, :, None], (5, 6)), tf.nn.depth_to_space(x[:, None], 2)],
        ]

    check(tf_keras, network, normal(2, 3, 4), integers(0, 4, 2, 3, 4))


def test_layers_that_ship_with_the_applications():
    from keras.src.applications import convnext, inception_resnet_v2

    def network(x):
        branch = convnext.StochasticDepth(0.5)(convnext.LayerScale(1e-6, 4)(x))
        return inception_resnet_v2.CustomScaleLayer(0.17)([x, branch])

    check(keras, network, normal(2, 3, 4))


def test_half_precision_is_computed_in_float32():
    def network(x):
        x = keras.layers.Dense(8, dtype="mixed_float16")(x)
        return keras.layers.Dense(3, dtype="float16")(x), keras.layers.Dense(3)(x)

    check(keras, network, normal(2, 4), tolerance=3e-3)


def test_lora_is_merged_or_refused():
    model = build(keras, keras.layers.Dense(3), normal(2, 4))
    model.layers[1].enable_lora(2)
    check_model(randomised(model), normal(2, 4), files=FILES[:1])
    model.save("model.h5")
    assert "save the model as .keras" in refusal(model="model.h5")
