"""The forms that Keras files come in, and those that are refused."""

import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras_support import FILES, both, build, check_model, edited_config, expected, randomised
from support import assert_same, convert, normal, refusal


def small_model(k):
    layers = [k.Input((4, 2), name="steps"), k.layers.GRU(3, reset_after=False, name="gru")]
    return randomised(k.Sequential([*layers, k.layers.LeakyReLU(0.1), k.layers.Dense(2)]))


def test_folders_and_compressed_archives():
    model, x = small_model(keras), normal(2, 4, 2)
    model.save("folder", zipped=False)
    with zipfile.ZipFile("packed.bin", "w", zipfile.ZIP_DEFLATED) as packed:
        for file in Path("folder").glob("*.*"):
            packed.write(file, file.name)
    for source in ["folder", "packed.bin"]:
        assert_same(convert(model=source)(steps=x), expected(model, x))


def test_spellings_of_keras_2_0():
    model, x = small_model(tf_keras), normal(2, 4, 2)
    model.save("model.h5")
    with edited_config() as (config, saved):
        config["config"] = config["config"]["layers"][1:]
        config["config"][0]["config"]["batch_input_shape"] = [None, 4, 2]
        del config["config"][0]["config"]["reset_after"]
        saved.attrs["keras_version"] = np.bytes_("2.0.8")
        group = saved["model_weights/gru"]
        names = np.array(group.attrs.pop("weight_names"), "S")
        group.attrs["weight_names0"], group.attrs["weight_names1"] = names[:2], names[2:]
        values = group.pop(names[0].decode())[()]
        group.create_dataset(names[0].decode(), data=values.astype(">f8"), compression="gzip")
    assert_same(convert(model="model.h5")(gru_input=x), expected(model, x))


def test_graph_nodes_of_tensorflow_2_0():
    x = normal(2, 3, 4)
    model = build(tf_keras, lambda x: tf.reduce_mean((x * 2)[:, 1:], 2, keepdims=True), x)
    model.save("model.h5")
    masks = {"begin_mask": {"i": "1"}, "end_mask": {"i": "3"}}
    nodes = [
        ("Mul", {}, {"1": 2.0}),
        ("StridedSlice", masks, {"1": [0, 1], "2": [0, 0], "3": [1, 1]}),
        ("Mean", {"keep_dims": {"b": True}}, {"1": 2}),
    ]
    with edited_config() as (config, _):
        layers = config["config"]["layers"]
        for before, layer, (op, attr, constants) in zip(layers, layers[1:], nodes, strict=False):
            node = {"op": op, "input": ["operand"] * (1 + len(constants)), "attr": attr}
            layer["class_name"] = "TensorFlowOpLayer"
            layer["config"] = {"name": layer["name"], "node_def": node, "constants": constants}
            layer["inbound_nodes"] = [[[before["name"], 0, 0, {}]]]
    assert_same(convert(model="model.h5")(x0=x), expected(model, x))


def test_selection():
    model, x = (
        build(keras, keras.layers.LSTM(2), normal(1, 3, 2), open_axes=(0, 1)),
        normal(1, 3, 2),
    )
    converted = check_model(model, x, files=FILES[:1], flags=["--input-shape", "x0=1,3,2"])
    assert "WHILE" not in converted.operators()
    assert "the inputs are: x0" in refusal("--input-shape", "y=1,3,2", model="model.keras")
    assert "no tags" in refusal("--tags", "serve", model="model.keras")
    assert "the signatures are: serving_default" in refusal(
        "--signature", "serve", model="model.keras"
    )


@both
@pytest.mark.parametrize("file", FILES)
def test_every_obstacle_is_named_in_one_run(k, file):
    class Mystery(k.layers.Layer):
        def call(self, x):
            return x

    def network(x):
        x = k.layers.Lambda(lambda x: x + 1, name="plus_one")(x)
        x = k.Sequential([Mystery(name="inner")], name="outer")(x)
        x = k.layers.Dropout(0.5, name="always")(x, training=True)
        return k.layers.Discretization([0.0], output_mode="count", sparse=True)(x)

    build(k, network, normal(2, 3)).save(file)
    message = refusal(model=file)
    for part in ["`Lambda`", "at plus_one", "`Mystery`", "at outer/inner", "model.export(path)"]:
        assert part in message
    assert "`training=True`, at always" in message
    assert "the option `sparse` of `Discretization`" in message


def test_code_with_a_well_known_name_is_not_taken_for_the_original():
    class Dense(keras.layers.Dense):
        pass

    def relu(x):
        return x + 1

    layers = [keras.Input((3,)), Dense(2), keras.layers.Activation(relu)]
    keras.Sequential(layers).save("model.keras")
    message = refusal(model="model.keras")
    assert "custom layer `Dense`" in message
    assert "custom activation `relu`" in message


def test_quantized_and_weights_only_files_are_refused():
    model = build(keras, keras.layers.Dense(3), normal(2, 4))
    model.save_weights("model.weights.h5")
    assert "only weights" in refusal(model="model.weights.h5")
    model.quantize("int8")
    model.save("model.keras")
    assert "quantized by Keras" in refusal(model="model.keras")


def test_damaged_files_are_refused():
    model = small_model(keras)
    for file in FILES:
        model.save(file)
        whole = Path(file).read_bytes()
        for length in [10, len(whole) // 2, len(whole) - 30]:
            Path("cut").write_bytes(whole[:length])
            assert "cut short" in refusal(model="cut")
    damaged = bytearray(Path("model.keras").read_bytes())
    damaged[damaged.index(model.get_weights()[0].tobytes())] ^= 1
    Path("flipped").write_bytes(damaged)
    assert "fails its checksum" in refusal(model="flipped")
    with edited_config() as (config, _):
        config["config"]["layers"][1]["config"]["units"] = 5
    assert "the weight `kernel` is f32[2,9]" in refusal(model="model.h5")


@pytest.mark.parametrize("way", ["storage", "link"])
def test_weights_in_other_files_are_not_read(way):
    small_model(keras).save("model.h5")
    with h5py.File("model.h5", "r+") as saved, h5py.File("other.h5", "w") as other:
        group = saved["model_weights/gru"]
        name = group.attrs["weight_names"][0]
        other["kernel"] = values = group.pop(name)[()]
        if way == "link":
            group[name] = h5py.ExternalLink("other.h5", "kernel")
        else:
            group.create_dataset(name, data=values, external=[("other.raw", 0, values.nbytes)])
    assert ("is missing" if way == "link" else "not stored in the file") in refusal(
        model="model.h5"
    )
