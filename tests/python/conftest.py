"""Fixtures that run the real `drover`. The helpers are in `harness.py`."""

import pytest

from harness import Home


@pytest.fixture
def home(tmp_path):
    """A scratch home. Whatever it serves is stopped after the test."""
    with Home(tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def module_home(tmp_path_factory):
    """The same, for a service that a whole module shares."""
    with Home(tmp_path_factory.mktemp("home")) as made:
        yield made
