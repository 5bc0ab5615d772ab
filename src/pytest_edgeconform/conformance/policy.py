"""The one rule for changing a backend's policy."""

import math
import re
from collections.abc import Mapping
from dataclasses import fields, replace
from numbers import Real
from typing import Any

from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.checks.coverage import require_known_ops
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.errors import UsageError, unknown

FIELDS = tuple(field.name for field in fields(Policy))

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_UNITS |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_SIZES = "2500000, 2.5 MB or 64 MiB"
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_AMOUNTS = {"max_bytes", "max_peak_bytes", "max_multiply_adds", "max_ops"}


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
    for key in changes.keys() & _AMOUNTS:
        if changes[key] is not None:
            changes[key] = _amount(key, changes[key])
    return replace(backend.policy, **changes)


def _amount(key: str, given: object) -> int:
    """A budget that is written as a number, or as text with a unit."""
    if isinstance(given, str) and key.endswith("bytes"):
        return _scaled(given, _UNITS, f"a size for {key}, such as {_SIZES}")
    if isinstance(given, str):
        return _scaled(given, _MULTIPLES, f"a count for {key}, such as 1500, 300 M or 1.5 G")
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 <= float(given) < math.inf:
        raise UsageError(f"{key} is {given!r}; it must be a number, 0 or more")
    return math.floor(float(given))


def parse_bytes(text: str) -> int:
    """The bytes in a size such as ``2.5 MB``."""
    return _scaled(text, _UNITS, f"a size such as {_SIZES}")


def _scaled(text: str, units: Mapping[str, int], expected: str) -> int:
    match = re.fullmatch(r"(\d{1,30})(?:\.(\d{1,30}))?\s*([a-z]*)", text.strip().lower())
    if not match or match[3] not in units:
        raise UsageError(f"{text!r} is not {expected}")
    # In floats, 4.1 M would come to 4,099,999.
    whole, fraction, unit = match.groups("")
    return int(int(whole + fraction) * units[unit] // 10 ** len(fraction))
