"""Stands in for `tf.lite.experimental`."""

from typing import Any

from .._api import inspect
from .._errors import OptionError
from ._debugger import QuantizationDebugger, QuantizationDebugOptions
from ._runtime import from_runtime

__all__ = ["Analyzer", "QuantizationDebugOptions", "QuantizationDebugger"]


class Analyzer:
    @staticmethod
    def analyze(
        model_path: str | None = None,
        model_content: bytes | None = None,
        gpu_compatibility: bool = False,
    ) -> None:
        """Prints a model's edges and ops, and where each op runs."""
        if not (model_path or model_content):
            raise OptionError("give a `model_path` or a `model_content`")
        devices = ["gpu", "cpu"] if gpu_compatibility else ["cpu"]
        model = model_path or model_content
        print(inspect(model, target=devices, ops=True, allow_custom_ops=True))


def __getattr__(name: str) -> Any:
    return from_runtime(__name__, name, ["OpResolverType", "load_delegate"])
