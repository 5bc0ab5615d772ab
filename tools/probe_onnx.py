"""Runs the ONNX node tests and more probes on a runtime, and writes that version's profile.

    python -m tools.probe_onnx onnx[==VERSION]      # editions/onnxruntime/SERIES.json
    python -m tools.probe_onnx onnx-webgpu          # editions/onnx-webgpu/, for the provider
    python -m tools.probe_onnx onnx-web[==VERSION]  # editions/onnx-web/, for both builds

The runtime must be installed. Outcomes are kept in the cache, so a second run only derives the file
again. It prints how the profile then agrees with the runs. No table is derived from node tests that
have several nodes, so they have a row of their own.
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from onnx import parser

from pytest_edgeconform import backends, versions
from pytest_edgeconform.backends.onnx import RUNTIME, provider
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats import onnx as onnx_format
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.onnx import providers, rules, shape_size
from pytest_edgeconform.worker import Worker
from tools.onnx_probes import functions
from tools.onnx_probes.engines import Failed, Native, Web
from tools.onnx_probes.node_tests import node_tests
from tools.onnx_probes.probe import Probe, model_of
from tools.onnx_probes.tables import cpu_absent, cpu_doubts, table
from tools.onnx_probes.trials import Bench, Trial, sweep

_OP_NAMES = Path(onnx_format.__file__).with_name("onnx_ops.txt")

type Settings = dict[str, Any]
#: For each build of a backend, the settings that choose it and what its probes did.
type Runs = list[tuple[Settings, list[Trial]]]


def on_cpu(settings: Settings) -> Runs:
    version = settings["version"]
    with closing(Native(False, version)) as engine:
        facts, absent = _limits(engine), _absent_from_inference(engine)
    site = RUNTIME.site(version, "onnx")
    with Worker("tools.onnx_probes.kernels:Kernels", site=site) as worker:
        facts["ops"] = worker.call("table")
    names = {*onnx_format.op_names(), *(op.rpartition(":")[2] for op in facts["ops"])}
    _OP_NAMES.write_text("".join(f"{name}\n" for name in sorted(names)))
    with closing(Bench(f"onnx-{version}", lambda: Native(False, version), gpu=False)) as bench:
        tests = [test for test in node_tests() if test.opset <= facts["opset"]]
        trials = bench.trials(tests)
        functions.correct(facts["ops"], tests, bench, facts["opset"])
    facts["doubts"] = cpu_doubts(trials)
    absent += cpu_absent(trials)
    _write(rules.FAMILY, version, f"onnxruntime {version}", absent=absent, facts=facts)
    return [(settings, trials)]


def on_webgpu(settings: Settings) -> Runs:
    provider.require(settings)
    version, own = settings["version"], provider.installed(settings)
    core = editions.nearest(rules.FAMILY, version).facts
    with closing(Bench(f"onnx-webgpu-{version}-{own}", lambda: Native(True, version))) as bench:
        trials = sweep(bench, core["opset"])
    derived = table(trials, core)
    source = f"onnxruntime-ep-webgpu {own} in onnxruntime {version}"
    _write(providers.PROVIDERS, own, source, absent=derived.pop("absent"), facts=derived)
    return [(settings, trials)]


def in_browser(settings: Settings) -> Runs:
    version, runs = settings["version"], []
    with closing(Web(settings)) as engine:
        facts, absent = _limits(engine), _absent_from_inference(engine)
    core = {**editions.nearest(rules.FAMILY, version).facts, **facts}
    for build in ("jsep", "webgpu"):
        chosen = settings | {"build": build}
        with closing(Bench(f"onnx-web-{version}-{build}", partial(Web, chosen))) as bench:
            # Chromium's software adapter has no float16.
            trials = sweep(bench, core["opset"], halves=False)
        facts[build] = table(trials, core)
        runs.append((chosen, trials))
    _write(providers.WEB, version, f"onnxruntime-web {version}", absent=absent, facts=facts)
    return runs


def _limits(engine: Native | Web) -> dict[str, Any]:
    """The last opset and IR version at which the runtime loads a file."""

    def refused(opset: int = 17, ir_version: int = 8) -> bool:
        header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
        model = parser.parse_model(header + "g (float x) => (float y) { y = Neg(x) }")
        try:
            engine.load(Probe("limit", model, {}))
        except Failed:
            return True
        return False

    return {
        key: next(number for number in count(start) if refused(**{key: number + 1}))
        for key, start in (("opset", 17), ("ir_version", 8))
    }


def _absent_from_inference(engine: Native | Web) -> list[str]:
    """The rule on the runtime's shape inference, if it loads a file that the rule refuses."""
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[3, 4] x) => (float[?] y) <int64 one = {1}> {
            shape = Shape(x)
            rank = Size(shape)
            axes = Range(one, rank, one)
            y = Cast<to = 1>(axes)
        }""")
    try:
        engine.load(Probe("rank", model, {}))
    except Failed:
        return []
    return [shape_size.SHAPE_SIZE.id]


def _write(family: str, version: str, source: str, **data: Any) -> None:
    path = editions.FOLDER / family / f"{versions.series(version)}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(_dumps({"basis": "run", "source": source, **data}) + "\n")
    editions.nearest.cache_clear()
    print(f"wrote {path}")


def _dumps(data: dict[str, Any], *, flat: bool = False) -> str:
    """One op to a line, so that a new version's changes can be reviewed."""
    lines = (
        f"{json.dumps(key)}: "
        + (
            _dumps(value, flat=key in ("ops", "doubts"))
            if isinstance(value, dict) and not flat
            else json.dumps(value)
        )
        for key, value in data.items()
    )
    return "{\n" + ",\n".join(lines) + "\n}"


