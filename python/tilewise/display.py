"""Progress and warnings for a terminal, a notebook or a log."""

import json
import re
import shutil
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from tilewise import _engine
from tilewise.results import figures_of

LOG_SECONDS = 10


class Notice(UserWarning):
    """A warning from Tilewise that does not stop the run."""


def notify(text: str) -> None:
    """The warning points at the user's code that called Tilewise, or called it through PyTorch."""
    packages = (sys.modules.get(name) for name in ("tilewise", "torch"))
    folders = tuple(str(Path(one.__file__ or "").parent) for one in packages if one)
    warnings.warn(_without_line_numbers(text), Notice, skip_file_prefixes=folders, stacklevel=2)


def _without_line_numbers(text: str) -> str:
    """Drops line numbers, which refer to a generated experiment that the user never sees."""
    return re.sub(r"\bexperiment(:\d+)*: ", "", text)


class Display:
    def __init__(self, shows_lines: bool = True, shows_fractions: bool = True) -> None:
        self.shows_lines, self.shows_fractions = shows_lines, shows_fractions
        self.in_notebook = "ipykernel" in sys.modules
        self.has_bars = self.in_notebook or _engine.output_is_terminal()
        self.bar: Any = None
        self.logged = time.monotonic()

    def line(self, text: str) -> None:
        self.close()
        if self.shows_lines:
            print(text, flush=True)

    def progress(self, at: _engine.Progress) -> None:
        title = f"epoch {at.epoch}/{at.epochs}"
        status = f"loss {at.loss:.4g}, {at.samples_per_second:.4g} samples/s"
        if not self.has_bars:
            self._log(f"{title}, step {at.step}/{at.steps}: {status}")
            return
        self._open_bar(desc=title, total=at.steps, initial=at.step, unit="step", postfix=status)
        self.bar.set_postfix_str(status, refresh=False)
        self.bar.update(at.step - self.bar.n)

    def fraction(self, title: str, done: float) -> None:
        if not self.shows_fractions:
            return
        if not self.has_bars:
            self._log(f"{title} {done:.0%}")
            return
        self._open_bar(desc=title, total=1, bar_format="{l_bar}{bar}| {elapsed}<{remaining}")
        self.bar.update(done - self.bar.n)

    def _log(self, text: str) -> None:
        if time.monotonic() - self.logged > LOG_SECONDS:
            self.logged = time.monotonic()
            self.line(text)

    def _open_bar(self, **settings: Any) -> None:
        if self.bar is None:
            from tqdm.auto import tqdm  # Imported late: in a notebook, finding widgets is slow.

            # The terminal that an MPI launcher provides reports no size.
            columns, rows = shutil.get_terminal_size()
            size: dict[str, Any] = {} if self.in_notebook else {"ncols": columns, "nrows": rows}
            self.bar = tqdm(leave=False, file=sys.stdout, **settings, **size)

    def end_of_pass(self, text: str) -> None:
        found = json.loads(text)
        figures = "  ".join(f"{name} {value:.4g}" for name, value in figures_of(found).items())
        self.line(f"epoch {found['epoch'] + 1} {found['mode']:<10}  {figures}")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None


def showing_progress(is_shown: bool, shows_fractions: bool = True) -> closing[Display]:
    """Under a launcher, only rank 0 shows anything."""
    is_shown = is_shown and not (_engine.has_launcher() and _engine.rank() > 0)
    return closing(Display(is_shown, is_shown and shows_fractions))


@contextmanager
def listening(shows_progress: bool = False) -> Iterator[_engine.Listener]:
    """Yields the listener for one call into the engine. Notices become Python warnings."""
    listener, display = _engine.Listener(), Display()
    listener.notice = notify
    if shows_progress:
        listener.line = display.line
        listener.progress = display.progress
        listener.end_of_pass = display.end_of_pass
    try:
        yield listener
    except _engine.InputError as error:
        error.args = (_without_line_numbers(str(error)),)
        raise
    finally:
        display.close()
