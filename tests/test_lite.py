"""Scripts for `tf.lite`, run with TensorFlow's converter and with ours."""

import csv
import io
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from python_support import IMAGES, one_by_one, small_cnn
from support import Converted, normal, sqnr_db, weights
from support import litesmith as command
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import litesmith
from litesmith import lite

INT16X8 = "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"
CNN = small_cnn()


def edges(model):
    """Types and shapes by position, and by signature."""
    interpreter = Converted(model).interpreter

    def seen(details):
        return [
            (each["dtype"], list(each["shape"]), list(each["shape_signature"])) for each in details
        ]

    return seen(interpreter.get_input_details()), seen(interpreter.get_output_details())


def call(model, *inputs):
    """By position, on real numbers, as a script would."""
    interpreter = lite.Interpreter(model_content=model)
    for details, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(details["index"], value.shape)
    interpreter.allocate_tensors()
    for details, value in zip(interpreter.get_input_details(), inputs, strict=True):
        scale, zero = details["quantization"]
        if scale:
            limits = np.iinfo(details["dtype"])
            value = np.clip(np.rint(value / scale + zero), limits.min, limits.max)
        interpreter.set_tensor(details["index"], value.astype(details["dtype"]))
    interpreter.invoke()
    details = interpreter.get_output_details()[0]
    scale, zero = details["quantization"]
    return (interpreter.get_tensor(details["index"]).astype(np.float32) - zero) * (scale or 1)


def tensors(model):
    return Converted(model).interpreter.get_tensor_details()


def stored_types(model):
    return {
        np.dtype(each["dtype"]).name for each in tensors(model) if np.prod(each["shape"]) == 2304
    }


def plain(lite, converter):
    converter.target_spec.supported_ops = [lite.OpsSet.TFLITE_BUILTINS, lite.OpsSet.SELECT_TF_OPS]
    converter.experimental_new_converter = True
    converter._experimental_lower_tensor_list_ops = False


def dynamic(lite, converter):
    converter.optimizations = [lite.Optimize.OPTIMIZE_FOR_SIZE]


def float16(lite, converter):
    converter.optimizations = [lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16]


def with_fallback(lite, converter):
    converter.optimizations = {lite.Optimize.DEFAULT}
    converter.representative_dataset = lite.RepresentativeDataset(one_by_one)


