"""The one rule for changing a backend's policy."""

import re
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.checks.coverage import require_known_ops
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.errors import UsageError, unknown

FIELDS = tuple(field.name for field in fields(Policy))

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_UNITS |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}


def policy_for(backend: Backend, given: Mapping[str, Any]) -> Policy:
    """The backend's policy with the ``given`` fields replaced; ``None`` lifts a limit.

    A field that could never fire on this backend's files is refused, as it would check nothing.
    """
    changes = dict(given)
    for key in changes.keys() - FIELDS:
        raise unknown("policy field", key, FIELDS)
    for key, format in (("opset", "onnx"), ("max_delegates", "pte"), ("delegate", "pte")):
        if changes.get(key) is not None and backend.format != format:
            raise UsageError(f"{key} is for .{format} files; {backend.name} runs .{backend.format}")
    for key in changes.keys() & {"banned_ops", "allowed_cpu_ops"}:
        changes[key] = (changes[key],) if isinstance(changes[key], str) else tuple(changes[key])
        require_known_ops(changes[key], backend.format)
    if isinstance(changes.get("max_bytes"), str):
        changes["max_bytes"] = parse_bytes(changes["max_bytes"])
    return replace(backend.policy, **changes)


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", text.strip().lower())
    if not match or match[2] not in _UNITS:
        raise UsageError(f"{text!r} is not a size such as 2500000, 2.5 MB or 64 MiB")
    return int(float(match[1]) * _UNITS[match[2]])
