"""One exception for each thing that can be to blame."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from . import _native


class Error(Exception):
    """litesmith refused. The message names the place, the cause and a remedy."""


class OptionError(Error, ValueError):
    """The options are wrong, or contradict each other."""


class ModelError(Error):
    """The model cannot be read, or has something that litesmith does not know."""


class TargetError(Error):
    """The target cannot run the model."""


class DataError(Error, ValueError):
    """The samples do not suit the model."""


class AccuracyError(Error):
    """The result falls short of `min_sqnr`, or fails `verify`."""


class OutputError(Error, OSError):
    """A file cannot be written."""


class ConversionWarning(UserWarning):
    """The conversion went on, but its result may not be what was meant."""


_BY_FAULT: dict[str | None, type[Error]] = {
    "options": OptionError,
    "model": ModelError,
    "target": TargetError,
    "data": DataError,
    "accuracy": AccuracyError,
    "output": OutputError,
}


@contextmanager
def typed() -> Iterator[None]:
    try:
        yield
    except _native.Refusal as refusal:
        fault, message = refusal.args
        raise _BY_FAULT.get(fault, Error)(message) from None


def warn(text: str) -> None:
    """Points at the first line outside this package."""
    level = 1
    while sys._getframe(level).f_globals.get("__name__", "").split(".")[0] == __package__:
        level += 1
    warnings.warn(text, ConversionWarning, stacklevel=level + 1)


def nearest(name: str, known: list[str]) -> str:
    """A hint to put after a complaint about `name`."""
    import difflib

    return "".join(
        f"; did you mean `{near}`?" for near in difflib.get_close_matches(name, known, 1)
    )