def uint8_edges(lite, converter):
    converter.optimizations = [lite.Optimize.DEFAULT]
    converter.representative_dataset = one_by_one
    converter.target_spec.supported_ops = [lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.uint8


def int8_in_float_out(lite, converter):
    with_fallback(lite, converter)
    converter.inference_input_type = tf.int8


def int16x8(lite, converter):
    with_fallback(lite, converter)
    converter.target_spec = lite.TargetSpec([getattr(lite.OpsSet, INT16X8)])
    converter.inference_input_type = converter.inference_output_type = tf.int16


def configured(script, lite=lite, model=CNN, **settings):
    converter = lite.TFLiteConverter.from_keras_model(model)
    script(lite, converter)
    for name, value in settings.items():
        setattr(converter, name, value)
    return converter


@pytest.mark.parametrize(
    ("script", "stored", "least_db"),
    [
        (plain, "float32", 100),
        (dynamic, "int8", 30),
        (float16, "float16", 60),
        (with_fallback, "int8", 28),
        (uint8_edges, "int8", 28),
        (int8_in_float_out, "int8", 28),
        (int16x8, "int8", 38),
    ],
)
def test_keras_script(script, stored, least_db):
    ours, theirs = configured(script).convert(), configured(script, tf.lite).convert()
    assert type(ours) is bytes and edges(ours) == edges(theirs)
    assert stored in stored_types(ours) == stored_types(theirs)
    assert sqnr_db(CNN(IMAGES), call(ours, IMAGES)) > least_db

    with_their_enums = lite.TFLiteConverter.from_keras_model(CNN)
    script(tf.lite, with_their_enums)
    assert with_their_enums.convert() == ours


def trained(is_whole=True):
    def rounded(x, limit, **how):
        return tf.quantization.fake_quant_with_min_max_args(x, -limit, limit, **how)

    class Dense(tf_keras.layers.Layer):
        def call(self, x):
            return rounded(x @ rounded(weights(64, 64), 0.5, narrow_range=True), 4)

    x = tf_keras.Input((64,))
    y = Dense()(tf_keras.layers.Lambda(lambda x: rounded(x, 4))(x))
    return tf_keras.Model(x, y if is_whole else tf_keras.layers.Dense(64)(tf.exp(y / 4)))


@pytest.mark.parametrize("is_whole", [True, False])
def test_quantization_aware_training(is_whole):
    model, types = trained(is_whole), {"inference_input_type": tf.int8}
    types.update({"inference_output_type": tf.int8} if is_whole else {})
    ours, theirs = (configured(dynamic, each, model, **types).convert() for each in (lite, tf.lite))
    assert edges(ours) == edges(theirs)
    assert sqnr_db(model(normal(8, 64)), call(ours, normal(8, 64))) > 45
    names = [Converted(each).interpreter.get_signature_list() for each in (ours, theirs)]
    assert names[0] == names[1]
    assert "FAKE_QUANT" not in Converted(ours).operators()


class Codec(tf.Module):
    def __init__(self):
        self.kernel = tf.Variable(weights(40, 30))

    @tf.function(input_signature=[tf.TensorSpec([None, 40])])
    def encode(self, x):
        return {"code": x @ self.kernel}

    @tf.function(input_signature=[tf.TensorSpec([None, 30])])
    def decode(self, code):
        return {"x": tf.matmul(code, self.kernel, transpose_b=True)}


@pytest.mark.parametrize("is_saved", [True, False])
def test_several_signatures(is_saved):
    codec, x, code = Codec(), normal(16, 40), normal(16, 30) * 50
    functions = [codec.encode.get_concrete_function(), codec.decode.get_concrete_function()]
    tf.saved_model.save(codec, "model", dict(zip(["encode", "decode"], functions, strict=True)))

    def dataset():
        for index in range(16):
            yield "encode", {"x": x[index : index + 1]}
            yield "decode", {"code": tf.constant(code[index : index + 1])}

    def script(lite):
        if is_saved:
            converter = lite.TFLiteConverter.from_saved_model("model", ["encode", "decode"])
        else:
            converter = lite.TFLiteConverter.from_concrete_functions(functions, codec)
        converter.optimizations, converter.representative_dataset = [lite.Optimize.DEFAULT], dataset
        return Converted(converter.convert())

    def signatures(model):
        def seen(details):
            return {
                key: (each["dtype"], list(each["shape_signature"])) for key, each in details.items()
            }

        names = model.interpreter.get_signature_list()
        runners = {name: model.interpreter.get_signature_runner(name) for name in names}
        return {
            name: (seen(runner.get_input_details()), seen(runner.get_output_details()))
            for name, runner in runners.items()
        }

    ours = script(lite)
    assert signatures(ours) == signatures(script(tf.lite))
    assert sqnr_db(codec.encode(x)["code"], ours("encode", x=x)["code"]) > 30
    assert sqnr_db(codec.decode(code)["x"], ours("decode", code=code)["x"]) > 30


def test_a_frozen_function_keeps_its_order():
    kernel = tf.Variable(weights(4, 3))
    function = tf.function(lambda z, a: (z @ kernel + a, z))
    z, a = normal(2, 4), normal(1, 3)
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(z, a))
    ours, theirs = (
        each.TFLiteConverter.from_concrete_functions([frozen]).convert() for each in (lite, tf.lite)
    )
    assert edges(ours) == edges(theirs)
    assert sqnr_db(function(z, a)[0], call(ours, z, a)) > 100


