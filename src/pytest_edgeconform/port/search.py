"""Finds the rewrites that a recipe needs on its backend.

The exported graph predicts most of them, so the usual search builds once. Where a build fails, its
findings name more. Those are guesses: one is kept only if the build fails without it.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from pytest_edgeconform import progress
from pytest_edgeconform.checks.findings import Finding
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.port.attempts import Attempt, Checks, judged
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.steps import Blocked
from pytest_edgeconform.rewrites import GraphRewrite, Rewrite, RewriteError, require_fired
from pytest_edgeconform.rewrites.base import Inapplicable
from pytest_edgeconform.rewrites.graph.library import Cure, cures, in_order, library, plan

#: The most builds that may fail before the search gives up.
_FAILURES = 12


@dataclass(frozen=True)
class Choice:
    """A rewrite for one program, and what goes wrong without it."""

    program: str
    rewrite: Rewrite
    why: str

    @property
    def key(self) -> tuple[str, str, tuple[str, ...]]:
        return self.program, self.rewrite.name, tuple(getattr(self.rewrite, "modules", ()))


class Search:
    """Adds to the rewrites of ``first``, which stay. ``close`` ends the builds that it made.

    A lossy rewrite is used only with a ``budget``, and is then held to that.
    """

    def __init__(self, first: Build, checks: Checks, budget: Sequence[Tolerance] = ()) -> None:
        self.first, self._checks, self._budget = first, checks, budget
        self._exits, self._builds = ExitStack(), [first]
        #: Every list that was built and judged, in order.
        self.attempts: list[Attempt] = []
        #: Why each rewrite that the search has added is needed, by name.
        self.reasons: dict[str, str] = {}
        #: The rewrites that were meant for a fault and could not be used, each with the reason.
        self.set_aside: dict[str, str] = {}

    def close(self) -> None:
        self._exits.close()

    def has_ideas(self, findings: Sequence[Finding]) -> bool:
        """Whether there is anything to try on a build with these faults. It lowers nothing."""
        own = self.first.variant
        offered = (self._offers(name, findings) for name in own.programs)
        return any(offered) or list(self._planned([]).variant.rewrites) != list(own.rewrites)

    def run(self) -> Attempt:
        """The attempt that passed, or else the one that came nearest."""
        guesses: list[Choice] = []
        best = self._attempt(guesses)
        while not best.passed and (step := self._step(best, guesses)):
            best, guesses = step
        for guess in reversed(guesses) if best.passed else ():
            fewer = [other for other in guesses if other is not guess]
            if (without := self._attempt(fewer)).passed:
                best, guesses = without, fewer
        return best

    def _step(self, best: Attempt, guesses: list[Choice]) -> tuple[Attempt, list[Choice]] | None:
        """The first of the batches that are on offer to bring the build nearer a pass."""
        for batch in self._batches(best, guesses):
            if len(self.attempts) >= _FAILURES:
                break
            if (attempt := self._attempt(guesses + batch)).gains_on(best):
                return attempt, guesses + batch
        return None

    def _batches(self, best: Attempt, guesses: Sequence[Choice]) -> Iterator[list[Choice]]:
        """Exact before lossy, and on the graph before on modules, which must be exported again."""
        offers = {
            offer.key: offer
            for check, result in best.failures
            for offer in self._offers(check.program, result.findings)
            if all(offer.key != guess.key for guess in guesses)
        }
        kinds: dict[tuple[bool, bool], list[Choice]] = {}
        for offer in offers.values():
            kind = not offer.rewrite.exact, not isinstance(offer.rewrite, GraphRewrite)
            kinds.setdefault(kind, []).append(offer)
        for _, together in sorted(kinds.items()):
            yield together
            yield from ([offer] for offer in together)

    def _offers(self, program: str, findings: Sequence[Finding]) -> list[Choice]:
        variant, offers = self.first.variant, []
        listed = {rewrite.name for rewrite in variant.rewrites}
        for cure in cures(findings, variant.backend):
            rewrite = cure.rewrite
            # A finding may name a function that makes a rewrite, which only its user can call.
            if not isinstance(rewrite, Rewrite) or rewrite.name in listed:
                continue
            if rewrite.exact:
                offers.append(Choice(program, rewrite, cure.why))
            elif self._budget:
                offers.append(Choice(program, rewrite.with_budget(*self._budget), cure.why))
            else:
                self.set_aside[rewrite.name] = "it is lossy, and no budget was given"
        return offers

    def _attempt(self, guesses: Sequence[Choice]) -> Attempt:
        """Judge the guesses together with what the graph then predicts. No list is built twice."""
        build = self._planned(guesses)
        if known := next((one for one in self.attempts if one.build is build), None):
            return known
        for earlier in self.attempts:
            earlier.build.runs.close()
        count = len(build.variant.rewrites)
        progress.say(f"checking it with {count or 'no'} rewrite{'s' * (count != 1)}")
        self.attempts.append(attempt := judged(build, self._checks))
        own = {rewrite.name for rewrite in self.first.variant.rewrites}
        for check, result in attempt.failures:
            if result.faulty and check.rewrite and check.rewrite not in own | self.set_aside.keys():
                self.set_aside[check.rewrite] = result.findings[0].message.partition("\n")[0]
                return self._attempt(guesses)
        return attempt

    def _planned(self, guesses: Sequence[Choice]) -> Build:
        """The build with those of the guesses that match, and with what the graph then predicts."""
        while True:
            try:
                return self._plan([g for g in guesses if g.rewrite.name not in self.set_aside])
            except Inapplicable as error:
                if error.rewrite in self.set_aside:
                    return self.first
                self.set_aside[error.rewrite] = str(error).partition("\n")[0]

    def _plan(self, guesses: list[Choice]) -> Build:
        guesses = [g for g in guesses if isinstance(g.rewrite, GraphRewrite) or self._fires(g)]
        try:
            # Narrowing changes what is exported, so to expect it saves a second export.
            expected = self._expected_narrowing()
            chosen = guesses + self._predicted(self._build(guesses + expected), guesses)
            if [c.key for c in chosen if _narrows(c)] != [c.key for c in expected]:
                narrowing = [c for c in chosen if _narrows(c) and c not in guesses]
                guesses = guesses + narrowing
                chosen = guesses + self._predicted(self._build(guesses), guesses)
            build = self._build(chosen)
            chosen = [choice for choice in chosen if _matches(build, choice)]
        except Inapplicable:
            raise
        except Blocked, RewriteError:
            chosen = guesses  # The checks meet the same failure and report it, or get past it.
        self.reasons |= {choice.rewrite.name: choice.why for choice in chosen}
        return self._build(chosen)

    def _expected_narrowing(self) -> list[Choice]:
        variant = self.first.variant
        return [
            Choice(name, rewrite, need.why)
            for name, program in variant.programs.items()
            if any(
                "int64" in spec for spec in (*program.inputs.values(), *program.outputs.values())
            )
            for rewrite in library()
            if rewrite.narrows and rewrite.name not in self.set_aside
            for need in [need for need in rewrite.needs if variant.backend.name in need.backends][
                :1
            ]
        ]

    def _predicted(self, build: Build, guesses: Sequence[Choice]) -> list[Choice]:
        variant, found = self.first.variant, list[Choice]()
        for name, program in variant.programs.items():
            listed = [
                *variant.rewrites_of(program),
                *(g.rewrite for g in guesses if g.program == name),
            ]
            given = [rewrite for rewrite in listed if isinstance(rewrite, GraphRewrite)]
            with progress.step(f"planning the rewrites of {name}"):
                settings = variant.settings(program, variant.precisions[0])
                graph = build.modules.graph(name)
                needed: list[Cure] = plan(graph, variant.backend, settings, given, self.set_aside)
            found += [Choice(name, cure.rewrite, cure.why) for cure in needed]
        return found

    def _fires(self, guess: Choice) -> bool:
        """Whether a module rewrite matches. One that does not is set aside."""
        build = self._build([guess])
        try:
            build.modules.eager(guess.program, build.upstream.example(guess.program))
            require_fired(build.modules.rewritten(guess.program)[0])
        except Exception as error:
            self.set_aside[guess.rewrite.name] = str(error).partition(";")[0]
            return False
        return True

    def _build(self, chosen: Sequence[Choice]) -> Build:
        """The one build that has the recipe's own rewrites and these."""
        own = self.first.variant
        listed = _listed(own.rewrites, chosen, list(own.programs)) if chosen else own.rewrites
        for build in self._builds:
            if list(build.variant.rewrites) == list(listed):
                return build
        build = self.first.with_rewrites(listed, self._builds)
        self._builds.append(self._exits.enter_context(build))
        return build


