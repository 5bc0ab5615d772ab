"""Finds the rewrites that a recipe needs on its backend.

The exported graph predicts most of them, so the usual search builds once. Where a build fails, its
findings name more. Those are guesses: one is kept only if the build fails without it.
"""

from collections.abc import Iterator, Sequence

from pytest_edgeconform import progress
from pytest_edgeconform.checks.findings import Finding, Result
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.conformance import ranges
from pytest_edgeconform.conformance.known import worst_error
from pytest_edgeconform.diagnosis.attempts import gist
from pytest_edgeconform.diagnosis.fp16 import ranking
from pytest_edgeconform.port.attempts import Attempt, Check, Checks, judged
from pytest_edgeconform.port.planner import Choice, Planner
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.rewrites import GraphRewrite, Rewrite
from pytest_edgeconform.rewrites.graph.fp16.choice import fp16_cures
from pytest_edgeconform.rewrites.graph.library import Cure, cures

#: The search gives up once this many builds have failed.
_BUILDS = 12


class Search:
    """Adds to the rewrites of ``first``, which stay. ``close`` ends the builds that it made.

    A lossy rewrite is used only with a ``budget``, and is then held to that.
    """

    def __init__(self, first: Build, checks: Checks, budget: Sequence[Tolerance] = ()) -> None:
        self.first, self._checks, self._budget = first, checks, budget
        self._own = {rewrite.name for rewrite in first.variant.rewrites}
        self._planner = Planner(first)
        #: Every list that was built and judged, in order.
        self.attempts: list[Attempt] = []
        #: By name: why each added rewrite is needed, and why each of some others was not used.
        self.reasons, self.set_aside = self._planner.reasons, self._planner.set_aside

    def close(self) -> None:
        self._planner.close()

    def has_ideas(self, findings: Sequence[Finding]) -> bool:
        """Whether there is anything to try on a build with these faults. It lowers nothing."""
        rounds = any(finding.rule in (ranking.FLOOR, ranges.OVERFLOW) for finding in findings)
        named = self._usable("", cures(findings, self.first.variant.backend))
        return rounds or bool(named) or self._planner.build_for([]) is not self.first

    def run(self) -> Attempt:
        """The attempt that passed, or else the one that came nearest."""
        guesses: list[Choice] = []
        best = self._attempt(guesses)
        while not best.passed and (step := self._step(best, guesses)):
            best, guesses = step
        if not best.passed:
            # A prediction may itself be what the converter or the runtime does not take.
            bare = self._judged(self.first, explain=False)
            return bare if bare.passed else best
        for guess in reversed(guesses):
            fewer = [other for other in guesses if other is not guess]
            if (without := self._attempt(fewer, explain=False)).passed:
                best, guesses = without, fewer
        return best

    def _step(self, best: Attempt, guesses: list[Choice]) -> tuple[Attempt, list[Choice]] | None:
        """The first of the batches that are on offer to bring the build nearer a pass."""
        for batch in self._batches(best, guesses):
            if len(self.attempts) >= _BUILDS:
                break
            if (attempt := self._attempt(guesses + batch)).gains_on(best):
                return attempt, guesses + batch
        return None

    def _batches(self, best: Attempt, guesses: Sequence[Choice]) -> Iterator[list[Choice]]:
        """Exact before lossy, and on the graph before on modules, which must be exported again."""
        offers: dict[object, Choice] = {}
        for check, result in best.failures:
            found = cures(result.findings, best.build.variant.backend)
            for offer in self._usable(check.program, found + self._for_fp16(best, check, result)):
                if all(offer.key != guess.key for guess in guesses):
                    offers.setdefault(offer.key, offer)
        kinds: dict[tuple[bool, bool], list[Choice]] = {}
        for offer in offers.values():
            kind = not offer.rewrite.exact, not isinstance(offer.rewrite, GraphRewrite)
            kinds.setdefault(kind, []).append(offer)
        for _, together in sorted(kinds.items()):
            yield together
            yield from ([offer] for offer in together)

    def _for_fp16(self, best: Attempt, check: Check, result: Result) -> list[Cure]:
        """What a simulation points to, where numbers are wrong in fp16."""
        if check.precision != "fp16" or not check.sample or not result.measurements:
            return []
        inputs = list(best.build.upstream.inputs(check.program, check.sample).values())
        try:
            with progress.step(f"simulating {check.program} in fp16"):
                graph = best.build.modules.staged(check.program).final
                return fp16_cures(graph, inputs, worst_error(result) or 0)
        except Exception as error:  # The fault is reported all the same.
            self.set_aside["the simulation of fp16"] = gist(error)
            return []

    def _usable(self, program: str, found: Sequence[Cure]) -> list[Choice]:
        usable = []
        for rewrite, why in ((cure.rewrite, cure.why) for cure in found):
            # A finding may name a function that makes a rewrite, which only its user can call.
            if not isinstance(rewrite, Rewrite) or rewrite.name in self._own:
                continue
            if rewrite.exact:
                usable.append(Choice(program, rewrite, why))
            elif self._budget:
                usable.append(Choice(program, rewrite.with_budget(*self._budget), why))
            else:
                self.set_aside[rewrite.name] = "it is lossy, and no budget was given"
        return usable

    def _attempt(self, guesses: Sequence[Choice], *, explain: bool = True) -> Attempt:
        """Judge the guesses together with what the graph then predicts. No list is built twice."""
        attempt = self._judged(self._planner.build_for(guesses), explain=explain)
        for check, result in attempt.failures:
            # A rewrite that breaks its claim on this model is of no use here.
            if result.faulty and check.rewrite not in {"", *self._own, *self.set_aside}:
                self.set_aside[check.rewrite] = result.findings[0].message.partition("\n")[0]
                return self._attempt(guesses, explain=explain)
        return attempt

    def _judged(self, build: Build, *, explain: bool) -> Attempt:
        if known := next((one for one in self.attempts if one.build is build), None):
            return known
        for earlier in self.attempts:
            earlier.build.runs.close()
        count, build.explains = len(build.variant.rewrites), explain
        progress.say(f"checking it with {count or 'no'} rewrite{'s' * (count != 1)}")
        self.attempts.append(judged(build, self._checks))
        return self.attempts[-1]
