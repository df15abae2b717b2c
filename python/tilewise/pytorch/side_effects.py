"""The calls of Python's library that reach outside the interpreter, and that no guard can check."""

import datetime
import io
import logging
import os
import time
import types
from typing import Any

CLOCKS = ("time", "monotonic", "perf_counter", "process_time")
READS = {
    **{getattr(time, name + unit): "it reads the clock" for name in CLOCKS for unit in ("", "_ns")},
    datetime.datetime.now: "it reads the clock",
    open: "it opens a file",
    os.stat: "it looks at a file",
    os.urandom: "it draws random numbers in Python or NumPy",
}
# Code that starts only for a record that is shown.
LOGS = logging.Logger.callHandlers.__code__


def outside_read(function: Any, first_argument: Any) -> str | None:
    """Why a trace would freeze the call's result, if it would."""
    if _is_file_method(function, first_argument, "read"):
        return "it reads a file"
    return READS.get(function) if isinstance(function, types.BuiltinFunctionType) else None


def is_output(function: Any, first_argument: Any) -> bool:
    return function is print or _is_file_method(function, first_argument, "write")


def _is_file_method(function: Any, owner: Any, stem: str) -> bool:
    is_method = isinstance(function, types.MethodDescriptorType)
    return is_method and function.__name__.startswith(stem) and issubclass(type(owner), io.IOBase)
