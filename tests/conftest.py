import os
import signal
from collections import Counter

import pytest

# A shell's background jobs ignore Ctrl-C, and would hand that on to the programs under test.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Unbuffered, `print` writes a line in pieces, which mpirun mixes with those of other ranks.
os.environ.pop("PYTHONUNBUFFERED", None)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def with_own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TILEWISE_CACHE", str(tmp_path_factory.getbasetemp()))


@pytest.fixture
def emulated(monkeypatch, tmp_path):
    """Sets the emulator's variables. The result gives what it has counted since the last call."""
    from gpus import EMULATOR

    if not EMULATOR.exists():
        pytest.skip("the build has no emulated GPU")
    monkeypatch.setenv("LD_PRELOAD", str(EMULATOR))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    path = tmp_path / "counts"
    monkeypatch.setenv("TILEWISE_EMULATED_COUNTS", str(path))

    def take_counts():
        counts = Counter()
        for name, times in map(str.split, path.read_text().splitlines()):
            counts[name] += int(times)
        path.unlink()
        return counts

    return take_counts
