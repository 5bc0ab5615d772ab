"""Derives a provider's table, as ``profiles.onnx.gpu`` reads it, from the outcomes of probes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, groupby
from typing import Any, NamedTuple

from onnx import AttributeProto, defs, helper

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Node
from pytest_edgeconform.formats.onnx import METHOD
from pytest_edgeconform.formats.onnx_proto import text
from pytest_edgeconform.profiles.onnx import cpu_faults, faults, gpu, rules
from pytest_edgeconform.profiles.onnx.forms import attribute_traits, form, main_type
from pytest_edgeconform.profiles.rule import RULES
from tools.onnx_probes.node_tests import turning_points
from tools.onnx_probes.probe import model_of
from tools.onnx_probes.trials import Trial

#: The runtime's words where no provider has a kernel. The table of CPU kernels covers those.
_NO_KERNEL = re.compile(
    "Could not find an implementation|Provider type for|Kernel not found|not a registered"
)


class _Seen(NamedTuple):
    node: Node
    opset: int
    outcome: str
    name: str
    detail: str


def table(trials: list[Trial], core: rules.Core) -> dict[str, Any]:
    seen = _seen(trials)
    absent = sorted(_disproved(seen, faults.findings))
    by_op = defaultdict(list)
    for one in seen:
        by_op[gpu.op_key(one.node)].append(one)
    entries = {op: _entry(by_op[op], core, absent) for op in sorted(by_op)}
    ops = {op: entry for op, entry in entries.items() if entry}
    return {"absent": absent, "ops": ops}


def cpu_absent(trials: Iterable[Trial]) -> list[str]:
    """The faults of CPU kernels that these probes disprove."""
    return sorted(_disproved(_seen(trials), cpu_faults.findings))


def cpu_doubts(trials: Iterable[Trial]) -> dict[str, Any]:
    """By op, the attributes that alone tell the node tests that the CPU provider fails."""
    seen = [(one, attribute_traits(one.node, {})) for one in _seen(trials)]
    doubts: dict[str, dict[str, set[tuple[str, ...]]]] = {}
    for one, traits in seen:
        if one.outcome in ("wrong", "refused"):
            right = [t for o, t in seen if o.outcome == "right" and o.node.op == one.node.op]
            sets = _telling(sorted(traits), right) if right else []
            if one.outcome == "refused":  # Its reason must bear the suspicion out.
                sets = [s for s in sets if any(w.partition("=")[0] in one.detail for w in s)]
            if sets:
                doubts.setdefault(one.node.op, defaultdict(set))[one.outcome].update(sets)
    return {op: _listed(doubts[op]) for op in sorted(doubts)}


def _seen(trials: Iterable[Trial]) -> list[_Seen]:
    return [
        _Seen(model_of(probe).methods[METHOD].nodes[0], probe.opset, outcome, probe.name, detail)
        for probe, outcome, detail in trials
        if probe.node
        and probe.node.op_type != "CastLike"  # The profile reads it as a Cast.
        and outcome != "folded"
        and not _NO_KERNEL.search(detail)
    ]


def _disproved(seen: list[_Seen], search: Callable[[Node], Iterator[Finding]]) -> Iterator[str]:
    """A fault is disproved by one probe that ran rightly, and a mere risk only if all did."""
    matched = defaultdict(lambda: defaultdict(list))
    for one in seen:
        for finding in search(one.node):
            matched[finding.rule][one.outcome].append(one.name)
    for rule, names in matched.items():
        failed = len(names["wrong"]) + len(names["refused"])
        if names["right"] and not (failed and RULES[rule].kind is Kind.UNVERIFIED):
            yield rule
            if failed:
                print(f"{rule} is dropped: {failed} probes failed, but not {names['right'][0]}")


def _entry(seen: list[_Seen], core: rules.Core, absent: list[str]) -> dict[str, Any]:
    ran = {main_type(one.node) for one in seen if one.outcome in ("right", "wrong", "refused")}
    points = _points(seen[0].node, core["opset"])
    # By type, then by the first opset of each stretch between two turning points.
    places: dict[str, dict[int, str]] = defaultdict(dict)

    def stretch(one: _Seen) -> int:
        return max((point for point in points if point <= one.opset), default=0)

    for one in sorted(seen, key=lambda one: one.outcome != "cpu"):
        if one.outcome == "cpu" or main_type(one.node) in ran:
            places[main_type(one.node)][stretch(one)] = "cpu" if one.outcome == "cpu" else "gpu"
    for at in places.values():
        if "gpu" not in at.values():  # A type that fell back is not tried at every opset.
            at.update(dict.fromkeys(points, "cpu"))
    entry: dict[str, Any] = {}
    for place in ("gpu", "cpu"):
        spans = {t: " ".join(_spans(at, place, points, core["opset"])) for t, at in places.items()}
        entry[place] = {dtype: span for dtype, span in sorted(spans.items()) if span}
    if entry["gpu"]:
        taken = [one for one in seen if places[main_type(one.node)].get(stretch(one)) == "gpu"]
        entry |= _forms(taken, core, absent)
    return {key: value for key, value in entry.items() if value}


def _points(node: Node, newest: int) -> list[int]:
    return turning_points(node.op, newest) if gpu.op_key(node) == node.op else [1]


def _spans(places: dict[int, str], place: str, points: list[int], newest: int) -> Iterator[str]:
    stretches = zip(points, [point - 1 for point in points[1:]] + [newest], strict=True)
    for there, group in groupby(stretches, lambda stretch: places.get(stretch[0]) == place):
        if there:
            joined = list(group)
            yield f"{joined[0][0]}-{joined[-1][1]}"


def _forms(seen: list[_Seen], core: rules.Core, absent: list[str]) -> dict[str, Any]:
    defaults = _defaults(seen[0].node)
    forms = [(one, form(one.node, rules.definition(one.node, core)[0], defaults)) for one in seen]
    right = [shown for one, shown in forms if one.outcome == "right"]
    doubts: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for one, shown in forms:
        ruled = any(finding.rule not in absent for finding in faults.findings(one.node))
        if one.outcome in ("wrong", "refused", "cpu") and not ruled:
            words = sorted(shown.traits | shown.context)
            telling = _telling(words, [other.traits | other.context for other in right])
            doubts[one.outcome].update(telling or [tuple(words)])
    traits = set().union(*(shown.traits for shown in right))
    return {"defaults": defaults, "traits": " ".join(sorted(traits)), "doubts": _listed(doubts)}


def _listed(doubts: dict[str, set[tuple[str, ...]]]) -> dict[str, list[str]]:
    return {
        outcome: sorted(" ".join(w) for w in sets if not any({*o} < {*w} for o in sets))
        for outcome, sets in sorted(doubts.items())
    }


def _telling(words: list[str], right: list[frozenset[str]]) -> list[tuple[str, ...]]:
    """The smallest sets of a failed probe's words that no right probe has."""
    for size in (1, 2, 3):
        sets = [s for s in combinations(words, size) if not any(o.issuperset(s) for o in right)]
        if sets:
            return sets
    return []


def _defaults(node: Node) -> dict[str, Any]:
    """The defaults of the op's flags and modes, and ``None`` for each list that has none."""
    if not defs.has(gpu.op_key(node)):
        return {}
    defaults = {}
    for name, attribute in sorted(defs.get_schema(node.op).attributes.items()):
        if attribute.default_value.type in (AttributeProto.INT, AttributeProto.STRING):
            value = helper.get_attribute_value(attribute.default_value)
            defaults[name] = value if isinstance(value, int) else text(value)
        elif attribute.type == defs.OpSchema.AttrType.INTS and not attribute.required:
            defaults[name] = None
    return defaults
