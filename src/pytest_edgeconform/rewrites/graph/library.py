"""Chooses from the library the graph rewrites that a model needs on a backend."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pytest_edgeconform import rewrites, versions
from pytest_edgeconform.backends.base import Backend, Settings
from pytest_edgeconform.checks.findings import Finding
from pytest_edgeconform.profiles.rule import VersionedProfile
from pytest_edgeconform.rewrites.base import Rewrite
from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, applying
from pytest_edgeconform.rewrites.graph.graph import Graph


@dataclass(frozen=True)
class Cure:
    """A rewrite, and what goes wrong without it."""

    rewrite: Rewrite
    why: str


def library() -> list[GraphRewrite]:
    """Every public graph rewrite, in the order in which a recipe should list them."""
    public = (getattr(rewrites, name) for name in rewrites.__all__)
    return in_order(one for one in public if isinstance(one, GraphRewrite))


def in_order[R: Rewrite](chosen: Iterable[R]) -> list[R]:
    """Module rewrites as they are given, and then graph rewrites by phase and name."""
    return sorted(chosen, key=lambda r: (r.phase, r.name) if isinstance(r, GraphRewrite) else ())


def plan(
    graph: Graph,
    backend: Backend,
    settings: Settings,
    given: Sequence[GraphRewrite] = (),
    without: Collection[str] = (),
) -> list[Cure]:
    """The exact rewrites that ``graph`` is predicted to need besides ``given``.

    Nothing is lowered, and the graph is left as it is. ``without`` names rewrites not to use.
    """
    profile = backend.load_profile(settings)

    def holds(need: Need) -> bool:
        if not isinstance(profile, VersionedProfile):
            return True
        if need.before and versions.order(profile.edition.series) >= versions.order(need.before):
            return False
        return not need.rules or any(map(profile.holds, need.rules))

    found: dict[str, Cure] = {}

    def if_needed(rewrite: GraphRewrite, needs: Sequence[Need], trial: Graph) -> int:
        if rewrite.name in found:
            return rewrite.change(trial)
        need = next((need for need in needs if need.when and need.when(trial)), None)
        if need and (count := rewrite.change(trial)):
            found[rewrite.name] = Cure(rewrite, need.why)
            return count
        return 0

    candidates = list(given)
    for rewrite in library():
        needs = [need for need in rewrite.needs if backend.name in need.backends and holds(need)]
        if needs and rewrite.exact and rewrite.name not in {*without, *(r.name for r in given)}:
            candidates.append(replace(rewrite, change=partial(if_needed, rewrite, needs)))
    list(applying(graph.copy(), in_order(candidates)))
    return [found[one.name] for one in in_order(cure.rewrite for cure in found.values())]


def cures(findings: Iterable[Finding], backend: Backend) -> list[Cure]:
    """The rewrites, of either kind, that are meant for these findings. They may match nothing."""
    found: dict[str, Cure] = {}
    for finding in findings:
        for rewrite in _meant_for(finding, backend):
            found.setdefault(rewrite.name, Cure(rewrite, finding.message.partition("\n")[0]))
    return list(found.values())


def _meant_for(finding: Finding, backend: Backend) -> Iterator[Rewrite]:
    for rewrite in library():
        cases = (rule for n in rewrite.needs if backend.name in n.backends for rule in n.rules)
        # A finding has the id of its rule, and not that of the case.
        if finding.rule in (case.partition("/")[0] for case in cases):
            yield rewrite
    if finding.rewrite:
        yield getattr(rewrites, finding.rewrite)
