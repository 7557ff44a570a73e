"""A model compiler for LiteRT.

    model = litesmith.convert(keras_model, quantize="int8", calibration=images)

`litesmith.lite` stands in for `tf.lite`.
"""

from . import _native
from ._api import calibrate, compare, convert, inspect, run
from ._errors import (
    AccuracyError,
    ConversionWarning,
    DataError,
    Error,
    ModelError,
    OptionError,
    OutputError,
    TargetError,
)
from ._live.edges import Input
from ._results import Comparisons, Findings, Model, Statistics

__version__ = _native.VERSION
__all__ = [
    "AccuracyError",
    "Comparisons",
    "ConversionWarning",
    "DataError",
    "Error",
    "Findings",
    "Input",
    "Model",
    "ModelError",
    "OptionError",
    "OutputError",
    "Statistics",
    "TargetError",
    "calibrate",
    "compare",
    "convert",
    "inspect",
    "run",
]
