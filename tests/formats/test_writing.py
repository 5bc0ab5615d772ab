"""A write that fails half-way leaves the earlier file as it was."""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from pytest_edgeconform.formats import goldens
from pytest_edgeconform.formats.writing import append_file, write_file
from tests.gate.fixtures import edgeconform, repo

__all__ = ["edgeconform", "repo"]

GATE = "[[artifact]]\npath = 'relu.onnx'\nbackend = 'onnx'\nstatic = true\nmanifest = 'm.json'"


@contextmanager
def disk_full_after(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("m.json", "check --update"),
        ("r.html", "check --report r.html"),
        ("r.md", "check --markdown r.md"),
        ("edgeconform.toml", "init relu.onnx --static --force"),
    ],
)
def test_the_command_on_a_full_disk(edgeconform, repo, monkeypatch, file, command):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("edgeconform.toml").write_text(GATE)
    assert edgeconform("check", "--update", "--report=r.html") == 0
    Path("r.md").write_text("earlier")
    before = contents(repo)
    with disk_full_after(20):
        status = edgeconform(*command.split())
    assert status == 2
    assert file in edgeconform.err
    assert contents(repo) == before


@pytest.mark.parametrize("write", [goldens.write_npz, goldens.write_raw])
def test_a_golden_on_a_full_disk(tmp_path, write):
    write(tmp_path / "g", {"x": np.zeros(2)}, {"y": np.zeros(999)})
    before = contents(tmp_path)
    with pytest.raises(OSError, match="too large"), disk_full_after(1000):
        write(tmp_path / "g", {"x": np.ones(2)}, {"y": np.ones(999)})
    assert contents(tmp_path) == before


def test_a_link_and_permissions_are_kept(tmp_path):
    write_file(target := tmp_path / "new" / "file", "old")
    (tmp_path / "usual").touch()
    assert target.stat().st_mode == (tmp_path / "usual").stat().st_mode
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    write_file(link, "new")
    append_file(link, " é")
    assert link.is_symlink()
    assert (target.read_text("utf-8"), target.stat().st_mode & 0o777) == ("new é", 0o640)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
def test_a_read_only_file_is_not_replaced(tmp_path):
    (tmp_path / "file").touch(0o444)
    with pytest.raises(PermissionError):
        write_file(tmp_path / "file", "new")


def test_standard_output_that_goes_to_a_file(tmp_path):
    code = (
        "import pathlib, pytest_edgeconform.formats.writing as w; print('a', flush=True);"
        "w.write_file(pathlib.Path('/dev/stdout'), 'b'); print('c')"
    )
    with (tmp_path / "log").open("a") as log:
        subprocess.run([sys.executable, "-c", code], stdout=log, check=True)
    assert (tmp_path / "log").read_text() == "a\nbc\n"
