"""What a port has come to, as a value and in words."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats import cost as file_cost
from pytest_edgeconform.formats.cost import FIGURES, Cost
from pytest_edgeconform.port.attempts import Attempt
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.rewrites import GraphRewrite, Rewrite
from pytest_edgeconform.rewrites.graph.cost import cost_of

#: A file with more than this many times upstream's multiply-adds comes with the reason.
_DEAR = 1.25


class PortFailed(EdgeError):
    """No list of rewrites made the model conform. The message has what is left and was tried."""


@dataclass(frozen=True)
class Applied:
    """A rewrite of a port, with what goes wrong without it and what it adds to each figure."""

    rewrite: Rewrite
    why: str
    #: By the names of the fields of ``Cost``. A figure that cannot be counted is left out.
    added: Mapping[str, int]


@dataclass(frozen=True)
class Port:
    """A model that conforms. ``str`` gives what ``edgeconform port`` prints."""

    #: The released model file, and the test file that makes it again.
    file: Path
    recipe: Path
    rewrites: Sequence[Applied]
    #: Those of every check, as in the release's ``validation.json``.
    results: Sequence[Result]
    precision: str
    #: What one call costs, of the file and of the untouched model.
    cost: Cost
    upstream_cost: Cost
    notes: Sequence[str]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        shipped = [result for result in self.results if result.check == "shipped"]
        every = (m for result in shipped for m in result.measurements if m.against == "upstream")
        errors = [m.value or 0 for m in every if m.metric == "error"]
        yield f"{self.file.name} conforms on {shipped[0].target} in {self.precision}"
        level = f"{shipped[0].level} ({shipped[0].adapter})"
        yield f"  {len(self.results)} checks passed, at level {level}"
        worst = f"; the largest error is {max(errors):.2g}" if errors else ""
        yield f"  compared with upstream on {', '.join(r.case for r in shipped)}{worst}"
        yield from ("", "rewrites:" if self.rewrites else "it needs no rewrite")
        for one in self.rewrites:
            added = [
                f"{count:+,} {FIGURES[figure]}" for figure, count in one.added.items() if count
            ]
            yield f"  {one.rewrite.name} ({'exact' if one.rewrite.exact else 'lossy'})"
            yield f"    why: {one.why}"
            if isinstance(one.rewrite, GraphRewrite) and one.rewrite.limit:
                yield f"    limit: {one.rewrite.limit}"
            yield f"    cost: {', '.join(added) or ('none' if one.added else 'not counted')}"
        yield from ("", f"cost: {self.cost}", *(f"  {line}" for line in self._against_upstream()))
        yield from (f"note: {note}" for note in self.notes)
        command = shlex.join(["pytest", str(self.recipe), f"--edge-out={self.recipe.parent}"])
        yield from ("", f"released {self.file}", f"make it again with: {command}")

    def _against_upstream(self) -> Iterator[str]:
        ours, theirs = self.cost.multiply_adds, self.upstream_cost.multiply_adds
        if ours is None or theirs is None:
            why = {**self.upstream_cost.unknown, **self.cost.unknown}["multiply_adds"]
            yield f"its multiply-adds cannot be held against upstream's, as {why}"
            return
        ratio = f"{ours / theirs:.2f} times" if theirs else "against"
        yield f"its multiply-adds are {ratio} upstream's {theirs:,}"
        if ours <= _DEAR * theirs:
            return
        shares = {
            f"{one.rewrite.name} adds {count:,} ({one.why})": count
            for one in self.rewrites
            if (count := one.added.get("multiply_adds", 0)) > 0
        }
        rest = ours - theirs - sum(one.added.get("multiply_adds", 0) for one in self.rewrites)
        shares[f"the converter's own forms of the ops add {rest:,}"] = rest
        large = [text for text, count in shares.items() if count >= max(shares.values()) / 10]
        yield f"that is over {_DEAR} times, because {', and '.join(large)}"


def costs(
    first: Build, last: Build, reasons: Mapping[str, str]
) -> tuple[list[Applied], Cost, Cost]:
    """The rewrites of ``last``, its file's cost, and that of upstream, which ``first`` exports."""
    ((name, program),) = last.variant.programs.items()
    variant, steps = last.variant, list[tuple[Rewrite, Cost, Cost]]()
    on_modules = variant.module_rewrites(program)
    upstream = before = _traced_cost(first if on_modules else last, name) or _UNCOUNTED
    for count, rewrite in enumerate(on_modules, 1):
        with last.with_rewrites(on_modules[:count], [first, last]) as some:
            after = _traced_cost(some, name) or _UNCOUNTED
        steps.append((rewrite, before, after))
        before = after
    if edits := last.modules.has_graph_rewrites(name) and last.modules.staged(name).edits:
        figures = [cost_of(graph.fx) for graph in (edits[0].before, *(e.after for e in edits))]
        steps += zip((edit.rewrite for edit in edits), figures, figures[1:], strict=False)
    applied = [
        Applied(rewrite, reasons.get(rewrite.name, rewrite.reason), _added(rewrite, steps))
        for rewrite in variant.rewrites
    ]
    return applied, file_cost.cost_of(last.files.model(name)), upstream


_UNCOUNTED = Cost(None, None, None, dict.fromkeys(FIGURES, "it cannot be exported as it is"))


def _traced_cost(build: Build, name: str) -> Cost | None:
    try:
        return cost_of(build.modules.traced(name).graph)
    except EdgeError:
        return None


def _added(rewrite: Rewrite, steps: Sequence[tuple[Rewrite, Cost, Cost]]) -> dict[str, int]:
    own = [(before, after) for one, before, after in steps if one.name == rewrite.name]
    return {
        figure: sum(getattr(after, figure) - getattr(before, figure) for before, after in own)
        for figure in FIGURES
        if all(figure not in cost.unknown for pair in own for cost in pair)
    }


def failure(
    best: Attempt,
    attempts: Sequence[Attempt],
    set_aside: Mapping[str, str],
    earlier: Path | None = None,
) -> PortFailed:
    """The error for a search that ended in ``best``. ``earlier`` is a release that it leaves."""
    variant = best.build.variant
    target = f"{variant.backend.name} {variant.version}".rstrip()
    lines = [
        f"{variant.recipe.name} does not conform on {target} in {variant.precisions[0]}, "
        "and nothing was released",
        "",
        "what is left:",
        *(f"  {line}" for _, result in best.failures for line in result.describe().split("\n")),
        "",
        "what was tried:",
    ]
    for attempt in attempts:
        listed = ", ".join(rewrite.name for rewrite in attempt.rewrites) or "no rewrite"
        rules = ", ".join(dict.fromkeys(fault.rule for fault in attempt.faults))
        ending = f"leaves {rules}" if rules else "could not be judged"
        nearest = ", as above" * (attempt is best and len(attempts) > 1)
        lines += [f"  {listed}", f"    {ending}{nearest}"]
    lines += [f"  {name} was not used: {why}" for name, why in set_aside.items()]
    if earlier:
        lines += ["", f"note: {earlier} is as it was, and holds no file of this port"]
    return PortFailed("\n".join(lines))
