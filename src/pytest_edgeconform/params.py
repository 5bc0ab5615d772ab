"""Named, typed choices: the parameters of a recipe and the settings of a backend."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_edgeconform.errors import UsageError, unknown

_FLAGS = {"true": True, "yes": True, "on": True, "1": True}
_FLAGS |= {"false": False, "no": False, "off": False, "0": False}


class Size(NamedTuple):
    """An image size, written ``252`` or ``252x336``, height first."""

    height: int
    width: int

    @classmethod
    def parse(cls, text: str) -> Size:
        match = re.fullmatch(r"([1-9]\d*)(?:\s*[x\u00d7]\s*([1-9]\d*))?", text.lower())
        if not match:
            raise ValueError("a size is written 252 or 252x336, height first")
        return cls(int(match[1]), int(match[2] or match[1]))

    def __str__(self) -> str:
        return str(self.height) if self.height == self.width else f"{self.height}x{self.width}"


@dataclass(frozen=True)
class Param:
    """One choice. Text is converted to the type of ``default``, or by ``parse``.

    ``parse`` may raise ``ValueError`` to refuse a value. A ``local`` choice, such as a path or a
    device's serial, differs between machines: it stays out of manifests and variant names.
    """

    name: str
    default: Any
    help: str = ""
    choices: Sequence[Any] = ()
    parse: Callable[[str], Any] | None = None
    local: bool = False

    def convert(self, given: object) -> Any:
        text = str(given).strip()
        if self.choices:
            for choice in self.choices:
                if str(choice).lower() == text.lower():
                    return choice
            raise unknown(f"value for {self.name}:", text, map(str, self.choices))
        try:
            return self._parser()(text)
        except ValueError as error:
            raise UsageError(f"{self.name}={text} is not valid: {error}") from None

    def _parser(self) -> Callable[[str], Any]:
        if self.parse:
            return self.parse
        if isinstance(self.default, bool):
            return _flag
        if isinstance(self.default, Size):
            return Size.parse
        if isinstance(self.default, tuple | list | set | dict):
            raise ValueError(f"its Param needs parse= to make a {type(self.default).__name__}")
        return str if self.default is None else type(self.default)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError("write a whole number above 0")
    return int(text)


def _flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError("write true or false")
    return _FLAGS[text.lower()]


def resolve(declared: Iterable[Param], given: Mapping[str, object], what: str) -> dict[str, Any]:
    """Every declared choice with its value. ``what`` names them in the error for a stray one."""
    params = {param.name: param for param in declared}
    values = {name: param.default for name, param in params.items()}
    for name, value in given.items():
        if name not in params:
            raise unknown(what, name, params)
        if value is not None:
            values[name] = params[name].convert(value)
    return values


def pairs(items: Iterable[str], option: str) -> dict[str, str]:
    """``KEY=VALUE`` arguments as a mapping; the last of a repeated key wins."""
    found = {}
    for item in items:
        key, equals, value = item.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"{option} takes KEY=VALUE, got {item!r}")
        found[key.strip()] = value.strip()
    return found
