"""The three figures of a cost, and how they are printed."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

#: Each figure's field in a ``Cost``, with its name in messages.
FIGURES = {"multiply_adds": "multiply-adds", "peak_bytes": "peak live bytes", "ops": "ops"}


class Unknown(Exception):
    """A figure cannot be counted. The message says why."""


@dataclass(frozen=True)
class Cost:
    """What one call costs. A figure that cannot be counted is ``None``, and never zero."""

    #: In matrix products, convolutions, attention and recurrent layers. Elementwise work is free.
    multiply_adds: int | None
    #: The most bytes of inputs, outputs, state and intermediate results that are needed at once,
    #: when the ops run in the order given. Weights are left out.
    peak_bytes: int | None
    #: The ops in the graph, with those of each subgraph and payload counted once.
    ops: int | None
    #: For each figure that is ``None``, the reason.
    unknown: Mapping[str, str] = field(default_factory=dict)
    #: The op with the most multiply-adds, with its place and its count; empty if there is none.
    dearest: str = field(default="", compare=False)

    def shown(self, figure: str) -> str:
        """One figure as text: ``1,024``, or ``unknown``."""
        value = getattr(self, figure)
        return "unknown" if value is None else f"{value:,}"

    def reasons(self) -> Iterator[str]:
        """One sentence for each reason why figures are unknown."""
        for reason in dict.fromkeys(self.unknown.values()):
            names = (FIGURES[figure] for figure, why in self.unknown.items() if why == reason)
            yield f"{' and '.join(names)} cannot be counted: {reason}"

    def changes(self, new: Cost) -> Iterator[str]:
        """One line for each figure that is different in ``new``."""
        for figure, name in FIGURES.items():
            before, after = getattr(self, figure), getattr(new, figure)
            if before != after:
                share = f" ({after / before - 1:+.1%})" if before and after is not None else ""
                yield f"{name}: {self.shown(figure)} -> {new.shown(figure)}{share}"

    def as_json(self) -> dict[str, Any]:
        """The fields as JSON values, from which ``Cost(**fields)`` makes the cost again."""
        return asdict(self)

    def __str__(self) -> str:
        return ", ".join(f"{self.shown(figure)} {name}" for figure, name in FIGURES.items())
