"""The setting ``version``, through each way in, on a runtime whose 1.0 doubles every output."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from pytest_edgeconform import assert_conforms, backends, versions
from pytest_edgeconform.backends import plain
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.backends.onnx import CPU
from pytest_edgeconform.checks.findings import Kind
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.rule import RULES, Rule, VersionedProfile
from pytest_edgeconform.runtimes.wheels import Wheel
from tests.gate.samples import X

pytestmark = pytest.mark.usefixtures("toy")
#: 3.0 and 4.0 have no profile, and 4.0 has the fault again.
FAULTY = ("1.0.2", "4.0.0")
GATE = '[[artifact]]\npath = "relu.onnx"\nbackend = "toy"\ngolden = "relu.npz"\n'


class Toy:
    title, family = "Toy", "toy"

    def installed(self, settings):
        return ["2.0.1", "1.0.2", "3.0.0", "4.0.0", "5.0.0"]


@pytest.fixture
def toy(monkeypatch, tmp_path):
    (tmp_path / "toy").mkdir()
    for series, absent in (("1.0", []), ("2.0", ["toy.doubles"]), ("2.5", [])):
        data = {"basis": "read", "source": "a test", "absent": absent}
        (tmp_path / "toy" / f"{series}.json").write_text(json.dumps(data))
    backend = replace(CPU, name="toy", runtime=Toy(), head_start=None, bisects={})
    backend = replace(backend, policy=replace(CPU.policy, cpu_kernels=False))
    rule = Rule("toy.doubles", Kind.WRONG, "this runtime doubles it", "use 2.0")
    get, open_really = backends.get, Backend.open

    def profile(_, settings):
        def search(model, edition):
            return [rule.at(node, "is there") for node in model.nodes()]

        return VersionedProfile("toy profile", "toy", settings["version"], search)

    def open_toy(self, model, settings, policy):
        runner = open_really(CPU, model, CPU.settings(), CPU.policy)
        run = runner.run
        if settings["version"] == "5.0.0":
            runner.run = lambda x, m: [y * (1 if (x[0] == X).all() else 2) for y in run(x, m)]
        if settings["version"] in FAULTY:
            runner.run = lambda *given: [2 * output for output in run(*given)]
        return runner

    monkeypatch.setattr(editions, "FOLDER", tmp_path)
    monkeypatch.setattr(backends, "get", lambda name: backend if name == "toy" else get(name))
    monkeypatch.setattr(Backend, "load_profile", profile)
    monkeypatch.setattr(Backend, "open", open_toy)
    yield rule
    del RULES[rule.id]


@pytest.fixture
def check(edgeconform):
    return lambda *words: edgeconform("check", "relu.onnx", "--backend=toy", *words)


def test_a_rule_says_where_it_holds(toy):
    assert toy.versions("toy") == ["1.0", "2.5"]


def test_with_nothing_installed_the_default_is_no_profile_that_was_only_read(toy, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(Wheel, "installed", lambda *_: [])
    assert backends.get("webgpu").settings()["version"] == "1.5"


def test_versions_are_ordered_and_matched_by_number():
    assert sorted(["2.10.0", "2.9.1.dev3"], key=versions.order) == ["2.9.1.dev3", "2.10.0"]
    assert versions.matches("2.5.1", "2.5")
    assert not versions.matches("2.50.0", "2.5")


def test_a_range_is_no_version():
    for text in ("2.5.x", "2.5.", "2.5x", "2.5.1/.."):
        with pytest.raises(ValueError, match="at least two numbers"):
            versions.parse(text)
    for text in ("1.8.0.dev20270101", "1.7.0+cpu", "2.6rc1", "1.32.0-dev.20270101-0a1b"):
        assert versions.parse(text) == text


def test_the_default_is_the_installed_version_and_the_verdict_names_it(check, edgeconform):
    status = check("--static")
    assert status == 0
    assert "(Toy 2.0.1)" in edgeconform.out
    assert "toy profile 2.0, read and not run" in edgeconform.out
    assert check("--static", "--set=version=1.0") == 1


def test_the_command_checks_each_version_of_a_list(check, edgeconform):
    check("--golden=relu.npz", "--set=version=1.0, 2.0", "--json", "--markdown=out.md")
    found = [(one["version"], one["status"]) for one in json.loads(edgeconform.out)["artifacts"]]
    assert found == [("1.0.2", 1), ("2.0.1", 0)]
    assert all(name in Path("out.md").read_text() for name in ("toy 1.0.2", "toy 2.0.1"))


@pytest.mark.parametrize("given", [[], ["--golden=relu.npz"]])
def test_on_an_unknown_version_the_real_runtime_decides(check, edgeconform, given):
    status = check("--set=version=3.0", *given)
    assert status == 0, edgeconform.out
    assert "no profile knows version 3.0.0" in edgeconform.out
    assert check("--set=version=4.0", *given) == 1


def test_on_an_unknown_version_one_golden_is_not_enough(check, edgeconform):
    """5.0 is wrong only on values that the golden does not have."""
    assert check("--golden=relu.npz", "--set=version=5.0", "--no-repeat") == 1
    assert "passed      golden" in edgeconform.out
    assert "FAILED      generated" in edgeconform.out


def test_an_unknown_version_needs_something_to_compare_with(check, edgeconform, monkeypatch):
    monkeypatch.setattr(plain, "evaluable", lambda model: False)
    assert check("--set=version=2.1") == 2
    assert "compared with nothing" in edgeconform.out
    assert check("--set=version=2.1", "--golden=relu.npz") == check("--set=version=2.0") == 0


def test_rules_alone_cannot_pass_an_unknown_version(check, edgeconform):
    status = check("--set=version=2.1", "--static")
    assert status == 2
    assert "profile.unknown-version" in edgeconform.out


def test_a_known_failure_can_belong_to_one_version(edgeconform):
    known = "".join(
        f'[[artifact.known_failures]]\nreason = "old"\nversion = "1.0"\n{rest}\n'
        for rest in (
            'check = "rules"\nrule = "toy.doubles"\nop = "Relu"',
            'check = "golden"\nrule = "compare.values"\nmax_error = 2.0',
        )
    )
    gate = Path("edgeconform.toml")
    gate.write_text(GATE + 'settings = { version = ["1.0", "2.0"] }\n' + known)
    status = edgeconform("check")
    assert (status, edgeconform.out.count("conforms on toy")) == (0, 2), edgeconform.out
    status = edgeconform("check", "--set=version=4.0")
    assert (status, edgeconform.out.count("relu.onnx does not conform")) == (1, 1)


@pytest.mark.parametrize(
    ("value", "cause"), [("1.30", "as text"), ("[]", "empty list"), ('"latest"', "two numbers")]
)
def test_a_version_that_cannot_be_meant_is_refused(edgeconform, value, cause):
    Path("edgeconform.toml").write_text(f"{GATE}settings = {{ version = {value} }}\n")
    status = edgeconform("check")
    assert status == 2
    assert cause in edgeconform.err


@pytest.mark.usefixtures("repo")
def test_the_assertion_checks_each_version():
    given = "relu.onnx", torch.nn.ReLU(), (torch.from_numpy(X),), "toy"
    assert_conforms(*given, settings={"version": ["2.0", "3.0"]})
    with pytest.raises(AssertionError, match=r"does not conform on toy \(Toy 1\.0\.2\)"):
        assert_conforms(*given, settings={"version": ["2.0", "1.0"]})


def test_a_release_needs_every_listed_version_and_names_them(project):
    project.release = project.path / "out/toy/toy"
    options = "--edge-backend=toy", "--edge-out=out"
    run = project.run(*options, "--edge-setting=version=2.0,1.0", "-k", "not toy-1.0")
    assert "was not released" in run.text
    project.run(*options, "--edge-setting=version=2.0,3.0").assert_healthy()
    assert project.read("validation.json")["runtime_versions"] == ["2.0.1", "3.0.0"]
