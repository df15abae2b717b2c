"""This process's place in an MPI job, and what happens when it ends."""

import atexit
import os
import sys
from types import TracebackType

from tilewise import _engine


def rank() -> int:
    """From 0. Under a launcher, the first call waits for all ranks to start MPI."""
    return _engine.rank()


def ranks() -> int:
    """How many the job has."""
    return _engine.size()


def end_the_job_with_this_rank() -> None:
    """Ranks that wait for one which has failed or ended would otherwise wait for ever."""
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
