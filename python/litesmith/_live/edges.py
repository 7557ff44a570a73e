"""The names, shapes and types of a live model's inputs and outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from .._errors import OptionError

Export: TypeAlias = tuple[Path, Mapping[str, Any]]


class Functions(NamedTuple):
    """TensorFlow's concrete functions, and the object that holds any tables and files they use."""

    by_signature: Mapping[str, Any]
    owner: Any


@dataclass(frozen=True)
class Input:
    """Stands for an array in `example_inputs`. A size of None stays open."""

    shape: Sequence[int | None]
    dtype: str = "float32"


class Spec(NamedTuple):
    name: str | None
    shape: tuple[int | None, ...]
    dtype: str


def spec(example: Any, name: str | None = None) -> Spec:
    """Of an array, a tensor or a description of one. A size of None is open."""
    if not hasattr(example, "shape"):
        raise OptionError(f"an example input is a {type(example).__name__}, which has no shape")
    dtype = str(getattr(example.dtype, "name", example.dtype)).removeprefix("torch.")
    # NumPy makes float64 unless it is told not to, and LiteRT has none.
    return Spec(name, tuple(example.shape), "float32" if dtype == "float64" else dtype)


def specs(examples: Any) -> list[Spec]:
    """One for each positional argument. A dict's keys name them."""
    if examples is None:
        raise OptionError(
            "the model does not say what its inputs are; pass `example_inputs`, an array for each"
        )
    if isinstance(examples, Mapping):
        return [spec(example, name) for name, example in examples.items()]
    return [spec(each) for each in ([examples] if hasattr(examples, "shape") else examples)]


def names(inputs: Sequence[Spec]) -> list[str]:
    return [each.name or f"args_{index}" for index, each in enumerate(inputs)]


def named(outputs: Any) -> dict[str, Any]:
    """A flat dict keeps its keys, and any other outputs are numbered. Dicts go by sorted key."""
    leaves = flattened(outputs)
    keys = sorted(outputs) if isinstance(outputs, Mapping) else []
    if len(keys) != len(leaves):
        keys = [f"output_{index}" for index in range(len(leaves))]
    return dict(zip(map(str, keys), leaves, strict=True))


def flattened(tree: Any) -> list[Any]:
    if isinstance(tree, Mapping):
        tree = [tree[key] for key in sorted(tree)]
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in flattened(branch)]
    return [] if tree is None else [tree]
