"""No gate file and no model is left out in silence, and none is checked twice."""

from pathlib import Path

import pytest

from pytest_edgeconform.gate.paths import expand
from tests.gate.samples import write_onnx

GATE = "[[artifact]]\npath = '*.onnx'\nbackend = 'onnx'\nstatic = true\nbanned_ops = ['Neg']"


@pytest.fixture
def linked(repo, tmp_path_factory):
    """A gate file behind a link, for a healthy model and a faulty one, beside a link in a loop."""
    outside = tmp_path_factory.mktemp("shared")
    write_onnx(outside / "a.onnx")
    write_onnx(outside / "B.ONNX", "y = Neg(x)")
    (outside / "edgeconform.toml").write_text(GATE)
    (outside / "loop").symlink_to(outside)
    (repo / "linked").symlink_to(outside)


@pytest.mark.usefixtures("linked")
def test_the_command_follows_links(edgeconform):
    Path("models/up").symlink_to("..")
    assert edgeconform("check") == 1
    assert edgeconform.out.count("B.ONNX does not conform") == 1
    assert edgeconform.out.count("a.onnx ") == 1


@pytest.mark.usefixtures("linked")
def test_pytest_follows_links(pytester):
    pytester.runpytest().assert_outcomes(passed=3, failed=1)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.onnx", ["B.ONNX", "a.onnx"]),
        ("**/*.onnx", ["B.ONNX", "a.onnx", "out/d.onnx", "v2/c.onnx"]),
        ("*/c.onnx", ["latest/c.onnx", "v2/c.onnx"]),
        ("v2/**", ["v2/c.onnx", "v2/loop"]),
        ("v*/", ["v2"]),
        ("../outside/*", ["../outside/d.onnx"]),
        ("{stem}_*.npz", ["net[1]_a.NPZ"]),
    ],
)
def test_patterns(tmp_path, pattern, expected):
    home = tmp_path / "home"
    names = "a.onnx B.ONNX .e.onnx .old/f.onnx v2/c.onnx ../outside/d.onnx v.txt"
    for name in (*names.split(), "net[1]_a.NPZ", "NET[1]_b.npz"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).touch()
    for link, target in {"latest": "v2", "out": "../outside", "v2/loop": ".."}.items():
        (home / link).symlink_to(target)
    assert expand(home, [pattern], "path", "net[1]") == [home / name for name in expected]


def test_an_absolute_pattern(tmp_path):
    (tmp_path / "a.onnx").touch()
    assert expand(Path(), [f"{tmp_path}/*.onnx"], "path") == [tmp_path / "a.onnx"]
