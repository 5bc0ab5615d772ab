"""What our judge, and other projects' comparisons, say of one file."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import torch

from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.conformance.judge import Judge
from pytest_edgeconform.conformance.scenario import Scenario, Step
from pytest_edgeconform.formats.reader import read

OURS = "edgeconform"


def _assert_close(ours: np.ndarray, theirs: np.ndarray, atol: float, rtol: float) -> bool:
    try:
        torch.testing.assert_close(ours, theirs, atol=atol, rtol=rtol)
    except AssertionError:
        return False
    return True


def _polygraphy(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Polygraphy's default: an entry fails if it is past 1e-5 both absolutely and relatively."""
    return bool((np.abs(ours - theirs) <= 1e-5 * np.maximum(1, np.abs(theirs))).all())


#: Each says whether an output passes. ExecuTorch has two pairs of tolerances: the default of its
#: test harness, and that of its backend test suite.
OTHERS: dict[str, Callable[[np.ndarray, np.ndarray], bool]] = {
    "`assert_close`, harness": partial(_assert_close, atol=1e-3, rtol=1e-3),
    "`assert_close`, suite": partial(_assert_close, atol=1e-1, rtol=4e-2),
    "Polygraphy": _polygraphy,
}


def judge(
    path: Path, backend: Backend, samples: Sequence[np.ndarray], expected: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], dict[str, bool]]:
    """The file's output on each sample, and for each comparison whether it fails the file."""
    with closing(Artifact(read(path), backend, backend.settings(), backend.policy)) as artifact:
        method = artifact.graph().name
        scenarios = {
            str(number): Scenario([Step(method, [sample], ["y"], {"y": right})], "the model")
            for number, (sample, right) in enumerate(zip(samples, expected, strict=True))
        }
        ours = Judge(artifact, scenarios)
        results = [ours.numbers("golden", name) for name in scenarios]
        outputs = [ours.outputs(name)[0]["y"] for name in scenarios]
    # NaN fails before anything is measured.
    errors = [[m.passed for m in r.measurements if m.metric == "error"] for r in results]
    fails = {
        OURS: not all(result.passed for result in results),
        "`error` alone": any(passed != [True] for passed in errors),
    }
    for name, passes in OTHERS.items():
        fails[name] = not all(map(passes, outputs, expected, strict=False))
    return outputs, fails
