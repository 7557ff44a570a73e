"""Models that are objects of a framework, which also gives the expected values."""

import os
from collections import OrderedDict
from pathlib import Path

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras_support import both, randomised
from python_support import IMAGES, python, small_cnn
from support import ROOT, Converted, assert_same, normal

import litesmith

X, Y = normal(3, 4), normal(3, 5)
TORCH = Path(os.environ.get("TORCH_PYTHON", ROOT / ".venv" / "torch" / "bin" / "python"))
needs_torch = pytest.mark.skipif(not TORCH.exists(), reason="PyTorch is installed by micromamba")


def converted(model, **options):
    return Converted(litesmith.convert(model, **options))


def input_order(model):
    details = model.interpreter.get_input_details()
    return [tuple(each["shape_signature"]) for each in details]


@both
def test_keras_model(k):
    model = small_cnn(k)
    assert_same(converted(model)(image=IMAGES), {"output_0": model(IMAGES)})


@both
@pytest.mark.parametrize("is_custom", [False, True])
def test_keras_model_with_nested_edges(k, is_custom):
    z, a = k.Input((4,), name="z"), k.Input((5,), name="a")
    inner = k.layers.Lambda(lambda x: x * x) if is_custom else k.layers.BatchNormalization()
    first, second = inner(k.layers.Dense(2)(z)), k.layers.Dropout(0.5)(k.layers.Dense(3)(a))
    model = randomised(k.Model([z, a], {"y": first, "c": second}))
    found = converted(model)
    assert_same(found(z=X, a=Y), model([X, Y]))
    assert input_order(found) == [(-1, 4), (-1, 5)]
    model = k.Model({"z": z, "a": a}, [first, second])
    outputs = model({"z": X, "a": Y})
    assert_same(converted(model)(z=X, a=Y), {"output_0": outputs[0], "output_1": outputs[1]})


@pytest.mark.parametrize("is_custom", [False, True])
def test_ordered_dicts_keep_their_keys(is_custom):
    z, a = keras.Input((4,), name="z"), keras.Input((4,), name="a")
    inner = keras.layers.Lambda(lambda x: x * x) if is_custom else keras.layers.Dense(4)
    model = keras.Model(OrderedDict(z=z, a=a), OrderedDict(y=inner(z), c=keras.layers.ReLU()(a)))
    assert_same(converted(model)(z=X, a=-X), dict(model(OrderedDict(z=X, a=-X))))


def test_a_layer_that_only_looks_built_in_is_traced():
    class Dense(keras.layers.Dense):
        def call(self, x):
            return -super().call(x)

    def gelu(x):
        return x + 1

    patched = keras.layers.Dense(2)
    for layer in [Dense(2), keras.layers.Dense(2, activation=gelu), patched]:
        model = keras.Sequential([keras.Input((4,), name="x"), layer])
        patched.call = lambda x, training=None: x[:, :2] * 3
        assert_same(converted(model)(x=X), {"output_0": model(X)})


def test_subclassed_keras_model():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.noise = keras.layers.Dense(2), keras.layers.GaussianNoise(1.0)

        def call(self, x, training=None):
            return self.noise(self.dense(x), training=training)

    model = Net()
    with pytest.raises(litesmith.OptionError, match="example_inputs"):
        litesmith.convert(model)
    expected = {"output_0": model(X)}
    assert_same(converted(model)(args_0=X), expected)
    assert input_order(converted(model, example_inputs=X)) == [(3, 4)]


class Counter(tf.Module):
    def __init__(self):
        self.total, self.kernel = tf.Variable(0.0), tf.Variable(normal(4, 5))

    @tf.function(input_signature=[tf.TensorSpec([None, 4]), tf.TensorSpec([None, 5])])
    def add(self, zData, a):
        return {"total": self.total.assign_add(tf.reduce_sum(zData @ self.kernel + a))}

    @tf.function(input_signature=[tf.TensorSpec([])])
    def read(self, scale):
        return self.total * scale


def test_tensorflow_module_and_functions():
    module = Counter()
    tf.saved_model.save(module, "saved", {"add": module.add, "read": module.read})
    models = [converted(module), converted(tf.saved_model.load("saved"))]
    alone = converted(module.add)
    assert input_order(alone) == [(-1, 4), (-1, 5)]
    for _ in range(2):
        expected = module.add(X, Y)
        assert_same(alone(zData=X, a=Y), expected)
        for model in models:
            assert_same(model("add", zData=X, a=Y), expected)
            assert_same(model("read", scale=np.float32(2)), {"output_0": module.read(2.0)})

    function = tf.function(lambda pair, power=2: (pair[0] ** power, [pair[1] + 1]))
    found = converted(function.get_concrete_function([tf.constant(X), tf.constant(Y)], 3))
    assert_same(found(pair=X, pair_1=Y), {"output_0": X**3, "output_1": Y + 1})
    found = converted(tf.function(lambda x: x * 2), example_inputs=tf.TensorSpec([None, 4]))
    assert_same(found(x=X), {"output_0": X * 2})


