"""Manifests and stored goldens."""

import json

import pytest
import torch

from pytest_edgeconform.releases import toolchain

RECORDED = """
    recipe = replace(
        recipe,
        programs=[replace(program, goldens=["one"])],
        backends=["webgpu", "portable"],
        params=[Param("width", 8)],
        recorded=[{}, {"width": 4}],
    )
"""
RECORD = ("--snapshot-update", "--edge-record-goldens")


@pytest.fixture
def recorded(project):
    project.write(RECORDED)
    project.run("--edge-backend=webgpu", *RECORD).assert_healthy()
    return project.path / "snapshots" / "toy"


def test_a_declared_baseline_that_is_missing_fails(project):
    project.write(RECORDED)
    run = project.run("--edge-backend=webgpu")
    assert run.failed == {"manifest", "golden"}
    assert "--snapshot-update" in run.text
    assert "--edge-record-goldens" in run.text


def test_a_changed_manifest_fails_with_the_difference(project, recorded):
    project.write(RECORDED + "    recipe = replace(recipe, notes={'preprocessing': 'BGR'})\n")
    run = project.run("--edge-backend=webgpu")
    assert run.failed == {"manifest"}
    assert "BGR" in run.text


@pytest.mark.parametrize(
    ("toolchain", "same_graph", "passes"),
    [
        ("this", True, False),
        ("unstated", True, None),
        ("other", True, True),
        ("other", False, False),
    ],
)
def test_other_ops_pass_only_if_the_toolchain_alone_differs(
    project, recorded, toolchain, same_graph, passes
):
    path = recorded / "webgpu" / "default.json"
    stored = json.loads(path.read_text())
    stored["programs"]["net"]["ops"]["aten.view_copy.default"] = 99
    if not same_graph:
        stored["recorded_with"]["exported"]["net"] = "another"
    if toolchain == "other":
        stored["recorded_with"]["toolchain"]["executorch"] = "1.4"
    elif toolchain == "unstated":
        passes = stored.pop("recorded_with")["toolchain"]["torch"] != "2.14"
    path.write_text(json.dumps(stored, indent=2))
    run = project.run("--edge-backend=webgpu", "-k", "manifest")
    assert run.failed == (set() if passes else {"manifest"})
    assert ("lowers to other ops" in run.text) is (passes or not same_graph)


def test_the_digest_sees_into_a_branch():
    def digest(branch):
        class Choice(torch.nn.Module):
            def forward(self, x):
                return torch.cond(x.sum() > 0, lambda x: branch(x), lambda x: x.cos(), (x,))

        return toolchain._digest(torch.export.export(Choice(), (torch.ones(2),)))

    assert digest(torch.sin) != digest(torch.tanh)


def test_another_toolchain_does_not_excuse_a_file_that_was_built_earlier():
    def manifest(torch, op):
        recorded_with = {"toolchain": {"torch": torch}, "exported": {}}
        return {"programs": {"net": {"ops": {op: 1}}}, "recorded_with": recorded_with}

    stored = manifest("2.14", "Relu")
    assert toolchain.comparable(manifest("2.16", "Relu"), stored) == (stored, "")
    assert toolchain.comparable(manifest("2.16", "Tanh"), stored)[0] != stored


def test_a_manifest_saved_on_windows_is_the_same(project, recorded):
    path = recorded / "webgpu" / "default.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    project.run("--edge-backend=webgpu").assert_healthy()


def test_a_manifest_holds_nothing_of_the_machine(project, recorded):
    text = (recorded / "webgpu" / "default.json").read_text()
    assert json.loads(text)["programs"]["net"]["file"] == "net.pte"
    assert str(project.path) not in text


def test_other_weights_fail_the_golden_alone(project, recorded):
    project.write(RECORDED + "    recipe = replace(recipe, load=lambda: [Net(), Net()][1])\n")
    assert project.run("--edge-backend=webgpu").failed == {"golden"}


@pytest.mark.parametrize(
    ("args", "written"),
    [
        (["--edge-backend=portable"], "portable/default.json"),
        (["--edge-backend=webgpu", "--edge-param=width=4"], "webgpu/width=4.json"),
    ],
)
def test_an_update_leaves_other_manifests_alone(project, recorded, args, written):
    before = (recorded / "webgpu" / "default.json").read_bytes()
    project.run(*args, "--snapshot-update", "-k", "test_manifest").assert_healthy()
    assert (recorded / written).exists()
    assert (recorded / "webgpu" / "default.json").read_bytes() == before
    project.run("--edge-backend=webgpu").assert_healthy()


def test_another_variant_runs_against_upstream_and_says_so(project):
    project.write(RECORDED)
    run = project.run("--edge-backend=webgpu", "--edge-param=width=2")
    run.assert_healthy()
    assert "shipped" in run.passed
    assert "no recorded baseline" in " ".join(run.text.split())


def test_an_update_writes_through_a_link_and_keeps_permissions(project, recorded):
    link = recorded / "webgpu" / "default.json"
    before, target = link.read_bytes(), link.rename(project.path / "shared.json")
    link.symlink_to(target)
    target.write_text("{}")
    target.chmod(0o664)
    project.run("--edge-backend=webgpu", "--snapshot-update", "-k", "manifest").assert_healthy()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (before, 0o664)
