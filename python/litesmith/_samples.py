"""Users' data, in any of the forms that frameworks give it, as the native module takes it."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ._errors import DataError, typed
from ._native import Samples

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._native import _Array, _Batch


def as_numpy(value: Any) -> "NDArray[Any]":
    """Shares the memory of a row-major array or tensor."""
    # The command, which starts from this package too, has no use for NumPy.
    import numpy as np

    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    array = np.asarray(value, order="C")
    if array.dtype.kind == "O" and all(isinstance(each, bytes) for each in array.flat):
        return array.astype(bytes)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _array(value: Any) -> "_Array":
    array = as_numpy(value)
    if array.dtype.kind == "O":
        raise DataError(f"a sample is a {type(value).__name__}, not an array of numbers or strings")
    return array.dtype.str, array.shape, array.reshape(-1).view("uint8")


def _batch(item: Any) -> "_Batch":
    signature = None
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str):
        signature, item = item
    if isinstance(item, Mapping):
        return signature, [str(name) for name in item], [_array(each) for each in item.values()]
    arrays = item if isinstance(item, list | tuple) else [item]
    return signature, [], [_array(each) for each in arrays]


def rows(data: Any) -> Samples:
    """A file, or an array for each input."""
    with typed():
        is_path = isinstance(data, str | os.PathLike)
        return Samples.path(data) if is_path else Samples.rows(_batch(data))


def samples(data: Any) -> Samples | None:
    """As `rows`, or any iterable of calls' inputs, or a function that returns one."""
    if data is None:
        return None
    if isinstance(data, str | os.PathLike | Mapping) or hasattr(data, "__array__"):
        return rows(data)
    with typed():
        if isinstance(data, list | tuple):
            return Samples.calls([_batch(item) for item in data])
        return Samples.stream(_batch(item) for item in (data() if callable(data) else data))
