import errno
import hashlib
import os
import shutil
from pathlib import Path

import msgspec
import pytest

from pytest_edgeconform.releases import publish, records

TABLES = "recipe = replace(recipe, tables=lambda model: {'ones.bin': np.ones(3, 'f4')})\n"
OTHER_WEIGHTS = TABLES + "recipe = replace(recipe, load=lambda: [Net(), Net()][1])\n"


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def publish_files(folder, files, *, validated=True):
    staged = {name: records.Staged.of(content) for name, content in files.items()}
    about = ("toy", "webgpu", "default", [], False)
    release, validation = (
        records.Release(*about, {}, {}, staged),
        records.Validation(validated, *about, []),
    )
    publish.publish(folder, release, validation, "pytest")


@pytest.fixture
def released(project):
    project.write(TABLES)
    project.run("--edge-out=out").assert_healthy()
    project.write(OTHER_WEIGHTS)
    return contents(project.release)


def test_a_release_lists_the_bytes_that_were_checked(project, released):
    recipe, validation = project.read("recipe.json"), project.read("validation.json")
    assert recipe["format_version"] == validation["format_version"] == 1
    assert {"net.pte", "ones.bin"} < recipe["files"].keys()
    for name, listed in recipe["files"].items():
        assert hashlib.sha256((project.release / name).read_bytes()).hexdigest() == listed["sha256"]
    assert validation["validated"]
    shipped = next(result for result in validation["results"] if result["check"] == "shipped")
    assert shipped["sha256"] == recipe["files"]["net.pte"]["sha256"]
    assert shipped["level"] == "reference"


@pytest.mark.parametrize(
    ("args", "tests"),
    [
        (["-k", "not test_repeat"], ""),
        (["-k", "test_release"], ""),
        (["test_toy.py::TestToy::test_release"], ""),
        (["--deselect", "test_toy.py::TestToy::test_shipped[webgpu-net-two]"], ""),
        (["-x"], "def test_own(self, edge_build): assert False"),
        ([], "def test_own(self, edge_build): assert False"),
        ([], "def test_own(self): assert False"),
        ([], "def test_own(self, edge_build): pytest.skip()"),
        ([], "def test_own(self, edge_build): raise KeyboardInterrupt"),
        ([], "test_shipped = None"),
    ],
)
def test_a_failed_or_omitted_check_publishes_nothing(project, released, args, tests):
    project.write(OTHER_WEIGHTS, tests)
    assert project.run("--edge-out=out", *args).status != 0
    assert contents(project.release) == released


def test_export_only_is_marked(project):
    project.write(tests="def test_own(self, edge_build): assert False")
    run = project.run("--edge-out=out", "--edge-export-only")
    assert (run.status, run.passed) == (0, {"release"})
    assert project.read("validation.json")["validated"] is False
    assert (project.release / "net.pte").exists()


def test_export_only_replaces_a_validated_release_only_when_asked(project, released):
    run = project.run("--edge-out=out", "--edge-export-only")
    assert (run.status != 0, run.reports) == (True, [])
    assert "holds a validated release" in run.text
    assert contents(project.release) == released
    project.run("--edge-out=out", "--edge-export-only", "--edge-replace-validated").assert_healthy()
    assert project.read("validation.json")["validated"] is False
    project.run("--edge-out=out", "--edge-export-only").assert_healthy()


@pytest.mark.parametrize("state", ["whole", "between the renames", "damaged"])
def test_nor_one_that_appears_during_the_run(tmp_path, state):
    folder = tmp_path / "release"
    publish_files(folder, {"reference/a": b"checked"})
    if state == "between the renames":
        folder.rename(tmp_path / ".release.old")
    elif state == "damaged":
        (folder / "validation.json").write_text("{")
    with pytest.raises(publish.PublishError, match="--edge-replace-validated"):
        publish.require_replaceable(folder)
    with pytest.raises(publish.PublishError, match="--edge-replace-validated"):
        publish_files(folder, {"b": b"unchecked"}, validated=False)
    assert (folder / "reference/a").read_bytes() == b"checked"


def test_a_release_of_version_0_1_opens_and_keeps_its_form(project):
    shutil.copytree(Path(__file__).with_name("released_by_0_1"), project.release)
    stored = {name: project.read(name) for name in ("recipe.json", "validation.json")}
    validation = records.read_validation(project.release)
    assert validation.validated
    assert [result.check for result in validation.results] == [
        result["check"] for result in stored["validation.json"]["results"]
    ]
    files = records.read_contents(project.release).files
    assert msgspec.to_builtins(files) == stored["recipe.json"]["files"]
    (project.release / "ones.bin").write_bytes(b"listed, and so not the user's")
    project.run("--edge-out=out").assert_healthy()
    assert not (project.release / "ones.bin").exists()
    for name, document in stored.items():
        assert [key for key in project.read(name) if key in document] == list(document)


SKIP = "import pytest\npytest.importorskip('not_installed')\n"
MARKED = "@pytest.mark.edge(recipe={})\ndef test_more(edge_runner): pass"


