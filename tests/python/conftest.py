import os
import warnings

import pytest
from driver import ROOT

import tilewise as tw


@pytest.fixture(autouse=True)
def notices_are_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error", tw.Notice)
        yield


@pytest.fixture(autouse=True)
def scripts_find_the_models(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}/tests/support:{os.environ['PYTHONPATH']}")
