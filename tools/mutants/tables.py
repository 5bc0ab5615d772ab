"""The trials as Markdown tables, and those that show a fault in our judge."""

from collections.abc import Callable, Iterable, Sequence

from tools.mutants.trials import HEALTHY, Trial
from tools.mutants.verdicts import OURS


def misjudged(trials: Iterable[Trial]) -> list[Trial]:
    """The healthy files that we fail, and the mutants that change the answer and pass."""
    return [
        t
        for t in trials
        if (t.fails[OURS] if t.kind == HEALTHY else t.changes_answer and not t.fails[OURS])
    ]


def tables(trials: Sequence[Trial]) -> str:
    mutants = [trial for trial in trials if trial.kind != HEALTHY]
    harmful = [trial for trial in mutants if trial.changes_answer]
    healthy = [trial for trial in trials if trial.kind == HEALTHY]
    sections = (
        ("Faults that change the answer, caught", harmful, "Backend", lambda t: t.backend),
        ("The same, by model", harmful, "Model", lambda t: t.model),
        ("All faults, caught", mutants, "Backend", lambda t: t.backend),
        ("The same, by kind", mutants, "Kind", lambda t: t.kind),
        ("False alarms on the healthy files", healthy, "Backend", lambda t: t.backend),
    )
    return "\n\n".join(f"### {title}\n\n{_table(*rest)}" for title, *rest in sections if rest[0])


def _table(trials: Sequence[Trial], heading: str, key: Callable[[Trial], str]) -> str:
    """For each group of files and for all, how many each comparison fails."""
    comparisons = list(trials[0].fails)
    groups = {name: [t for t in trials if key(t) == name] for name in sorted(set(map(key, trials)))}
    rows = [[heading, "Files", *comparisons], ["---"] * (2 + len(comparisons))]
    for name, group in {**groups, "All": trials}.items():
        counts = (sum(trial.fails[comparison] for trial in group) for comparison in comparisons)
        rows.append([name, str(len(group)), *(f"{n} ({n / len(group):.1%})" for n in counts)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
