import pytest

from pytest_edgeconform.session import RUNNING
from tests.gate.fixtures import edgeconform, repo
from tests.plugin.project import project

__all__ = ["edgeconform", "project", "repo"]


@pytest.fixture(autouse=True)
def _unreported():
    """Keeps assertions that are meant to fail out of this run's own summary."""
    token = RUNNING.set(None)
    yield
    RUNNING.reset(token)
