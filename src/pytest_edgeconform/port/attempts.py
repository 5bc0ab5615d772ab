"""One list of rewrites, built and judged."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from pytest_edgeconform.checks.findings import Finding, Kind, Refused, Result, grouped
from pytest_edgeconform.conformance.known import account, worst_error
from pytest_edgeconform.diagnosis.attempts import gist
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.forked import LoweringFailed
from pytest_edgeconform.recipes.steps import Blocked
from pytest_edgeconform.rewrites import Rewrite, RewriteError


@dataclass(frozen=True)
class Check:
    """One of a suite's tests, on one case. The parts that the case is not about are empty."""

    name: str
    program: str
    sample: str
    precision: str
    rewrite: str
    run: Callable[[], Sequence[Result]]


#: Lists the checks of a build. The suite owns them, so a front end hands them in.
type Checks = Callable[[Build], Iterable[Check]]


@dataclass
class Attempt:
    """What the checks say of a build. They stop soon after the first that fails."""

    build: Build
    results: list[Result] = field(default_factory=list)
    #: Each failed result, with the check that gave it.
    failures: list[tuple[Check, Result]] = field(default_factory=list)

    @property
    def rewrites(self) -> Sequence[Rewrite]:
        return self.build.variant.rewrites

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def faults(self) -> list[Finding]:
        found = (finding for _, result in self.failures for finding in result.findings)
        return grouped(finding for finding in found if finding.kind is not Kind.CAUSE)

    def gains_on(self, other: Attempt) -> bool:
        """Whether it is nearer a pass: a fault of ``other`` is gone, and no earlier step broke."""
        if self.passed or self._reach != other._reach:
            return self.passed or self._reach > other._reach
        ours, theirs = self._places(), other._places()
        fewer = any(ours.get(fault, 0) < count for fault, count in theirs.items())
        return fewer or self._error < 0.95 * other._error

    @property
    def _reach(self) -> int:
        """From -1 with no export and 0 with no file, to 2 where only the numbers are wrong."""
        check, result = self.failures[0]
        if result.check == "export":
            return -1
        if result.level is None and result.check != "load":
            return 0
        return 2 if check.sample or result.measurements else 1

    @property
    def _error(self) -> float:
        return max(worst_error(result) or 0 for _, result in self.failures)

    def _places(self) -> dict[tuple[str, str, str], int]:
        places: dict[tuple[str, str, str], int] = {}
        for check, result in self.failures:
            for fault in result.findings:
                # A converter has one rule for all that it refuses.
                op = fault.op or (fault.message if fault.kind is Kind.REFUSED else "")
                key = f"{check.program} {check.sample}", fault.rule, op
                places[key] = places.get(key, 0) + (len(fault.nodes) or 1)
        return places


def judged(build: Build, checks: Checks) -> Attempt:
    """Run the checks. After a failure, only those that look at a file and no sample still run."""
    attempt, names = Attempt(build), list(build.variant.programs)
    build.upstream.start(names)
    build.files.start(names)
    for check in checks(build):
        if attempt.failures and (check.sample or attempt.failures[0][0].sample):
            break
        results, stopped = _outcome(check, build)
        attempt.results += results
        attempt.failures += [(check, r) for r in results if not _accepted(build, check, r)]
        if stopped and attempt.failures:
            break
    return attempt


def _outcome(check: Check, build: Build) -> tuple[Sequence[Result], bool]:
    """The check's results, and whether a step failed that later checks need too."""
    result = build.result(check.name, check.program, check.sample)
    try:
        return check.run(), False
    except Blocked as blocked:
        return [blocked.result], True
    except Refused as refusal:
        result.findings += refusal.findings
    except (LoweringFailed, RewriteError) as error:
        result.findings.append(Finding(Kind.REFUSED, "port.build", str(error)))
    except EdgeError, OSError:
        raise
    except Exception as error:  # As when an exported graph asserts on an input that is new to it.
        result.findings.append(Finding(Kind.MISMATCH, "test.failed", gist(error)))
    return [result], True


def _accepted(build: Build, check: Check, result: Result) -> bool:
    """Whether a result passes, or fails only as the recipe's known failures say."""
    variant = build.variant
    where = variant.backend.name, result.check, check.precision, check.sample, check.program
    known = [k for k in variant.recipe.known_failures if k.expected_in(*where)]
    known = [k for k in known if k.holds_on(variant.version)]
    return result.passed or (bool(known) and account(result, (), known).clear)