def agreement(trials: Iterable[Trial], judge: Callable[[Model], list[Finding]]) -> Iterator[str]:
    """The profile's verdicts against the runs, with each disagreement by name."""
    groups: dict[str, Counter[str]] = {}
    for probe, outcome, detail in trials:
        if outcome in ("placed", "folded"):
            continue
        findings = judge(model_of(probe))
        kinds = {finding.kind for finding in findings}
        if outcome == "rounded":
            verdict = "too small to tell"
        elif kinds == {Kind.UNVERIFIED}:
            verdict = f"unverified ({'healthy' if outcome == 'right' else 'faulty'})"
        elif bool(kinds) == (outcome != "right"):
            verdict = "failed rightly" if kinds else "passed rightly"
        else:
            verdict = "false alarm" if kinds else "false pass"
            yield f"{verdict}: {probe.name}: {(findings[0].message if kinds else detail)[:100]}"
        tests = "node tests of one node" if probe.node else "node tests of several"
        group = "other probes" if probe.expected is None else tests
        groups.setdefault(group, Counter())[verdict] += 1
    for group, verdicts in sorted(groups.items()):
        counts = ", ".join(f"{number} {verdict}" for verdict, number in sorted(verdicts.items()))
        yield f"{verdicts.total()} {group}: {counts}"


def main() -> None:
    probers = {"onnx": on_cpu, "onnx-webgpu": on_webgpu, "onnx-web": in_browser}
    command = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    command.add_argument("backend", metavar="BACKEND[==VERSION]")
    name, _, version = command.parse_args().backend.partition("==")
    if name not in probers:
        command.error(f"{name} is not one of {', '.join(probers)}")
    backend = backends.get(name)
    try:
        runs = probers[name](backend.settings({"version": version} if version else {}))
    except EdgeError as error:
        command.exit(1, f"{error}\n")
    for settings, trials in runs:
        profile = backend.load_profile(settings)
        print(profile.title, *agreement(trials, profile.findings), sep="\n  ")


if __name__ == "__main__":
    main()
