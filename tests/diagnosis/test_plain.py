"""A file on its format's plain CPU kernels."""

from contextlib import closing

import numpy as np
import pytest

from pytest_edgeconform.backends import plain
from pytest_edgeconform.backends.onnx.runner import OnnxRunner
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.formats.reader import read
from tests.onnx_backend.models import proto, save

X = np.arange(4, dtype=np.float32)


@pytest.fixture
def square(tmp_path):
    text = "g (float[N] x) => (float[2,2] y) { [fold] y = Reshape(x, s) }"
    return read(save(tmp_path, proto(text, s=np.array([2, 2]))))


def test_a_run_that_fails_names_its_node_and_leaves_the_runner_usable(square):
    with closing(plain.open_plain(square)) as runner:
        assert "optimizers off" in runner.adapter
        with pytest.raises(Refused) as refusal:
            runner.run([X[:3]], "main")
        assert [finding.op for finding in refusal.value.findings] == ["Reshape"]
        np.testing.assert_array_equal(runner.run([X], "main")[0], X.reshape(2, 2))
        assert "optimizers off" in runner.adapter


def test_what_plain_kernels_refuse_runs_as_the_cpu_backend_runs_it(square, monkeypatch):
    run = OnnxRunner.run

    def refusing(runner, *arguments):
        if "optimizers off" in runner.adapter:
            raise Refused([Finding(Kind.REFUSED, "onnx.run", "no kernel")])
        return run(runner, *arguments)

    monkeypatch.setattr(OnnxRunner, "run", refusing)
    with closing(plain.open_plain(square)) as runner:
        assert runner.run([X], "main")[0].shape == (2, 2)
        assert "optimizers off" not in runner.adapter


def test_a_missing_package_is_no_verdict(square, monkeypatch):
    monkeypatch.setitem(plain._HOMES, "onnx", ("absent", "onnxruntime"))
    with pytest.raises(Unavailable, match=r"pytest-edgeconform\[onnxruntime\]"):
        plain.open_plain(square)
