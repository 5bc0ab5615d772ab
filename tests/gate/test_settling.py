"""When the real runtime overrules a profile, and when it must not."""

from types import SimpleNamespace

import pytest

from pytest_edgeconform import backends
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.checks.findings import Finding, Kind, Level
from pytest_edgeconform.formats.reader import read
from tests.gate.samples import DOWNSTREAM


@pytest.fixture
def passes(monkeypatch):
    def check(kind, *, level=Level.RUNTIME, right=True, static=False, placed=(), **settings):
        found = [Finding(kind, settings.pop("rule", "some.rule"), "why")]
        profile = SimpleNamespace(title="", findings=lambda _: found)
        runner = SimpleNamespace(level=level, findings=placed)
        monkeypatch.setattr(Backend, "load_profile", lambda *_: profile)
        monkeypatch.setattr(Backend, "open", lambda *_: runner)
        backend, model = backends.get("litert-gpu"), read(DOWNSTREAM / "models/net.tflite")
        artifact = Artifact(model, backend, backend.settings(settings), backend.policy)
        return artifact.check_rules(static=static, matched=lambda: right).passed

    return check


@pytest.mark.parametrize("kind", [Kind.UNVERIFIED, Kind.REFUSED, Kind.FALLBACK])
def test_a_prediction_gives_way_only_to_right_numbers_from_the_real_runtime(passes, kind):
    assert passes(kind)
    assert not passes(kind, right=False)
    assert not passes(kind, static=True)
    assert not passes(kind, level=Level.REFERENCE)
    assert not passes(kind, placed=[Finding(Kind.FALLBACK, "left.out", "on the CPU")])


def test_a_rule_about_wrong_numbers_stands(passes):
    assert not passes(Kind.WRONG)


def test_the_profile_of_older_phones_stands(passes):
    assert not passes(Kind.REFUSED, profile="conservative")


def test_placement_is_left_to_the_load_whatever_that_finds(passes):
    placed = [Finding(Kind.FALLBACK, "left.out", "on the CPU")]
    assert passes(Kind.UNVERIFIED, rule="some.placement", placed=placed, right=False)
    assert not passes(Kind.UNVERIFIED, rule="some.placement", static=True)
