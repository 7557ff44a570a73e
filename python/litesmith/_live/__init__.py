"""Turns a model in memory into a file, through the framework that made it.

A framework is imported only once an object of its own has been seen.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .._calling import scratch
from .._errors import Error, ModelError
from .edges import Export, Functions

__all__ = ["Functions", "with_file"]

_Result = TypeVar("_Result")


def with_file(
    model: Any, examples: Any, action: Callable[[str, Mapping[str, Any]], _Result]
) -> _Result:
    """`action` gets a path, and the options that give the model its own names and order."""
    if isinstance(model, str | os.PathLike):
        return action(os.fsdecode(model), {})
    with scratch() as folder:
        for path, options in _exports(model, examples, folder):
            try:
                return action(str(path), options)
            except ModelError as error:
                refusal = ModelError(str(error).replace(str(path), "the model"))
        raise refusal


def _is_from(model: Any, package: str) -> bool:
    return any(kind.__module__.split(".")[0] == package for kind in type(model).__mro__)


def _exports(model: Any, examples: Any, folder: Path) -> Iterator[Export]:
    """The quickest way first. The next is taken only if litesmith cannot read that."""
    try:
        if isinstance(model, bytes | bytearray | memoryview):
            (folder / "model").write_bytes(model)
            yield folder / "model", {}
        elif _is_from(model, "keras") or _is_from(model, "tf_keras"):
            from . import from_keras

            yield from from_keras.exports(model, examples, folder)
        elif _is_from(model, "torch"):
            from . import from_torch

            yield from_torch.export(model, examples, folder)
        elif isinstance(model, Functions) or _is_from(_first(model), "tensorflow"):
            from . import from_tensorflow

            yield from_tensorflow.export(model, examples, folder)
        elif "jax" in sys.modules and (callable(model) or _is_from(model, "jax")):
            from . import from_jax

            yield from_jax.export(model, examples, folder)
        else:
            raise ModelError(f"a {type(model).__name__} is not a model that litesmith takes")
    except Error:
        raise
    except Exception as cause:
        raise ModelError(f"the model's own framework cannot export it: {cause}") from cause


def _first(model: Any) -> Any:
    """TensorFlow's functions may come as a dict of signatures."""
    return next(iter(model.values()), None) if isinstance(model, Mapping) else model
