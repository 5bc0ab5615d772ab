import errno
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from pytest_edgeconform.backends.executorch import lower_webgpu, lower_xnnpack
from pytest_edgeconform.recipes import cache_key
from pytest_edgeconform.recipes.beyond_graph import beyond_the_graph
from pytest_edgeconform.recipes.cache import Cache

BASE = """
import helper

@rewrite("a test")
def change(model):
    model.left.bias += helper.SHIFT
    return 1

class Scaled(Net):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return super().forward(x * self.factor)

recipe = replace(recipe, load=Scaled, rewrites=[change], params=[Param("factor", 2.0)])
"""
LOWER = ("--edge-cache=cache", "-k", "test_contract")


@pytest.fixture
def lowerings(project, monkeypatch):
    """Counts the lowerings, which run in other processes."""
    log = project.path / "lowerings"
    log.touch()
    for module in (lower_webgpu, lower_xnnpack):

        def counted(job, lower=module.lower):
            with log.open("a") as file:
                file.write("x")
            return lower(job)

        monkeypatch.setattr(module, "lower", counted)
    project.pytester.makepyfile(helper="SHIFT = 0.0")
    project.write(BASE)
    return lambda: len(log.read_text())


def test_any_change_is_lowered_anew_and_nothing_else(project, lowerings, monkeypatch):
    def lowered(*args):
        before = lowerings()
        project.run(*LOWER, *args).assert_healthy()
        return lowerings() - before

    assert (lowered(), lowered()) == (1, 0)
    assert lowered("--edge-param=factor=2.0000002") == 1
    project.pytester.makepyfile(helper="SHIFT = 1e-7")
    assert lowered() == 1
    project.write(BASE.replace("left.bias", "right.bias"))
    assert lowered() == 1
    project.write(
        BASE.replace(
            "self.factor = factor", "self.factor, _ = factor, self.left.reset_parameters()"
        )
    )
    assert lowered() == 1
    versions = cache_key.versions
    monkeypatch.setattr(cache_key, "versions", lambda names: versions(names) | {"executorch": "9"})
    assert lowered() == 1


def test_other_calibration_data_is_lowered_anew(project, lowerings):
    for seed, count in ((3, 1), (3, 1), (4, 2)):
        project.write(f"recipe = replace(recipe, calibration=[sample({seed})])")
        run = project.run(*LOWER, "--edge-backend=xnnpack", "--edge-setting=quantize=int8")
        run.assert_healthy()
        assert lowerings() == count


def test_a_cache_serves_in_another_place(project, lowerings):
    project.run(*LOWER).assert_healthy()
    shutil.move("cache", "restored")
    project.pytester.mkdir("elsewhere")
    for name in ("test_toy.py", "helper.py"):
        shutil.move(name, "elsewhere")
    project.run("--edge-cache=restored").assert_healthy()
    assert lowerings() == 1


@pytest.mark.parametrize("name", ["net.pte", "entry.json"])
def test_a_corrupt_entry_is_rebuilt(project, lowerings, name):
    project.run(*LOWER).assert_healthy()
    (path,) = Path("cache").rglob(name)
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    project.run("--edge-cache=cache").assert_healthy()
    assert lowerings() == 2


def _full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (_full_disk, "No space left on device"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by SIGKILL"),
        (lambda: time.sleep(600), "more than 2 s"),
    ],
)
def test_a_lowering_that_is_cut_short_leaves_no_entry(project, monkeypatch, mishap, message):
    def half(job):
        job.path.write_bytes(b"half")
        mishap()

    with monkeypatch.context() as patch:
        patch.setattr(lower_webgpu, "lower", half)
        run = project.run(*LOWER, *(["--edge-timeout=2"] if "2 s" in message else []))
    assert run.failed == {"contract"}
    assert message in run.text
    assert not list(Path("cache").rglob("net.pte"))
    project.run(*LOWER).assert_healthy()


def _writing(size, calls):
    def build(folder):
        calls.append(folder)
        time.sleep(0.02)
        (folder / "file").write_bytes(b"x" * size)
        return {}

    return build


def test_runs_at_once_build_an_entry_once(tmp_path):
    calls = []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: Cache(tmp_path).put("key", _writing(10, calls)), range(4)))
    assert len(calls) == 1
    assert Cache(tmp_path).get("key")


def test_pruning_takes_the_least_recently_used(tmp_path):
    cache = Cache(tmp_path, limit=25_000)
    for key in "abc":
        cache.put(key, _writing(10_000, []))
    time.sleep(0.02)
    cache.get("a")
    assert cache.prune() > 0
    assert sorted(cache.sizes()) == ["a", "c"]


def test_pruning_leaves_what_is_not_ours(tmp_path):
    for name in ("run-1", "upload.partial"):
        (tmp_path / "artifacts" / name).mkdir(parents=True)
        (tmp_path / "artifacts" / name / "weights").write_text("mine")
    assert Cache(tmp_path).prune(0) == 0
    assert len(list(tmp_path.rglob("weights"))) == 2


def test_a_cache_that_cannot_be_written_still_serves(tmp_path, monkeypatch):
    def read_only(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    cache = Cache(tmp_path)
    cache.put("key", _writing(10, []))
    monkeypatch.setattr(os, "utime", read_only)
    monkeypatch.setattr(Cache, "_lock", read_only)
    assert cache.get("key")
    assert cache.prune(0) == 0


@pytest.mark.parametrize(("shift", "args"), [(1.0, []), (0.0, ["--edge-param=extra=1"])])
def test_a_change_that_only_the_onnx_tracer_sees_is_lowered_anew(project, shift, args):
    project.write("""
        from helper import shifted

        class Branching(Net):
            def __init__(self, extra):
                super().__init__()
                self.extra = extra

            def forward(self, x):
                if torch.onnx.is_in_onnx_export():
                    x = shifted(x) + self.extra
                return super().forward(x)

        backends, params = [Target("onnx", {"opset": 17})], [Param("extra", 0.0)]
        recipe = replace(recipe, load=Branching, backends=backends, params=params)
    """)
    project.pytester.makepyfile(helper="def shifted(x): return x + 0.0")
    project.run("-k", "test_shipped and one").assert_healthy()
    project.pytester.makepyfile(helper=f"def shifted(x): return x + {shift}")
    assert project.run("-k", "test_shipped and one", *args).failed == {"shipped"}


def test_the_folder_that_a_model_was_loaded_from_is_not_in_the_key(tmp_path):
    def seen(folder):
        model = torch.nn.Linear(1, 1)
        model.name_or_path = str(tmp_path / folder)
        return list(beyond_the_graph(model))

    assert seen("one") == seen("other")