def test_tensorflow_module_with_a_table():
    class Lookup(tf.Module):
        def __init__(self):
            entries = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant([5, 7], tf.int64))
            self.table = tf.lookup.StaticHashTable(entries, -1)

        def __call__(self, words):
            return self.table.lookup(words)

    found = converted(Lookup(), example_inputs=tf.constant(["b", "c"]))
    assert found(words=np.array([b"b", b"c"]))["output_0"].tolist() == [7, -1]


def test_jax_function():
    kernel = normal(4, 5)

    def function(x, unused, y):
        return {"sum": jnp.tanh(x @ kernel) + y, "largest": x.max(axis=1)}

    shapes = {"x": (None, 4), "unused": (1,), "y": (None, 5)}
    examples = {name: litesmith.Input(shape) for name, shape in shapes.items()}
    found = converted(function, example_inputs=examples)
    assert_same(found(x=X, unused=X[0, :1], y=Y), function(X, None, Y))
    fixed = converted(jax.jit(function), example_inputs=examples, input_shape={"y": (3, 5)})
    assert input_order(fixed)[2] == (3, 5)
    exported = jax.export.export(jax.jit(jnp.sin))(X)
    assert_same(converted(exported)(args_0=X), {"output_0": np.sin(X)})
    (compared,) = litesmith.compare(jnp.sin, exported, example_inputs=X)
    assert compared["outputs"][0]["equal"]
    with pytest.raises(litesmith.ModelError, match="cannot export it"):
        litesmith.convert(lambda x: x @ x, example_inputs=X)


KERAS_SCRIPT = """
import keras, numpy as np, litesmith

class Gate(keras.layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:], initializer="random_normal")

    def call(self, x):
        return x * keras.ops.sigmoid(self.gain * x)

x = np.random.default_rng(0).normal(size=(3, 8, 8, 3)).astype("f")
L, outputs = keras.layers, {}
for name, middle in [("plain", L.ReLU()), ("custom", Gate())]:
    layers = [L.Conv2D(4, 3), L.BatchNormalization(), middle, L.Dropout(0.5), L.Dense(2)]
    model = keras.Sequential([keras.Input((8, 8, 3), name="image"), *layers])
    litesmith.convert(model, name + ".tflite")
    outputs[name] = keras.ops.convert_to_numpy(model(x))
np.savez("values.npz", x=x, **outputs)

recurrent = L.SimpleRNN(2, stateful=True, unroll=True)
try:
    litesmith.convert(keras.Sequential([keras.Input((2, 3), batch_size=1), Gate(), recurrent]))
except litesmith.ModelError as error:
    print(error)
"""


@pytest.mark.parametrize("backend", ["jax", pytest.param("torch", marks=needs_torch)])
def test_keras_on_another_back_end(backend):
    where = {"interpreter": TORCH} if backend == "torch" else {}
    assert "a call changes" in python(KERAS_SCRIPT, KERAS_BACKEND=backend, **where).stdout
    values = np.load("values.npz")
    for name in ["plain", "custom"]:
        assert_same(Converted(f"{name}.tflite")(image=values["x"]), {"output_0": values[name]})


TORCH_SCRIPT = """
import numpy as np, torch, litesmith
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())
        self.table = nn.Embedding(10, 8)

    def forward(self, image, token):
        features = self.body(image).mean((2, 3))
        return {"scores": features + self.table(token), "features": features}

model, image, token = Net(), torch.randn(12, 3, 8, 8), torch.arange(12) % 10
examples = [litesmith.Input((None, 3, 8, 8)), litesmith.Input((None,), "int64")]
litesmith.convert(model, "float.tflite", example_inputs=examples)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(image, token), 4)
litesmith.convert("float.tflite", "int8.tflite", quantize="int8", calibration=loader)
assert model.training and model.body[3].training
with torch.no_grad():
    np.savez("values.npz", image=image, token=token, **model.eval()(image, token))

class Sum(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return self.total.add_(x) * 2

try:
    litesmith.convert(Sum(), example_inputs=torch.ones(3))
except litesmith.ModelError as error:
    print(error)
"""


@needs_torch
def test_pytorch_module():
    assert "a call changes" in python(TORCH_SCRIPT, TORCH).stdout
    values = dict(np.load("values.npz"))
    inputs = {name: values.pop(name) for name in ["image", "token"]}
    assert_same(Converted("float.tflite")(**inputs), values)
    assert_same(Converted("int8.tflite")(**inputs), values, tolerance=0.03)


def test_built_in_layers_need_no_tracing(monkeypatch):
    monkeypatch.delattr(tf.saved_model, "save")
    layers = [keras.layers.LSTM(3), keras.layers.Dense(2, "gelu"), keras.layers.Activation("relu")]
    model, x = keras.Sequential([keras.Input((3, 4), name="x"), *layers]), X[np.newaxis]
    assert_same(converted(model)(x=x), {"output_0": model(x)})
