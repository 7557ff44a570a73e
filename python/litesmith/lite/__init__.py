"""Stands in for `tf.lite`: write `from litesmith import lite`."""

from typing import Any

from . import experimental
from ._converter import TFLiteConverter
from ._runtime import from_runtime
from ._settings import OpsSet, Optimize, RepresentativeDataset, TargetSpec

__all__ = [
    "OpsSet",
    "Optimize",
    "RepresentativeDataset",
    "TFLiteConverter",
    "TargetSpec",
    "experimental",
]


def __getattr__(name: str) -> Any:
    return from_runtime(__name__, name, ["Interpreter"])
