"""The versions of ONNX Runtime and of its WebGPU provider."""

from contextlib import closing

import numpy as np
import pytest

from pytest_edgeconform.backends.onnx import CPU, RUNTIME, provider, taps
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.formats.reader import read
from tests.onnx_backend.models import artifact, save

RELU = "g (float[4] x) => (float[4] y) { y = Relu(x) }"


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Puts a runtime 9.9 in the cache, which fails as soon as it is imported."""
    monkeypatch.setenv("EDGECONFORM_CACHE", str(tmp_path))
    site = RUNTIME._folder / "9.9.0"
    (site / "onnxruntime_ep_webgpu-7.7.0.dist-info").mkdir(parents=True)
    (site / "onnxruntime-9.9.0.dist-info").mkdir()
    (site / "onnxruntime-9.9.0.dist-info" / "METADATA").touch()
    (site / "onnxruntime.py").write_text("raise RuntimeError('this is the cached one')")


def test_each_worker_runs_the_version_that_was_asked_for(cached, tmp_path):
    path, settings = save(tmp_path, RELU), CPU.settings({"version": "9.9"})
    with CPU.starting(settings), pytest.raises(Unavailable, match="the cached one"):
        artifact(path, version="9.9").check_load()
    with pytest.raises(Unavailable, match="the cached one"):
        taps.bisect_cpu(read(path), settings, [np.ones(4, np.float32)], "main")


def test_a_head_start_is_not_taken_for_another_version(cached, tmp_path):
    with CPU.starting(CPU.settings()), pytest.raises(Unavailable, match="the cached one"):
        artifact(save(tmp_path, RELU), version="9.9").check_load()


def test_a_version_that_is_missing_is_not_replaced(tmp_path):
    subject = artifact(save(tmp_path, RELU), version="0.1")
    with CPU.starting(subject.settings), pytest.raises(Unavailable, match=r"install onnx==0\.1"):
        subject.check_load()
    with pytest.raises(Unavailable, match=r"provider 0\.1 is not installed.*webgpu==0\.1\.\*"):
        artifact(subject.model.path, "onnx-webgpu", provider="0.1").check_load()


def test_the_provider_is_the_one_beside_the_runtime(cached):
    assert provider.installed({"version": "9.9.0"}) == "7.7.0"


def test_a_provider_that_no_profile_knows_is_no_static_pass(tmp_path):
    subject = artifact(save(tmp_path, RELU), "onnx-webgpu", version="1.32", provider="7.7")
    (finding,) = subject.check_rules(static=True).findings
    assert finding.rule == "profile.unknown-version"
    assert "the WebGPU provider 7.7" in finding.message


@pytest.mark.gpu
def test_the_verdict_names_the_provider(tmp_path):
    with closing(artifact(save(tmp_path, RELU), "onnx-webgpu")) as subject:
        own = provider.installed(subject.settings)
        assert f"WebGPU provider {own} " in subject.check_load().adapter