@pytest.fixture
def frozen_graph():
    """Returns what it computes for inputs from -1 to 1."""
    x = np.tanh(normal(1, 8, 8, 3))
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        image = tf.compat.v1.placeholder(tf.float32, [None, None, None, 3], "image")
        result = tf.nn.relu6(tf.nn.conv2d(image, weights(3, 3, 3, 8), 1, "VALID"), "result")
        Path("frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
        live = lite.TFLiteConverter.from_session(session, [image], [result]).convert()
        expected = session.run(result, {image: x})
    assert sqnr_db(expected, call(live, x)) > 100
    return x, expected


@pytest.mark.parametrize("is_integer", [False, True])
def test_frozen_graph(frozen_graph, is_integer):
    def script(lite):
        shapes = {"image": [1, 8, 8, 3]}
        converter = lite.TFLiteConverter.from_frozen_graph(
            "frozen.pb", ["image"], ["result"], shapes
        )
        if is_integer:
            converter.inference_type, converter.default_ranges_stats = tf.uint8, (0, 6)
            converter.quantized_input_stats = {converter.get_input_arrays()[0]: (128, 127)}
        return converter.convert()

    (x, expected), ours, theirs = frozen_graph, script(lite), script(tf.compat.v1.lite)
    assert edges(ours) == edges(theirs)
    assert sqnr_db(expected, call(ours, x)) > (30 if is_integer else 100)
    grids = [
        Converted(each).interpreter.get_input_details()[0]["quantization"]
        for each in (ours, theirs)
    ]
    assert grids[0] == pytest.approx(grids[1])

    flags = "--enable_v1_converter --graph_def_file=frozen.pb --input_arrays=image"
    flags += " --input_shapes=1,8,8,3 --output_arrays=result --output_file=out.tflite"
    if is_integer:
        flags += " --inference_type=QUANTIZED_UINT8 --mean_values=128 --std_dev_values=127"
        flags += " --default_ranges_min=0 --default_ranges_max=6"
    command("tflite-convert", *flags.split())
    assert Path("out.tflite").read_bytes() == ours


def test_the_command_takes_files():
    CNN.save("model.h5")
    flags = ["tflite-convert", "--output_file", "out.tflite", "--keras_model_file", "model.h5"]
    command(*flags, "--experimental_new_converter", "--allow_custom_ops=false")
    assert (
        Path("out.tflite").read_bytes()
        == lite.TFLiteConverter.from_keras_model_file("model.h5").convert()
    )
    command(*flags, "--post_training_quantize", "--quantize_to_float16")
    assert "float16" in stored_types(Path("out.tflite").read_bytes())
    assert (
        "no quantization" in command(*flags, "--target_ops=TFLITE_BUILTINS_INT8", status=1).stderr
    )
    command(*flags, "--dump_graphviz_dir=graphs", status=2)
    command(*flags[:3], status=2)
    shaped = lite.TFLiteConverter.from_keras_model_file(
        "model.h5", input_shapes={"image": [5, 12, 12, 3]}
    )
    assert edges(shaped.convert())[0][0][2] == [5, 12, 12, 3]

    codec = Codec()
    tf.saved_model.save(codec, "model", {"encode": codec.encode, "decode": codec.decode})
    flags = "--saved_model_dir=model --saved_model_tag_set=serve --saved_model_signature_key=decode"
    command("tflite-convert", "--output_file=out.tflite", *flags.split())
    assert list(Converted("out.tflite").interpreter.get_signature_list()) == ["decode"]


def test_weights_with_one_scale():
    def scales(**settings):
        model = configured(uint8_edges, **settings).convert()
        filters = [each for each in tensors(model) if each["dtype"] == np.int8]
        counts = {
            tuple(each["shape"]): len(each["quantization_parameters"]["scales"]) for each in filters
        }
        assert sqnr_db(CNN(IMAGES), call(model, IMAGES)) > 28
        return counts[16, 3, 3, 16], counts[10, 256]

    assert scales() == (16, 10)
    assert scales(_experimental_disable_per_channel=True) == (1, 1)
    assert scales(_experimental_disable_per_channel_quantization_for_dense_layers=True) == (16, 1)


def test_narrow_biases_never_overflow():
    ones = keras.layers.Dense(2, kernel_initializer="ones", bias_initializer="ones")
    model, x = keras.Sequential([keras.Input((4096,)), ones]), np.abs(normal(4, 4096)) + 5
    settings = {"_experimental_full_integer_quantization_bias_type": tf.int32}
    found = configured(int16x8, model=model, representative_dataset=[x], **settings).convert()
    assert np.int64 not in [each["dtype"] for each in tensors(found)]
    assert sqnr_db(model(x), call(found, x)) > 30
    assert np.int64 in [each["dtype"] for each in tensors(configured(int16x8).convert())]


@pytest.mark.parametrize("in_integers", [False, True])
def test_variable_quantization(in_integers):
    state, x = tf.Variable(tf.zeros([1, 40])), normal(12, 1, 40)
    step = tf.function(lambda x: state.assign(tf.tanh((x + state) @ weights(40, 40))) + 0)
    converter = lite.TFLiteConverter.from_concrete_functions([step.get_concrete_function(x[0])])
    converter.optimizations, converter.representative_dataset = [lite.Optimize.DEFAULT], lambda: x
    converter._experimental_variable_quantization = in_integers
    found = Converted(converter.convert())
    graph = found.model.subgraphs[0]
    read = graph.operators[found.operators().index("READ_VARIABLE")].outputs[0]
    assert (tensors(found.bytes)[read]["dtype"] == np.int8) == in_integers
    assert (
        sqnr_db(np.array([step(each) for each in x]), [found(x=each)["output_0"] for each in x])
        > 25
    )


def test_unfold_batchmatmul():
    function = tf.function(lambda a, b: tf.matmul(a, b, transpose_a=True))
    a, b = normal(2, 3, 5, 4), normal(3, 5, 6)

    def unfolded(*specs):
        converter = lite.TFLiteConverter.from_concrete_functions(
            [function.get_concrete_function(*specs)]
        )
        converter.unfold_batchmatmul = True
        return converter.convert()

    assert "BATCH_MATMUL" not in Converted(unfolded(a, b)).operators()
    assert sqnr_db(function(a, b), call(unfolded(a, b), a, b)) > 100
    with pytest.raises(litesmith.TargetError, match="cannot unfold"):
        unfolded(tf.TensorSpec([None, 3, 5, 4]), b)


@pytest.mark.parametrize(
    ("script", "settings", "message"),
    [
        (plain, {"optimizations": [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]}, "SPARSITY"),
        (plain, {"target_spec": lite.TargetSpec([lite.OpsSet.EXPERIMENTAL_STABLEHLO_OPS])}, "HLO"),
        (dynamic, {"target_spec": tf.lite.TargetSpec(supported_types=[tf.bfloat16])}, "bfloat16"),
        (plain, {"_experimental_low_bit_qat": True}, "low_bit_qat"),
        (plain, {"inference_input_type": tf.uint8}, "integer activations"),
        (dynamic, {"inference_output_type": tf.float16}, "float16"),
        (dynamic, {"_experimental_variable_quantization": True}, "integer activations"),
        (uint8_edges, {"representative_dataset": None}, "representative_dataset"),
        (uint8_edges, {"optimizations": []}, "no quantization"),
        (uint8_edges, {"_experimental_full_integer_quantization_bias_type": tf.int64}, "int32"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(script, settings, message):
    with pytest.raises(ValueError, match=message):
        configured(script, **settings).convert()


def test_accidents_are_warned_of():
    with pytest.warns(litesmith.ConversionWarning, match="did you mean `optimizations`"):
        configured(plain, optimisations=[lite.Optimize.DEFAULT])
    with pytest.warns(litesmith.ConversionWarning, match="dataset changes nothing without"):
        configured(plain, representative_dataset=one_by_one).convert()


def test_every_attribute_of_tensorflows_converter_is_known(recwarn):
    ours = lite.TFLiteConverter.from_keras_model(CNN)
    theirs = vars(tf.lite.TFLiteConverter.from_keras_model(CNN))
    for name, value in theirs.items():
        if not name.startswith("_") or name.startswith("_experimental"):
            setattr(ours, name, value)
    assert [
        str(each.message) for each in recwarn if each.category is litesmith.ConversionWarning
    ] == []
    assert ours.convert() == configured(plain).convert()


def test_analyzer(capsys):
    lite.experimental.Analyzer.analyze(
        model_content=configured(plain).convert(), gpu_compatibility=True
    )
    printed = capsys.readouterr().out
    assert "on gpu" in printed and "fully_connected" in printed


SAMPLES = normal(32, 1, 40)


def debugger(model, **options):
    converter = configured(uint8_edges, model=model, representative_dataset=lambda: SAMPLES)
    options = lite.experimental.QuantizationDebugOptions(**options)
    return lite.experimental.QuantizationDebugger(
        converter=converter, debug_dataset=lambda: SAMPLES, debug_options=options
    )


def test_debugger_shows_the_error_that_each_layer_adds():
    keras.utils.set_random_seed(0)
    names = ["=first", *(f"layer{index}" for index in range(8))]
    layers = [keras.layers.Dense(40, "relu", name=name) for name in names]
    model = keras.Sequential([keras.Input((40,)), *layers])
    found = debugger(model, model_debug_metrics={"db": lambda f, q: sqnr_db(f[0], q[0])})
    found.run()
    found.layer_statistics_dump(text := io.StringIO())
    rows = list(csv.DictReader(text.getvalue().splitlines()))
    assert [row["tensor_name"].split("/")[0] for row in rows] == ["'=first", *names[1:]]
    assert {(row["op_name"], row["num_elements"]) for row in rows} == {("FULLY_CONNECTED", "40.0")}
    # The first layer has only its own error anyway. The later ones would show what adds up.
    how = {"quantize": "int8", "effort": "fast", "calibration": SAMPLES, "to": "ir"}
    (whole,) = litesmith.compare(litesmith.convert(model, **how), model, data=SAMPLES, layers=True)
    own, summed = (
        [float(row["mean_squared_error"]) for row in each] for each in (rows, whole["layers"])
    )
    assert own[0] == pytest.approx(summed[0], rel=0.01)
    assert 0 < sum(own[3:]) < 0.6 * sum(summed[3:])
    assert 20 < found.model_statistics["db"] < 45


def test_debuggers_deny_lists():
    keras.utils.set_random_seed(0)
    # Logits this far from zero lose their differences in int8.
    wide = keras.layers.Dense(40, name="=wide", bias_initializer=keras.initializers.Constant(900))
    layers = [wide, keras.layers.Softmax(name="shares"), keras.layers.Dense(40)]
    model = keras.Sequential([keras.Input((40,)), *layers])

    def quality(**options):
        found = debugger(model, **options).get_nondebug_quantized_model()
        return sqnr_db(model(SAMPLES[:, 0]), call(found, SAMPLES[:, 0]))

    assert quality() < 10 < 20 < quality(denylisted_nodes=["'=wide", "shares"]) < 55
    assert quality(denylisted_ops=["FULLY_CONNECTED", "MEAN"]) > 60
    with pytest.raises(litesmith.OptionError, match="no layer has"):
        quality(denylisted_nodes=["absent"])
    whole = debugger(model, fully_quantize=True).get_nondebug_quantized_model()
    assert [side[0][0] for side in edges(whole)] == [np.int8, np.int8]
