"""Completes a list of rewrites with those that the exported graph predicts. It lowers nothing."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from pytest_edgeconform import progress
from pytest_edgeconform.diagnosis.attempts import gist
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.steps import Blocked
from pytest_edgeconform.recipes.tensors import OutOfRange
from pytest_edgeconform.rewrites import GraphRewrite, Rewrite, require_fired
from pytest_edgeconform.rewrites.base import Inapplicable
from pytest_edgeconform.rewrites.graph.library import in_order, library, plan


@dataclass(frozen=True)
class Choice:
    """A rewrite for one program, and what goes wrong without it."""

    program: str
    rewrite: Rewrite
    why: str

    @property
    def modules(self) -> tuple[str, ...]:
        return tuple(self.rewrite.modules) if isinstance(self.rewrite, GraphRewrite) else ()

    @property
    def narrows(self) -> bool:
        return isinstance(self.rewrite, GraphRewrite) and self.rewrite.narrows

    @property
    def key(self) -> object:
        """What tells it from other choices, whatever its reason."""
        return self.program, self.rewrite.name, self.modules


class Planner:
    """Makes builds like ``first`` with more rewrites, one for each list. ``close`` ends them."""

    def __init__(self, first: Build) -> None:
        self._first, self._variant = first, first.variant
        self._exits, self._builds = ExitStack(), [first]
        #: Why each rewrite that has been added is needed, by name.
        self.reasons: dict[str, str] = {}
        #: The rewrites that are not to be used, each with the reason.
        self.set_aside: dict[str, str] = {}

    def close(self) -> None:
        self._exits.close()

    def build_for(self, guesses: Sequence[Choice]) -> Build:
        """The build with those of the guesses that match, and with what the graph then predicts."""
        usable = [guess for guess in guesses if guess.rewrite.name not in self.set_aside]
        usable = [g for g in usable if isinstance(g.rewrite, GraphRewrite) or self._fires(g)]
        try:
            chosen = self._completed(usable)
        except Exception as error:
            blamed = [error.rewrite] if isinstance(error, Inapplicable) else []
            blamed += [r.name for r in library() if r.narrows and isinstance(error, OutOfRange)]
            if new := [name for name in blamed if name not in self.set_aside]:
                self.set_aside |= dict.fromkeys(new, str(error).partition("\n")[0])
                return self.build_for(guesses)
            if not isinstance(error, Blocked):
                self.set_aside["a prediction from the graph"] = gist(error)
            # The checks meet the same failure and report it, or show what else would help.
            chosen = usable
        self.reasons |= {choice.rewrite.name: choice.why for choice in chosen}
        return self._build(chosen)

    def _completed(self, guesses: list[Choice]) -> list[Choice]:
        # Narrowing changes what is exported, so to expect it saves a second export.
        expected = list(self._expected_narrowing())
        chosen = guesses + self._predicted(self._build(guesses + expected), guesses)
        if {c.key for c in chosen if c.narrows} != {c.key for c in expected}:
            guesses = guesses + [c for c in chosen[len(guesses) :] if c.narrows]
            chosen = guesses + self._predicted(self._build(guesses), guesses)
        build = self._build(chosen)
        return [choice for choice in chosen if _matches(build, choice)]

    def _expected_narrowing(self) -> Iterator[Choice]:
        backend = self._variant.backend.name
        for name, program in self._variant.programs.items():
            wide = any(
                "int64" in spec for spec in (*program.inputs.values(), *program.outputs.values())
            )
            for rewrite in library() if wide else ():
                usual = any(backend in need.backends and need.when for need in rewrite.needs)
                if rewrite.narrows and usual and rewrite.name not in self.set_aside:
                    yield Choice(name, rewrite, rewrite.reason)

    def _predicted(self, build: Build, guesses: Sequence[Choice]) -> list[Choice]:
        variant, found = self._variant, list[Choice]()
        if not any(
            variant.backend.name in n.backends and n.when for r in library() for n in r.needs
        ):
            return found  # The normal form takes seconds to make.
        for name, program in variant.programs.items():
            listed = self._listed([guess for guess in guesses if guess.program == name])
            own = [r for r in listed if not r.programs or name in r.programs]
            given = [rewrite for rewrite in own if isinstance(rewrite, GraphRewrite)]
            settings = variant.settings(program, variant.precisions[0])
            with progress.step(f"planning the rewrites of {name}"):
                graph = build.modules.graph(name)
                needed = plan(graph, variant.backend, settings, given, self.set_aside)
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
        listed = self._listed(chosen)
        for build in self._builds:
            if list(build.variant.rewrites) == listed:
                return build
        build = self._exits.enter_context(self._first.with_rewrites(listed, self._builds))
        self._builds.append(build)
        return build

    def _listed(self, chosen: Sequence[Choice]) -> list[Rewrite]:
        """The recipe's own, and one entry for each chosen rewrite, wherever it was chosen for."""
        merged = {rewrite.name: rewrite for rewrite in self._variant.rewrites}
        programs = list(self._variant.programs)
        for name in dict.fromkeys(choice.rewrite.name for choice in chosen):
            alike = [choice for choice in chosen if choice.rewrite.name == name]
            rewrite = merged.get(name, alike[0].rewrite)
            if isinstance(rewrite, GraphRewrite) and name not in merged:
                globs = dict.fromkeys(glob for choice in alike for glob in choice.modules)
                rewrite = rewrite.within(*globs if all(c.modules for c in alike) else ())
            wanted = {*rewrite.programs, *(choice.program for choice in alike)}
            some = [program for program in programs if program in wanted]
            merged[name] = rewrite.only(*some if some != programs else ())
        return in_order(merged.values()) if chosen else list(merged.values())


def _matches(build: Build, choice: Choice) -> bool:
    if not isinstance(choice.rewrite, GraphRewrite):
        return True
    edits = build.modules.staged(choice.program).edits
    return any(edit.rewrite.name == choice.rewrite.name for edit in edits)
