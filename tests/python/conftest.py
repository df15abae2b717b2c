import warnings

import pytest

import tilewise as tw


@pytest.fixture(autouse=True)
def notices_are_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error", tw.Notice)
        yield
