"""How much error fp16 must leave in a program's outputs, and which layers add the rest."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.export import ExportedProgram

from pytest_edgeconform.backends.origins import origin_of
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from pytest_edgeconform.diagnosis.fp16.simulation import Cause, Rounding, Simulation

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

FLOOR, LAYERS = "cause.fp16-floor", "cause.fp16-layers"
LIMIT = DEFAULT_ERROR["fp16"] or 0.0
_SHOWN = 5
_variance = attrgetter("variance")


class Ranking:
    """A program's rounding in fp16 on one sample. Each figure is simulated when it is first read.

    ``paths`` renames the modules that the nodes came from, where a wrapper was exported.
    """

    def __init__(
        self,
        program: ExportedProgram,
        inputs: Sequence[Array | Tensor],
        paths: Mapping[str, str] | None = None,
    ) -> None:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            self._program = program.run_decompositions()
        self._inputs, self._paths = inputs, paths or {}
        with torch.no_grad():
            self._exact = Simulation(self._program, rounds=False).outputs(inputs)

    @cached_property
    def floor(self) -> float:
        """The error with values stored in fp16 and sums that are exact. No split gets below it."""
        with torch.no_grad():
            outputs = Simulation(self._program, exact_sums=True).outputs(self._inputs)
        return _largest(self._errors(outputs))

    @property
    def error(self) -> float:
        """The error with running sums in fp16 too, if nothing were to overflow."""
        return self._weighed[0]

    @property
    def roundings(self) -> list[Rounding]:
        """Each place that rounds, in the order in which they run, with the variance it adds."""
        return self._weighed[1]

    @cached_property
    def _weighed(self) -> tuple[float, list[Rounding]]:
        """One backward pass tells how much every later layer magnifies each rounding.

        It starts from the errors themselves, so that the entries that are furthest off count most.
        Their signs are random, which makes the sum over the entries one of variances.
        """
        simulation, random = Simulation(self._program), torch.Generator().manual_seed(0)
        with torch.inference_mode(False), torch.enable_grad():
            outputs = simulation.outputs(self._inputs)
            errors = self._errors(outputs)
            probe = sum(
                (ours * error * torch.randn(error.shape, generator=random).sign()).sum()
                / _scale(exact)
                for ours, error, exact in zip(outputs, errors, self._exact, strict=True)
            )
            if isinstance(probe, Tensor) and probe.requires_grad:
                torch.autograd.grad(probe, simulation.anchor)
        return _largest(errors), simulation.roundings

    def _errors(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return [
            ((ours.detach() - exact) / _scale(exact)).nan_to_num(0, 0, 0)
            for ours, exact in zip(outputs, self._exact, strict=True)
        ]

    def module_of(self, rounding: Rounding) -> str:
        """The path of the module in which it happens, which is empty for the top one."""
        module = origin_of(rounding.node).module
        return self._paths.get(module, module)

    def share(self, some: Iterable[Rounding]) -> float:
        """How much of the error's variance these roundings add together."""
        total = sum(rounding.variance for rounding in self.roundings)
        return sum(rounding.variance for rounding in some) / total if total else 0.0

    def layers(self) -> list[tuple[str, float, Rounding]]:
        """Each module, with its share of the variance and its largest rounding. Largest first."""
        found = defaultdict[str, list[Rounding]](list)
        for rounding in filter(_variance, self.roundings):
            found[self.module_of(rounding)].append(rounding)
        layers = [(path, self.share(own), max(own, key=_variance)) for path, own in found.items()]
        return sorted(layers, key=lambda layer: -layer[1])

    def findings(self) -> Iterator[Finding]:
        """The floor and the ranking, for the message of a failed comparison."""
        reach = "above" if self.floor > LIMIT else "under"
        yield Finding(
            Kind.CAUSE,
            FLOOR,
            f"fp16's floor is about {self.floor:.2g}, {reach} the default limit: that is the "
            "model's simulated error with values stored in fp16, exact sums and no overflow",
        )
        if not (layers := self.layers()[:_SHOWN]):
            return
        lines = [
            f"with running sums in fp16 too it is about {self.error:.2g}; "
            "the layers that add most of its variance:",
            *(
                f"  {path or 'the top module'}: {share:.0%}, mostly by {rounding}"
                for path, share, rounding in layers
                if share >= 0.005
            ),
        ]
        finding = Finding(Kind.CAUSE, LAYERS, "\n".join(lines))
        worst = layers[0][2]
        if worst.cause is Cause.SUMS and self.error > LIMIT / 2 and self.floor <= LIMIT:
            remedy = "split the sums of these layers; edgeconform port finds which, and how finely"
            finding = Finding(Kind.CAUSE, LAYERS, finding.message, remedy)
        yield finding


def _scale(exact: Tensor) -> float:
    return _largest([exact.nan_to_num(0, 0, 0)]) or math.inf


def _largest(tensors: Sequence[Tensor]) -> float:
    return max((float(tensor.abs().max()) for tensor in tensors if tensor.numel()), default=0.0)
