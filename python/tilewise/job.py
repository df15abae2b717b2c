"""This process's rank in an MPI job, and its exit and exception hooks."""

import atexit
import os
import sys
from types import TracebackType

from tilewise import _engine


def rank() -> int:
    """This process's rank, from 0. Under a launcher, the first call waits for all to start MPI."""
    return _engine.rank()


def ranks() -> int:
    """The number of ranks in the job (the world size)."""
    return _engine.size()


def end_the_job_with_this_rank() -> None:
    """Installs hooks so that other ranks do not hang when this rank fails or exits."""
    show, process = sys.excepthook, os.getpid()

    def on_failure(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        def report() -> None:
            show(kind, error, trace)
            sys.stdout.flush()
            sys.stderr.flush()

        if os.getpid() == process:
            _engine.abandon(report)
        else:
            report()

    def on_exit() -> None:
        if os.getpid() == process:
            sys.stdout.flush()
            _engine.leave()

    sys.excepthook = on_failure
    atexit.register(on_exit)