@pytest.mark.parametrize(
    "files",
    [
        {"test_a": SKIP + "from test_toy import recipe\n" + MARKED.format("recipe")},
        {
            "test_z": "import pytest\nfrom test_toy import TestToy as Base\n"
            "pytest.skip('later', allow_module_level=True)\nclass TestMore(Base): pass"
        },
        {
            "helper": "from test_toy import recipe as toy",
            "test_z": SKIP + "import helper\n" + MARKED.format("helper.toy"),
        },
        {"test_z": SKIP + "found = __import__(NAME)\n" + MARKED.format("found.toy")},
        {"z/conftest": SKIP, "z/test_z": "from test_toy import TestToy"},
    ],
)
def test_a_file_of_its_tests_that_is_skipped_at_import_withholds_it(project, files):
    project.pytester.makepyfile(**files)
    run = project.run("--edge-out=out")
    assert run.status == 1
    assert "was skipped at import, and it may hold tests of" in run.text
    assert not project.release.exists()


def test_a_skipped_file_that_has_none_of_its_tests_does_not(project):
    project.pytester.makepyfile(
        test_plain=SKIP + "def test_plain(tmp_path): pass",
        test_model=SKIP + "from test_toy import Net\ndef test_net(): Net()",
        test_other=SKIP
        + "import pytest_edgeconform as edge\n"
        + "class TestOther(edge.ConformanceSuite):\n    recipe = edge.Recipe('other')",
    )
    project.run("--edge-out=out").assert_healthy()
    assert project.read("validation.json")["validated"]


def test_a_stand_in_is_never_released(project):
    project.write("recipe = replace(recipe, standin=StandIn('random', Net))")
    run = project.run("--edge-out=out", "--edge-standin")
    assert run.status != 0
    assert "cannot be released" in run.text
    assert not project.release.exists()


def test_same_files_keep_their_inodes_and_changed_ones_leave_hard_links_alone(project, released):
    linked, table = project.path / "linked.pte", project.release / "ones.bin"
    os.link(project.release / "net.pte", linked)
    before, old = table.stat(), linked.read_bytes()
    (project.release / "mine.txt").write_text("kept")
    project.run("--edge-out=out").assert_healthy()
    assert (table.stat().st_ino, table.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert linked.read_bytes() == old != (project.release / "net.pte").read_bytes()
    assert (project.release / "mine.txt").read_text() == "kept"


def test_a_file_that_is_no_longer_part_of_it_goes(project, released):
    project.write()
    project.run("--edge-out=out").assert_healthy()
    assert not (project.release / "ones.bin").exists()


def test_a_full_disk_leaves_the_earlier_release(project, released, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(publish.os, "fsync", full)
    run = project.run("--edge-out=out")
    assert run.status == 1
    assert "No space left on device" in run.text
    assert contents(project.release) == released


@pytest.mark.parametrize("step", range(6))
def test_a_kill_at_any_step_never_leaves_a_mixed_release(tmp_path, step):
    folder = tmp_path / "release"

    def write(content):
        publish_files(folder, dict.fromkeys("ab", content))

    write(b"old")
    if (child := os.fork()) == 0:
        steps = iter(range(step))

        def dying(function):
            return lambda *args: os._exit(9) if next(steps, None) is None else function(*args)

        os.fsync, os.rename = dying(os.fsync), dying(os.rename)
        write(b"new")
        os._exit(0)
    os.waitpid(child, 0)
    # Between the two renames, the earlier release is whole under another name.
    whole = folder if folder.exists() else tmp_path / ".release.old"
    assert {(whole / name).read_bytes() for name in "ab"} in ({b"old"}, {b"new"})
    write(b"next")
    assert (folder / "a").read_bytes() == b"next"
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["release"]


def test_a_release_with_none_of_its_tests_selected_fails(project):
    project.pytester.makepyfile(test_other="def test_unrelated(): pass")
    assert project.run("--edge-out=out", "-k", "unrelated").status != 0


def test_tests_that_could_not_be_collected_withhold_it(project):
    # xdist goes on after such an error without being asked to.
    project.pytester.makepyfile(test_more="from test_toy import recipe, misspelt")
    run = project.run("--edge-out=out", "--continue-on-collection-errors")
    assert "test_more.py could not be collected" in run.text
    assert not project.release.exists()


def test_notes_may_hold_arrays_and_tables_may_be_in_folders(project):
    project.write("""
        tables = lambda model: {"tables/ones.bin": np.ones(3, "f4")}
        recipe = replace(recipe, notes={"mean": np.full(2, 0.5, "f4")}, tables=tables)
    """)
    project.run("--edge-out=out").assert_healthy()
    assert project.read("recipe.json")["notes"] == {"mean": [0.5, 0.5]}
    assert (project.release / "tables/ones.bin").exists()


def test_one_simulated_program_is_never_released(project):
    project.write("""
        program = replace(program, settings={"simulate": True})
        recipe = replace(recipe, programs=[program], backends=["qnn"])
    """)
    assert "cannot be released" in project.run("--edge-out=out", "--collect-only").text
