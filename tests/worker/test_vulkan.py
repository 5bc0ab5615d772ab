import json
import sys
from pathlib import Path

import pytest

from pytest_edgeconform.worker import vulkan


@pytest.fixture
def install(tmp_path, monkeypatch):
    """An empty machine, and a function that puts a driver's manifest on it."""
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "venv"))
    monkeypatch.setattr(vulkan, "_SYSTEM", (tmp_path / "system",))
    monkeypatch.setattr(vulkan, "_DEVICES", tmp_path)
    monkeypatch.delenv("VK_DRIVER_FILES", raising=False)
    monkeypatch.delenv("VK_ICD_FILENAMES", raising=False)

    def install(root, name, api="1.4.0"):
        path = Path(tmp_path, root, "vulkan/icd.d", f"{name}_icd.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"ICD": {"api_version": api}}))
        return str(path)

    return install


def test_manifests_without_a_gpu_and_an_old_lavapipe_are_no_driver(install):
    install("system", "radeon")
    install("system", "lvp", "1.1.230")
    assert not vulkan.driver_found()


def test_hardware_comes_before_the_bundled_driver(install, tmp_path):
    bundled, hardware = install("venv/vulkan/share", "lvp"), install("system", "nvidia")
    assert vulkan.driver_found()
    assert vulkan.vulkan_env()["VK_ICD_FILENAMES"] == bundled
    (tmp_path / "nvidia0").touch()
    assert vulkan.vulkan_env()["VK_ICD_FILENAMES"] == f"{hardware}:{bundled}"


def test_the_users_choice_stands_even_when_it_is_missing(install, monkeypatch, tmp_path):
    install("venv/vulkan/share", "lvp")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "mine.json"))
    assert vulkan.vulkan_env()["VK_DRIVER_FILES"] == str(tmp_path / "mine.json")
    assert not vulkan.driver_found()
