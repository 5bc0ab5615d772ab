"""What a front end hands to the judge: runs with their right outputs, and the user's terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_edgeconform.backends.artifact import Artifact
    from pytest_edgeconform.checks.compare import Outputs
    from pytest_edgeconform.checks.tolerance import Tolerance
    from pytest_edgeconform.formats.graph import Array


@dataclass(frozen=True, eq=False)
class Step:
    """One call of a method: its inputs in call order, and the outputs that it must give."""

    method: str
    inputs: Sequence[Array]
    #: A name for each of the method's outputs, in the file's order.
    outputs: Sequence[str]
    #: The right values, under those names.
    expected: Outputs


@dataclass(frozen=True, eq=False)
class Scenario:
    """Steps that run in this order on one loaded file."""

    steps: Sequence[Step]
    #: Where the expected outputs come from, for messages: ``the golden``, ``upstream``.
    against: str
    #: Where the reference is a model: what it gives for other inputs of the same method.
    model: Callable[[Sequence[Array]], Outputs] | None = None


@dataclass(frozen=True)
class Terms:
    """What the user has declared about the comparison. Outputs are named as in the steps."""

    tolerances: Sequence[Tolerance] = ()
    #: Outputs that may hold NaN or Inf where their reference does.
    nonfinite: Sequence[str] = ()
    #: Outputs that a step may leave without an expected value.
    uncompared: Sequence[str] = ()
    #: What sets the default limits in place of the run's precision, such as ``quantized``.
    basis: str = ""


@dataclass(frozen=True)
class Mismatch:
    """A step whose outputs differ, with those outputs and what gave them, for a diagnosis."""

    artifact: Artifact
    step: Step
    obtained: Outputs
