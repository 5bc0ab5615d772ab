"""A mistake in a recipe or on the command line is named, and never passes for a checked choice."""

import pytest

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.params import Param

SIZE = "[Param('size', 8)]"
SECOND = """
    second = replace(program, name="second", after="net")
    recipe = replace(recipe, programs=[program, second])
"""


def changed(**fields):
    return f"recipe = replace(recipe, {', '.join(f'{k}={v}' for k, v in fields.items())})"


def program_with(fields):
    return changed(programs=f"[replace(program, {fields})]")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changed(backends="['webgpu', Target('webgpu', policy={'max_rank': 1})]"), "twice"),
        (changed(backends="'webgpu'"), "backends of toy must be a list"),
        (changed(programs="program"), "programs of toy must be a list"),
        (changed(rewrites="[lambda model: 1]"), "must be a list of Rewrite"),
        (changed(samples="{0: sample(0), 1: sample(1)}"), "must be text"),
        (changed(params="[Param('backend', 'a')]"), "give the parameter another name"),
        (changed(recorded="[{'backend': 'webgpo'}]"), "did you mean 'webgpu'"),
        (changed(notes="{'resize': object()}"), "cannot be written as JSON"),
        (changed(notes="lambda szie: {}"), "missing a required argument: 'szie'"),
        (changed(params=SIZE, notes="lambda sise=224: {}"), "did you mean 'size'"),
        (changed(params=SIZE, notes="lambda sise=(2, 8): {}"), "did you mean 'size'"),
        (changed(params=SIZE, load="lambda *, szie=224: Net()"), "did you mean 'size'"),
        (changed(rewrites="lambda backnd='webgpu': []"), "did you mean 'backend'"),
        (program_with("feed=lambda x, snapshots=None: x"), "did you mean 'snapshot'"),
        (changed(load="Net()"), "not the model itself"),
        (
            changed(known_failures="[KnownFailure('webgpu', ['load'], 'float32[2', 'why')]"),
            "not a regular expression",
        ),
        (program_with("module=lambda model: model.forward"), "expected an nn.Module"),
        (program_with("settings={'precision': 'fp32'}"), "Target.precisions"),
        (SECOND, "none of its inputs"),
    ],
)
def test_a_mistake_in_a_recipe(project, change, message):
    project.write(change)
    run = project.run("-k", "test_exported")
    assert run.status in (1, 2)
    assert not run.passed
    assert message in run.text
    assert "pytest_edgeconform/" not in run.text


def test_a_default_that_is_meant_is_kept(project):
    project.write("""
        from functools import partial

        class Wide(Net):
            def __init__(self, width=8, mode="fast", sizes=(1, 2)):
                super().__init__()

        def notes(side):
            return {"side": side}

        recipe = replace(
            recipe,
            params=[Param("size", 8), Param("n", 1)],
            load=Wide,
            notes=partial(notes, side=3),
            samples=lambda size, side=2: {"one": sample(side)},
            programs=[replace(program, feed=lambda x, i=0, side=2: x)],
        )
    """)
    project.run("-k", "test_exported").assert_healthy()


@pytest.mark.parametrize(
    ("calibration", "outcome"),
    [
        ("{'three': sample(3), 'four': sample(4)}", "2 sets"),
        ("lambda: (sample(n) for n in (3, 4, 5))", "3 sets"),
        ("recipe.samples", "is also a calibration sample"),
        ("'photos'", "must be a list of samples"),
    ],
)
def test_calibration_is_a_list_or_a_mapping(project, calibration, outcome):
    count = """
        def test_own(self, edge_build):
            pytest.fail(f"{len(edge_build.upstream.calibration(program))} sets")
    """
    project.write(changed(calibration=calibration), count)
    assert outcome in project.run("-k", "test_own").text


@pytest.mark.parametrize("option", ["--edge-out=", "--edge-require="])
def test_an_unset_variable_does_not_switch_an_option_off(project, option):
    run = project.run(option, "-k", "test_exported")
    assert run.status == 4
    assert "is empty" in run.text


def test_a_setting_is_checked_beside_tests_of_other_kinds(project):
    project.pytester.maketxtfile(test_doc=">>> 1\n1")
    run = project.run("--edge-setting=precison=fp32", "-k", "test_exported or test_doc")
    assert run.status != 0
    assert "did you mean 'precision'" in run.text


def test_a_folder_that_pytest_takes_for_a_test_path_loses_no_ini_key(project, tmp_path):
    project.pytester.makeini("[pytest]\nedge_require = device")
    run = project.run("--edge-cache", tmp_path, "-k", "test_shipped")
    assert run.status != 0
    assert "device is required" in run.text


def test_nor_does_it_move_the_snapshots(project, tmp_path):
    project.write(changed(recorded="[{}]"))
    project.run("--edge-cache", tmp_path, "-k", "manifest", "--snapshot-update").assert_healthy()
    assert (project.path / "snapshots/toy/webgpu/default.json").exists()


@pytest.mark.parametrize("step", ["export", "lower"])
def test_a_known_failure_of_a_step_that_now_works_is_stale(project, step):
    project.write(changed(known_failures=f"[KnownFailure('webgpu', [{step!r}], '', 'why')]"))
    assert "now passes" in project.run("-k", "test_exported or test_contract").text


def test_choices_need_not_be_text():
    size = Param("size", 224, choices=[224, 256])
    assert size.convert("256") == 256
    with pytest.raises(UsageError, match="valid: 224, 256"):
        size.convert("225")


def test_a_default_that_text_cannot_be_turned_into_needs_a_parser():
    with pytest.raises(UsageError, match="parse="):
        Param("layers", (1, 2)).convert("34")
