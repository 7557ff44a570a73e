"""What the functions return. Each prints as the command's text."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import _native
from ._errors import typed


class _Printed:
    text: str

    def __repr__(self) -> str:
        return self.text

    __str__ = __repr__

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython would rather print the dictionary or the list."""
        printer.text(self.text)


class Findings(_Printed, dict[str, Any]):
    """A conversion's summary, or an inspection."""


class Comparisons(_Printed, list[dict[str, Any]]):
    """An entry for each signature."""


class Model(_Printed, bytes):
    """The bytes of a converted model."""

    summary: Findings

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self)


@dataclass(frozen=True)
class Statistics:
    """The ranges that some samples gave. `a + b` holds those of both, exactly."""

    json: str = field(repr=False)

    def __add__(self, other: "Statistics") -> "Statistics":
        with typed():
            return Statistics(_native.merge_statistics(self.json, other.json))

    def __radd__(self, zero: int) -> "Statistics":
        """`sum` starts from 0."""
        return self if zero == 0 else NotImplemented

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `statistics=` and `--statistics` read."""
        Path(path).write_text(self.json, encoding="utf-8")
