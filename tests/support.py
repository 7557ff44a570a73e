"""TensorFlow writes a model, litesmith converts it, and LiteRT runs the result."""

import os
import subprocess
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

ROOT = Path(__file__).resolve().parent.parent
BINARY = os.environ.get("LITESMITH", ROOT / "target" / "release" / "litesmith")
OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items()}

# Expected values must not depend on TensorFlow's own rewrites.
tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})


def litesmith(*arguments, status=0):
    done = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "panicked" not in done.stderr
    return done


def convert(*flags, model="model", output="model.tflite"):
    litesmith("convert", model, "-o", output, *flags)
    return Converted(output)


def refusal(*flags, model="model"):
    """The message of a conversion that must fail without leaving a file."""
    before = set(Path().iterdir())
    message = litesmith("convert", model, "-o", "refused.tflite", *flags, status=1).stderr
    assert set(Path().iterdir()) == before
    return message


class Converted:
    def __init__(self, model):
        self.bytes = model if isinstance(model, bytes) else Path(model).read_bytes()
        self.interpreter = Interpreter(model_content=self.bytes)
        self.model = schema.ModelT.InitFromPackedBuf(self.bytes)

    def __call__(self, signature="serving_default", /, **inputs):
        """Takes and gives real values, whether the model's edges are float or quantized."""
        runner = self.interpreter.get_signature_runner(signature)
        for name, details in runner.get_input_details().items():
            inputs[name] = np.asarray(inputs[name])
            scale, zero = details["quantization"]
            if scale:
                limits = np.iinfo(details["dtype"])
                steps = np.clip(np.rint(inputs[name] / scale) + zero, limits.min, limits.max)
                inputs[name] = steps.astype(limits.dtype)
        outputs = runner(**inputs)
        for name, details in runner.get_output_details().items():
            scale, zero = details["quantization"]
            if scale:
                outputs[name] = (outputs[name].astype(np.float32) - zero) * np.float32(scale)
        return outputs

    def operators(self):
        codes = [OPERATOR_NAMES[code.builtinCode] for code in self.model.operatorCodes]
        graphs = self.model.subgraphs
        return [codes[op.opcodeIndex] for graph in graphs for op in graph.operators or []]

    def versions(self):
        return {OPERATOR_NAMES[code.builtinCode]: code.version for code in self.model.operatorCodes}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def weights(*shape, seed=1):
    """Keeps activations near unit size when the last axis is the output."""
    return normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[:-1])))


def integers(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high + 1, shape).astype(dtype)


def trace(function, *inputs, open_axes=()):
    """A signature with the inputs x0, x1, ... and the outputs y0, y1, ..."""

    def spec(index, value):
        shape = [None if axis in open_axes else size for axis, size in enumerate(value.shape)]
        return tf.TensorSpec(shape, value.dtype, f"x{index}")

    def named(*values):
        return {f"y{index}": y for index, y in enumerate(tf.nest.flatten(function(*values)))}

    specs = [spec(index, tf.constant(value)) for index, value in enumerate(inputs)]
    return tf.function(named, autograph=False).get_concrete_function(*specs)


def save(function, *inputs, open_axes=(), tracked=(), path="model", **options):
    module, signature = tf.Module(), trace(function, *inputs, open_axes=open_axes)
    module.tracked = list(tracked)
    tf.saved_model.save(module, path, signature, tf.saved_model.SaveOptions(**options))
    return signature


def feed(*inputs):
    return {f"x{index}": value for index, value in enumerate(inputs)}


def assert_same(found, expected, tolerance=2e-5):
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        wanted, got = np.asarray(wanted), np.asarray(found[name])
        if wanted.dtype.kind in "OS":
            assert got.tolist() == wanted.tolist()
            continue
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "fc":
            size = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * size)
        else:
            np.testing.assert_array_equal(got, wanted)


def check(function, *inputs, open_axes=(), **options):
    """Converts a function and compares LiteRT's results with TensorFlow's."""
    signature, converted = save(function, *inputs, open_axes=open_axes, **options), convert()
    assert_same(converted(**feed(*inputs)), signature(*map(tf.constant, inputs)))
    return converted


def sqnr_db(expected, found):
    expected = np.asarray(expected, np.float64)
    return 10 * np.log10(np.sum(expected**2) / max(np.sum((expected - found) ** 2), 1e-300))
