"""Each version's rules against what that version did with the probes."""

import json
from contextlib import closing

import pytest

from pytest_edgeconform.backends.litert import RUNTIME
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.litert import accelerator, ops
from pytest_edgeconform.profiles.rule import RULES
from tools import probe_litert
from tools.litert_probes import catalogue, derive, kernels, trial
from tools.litert_probes.catalogue import INVALID, OK, REFUSED, WRONG, Outcome, Probe

EDITIONS = [
    editions.nearest(family, series)
    for family in ("litert", "litert-web")
    for series in editions.known(family)
]
RECORDS = {e: catalogue.read(catalogue.record_file(e.family, e.series)) for e in EDITIONS}
#: Building these takes gigabytes; ``test_size_limits`` has their shapes without the data.
LARGE = ("sizes", "half_sizes")
#: The probes that come out right in some edition whose rules fail them: the fault is there, and a
#: maximum or a comparison hides it on these inputs. LiteRT.js also runs two unjudged composites.
ALARMS = {"chains": 1, "half_chains": 1, "alignments": 5, "composites": 2}


@pytest.mark.parametrize("family", [name for name in catalogue.FAMILIES if name not in LARGE])
def test_the_rules_give_the_recorded_verdicts(family):
    newest = RECORDS[editions.nearest("litert", editions.known("litert")[-1])]
    valid = [probe for probe in catalogue.probes(family) if newest[probe].verdict != INVALID]
    alarms = set()
    for probe, model in derive.models(valid):
        for edition, record in RECORDS.items():
            predicted = derive.prediction(accelerator.findings(model, edition, probe.precision))
            real = record[probe].verdict if probe in record else predicted
            if real == OK != predicted:
                alarms.add(probe)
            # Some programs that crash the native accelerator are wrong in the browser.
            elif edition.family == "litert" or predicted == OK:
                assert predicted == real, f"{edition.family} {edition.series}: {probe.name}"
    assert len(alarms) == ALARMS.get(family, 0), alarms


@pytest.mark.gpu
@pytest.mark.parametrize("version", ["2.3.0", "2.5.1"])
def test_the_record_is_what_the_accelerator_does_today(request, version):
    if version != RUNTIME.own():
        request.getfixturevalue("newer")
    record = RECORDS[editions.nearest("litert", version)]
    chosen = catalogue.probes("broadcasts", "products", "paddings", "convolutions")[::53]
    with closing(trial.Native(version)) as target:
        tried = {probe: outcome.verdict for probe, outcome in trial.attempts(target, chosen)}
    assert tried == {probe: record[probe].verdict for probe in chosen}


def test_every_op_that_passes_was_seen_to_be_right():
    right = " ".join(
        f" {probe.name}"
        for record in RECORDS.values()
        for probe, outcome in record.items()
        if outcome.verdict == OK
    )
    assert [op for op in ops.FORMS if f" {op}(" not in right] == []


def test_the_tables_of_kernels_are_litert_s_own(newer):
    for version in (RUNTIME.own(), newer):
        assert editions.nearest("litert", version).facts["kernels"] == kernels.of(version)


@pytest.mark.parametrize("edition", EDITIONS, ids=lambda e: f"{e.family}-{e.series}")
def test_an_absent_rule_does_not_take_a_case_of_it_along(edition):
    """Findings are named by their rule, and a profile drops those whose rule is absent."""
    cases = {name for name in RULES if "/" in name}
    assert not {name.partition("/")[0] for name in cases} & edition.absent


def suspect(name, kind=Kind.WRONG):
    return Finding(kind, f"litert.{name}", "")


A, B, BANNED = suspect("a"), suspect("b"), suspect("banned", Kind.FALLBACK)


@pytest.mark.parametrize(
    ("probes", "absent"),
    [
        pytest.param([([A], OK), ([B], WRONG)], ["a"], id="fixed"),
        pytest.param([([A], OK), ([A], WRONG)], [], id="fixed in part"),
        pytest.param([([A], OK), ([A, B], WRONG)], ["a"], id="another explains it"),
        pytest.param([([A], OK)] * 30 + [([A], WRONG)], ["a"], id="right by chance"),
        pytest.param([([A], REFUSED)], [], id="a refusal shows no numbers"),
        pytest.param([([BANNED, A], WRONG)], ["banned"], id="taken, and wrong"),
        pytest.param([([BANNED], WRONG)], [], id="wrong, and no rule says so"),
    ],
)
def test_a_rule_is_absent_only_where_the_probes_show_it(probes, absent):
    suspected = {index: [found] for index, (found, _) in enumerate(probes)}
    verdicts = {index: verdict for index, (_, verdict) in enumerate(probes)}
    assert derive.absent(suspected, verdicts) == {f"litert.{name}" for name in absent}


def test_a_new_version_gets_one_data_file_and_unexplained_probes_are_named(
    monkeypatch, tmp_path, capsys
):
    monkeypatch.setattr(editions, "FOLDER", tmp_path)
    fixed, broken = Probe("broadcasts", "SUB(X[6], C[1,6])"), Probe("unary", "ABS(X[2,5,6])")
    edition = editions.Edition("litert", "9.0", "run", "a test", facts=EDITIONS[0].facts)
    assert probe_litert.settle(edition, {fixed: Outcome(OK), broken: Outcome(WRONG)}) == 1
    assert f"wrong but judged ok: {broken.name}" in capsys.readouterr().out
    (path,) = tmp_path.rglob("*.json")
    assert path == tmp_path / "litert/9.0.json"
    assert json.loads(path.read_bytes())["absent"] == ["litert.constant-broadcast/float-operand"]
