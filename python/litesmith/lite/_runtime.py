"""Scripts go on to run what they have converted. That is LiteRT's job, if it is installed."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

_INTERPRETERS = ["ai_edge_litert.interpreter", "tensorflow.lite.python.interpreter"]


def from_runtime(module: str, name: str, offered: list[str]) -> Any:
    if name not in offered:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    for interpreter in _INTERPRETERS:
        if find_spec(interpreter.split(".")[0]):
            return getattr(import_module(interpreter), name)
    raise ImportError(f"`{name}` is part of the runtime: pip install ai-edge-litert")
