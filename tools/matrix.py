"""Writes docs/matrix.md from the JUnit files of `pytest examples/models`.

Usage: python -m tools.matrix RUN.xml [LATER.xml ...] > docs/matrix.md

A later file replaces the cells that it holds.
"""

import json
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from jinja2 import Template

BACKENDS = (
    "webgpu",
    "xnnpack",
    "litert-gpu",
    "litert-cpu",
    "onnx",
    "onnx-webgpu",
    "onnx-web",
    "litert-web",
)
SNAPSHOTS = Path(__file__).parents[1] / "examples" / "models" / "snapshots"
#: A cell is whole only if each of these ran.
REQUIRED = {"exported", "contract", "coverage", "rules", "load", "shipped", "repeat", "manifest"}


@dataclass
class Cell:
    """One recipe on one backend."""

    checks: set = field(default_factory=set)
    failed: bool = False
    #: The reason of each known failure, with the checks that it explains.
    known: dict = field(default_factory=lambda: defaultdict(set))
    #: The largest error against upstream, by precision where there are several.
    errors: dict = field(default_factory=dict)
    evidence: set = field(default_factory=set)

    def add(self, test, facts):
        check, skipped = facts["edge.check"], test.find("skipped")
        self.checks.add(check)
        if skipped is not None and skipped.get("type") == "pytest.xfail":
            self.known[skipped.get("message")].add(check)
        elif any(test.find(tag) is not None for tag in ("failure", "error", "skipped")):
            self.failed = True
        if check == "shipped" and "edge.level" in facts:
            self.evidence.add((facts["edge.level"], facts["edge.adapter"].partition("; nodes")[0]))
            precision = facts["edge.case"].rpartition(", ")[0]
            for name, value in facts.items():
                if name.endswith(".error.upstream") and value != "None":
                    self.errors[precision] = max(self.errors.get(precision, 0), float(value))

    @property
    def verdict(self):
        if self.failed:
            return "FAILED"
        return "not run" if REQUIRED - self.checks else "known failure" if self.known else "passes"

    def __str__(self):
        verdict = self.verdict if self.verdict == "passes" else f"**{self.verdict}**"
        errors = [f"{precision} {error:.1e}".strip() for precision, error in self.errors.items()]
        return "<br>".join([verdict, *errors])


def read(path):
    cells = defaultdict(Cell)
    for test in ElementTree.parse(path).iter("testcase"):
        facts = {entry.get("name"): entry.get("value") for entry in test.iter("property")}
        if "edge.subject" in facts:
            cells[facts["edge.subject"].partition("/")[0], facts["edge.backend"]].add(test, facts)
    return cells


def render(paths):
    cells = defaultdict(Cell)
    for path in paths:
        cells.update(read(path))
    manifests = {
        path.parents[1].name: json.loads(path.read_text())
        for path in sorted(SNAPSHOTS.glob("*/webgpu/default.json"))
    }
    rows = {model: {name: cells[model, name] for name in BACKENDS} for model in manifests}
    evidence = {
        name: sorted({entry for row in rows.values() for entry in row[name].evidence})
        for name in BACKENDS
    }
    page = Template(Path(__file__).with_suffix(".md.jinja").read_text(), trim_blocks=True)
    verdicts = [cell.verdict for row in rows.values() for cell in row.values()]
    return page.render(rows=rows, manifests=manifests, evidence=evidence, verdicts=verdicts)


if __name__ == "__main__":
    print(render(sys.argv[1:]).rstrip() if sys.argv[1:] else sys.exit(__doc__))
