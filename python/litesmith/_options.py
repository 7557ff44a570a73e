"""Keywords, and the command's flags that they stand for. `--help` explains each."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from ._errors import OptionError, nearest
from ._results import Statistics

File: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str]
IoType: TypeAlias = Literal["float32", "int8", "uint8", "int16"]
Mode: TypeAlias = Literal[
    "none", "float16", "dynamic", "int8", "int16x8", "weight-int8", "weight-int4"
]


class Source(TypedDict, total=False):
    input_shape: Mapping[str, Sequence[int | str | None]]
    input_names: Names
    output_names: Names
    signature: Names
    tags: Names
    inputs: Names
    outputs: Names
    allow_custom_ops: bool
    define: File | Sequence[File]
    keep_composite: Names
    allow_unused_definitions: bool


class Devices(TypedDict, total=False):
    target: File | Sequence[File]
    runtime_version: str


class Images(TypedDict, total=False):
    image_resize: Literal["stretch", "crop"]
    image_mean: float | Sequence[float]
    image_scale: float | Sequence[float]
    image_std: float | Sequence[float]
    image_bgr: bool


class Calibrate(Source, Devices, Images, total=False):
    to: Literal["tflite", "c", "stablehlo", "saved-model", "ir"]
    channels_last: bool
    threads: int
    quiet: bool
    quantize: Mode
    effort: Literal["fast", "balanced", "thorough"]
    io_type: IoType
    input_type: IoType
    output_type: IoType
    input_range: Mapping[str, tuple[float, float]]
    integer_only: bool
    raw_pixels: bool
    recipe: File
    statistics: Statistics | File | Sequence[Statistics | File]


class Convert(Calibrate, total=False):
    verify: bool
    report: File
    labels: File | Mapping[str, File]
    metadata: bool
    sample_rate: int
    trace: File
    min_sqnr: float
    save_recipe: File
    save_statistics: File


class Inspect(Source, Devices, total=False):
    ops: bool


class Run(Source, total=False):
    dequantize: bool
    threads: int


class Compare(Source, Images, total=False):
    samples: int
    layers: bool
    isolate: bool
    report: File
    min_sqnr: float
    threads: int


def check(options: Mapping[str, Any], kind: type) -> None:
    known = list(kind.__annotations__)
    for name in options:
        if name not in known:
            raise OptionError(f"there is no option `{name}`{nearest(name, known)}")


def several(value: Any) -> list[Any]:
    is_one = isinstance(value, str | type) or not hasattr(value, "__iter__")
    return [value] if is_one else list(value)


def word(value: Any) -> str:
    """Enums and dtypes, TensorFlow's and NumPy's too, go by their names."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return value.__name__ if isinstance(value, type) else str(getattr(value, "name", value))


def flags(options: Mapping[str, Any], separator: str = "-") -> list[str]:
    found = []
    for name, value in options.items():
        flag = "--" + name.replace("_", separator)
        if value is True:
            found.append(flag)
        elif isinstance(value, Mapping):
            for key, numbers in value.items():
                found.append(f"{flag}={key}={','.join(map(word, several(numbers)))}")
        elif value is not None and value is not False:
            found.extend(f"{flag}={word(each)}" for each in several(value))
    return found
