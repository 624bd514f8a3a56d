import pytest

from .bench import Bench


@pytest.fixture
def bench():
    with Bench() as bench:
        yield bench
