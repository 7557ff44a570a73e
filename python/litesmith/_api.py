"""The functions that match the commands.

A `model` is a path, the bytes of a file, or a live object: a Keras model, a `tf.Module`, a
`tf.function`, a concrete function, a JAX function or a PyTorch module. `example_inputs` gives the
shapes and types of its inputs, if it does not know them itself.
"""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Unpack, overload

from . import _options, _samples
from ._calling import Outcome, call, scratch
from ._errors import OptionError
from ._live import with_file
from ._native import Samples
from ._options import File, flags, several
from ._results import Comparisons, Findings, Model, Statistics

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _on_model(
    command: str, model: Any, examples: Any, options: Mapping[str, Any], data: Samples | None = None
) -> Outcome:
    def attempt(path: str, own: Mapping[str, Any]) -> Outcome:
        return call([command, *flags({**own, **given}), "--", path], data)

    given = {name: value for name, value in options.items() if value is not None}
    statistics = several(given.pop("statistics", []))
    has_objects = any(isinstance(each, Statistics) for each in statistics)
    with scratch() if has_objects else nullcontext() as folder:
        # The library merges the files.
        for index, each in enumerate(statistics):
            if folder and isinstance(each, Statistics):
                statistics[index] = folder / f"statistics-{index}.json"
                each.save(statistics[index])
        given["statistics"] = statistics
        return with_file(model, examples, attempt)


@overload
def convert(
    model: Any,
    output: None = None,
    *,
    calibration: Any = None,
    example_inputs: Any = None,
    **options: Unpack[_options.Convert],
) -> Model: ...
@overload
def convert(
    model: Any,
    output: File,
    *,
    calibration: Any = None,
    example_inputs: Any = None,
    **options: Unpack[_options.Convert],
) -> Findings: ...
def convert(
    model: Any,
    output: File | None = None,
    *,
    calibration: Any = None,
    example_inputs: Any = None,
    **options: Unpack[_options.Convert],
) -> Model | Findings:
    """Optimizes a model, and quantizes it if asked.

    Returns its bytes, with a `summary`. With an `output`, writes that and returns the summary.

    `calibration` is a path; an array, or a dict of them, with a sample per row; or any iterable
    whose items are an array, a list or a dict of arrays, or a signature's name and such a dict.
    """
    _options.check(options, _options.Convert)
    if output is None and options.get("to") in ("c", "saved-model"):
        raise OptionError(f"`to={options['to']!r}` writes several files, so it needs an `output`")
    data = _samples.samples(calibration)

    def write(path: File, **defaults: str) -> Outcome:
        everything = {**defaults, **options, "output": os.fspath(path)}
        return _on_model("convert", model, example_inputs, everything, data)

    if output is not None:
        return write(output).as_a(Findings)
    with scratch() as folder:
        return write(folder / "model", to="tflite").with_bytes_of(folder / "model")


def calibrate(
    model: Any,
    calibration: Any,
    *,
    example_inputs: Any = None,
    **options: Unpack[_options.Calibrate],
) -> Statistics:
    """Measures ranges on a share of the data, for a `convert` with the same options."""
    _options.check(options, _options.Calibrate)
    data, everything = _samples.samples(calibration), {"quantize": "int8", **options}
    return Statistics(_on_model("calibrate", model, example_inputs, everything, data).json)


def inspect(
    model: Any, *, example_inputs: Any = None, **options: Unpack[_options.Inspect]
) -> Findings:
    """A model's signatures, ops, weights and arithmetic, and where a target would run each op."""
    _options.check(options, _options.Inspect)
    return _on_model("inspect", model, example_inputs, options).as_a(Findings)


def run(
    model: Any, input: Any, *, example_inputs: Any = None, **options: Unpack[_options.Run]
) -> "dict[str, NDArray[Any]]":
    """Runs a model on an array, a list or a dict of arrays, or a file of them."""
    import numpy as np

    _options.check(options, _options.Run)
    arrays = _on_model("run", model, example_inputs, options, _samples.rows(input)).arrays
    return {name: np.ndarray(shape, dtype, data) for name, (dtype, shape, data) in arrays.items()}


def compare(
    expected: Any,
    found: Any,
    *,
    data: Any = None,
    example_inputs: Any = None,
    **options: Unpack[_options.Compare],
) -> Comparisons:
    """Runs two models on `data`, or on seeded random numbers, and measures how they differ."""
    _options.check(options, _options.Compare)
    samples = _samples.samples(data)

    def against(first: str, own: Mapping[str, Any]) -> Outcome:
        # `inputs` would cut the second model too, and inputs are matched by name in any order.
        words = ["compare", *flags({**own, "inputs": None, **options}), "--", first]
        return with_file(found, example_inputs, lambda path, _: call([*words, path], samples))

    return with_file(expected, example_inputs, against).as_a(Comparisons)
