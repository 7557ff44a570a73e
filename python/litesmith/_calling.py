"""One call of the native module, with its progress, warnings and errors."""

import html
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar

from . import _native
from ._errors import typed, warn
from ._results import Comparisons, Findings, Model

_Found = TypeVar("_Found", Findings, Comparisons)


class Outcome(NamedTuple):
    text: str
    json: str
    arrays: dict[str, tuple[str, list[int], bytearray]]

    def as_a(self, kind: type[_Found]) -> _Found:
        found = kind(json.loads(self.json))
        found.text = self.text
        return found

    def with_bytes_of(self, path: Path) -> Model:
        model = Model(path.read_bytes())
        model.summary, model.text = self.as_a(Findings), self.text
        return model


class _Watcher:
    """Draws progress in a notebook. The native module draws it in a terminal."""

    warn = staticmethod(warn)

    def __init__(self, quiet: bool) -> None:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        self._draws = hasattr(shell, "kernel") and not quiet
        self._place: Any = None

    def advance(self, stage: str, share: float | None) -> None:
        value = "" if share is None else f' value="{share:.3f}"'
        self._show(f"<progress{value}></progress> {html.escape(stage)}")

    def close(self) -> None:
        if self._place:
            self._show("")

    def _show(self, markup: str) -> None:
        if self._draws:
            from IPython.display import HTML, display

            if self._place:
                self._place.update(HTML(markup))
            else:
                self._place = display(HTML(markup), display_id=True)


def call(words: list[str], samples: _native.Samples | None = None) -> Outcome:
    watcher = _Watcher("--quiet" in words)
    try:
        with typed():
            return Outcome(*_native.call(words, samples, watcher))
    finally:
        watcher.close()


@contextmanager
def scratch() -> Iterator[Path]:
    with TemporaryDirectory(prefix="litesmith-") as folder:
        yield Path(folder)
