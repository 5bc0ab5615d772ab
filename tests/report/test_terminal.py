import pytest

from pytest_edgeconform.checks.findings import Level
from pytest_edgeconform.report import terminal
from pytest_edgeconform.report.run import Outcome, Run
from tests.report.runs import NO_BIAS, error, gate_run, hostile_run, record, suite_run, variant


def test_a_small_run_gives_each_check_with_numbers_a_line():
    ran = {"level": Level.RUNTIME, "adapter": "llvmpipe"}
    records = [
        record("contract", level=Level.STATIC),
        record("coverage", level=Level.STATIC),
        record("rules", level=Level.STATIC, findings=[NO_BIAS]),
        record("upstream", measurements=[error(2e-6, 2e-5)]),
        record("shipped", measurements=[error(1e-6)], **ran),
        record("shipped", measurements=[error(0.25)], **ran),
        record("repeat", outcome=Outcome.NOT_RUN),
    ]
    assert terminal.lines(Run(records, releases=["net: withheld"])) == [
        "net.pte on webgpu",
        "  passed   static   contract, coverage",
        "  FAILED   static   rules               webgpu.layer-norm-bias",
        "  passed   -        upstream            error 2e-06 (max 2e-05)",
        "  FAILED   runtime  shipped, 1 of 2     error 0.25 (max 1e-04)",
        "  not run  -        repeat",
        "",
        "checked by:",
        "  webgpu, runtime: llvmpipe",
        "",
        "net: withheld",
    ]


def test_five_backends_fit_eighty_columns_with_every_check_named():
    run = suite_run()
    lines = terminal.lines(run)
    assert max(map(len, lines)) <= 80
    assert len(lines) < 70
    for check in {r.result.check for r in run.records} - {"manifest"}:
        assert sum(check in line for line in lines) == 10


def test_files_that_pass_alike_are_folded_and_no_other_is():
    run = gate_run(200)
    run.records[4] = record("rules", "models/m1.pte", level=Level.STATIC, findings=[NO_BIAS])
    run.records[8].result.level = Level.REFERENCE
    lines = terminal.lines(run)
    heads = [line for line in lines if not line.startswith(" ")]
    assert heads == ["198 files on webgpu", "models/m1.pte on webgpu", "models/m2.pte on webgpu"]
    assert lines[2].endswith("error 1.99e-05 (max 1e-04)")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"caveats": ["stand-in weights: seeded"]}, "stand-in weights: seeded"),
        ({"recorded": False}, "no recorded baseline"),
    ],
)
def test_a_caveat_is_said_once_with_the_backends_that_have_it(changes, said):
    variants = [variant("webgpu", **changes), variant("onnx"), variant("qnn", **changes)]
    lines = terminal.lines(Run(variants=variants))
    assert lines[1] == "caveats:"
    assert lines[2].startswith(f"  seg (default) on webgpu, qnn: {said}")
    assert "".join(lines).count(said) == 1


def test_notes_are_shown_once_and_a_failure_keeps_its_own():
    records = [record("load", f"{name}.pte", notes=["not loaded"]) for name in "abc"]
    records.append(record("ablation", case="fold", notes=["nothing breaks"]))
    records.append(record("rules", findings=[NO_BIAS], notes=["replay it"]))
    lines = terminal.lines(Run(records))
    assert lines[lines.index("notes:") + 1 :] == [
        "  a.pte, b.pte and 1 more on webgpu, load: not loaded",
        "  net.pte on webgpu, ablation (fold): nothing breaks",
    ]


def test_control_characters_are_spelled_out():
    lines = terminal.lines(hostile_run())
    assert all(line.isprintable() for line in lines)
    assert r"\x1b[2J\r\n# d\u202e\udc80" in lines[0]


def test_an_empty_run_has_no_lines():
    assert terminal.lines(Run()) == []
