import json
import os
import sys
from pathlib import Path

import pytest

from pytest_edgeconform.worker import vulkan


@pytest.fixture
def install(tmp_path, monkeypatch):
    """An empty machine, and a function that puts a driver's manifest on it."""
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "venv"))
    monkeypatch.setattr(vulkan, "_ETC", tmp_path / "system")
    monkeypatch.setattr(vulkan, "_DEVICES", tmp_path)
    for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES"):
        monkeypatch.delenv(name, raising=False)
    for name in vulkan._SEARCHED:
        monkeypatch.setenv(name, str(tmp_path / name))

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


@pytest.mark.parametrize("theirs", ["/opt/driver/share", ""])
def test_ours_is_added_and_the_search_is_not_replaced(install, monkeypatch, tmp_path, theirs):
    monkeypatch.setenv("XDG_DATA_DIRS", theirs)
    assert "XDG_DATA_DIRS" not in vulkan.vulkan_env()
    ours = install("venv/vulkan/share", "lvp")
    env = vulkan.vulkan_env()
    others = theirs or "/usr/local/share:/usr/share"
    assert env["XDG_DATA_DIRS"] == f"{tmp_path}/venv/vulkan/share:{others}"
    assert {n: env[n] for n in env if n.startswith("VK_")} == {"VK_ADD_DRIVER_FILES": ours}
    monkeypatch.setenv("VK_ADD_DRIVER_FILES", "/opt/mine.json")
    assert vulkan.vulkan_env()["VK_ADD_DRIVER_FILES"] == f"{ours}:/opt/mine.json"


@pytest.mark.parametrize("root", [*vulkan._SEARCHED, "system", "venv/share"])
def test_a_driver_is_found_wherever_the_loader_looks(install, tmp_path, root):
    manifest = install(root, "nvidia")
    assert not vulkan.driver_found()
    (tmp_path / "nvidia0").touch()
    assert vulkan.drivers() == [Path(manifest)]


def test_an_added_driver_is_found(install, monkeypatch):
    monkeypatch.setenv("VK_ADD_DRIVER_FILES", f"missing.json{os.pathsep}{install('opt', 'mine')}")
    assert vulkan.driver_found()


@pytest.mark.parametrize(
    ("opened", "name"),
    [
        ([], "an adapter that is not named"),
        (["llvmpipe (256 bits)"], "software Vulkan, llvmpipe (256 bits)"),
        (["llvmpipe", "Some GPU"], "Some GPU"),
    ],
)
def test_the_device_is_the_one_that_was_opened(opened, name):
    lines = [f'LAYER:    Using "{device}" with driver: "lib.so"' for device in opened]
    assert vulkan.device_in("\n".join(["INFO | DRIVER:  [0] Listed GPU", *lines])) == name


def test_the_users_choice_stands_even_when_it_is_missing(install, monkeypatch, tmp_path):
    install("venv/vulkan/share", "lvp")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "mine.json"))
    assert vulkan.vulkan_env()["VK_DRIVER_FILES"] == str(tmp_path / "mine.json")
    assert not vulkan.driver_found()
