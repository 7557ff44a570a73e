"""Times litesmith beside TensorFlow's converter on full-size Keras models, in one run.

    scripts/python-env && cargo build --release
    .venv/bin/python bench/compare.py [--int8 EFFORT] [--keras] [MODEL ...]

A model is any name in keras.applications, `bert`, `lstm`, `flax-cnn` or `flax-transformer`. Each is
checked on LiteRT as well. Both converters read a SavedModel, or with --keras a .keras file.
Needs Linux, whose wait4 reports peak memory, and a quiet machine.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

BINARY = os.environ.get("LITESMITH", Path(__file__).parent.parent / "target/release/litesmith")
MODELS = ["MobileNetV2", "MobileNetV3Large", "EfficientNetB0", "ResNet50", "ConvNeXtTiny", "bert"]
SAMPLES = 100
VOCABULARY = 30_000


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Keeps TensorFlow out of this process, whose own memory would count towards a child's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def bert() -> Any:
    from keras import Input, Model, layers

    tokens = Input((128,), dtype="int32")
    x = layers.Embedding(VOCABULARY, 768)(tokens)
    for _ in range(12):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(768)(layers.Dense(3072, "gelu")(x)))
    return Model(tokens, x)


def lstm() -> Any:
    from keras import Input, Model, layers

    frames = Input((50, 40), batch_size=1, name="x")
    x = layers.Bidirectional(layers.LSTM(128, return_sequences=True))(frames)
    return Model(frames, layers.Dense(12)(layers.GRU(128)(x)))


def export(name: str, source: Path) -> None:
    import numpy as np

    if name.startswith("flax-"):
        import flax_models

        data, expected = flax_models.export(name, source, SAMPLES)
    else:
        data, expected = export_keras(name, source)
    np.savez(source.parent / "data.npz", x=data)
    np.save(source.parent / "expected.npy", expected)


def export_keras(name: str, source: Path) -> tuple[Any, Any]:
    """Weights are random, with batch statistics taken from data so that no layer dies."""
    import keras
    import numpy as np
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    if name == "bert":
        model, data = bert(), np.random.randint(VOCABULARY, size=(SAMPLES, 128), dtype=np.int32)
    elif name == "lstm":
        model, data = lstm(), np.random.normal(size=(SAMPLES, 50, 40)).astype(np.float32)
    else:
        model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
        shape = [size or 224 for size in model.input_shape[1:]]
        data = np.random.uniform(0, 255, (SAMPLES, *shape)).astype(np.float32)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(data[:4], training=True)
    spec = tf.TensorSpec(data[:1].shape, data.dtype, "x")
    if source.suffix == ".keras":
        model.save(source)
    else:
        model.export(source, input_signature=[spec], verbose=False)
    return data, model(data[:1])


def convert_with_tensorflow(source: Path, int8: bool) -> tuple[float, float]:
    """Seconds without the imports, and peak megabytes."""
    import resource

    import keras
    import numpy as np
    import tensorflow as tf

    folder, started = source.parent, time.perf_counter()
    sys.stdout = sys.stderr
    if source.suffix == ".keras":
        converter = tf.lite.TFLiteConverter.from_keras_model(keras.saving.load_model(source))
    else:
        converter = tf.lite.TFLiteConverter.from_saved_model(str(source), ["serving_default"])
    if int8:
        data = np.load(folder / "data.npz")["x"]
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([row[None]] for row in data)
    (folder / "theirs.tflite").write_bytes(converter.convert())
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def run(*command: Any) -> tuple[float, float]:
    """The median of three runs' seconds, and that run's peak megabytes."""

    def once() -> tuple[float, float]:
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        if status:
            sys.exit(f"{command[0]} failed")
        return time.perf_counter() - started, usage.ru_maxrss / 1e3

    return sorted(once() for _ in range(3))[1]


def latencies(folder: Path, names: list[str]) -> list[float]:
    """Each model's best seconds on one thread, taken in turns. The first must match its source."""
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    x, expected = np.load(folder / "data.npz")["x"][:1], np.load(folder / "expected.npy")
    interpreters = [Interpreter(str(folder / name), num_threads=1) for name in names]
    runners = [each.get_signature_runner("serving_default") for each in interpreters]
    feeds = [dict.fromkeys(runner.get_input_details(), x) for runner in runners]
    error = np.abs(runners[0](**feeds[0])["output_0"] - expected).max() / np.abs(expected).max()
    if not error < 2e-3:
        raise ValueError(f"the float model is off by {error:.2g}")
    best = [float("inf")] * len(names)
    for _ in range(20):
        for index, runner in enumerate(runners):
            started = time.perf_counter()
            runner(**feeds[index])
            best[index] = min(best[index], time.perf_counter() - started)
    return best


def measure(name: str, source: Path, effort: str | None) -> list[float]:
    """Our seconds and megabytes, then ratios in which more is better for litesmith."""
    isolated(export, name, source)
    int8 = effort is not None
    folder, command = source.parent, [BINARY, "convert", source, "--quiet", "-o"]
    seconds, megabytes = run(*command, ours := folder / "float.tflite")
    floor, _ = run("cp", "-r", source, folder / "copy")
    if effort:
        flags = "--quantize", "int8", "--effort", effort, "--calibration", folder / "data.npz"
        seconds, megabytes = run(*command, ours := folder / "int8.tflite", *flags)
    their_seconds, their_megabytes = isolated(convert_with_tensorflow, source, int8)
    in_float, our, their = isolated(latencies, folder, ["float.tflite", ours.name, "theirs.tflite"])
    if int8:
        floor = in_float * SAMPLES / len(os.sched_getaffinity(0))
    ratios = their_seconds / seconds, their_megabytes / megabytes, their / our, floor / seconds
    return [seconds, megabytes, *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--int8", choices=["fast", "balanced", "thorough"])
    parser.add_argument("--keras", action="store_true")
    arguments = parser.parse_args()
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    floor = "XNNPACK's speed" if arguments.int8 else "`cp`'s speed"
    print(
        f"| Model | Seconds | Peak MB | Faster | Less memory | Output faster | Share of {floor} |"
    )
    print("|---" * 7 + "|")
    rows: list[list[float]] = []
    for name in [*arguments.models, "Geometric mean"]:
        if len(rows) < len(arguments.models):
            with tempfile.TemporaryDirectory() as folder:
                source = Path(folder, "model.keras" if arguments.keras else "model")
                rows.append(row := measure(name, source, arguments.int8))
        else:
            row = [statistics.geometric_mean(column) for column in zip(*rows, strict=True)]
        cells = "{:.3f} | {:.0f} | {:.0f}x | {:.0f}x | {:.2f}x | {:.0%}".format(*row)
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
