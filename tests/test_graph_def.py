"""TensorFlow 1's files and control flow, cutting graphs, and custom ops."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers
from support import assert_same, convert, litesmith, normal, refusal, save, weights
from support import schema as tflite

v1 = tf.compat.v1
X, W = normal(4, 3), weights(3, 3)


@pytest.fixture
def session():
    """A TensorFlow 1 graph, whose control flow is made of Switch and Merge."""
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), v1.Session() as session:
        yield session
    v1.enable_control_flow_v2()


def program(w):
    def step(state, row):
        mixed = tf.tanh(state + row) @ w
        return tf.cond(
            row[0] > 0, lambda: tf.cond(row[1] > 0, lambda: mixed, lambda: -mixed), lambda: state
        )

    x = v1.placeholder(tf.float32, (None, 3), "x")
    return x, tf.identity(tf.scan(step, x, w[:1]), "y")


@pytest.mark.parametrize("name", ["frozen.pb", "frozen.pbtxt", "saved_model.pb"])
def test_a_frozen_graph_with_nested_control_flow(session, name):
    x, y = program(tf.constant(W))
    tf.io.write_graph(session.graph, ".", name, as_text=name.endswith("txt"))
    for rows in (X, normal(9, 3)):
        assert_same(convert(model=name)(x=rows), {"y": session.run(y, {x: rows})})


@pytest.mark.parametrize("as_text", [False, True])
def test_a_saved_model_with_reference_variables(session, as_text):
    x, y = program(v1.Variable(W, use_resource=False))
    session.run(v1.global_variables_initializer())
    builder = v1.saved_model.Builder("model")
    signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
    builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
    builder.save(as_text)
    assert_same(convert()(x=X), {"y": session.run(y, {x: X})})


def test_text_as_windows_editors_save_it(session):
    program(tf.constant(W))
    text = "# A comment\n" + str(session.graph.as_graph_def())
    Path("clean.pbtxt").write_text(text)
    Path("edited.pbtxt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert convert(model="edited.pbtxt").bytes == convert(model="clean.pbtxt").bytes
    Path("short.pbtxt").write_text(text[: text.rindex("op:")])
    assert "short.pbtxt: it is cut short" in refusal(model="short.pbtxt")


def test_cutting_off_what_cannot_be_converted(session):
    image = tf.cast(tf.io.decode_png(v1.placeholder(tf.string, (), "png"), 3), tf.float32, "image")
    halves = tf.split(tf.nn.relu(image), 2, name="halves")
    tf.strings.as_string(halves[0])
    tf.io.write_graph(session.graph, ".", "frozen.pb", as_text=False)
    assert all(op in refusal(model="frozen.pb") for op in ("DecodePng", "AsString"))
    assert "no tensor `imag`" in refusal("--inputs=imag", model="frozen.pb")
    cut = ("--inputs=image", "--outputs=halves:1,halves:0", "--input-shape=image=4,2,3")
    pixels = normal(4, 2, 3)
    expected = session.run({"halves": halves[0], "halves:1": halves[1]}, {image: pixels})
    assert_same(convert(*cut, model="frozen.pb")(image=pixels), expected)


def test_outputs_picks_among_a_signature():
    save(lambda x: [tf.linalg.inv(x), x + 1], W)
    assert_same(convert("--outputs=y1")(x0=W), {"y1": W + 1})


def test_an_unknown_op_as_a_custom_op():
    save(lambda x: tf.linalg.qr(x, full_matrices=True)[1] + 1, X)
    litesmith("convert", "model", "-o", "model.tflite", "--allow-custom-ops")
    model = tflite.ModelT.InitFromPackedBuf(Path("model.tflite").read_bytes())
    custom, add = model.subgraphs[0].operators
    assert model.operatorCodes[custom.opcodeIndex].customCode == b"Qr"
    assert flexbuffers.Loads(bytes(custom.customOptions)) == {"full_matrices": True}
    assert custom.outputs[1] in add.inputs


def test_detection_post_processing_runs_on_litert():
    numbers = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2}
    reals = {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5}
    reals |= {f"{axis}_scale": 1.0 for axis in "yxhw"}
    attributes = [f'attr {{ key: "{k}" value {{ i: {v} }} }}' for k, v in numbers.items()]
    attributes += [f'attr {{ key: "{k}" value {{ f: {v} }} }}' for k, v in reals.items()]

    @tf.function(
        experimental_implements=" ".join(['name: "TFLite_Detection_PostProcess"', *attributes])
    )
    def stand_in(boxes, scores, anchors):
        return [tf.constant(0.0)] * 4

    anchors = np.float32([[1, 1, 2, 2], [1, 1.1, 2, 2], [8, 8, 2, 2]])
    boxes, scores = np.zeros((1, 3, 4), np.float32), np.float32([[[0.9, 0], [0.8, 0], [0, 0.7]]])
    save(lambda boxes, scores: stand_in(boxes, scores, tf.constant(anchors)), boxes, scores)
    assert "--allow-custom-ops" in refusal()
    found = convert("--allow-custom-ops")(x0=boxes, x1=scores)
    assert found["y3"].tolist() == [2]
    assert found["y0"][0, :2].tolist() == [[0, 0, 2, 2], [7, 7, 9, 9]]
    assert found["y1"][0, :2].tolist() == [0, 1]
