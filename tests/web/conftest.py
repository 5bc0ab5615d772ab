import pytest

from pytest_edgeconform.backends.web import chromium
from tests.gate.fixtures import edgeconform, repo

__all__ = ["edgeconform", "repo"]


@pytest.fixture(scope="package", autouse=True)
def _one_browser():
    """One browser serves all of these tests, as it serves a user's whole run."""
    yield
    chromium.close_all()
