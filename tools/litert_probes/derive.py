"""From what a runtime did with the probes, to the rules that it does not have."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats import tflite
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.litert import accelerator
from pytest_edgeconform.profiles.litert.rules import case
from tools.litert_probes.catalogue import OK, REFUSED, WRONG, Probe
from tools.litert_probes.program import build

_PREDICTS = {Kind.REFUSED: REFUSED, Kind.FALLBACK: REFUSED, Kind.WRONG: WRONG}

#: A case that is refuted this many times for each fault that it explains does so by chance.
#: It is dropped, so that the fault is reported as one that needs a rule.
_CHANCE = 20

#: For each node of a probe, what any version gets wrong about it.
type Suspicions = Sequence[Sequence[Finding]]


def models(probes: Iterable[Probe]) -> Iterator[tuple[Probe, Model]]:
    """Each model can be read until the next one is asked for."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "probe.tflite")
        for probe in probes:
            path.write_bytes(build(probe.program).content)
            yield probe, tflite.read(path)


def suspicions(probe: Probe, model: Model, edition: Edition) -> Suspicions:
    return [list(found) for found in accelerator.suspicions(model, edition, probe.precision)]


def prediction(findings: Iterable[Finding]) -> str:
    predicted = {_PREDICTS.get(finding.kind, "unjudged") for finding in findings}
    return next((one for one in (REFUSED, WRONG, "unjudged") if one in predicted), OK)


def absent(suspected: Mapping[Probe, Suspicions], verdicts: Mapping[Probe, str]) -> frozenset[str]:
    """The cases that some probe refutes, and that no fault needs as its explanation.

    So a case that no probe has is kept, and so is one that a version fixes only in part.
    """
    claims = {
        probe: {(case(f), _PREDICTS[f.kind]) for node in nodes for f in node if f.kind in _PREDICTS}
        for probe, nodes in suspected.items()
    }
    refuted = Counter(
        name
        for probe, claimed in claims.items()
        for name, predicted in claimed
        # A probe that is refused shows nothing about the numbers.
        if verdicts[probe] not in (predicted, REFUSED)
    )
    needed: Counter[str] = Counter()
    for probe, claimed in claims.items():
        if verdicts[probe] != OK:
            fitting = {name for name, predicted in claimed if predicted == verdicts[probe]}
            if (explanations := fitting or {name for name, _ in claimed}) <= refuted.keys():
                needed.update(explanations)
    return frozenset(name for name, count in refuted.items() if count > _CHANCE * needed[name])
