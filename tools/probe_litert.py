"""Tries small programs on one version of LiteRT's GPU accelerator, and writes its edition.

    edgeconform install litert-gpu==2.5.1
    python -m tools.probe_litert litert-gpu==2.5.1

It runs the probes that have no verdict yet in tests/litert/verdicts, writes the version's data
file in profiles/editions, and prints each probe on which the rules and the accelerator still
differ. It exits with 1 if the rules pass a probe that the accelerator fails.
"""

import argparse
import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from random import Random

from pytest_edgeconform import backends, versions
from pytest_edgeconform.backends.litert import RUNTIME
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.litert.accelerator import standing
from pytest_edgeconform.profiles.litert.rules import case
from tools.litert_probes import catalogue, derive, kernels, trial
from tools.litert_probes.catalogue import FAMILIES, INVALID, OK, Probe, Record

_SAVE_EVERY = 200


def spread(probes: Sequence[Probe]) -> list[Probe]:
    """In an order whose every beginning has as many families and last ops as it can."""
    groups = defaultdict(list)
    for probe in Random(0).sample(probes, len(probes)):
        groups[probe.family, probe.name.partition("(")[0]].append(probe)
    return [probe for turn in zip_longest(*groups.values()) for probe in turn if probe]


def sweep(target: trial.Target, path: Path, pending: Sequence[Probe]) -> None:
    """Add to a record. A sweep that is cut short goes on from there the next time."""
    record = catalogue.read(path)
    try:
        for count, (probe, outcome) in enumerate(trial.attempts(target, pending), 1):
            record[probe] = outcome
            if count % _SAVE_EVERY == 0:
                catalogue.write(path, record)
                print(f"{count} of {len(pending)} probes", file=sys.stderr)
    finally:
        catalogue.write(path, record)


def settle(edition: Edition, record: Record) -> int:
    """Write the edition, without the rules that the record refutes. Returns the false passes."""
    verdicts = {p: record[p].verdict for p in catalogue.probes() if p in record}
    valid = (probe for probe, verdict in verdicts.items() if verdict != INVALID)
    suspected = {p: derive.suspicions(p, model, edition) for p, model in derive.models(valid)}
    edition = replace(edition, absent=derive.absent(suspected, verdicts))
    _write(edition)
    totals: Counter[tuple[str, str]] = Counter()
    for probe, nodes in suspected.items():
        findings = list(standing(nodes, edition))
        real, predicted = verdicts[probe], derive.prediction(findings)
        totals[real, predicted] += 1
        if real != predicted:
            why = [record[probe].reason, *dict.fromkeys(map(case, findings))]
            print(f"{real} but judged {predicted}: {probe.name}", *filter(None, why), sep=" | ")
    for (real, predicted), count in sorted(totals.items()):
        print(f"{count} {real}" + f" but judged {predicted}" * (real != predicted))
    return sum(count for (real, predicted), count in totals.items() if real != predicted == OK)


def _write(edition: Edition) -> None:
    data = {"basis": edition.basis, "source": edition.source, "absent": sorted(edition.absent)}
    text = json.dumps(data | {"facts": edition.facts}, indent=2)
    path = editions.FOLDER / edition.family / f"{edition.series}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(re.sub(r"\[\s+(\d+),\s+(\d+)\s+\]", r"[\1, \2]", text) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runtime", metavar="BACKEND[==VERSION]", help=" or ".join(trial.TARGETS))
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--again", action="store_true", help="also run those that have a verdict")
    parser.add_argument("--limit", type=int, metavar="N", help="run at most N, spread over the ops")
    args = parser.parse_args()
    name, _, asked = args.runtime.partition("==")
    if name not in trial.TARGETS or not set(args.families) <= set(FAMILIES):
        parser.error("no such backend or family; --help lists them")
    backend = backends.get(name)
    assert backend.runtime
    try:
        version = backend.settings({"version": asked} if asked else {})["version"]
        target = trial.TARGETS[name](version)
    except EdgeError as error:
        parser.error(str(error))
    family, series = backend.runtime.family, versions.series(version)
    path = catalogue.record_file(family, series)
    known = {} if args.again else catalogue.read(path)
    wanted = (p for p in catalogue.probes(*args.families) if p.precision in target.precisions)
    pending = [probe for probe in wanted if probe not in known]
    with closing(target):
        sweep(target, path, pending if args.limit is None else spread(pending)[: args.limit])
    facts = {"kernels": kernels.of(version)} if backend.runtime is RUNTIME else {}
    edition = Edition(family, series, "run", target.adapter, facts=facts)
    return int(settle(edition, catalogue.read(path)) > 0)


if __name__ == "__main__":
    sys.exit(main())
