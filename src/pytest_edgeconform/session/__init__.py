"""One pytest run: its options, its cases and its results."""

from contextvars import ContextVar
from typing import Any

import pytest

#: What a test has sent, and the attribute of its report that then holds it.
SENT: pytest.StashKey[dict[str, Any]] = pytest.StashKey()
ATTRIBUTE = "edgeconform"
#: The fixture that makes a test one of ours, and is parametrised with its cases.
CASE = "edge_case"
#: The test that is running, for an assertion to take its options from and report through.
RUNNING: ContextVar[pytest.Item | None] = ContextVar("running", default=None)
