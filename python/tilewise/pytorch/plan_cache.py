"""Keeps the planner's choices on disk. Its search compiles a module many times."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tilewise import _engine
from tilewise.display import notify

MOST_FILES = 1000


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _folder() -> Path:
    usual = Path(os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tilewise")
    return Path(os.getenv("TILEWISE_CACHE") or usual, "plans")


def cached(question: Any, search: Callable[[], Any]) -> Any:
    """What `search` gives, or gave an earlier process with the same engine. Both are JSON.

    A file has a checksum of its question and its answer. One that does not match is replaced.
    """
    library = os.stat(_engine.library_path())
    engine = library.st_size, library.st_mtime_ns, torch.backends.cpu.get_cpu_capability()
    key = _digest([engine, question])
    path = _folder() / key
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        answer, checksum = json.loads(path.read_bytes())
        if checksum == _digest([key, answer]):
            return answer
    answer = search()
    try:
        _keep(path, json.dumps([answer, _digest([key, answer])]))
    except OSError as error:
        notify(f"cannot keep plans in '{path.parent}': {error.strerror}. Set TILEWISE_CACHE.")
    return answer


def _keep(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as own:
        draft = Path(own, "plan")
        draft.write_text(text)
        draft.replace(path)
    # Another job may be pruning too.
    with contextlib.suppress(FileNotFoundError):
        plans = sorted(path.parent.glob("[0-9a-f]" * len(path.name)), key=os.path.getmtime)
        for old in plans[:-MOST_FILES]:
            old.unlink()
