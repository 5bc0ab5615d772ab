"""Names and numbers as every report writes them."""

from collections.abc import Iterable

from pytest_edgeconform.checks.findings import Measurement


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def some(names: Iterable[str], most: int) -> str:
    """The first few of the distinct names."""
    distinct = list(dict.fromkeys(filter(None, names)))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + more


def number(value: float, digits: int = 3) -> str:
    if 0 < abs(value) < 0.01:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{mantissa.rstrip('0').rstrip('.')}e{exponent}"
    return f"{value:.{digits}g}"


def value_of(measured: Measurement) -> str:
    """With enough digits that it is not rounded onto its limit, past it, or up to a perfect 1."""
    value = measured.value
    if value is None:
        return "not finite"
    marks = [mark for mark in (measured.limit, 1.0) if mark is not None and mark != value]
    for digits in range(3, 17):
        rounded = float(number(value, digits))
        if all((rounded - mark) * (value - mark) > 0 for mark in marks):
            return number(value, digits)
    return repr(value)


def limit_of(measured: Measurement) -> str:
    if measured.limit is None:
        return "no limit"
    return f"{'min' if measured.higher_is_better else 'max'} {number(measured.limit, 8)}"


def against_limit(measured: Measurement) -> str:
    return f"{measured.metric} {value_of(measured)} ({limit_of(measured)})"
