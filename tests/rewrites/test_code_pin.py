import dataclasses
import functools
import hashlib
import http.server
import importlib
import shutil
import sys
import tarfile
import threading

import pytest

from pytest_edgeconform.errors import EdgeError, Unavailable, UsageError
from pytest_edgeconform.recipes.code import importable
from pytest_edgeconform.sources.code import CodePin

COMMIT = "a" * 40
FILES = {"pinned_net/__init__.py": b"WIDTH = 3\n", "pinned_net/configs/small.yaml": b"depth: 2\n"}
LISTING = "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in FILES.items())
PIN = CodePin(
    "owner/net", COMMIT, hashlib.sha256(LISTING.encode()).hexdigest(), ["pinned_net"], root="src"
)


@pytest.fixture
def checkout(tmp_path):
    others = {"unpinned.py": b"", "pinned_net/__pycache__/a.pyc": b"", "pinned_net/.DS_Store": b""}
    for name, data in (FILES | others).items():
        file = tmp_path / "checkout/src" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    return tmp_path / "checkout"


@pytest.fixture
def archive(tmp_path):
    path = tmp_path / f"served/owner/net/archive/{COMMIT}.tar.gz"
    path.parent.mkdir(parents=True)
    return path


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The pin, with a loopback server as its host."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield dataclasses.replace(PIN, host=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


def pack(checkout, archive):
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(checkout, f"net-{COMMIT}")


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def test_a_checkout_gives_the_pinned_files_and_no_other(checkout, tmp_path):
    assert contents(PIN.resolve(checkout, tmp_path / "cache")) == FILES


@pytest.mark.parametrize("name", ["__init__.py", "added.py"])
def test_a_changed_checkout_is_refused_even_when_the_code_is_cached(checkout, tmp_path, name):
    PIN.resolve(checkout, tmp_path / "cache")
    (checkout / "src/pinned_net" / name).write_text("WIDTH = 4\n")
    with pytest.raises(EdgeError, match=f"is not owner/net at {COMMIT}.*expected {PIN.sha256}"):
        PIN.resolve(checkout, tmp_path / "cache")


def test_a_folder_that_is_no_checkout_is_refused(tmp_path):
    with pytest.raises(EdgeError, match="the 0 files in pinned_net"):
        PIN.resolve(tmp_path / "absent", tmp_path)


def test_a_download_is_cached_and_a_damaged_cache_is_replaced(served, checkout, archive, tmp_path):
    pack(checkout, archive)
    folder = served.resolve(None, tmp_path / "cache")
    (folder / "pinned_net/__init__.py").write_text("WIDTH = 4\n")
    assert contents(served.resolve(None, tmp_path / "cache")) == FILES
    archive.unlink()
    assert contents(served.resolve(None, tmp_path / "cache")) == FILES


def test_a_download_with_other_content_is_not_kept(served, checkout, archive, tmp_path):
    shutil.rmtree(checkout / "src/pinned_net/configs")
    pack(checkout, archive)
    with pytest.raises(EdgeError, match="is not owner/net"):
        served.resolve(None, tmp_path / "cache")
    assert not list((tmp_path / "cache").rglob("*.py"))


@pytest.mark.parametrize("body", [None, b"<html>Sign in</html>"], ids=["absent", "no archive"])
def test_a_failed_download_names_the_way_out(served, archive, tmp_path, body):
    if body:
        archive.write_bytes(body)
    with pytest.raises(Unavailable, match=r"cannot download .* --edge-snapshot owner/net=DIR"):
        served.resolve(None, tmp_path / "cache")


def test_an_installed_distribution_is_verified_too(checkout, tmp_path, monkeypatch):
    pin = dataclasses.replace(PIN, distribution="pinned-net")
    with pytest.raises(Unavailable, match=r"pip install --no-deps .* pinned-net"):
        pin.resolve(None, tmp_path / "cache")
    site = shutil.copytree(checkout / "src", tmp_path / "site")
    (site / "pinned_net-1.dist-info").mkdir()
    (site / "pinned_net-1.dist-info/METADATA").write_text("Name: pinned-net\nVersion: 1\n")
    monkeypatch.syspath_prepend(site)
    assert contents(pin.resolve(None, tmp_path / "cache")) == FILES
    (site / "pinned_net/__init__.py").write_text("")
    with pytest.raises(EdgeError, match="the installed pinned-net is not owner/net"):
        pin.resolve(None, tmp_path / "cache")


def test_importing_refuses_other_code_of_the_same_name(checkout, tmp_path, request):
    request.addfinalizer(lambda: sys.modules.pop("pinned_net", None))
    folder = PIN.resolve(checkout, tmp_path / "cache")
    with importable(folder):
        assert importlib.import_module("pinned_net").WIDTH == 3
    assert str(folder) not in sys.path
    (checkout / "src/pinned_net/__init__.py").write_text("WIDTH = 4\n")
    with pytest.raises(UsageError, match="already imported"), importable(checkout / "src"):
        pass


@pytest.mark.parametrize("field", [{"commit": "main"}, {"commit": "2c21ea8"}, {"sha256": "../x"}])
def test_a_pin_that_could_move_is_refused(field):
    with pytest.raises(UsageError, match="owner/net"):
        dataclasses.replace(PIN, **field)
