import os
import signal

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