def _narrows(choice: Choice) -> bool:
    return isinstance(choice.rewrite, GraphRewrite) and choice.rewrite.narrows


def _matches(build: Build, choice: Choice) -> bool:
    if not isinstance(choice.rewrite, GraphRewrite):
        return True
    edits = build.modules.staged(choice.program).edits
    return any(edit.rewrite.name == choice.rewrite.name for edit in edits)


def _listed(own: Sequence[Rewrite], chosen: Sequence[Choice], programs: list[str]) -> list[Rewrite]:
    """One entry for each rewrite, for all the programs and modules that it was chosen for."""
    merged = {rewrite.name: rewrite for rewrite in own}
    for name in dict.fromkeys(choice.rewrite.name for choice in chosen):
        alike = [choice for choice in chosen if choice.rewrite.name == name]
        rewrite = merged.get(name, alike[0].rewrite)
        if isinstance(rewrite, GraphRewrite) and name not in merged:
            parts = [choice.key[2] for choice in alike]
            modules = dict.fromkeys(glob for part in parts for glob in part) if all(parts) else ()
            rewrite = rewrite.within(*modules)
        wanted = {*rewrite.programs, *(choice.program for choice in alike)}
        some = [program for program in programs if program in wanted]
        merged[name] = rewrite.only(*some if some != programs else ())
    return in_order(merged.values())
