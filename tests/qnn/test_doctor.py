"""``doctor`` on a backend that no stored probe suits."""

from dataclasses import replace

from pytest_edgeconform import backends
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.cli.main import main
from pytest_edgeconform.cli.probes import Probe
from pytest_edgeconform.errors import EdgeError


def test_the_emulator_is_found(capsys):
    assert main(["doctor", "--backend", "qnn"]) == 0
    out = capsys.readouterr().out
    assert "run:   at level runtime;" in out
    assert "x86 HTP emulator" in out
    assert "lower: yes" in out


def test_an_incomplete_sdk_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    assert main(["doctor", "--backend", "qnn"]) == 2
    assert "libQnnHtp.so" in capsys.readouterr().out


def test_a_run_that_stays_off_the_accelerator_is_no_answer(monkeypatch):
    def fail(*_):
        raise EdgeError("no compiler")

    theirs = replace(backends.get("portable"), name="acme", policy=Policy(delegate="AcmeBackend"))
    monkeypatch.setattr(backends, "get", lambda _: theirs)
    monkeypatch.setattr(Probe, "_lower", fail)
    assert main(["doctor", "--backend", "acme"]) == 2
