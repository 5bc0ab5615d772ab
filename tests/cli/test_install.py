"""``edgeconform install``, against a folder of wheels in place of a package index."""

import json
import zipfile
from dataclasses import replace

import pytest

from pytest_edgeconform import backends
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.runtimes import driver
from pytest_edgeconform.runtimes.base import driver_folder
from pytest_edgeconform.runtimes.wheels import Wheel
from pytest_edgeconform.worker import Worker, vulkan

TOY = Wheel("Toy", "", "toy-runtime")


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGECONFORM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    for version in ("1.9.0", "1.9.1", "1.10.0"):
        info = f"toy_runtime-{version}.dist-info"
        with zipfile.ZipFile(tmp_path / f"toy_runtime-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr("toy_runtime.py", f"class Toy:\n def version(self): return {version!r}")
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: toy-runtime\nVersion: {version}"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{info}/RECORD", "")
    return tmp_path


def test_a_worker_runs_the_version_that_was_asked_for(index):
    assert (TOY.install("1.9"), TOY.install("1.10.0")) == ("1.9.1", "1.10.0")
    backend = replace(backends.get("onnx"), runtime=TOY)
    for asked, expected in ((None, "1.10.0"), ("1.9", "1.9.1")):
        version = backend.settings({"version": asked})["version"]
        with Worker("toy_runtime:Toy", site=TOY.site(version, "toy")) as worker:
            assert worker.call("version") == expected
    with pytest.raises(Unavailable, match=r"edgeconform install toy==1\.9\.0"):
        TOY.site(backend.settings({"version": "1.9.0"})["version"], "toy")
    for wheel in index.glob("*.whl"):
        wheel.unlink()
    assert TOY.install("1.9") == "1.9.1"


def test_an_emptied_folder_is_no_version_and_is_installed_again(index):
    site = TOY.site(TOY.install("1.9.1"), "toy")
    for path in site.rglob("*"):
        if path.is_file():
            path.unlink()
    assert TOY.installed({}) == []
    with pytest.raises(Unavailable, match="edgeconform install toy"):
        TOY.site("1.9.1", "toy")
    assert TOY.install("1.9.1") == "1.9.1"
    assert (site / "toy_runtime.py").is_file()


def test_a_failed_install_says_why_and_leaves_no_version(index):
    with pytest.raises(Unavailable, match="No matching distribution"):
        TOY.install("7.0")
    assert TOY.installed({}) == []


def test_what_is_here_is_not_downloaded_again(index, edgeconform):
    own = backends.get("litert-cpu").settings()["version"]
    status = edgeconform("install", f"litert-cpu=={own}")
    assert status == 0
    assert f"at level runtime; LiteRT {own}" in edgeconform.out


@pytest.mark.parametrize("text", ["litert-cpu==../../x", "litert-cpu==", "litert-cpu>=2.5", "lite"])
def test_a_bad_request_is_refused_before_anything_is_installed(index, edgeconform, text):
    status = edgeconform("install", "litert-cpu==2.4", text)
    assert status == 2
    assert text in edgeconform.err or "litert-cpu>" in edgeconform.err
    assert not (index / "cache").exists()


def test_doctor_prints_the_command_for_a_missing_version(index, edgeconform):
    status = edgeconform("doctor", "--backend=litert-cpu", "--set=version=2.4")
    assert status == 2
    assert "edgeconform install litert-cpu==2.4" in edgeconform.out


def test_the_driver_in_the_cache_is_found_wherever_the_cache_moves(index, monkeypatch):
    async def fetch(prefix):
        manifest = prefix / "share/vulkan/icd.d/lvp_icd.json"
        manifest.parent.mkdir(parents=True)
        manifest.write_text(json.dumps({"ICD": {"library_path": f"{prefix}/lib/lvp.so"}}))

    monkeypatch.setattr(driver, "_fetch", fetch)
    monkeypatch.setattr("sys.prefix", str(index))
    for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES"):
        monkeypatch.delenv(name, raising=False)
    assert not vulkan.has_own_driver()
    driver.install()
    (index / "cache").rename(index / "moved")
    monkeypatch.setenv("EDGECONFORM_CACHE", str(index / "moved"))
    manifest = driver_folder() / "share/vulkan/icd.d/lvp_icd.json"
    assert vulkan.vulkan_env()["VK_ADD_DRIVER_FILES"] == str(manifest)
    library = manifest.parent / json.loads(manifest.read_text())["ICD"]["library_path"]
    assert library.resolve() == (driver_folder() / "lib/lvp.so").resolve()
