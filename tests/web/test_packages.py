"""Which copy of an npm package is used. No browser runs here."""

import json
import shutil
import subprocess

import pytest

from pytest_edgeconform import backends
from pytest_edgeconform.backends.web import ONNX_RUNTIME
from pytest_edgeconform.backends.web.tab import Library
from pytest_edgeconform.cli.main import main
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.gate.file import Overrides, load
from pytest_edgeconform.runtimes.npm import Npm, Package
from tests.onnx_backend.models import save

BACKEND = backends.get("onnx-web")
RELU = "g (float[4] x) => (float[4] y) { y = Relu(x) }"


def package(folder, version, name="onnxruntime-web", **manifest):
    home = folder / "node_modules" / name
    home.mkdir(parents=True)
    manifest = {"name": name, "version": version, "main": "./index.js", **manifest}
    (home / "package.json").write_text(json.dumps(manifest))
    (home / "index.js").write_text("")
    return home


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGECONFORM_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache" / "runtimes" / "npm"


def chosen(near=(), **given):
    return ONNX_RUNTIME.package(BACKEND.settings(given, near), "onnx-web").version


def test_the_nearest_app_wins_over_the_working_folder_and_the_cache(tmp_path, cache):
    package(cache / "onnxruntime-web" / "1.31.1", "1.31.1")
    assert chosen() == "1.31.1"
    package(tmp_path, "1.22.0")
    assert chosen() == "1.22.0"
    package(tmp_path / "app", "1.24.0")
    (tmp_path / "app" / "public" / "node_modules").mkdir(parents=True)
    assert chosen([tmp_path / "app" / "public" / "models"]) == "1.24.0"
    assert chosen(node_modules="app/node_modules") == chosen(node_modules="app") == "1.24.0"
    assert chosen(version="1.31") == "1.31.1"


def test_another_version_never_stands_in(tmp_path, cache):
    with pytest.raises(Unavailable, match="install it with: edgeconform install onnx-web,"):
        chosen()
    package(tmp_path, "1.22.0")
    with pytest.raises(Unavailable, match=r"only 1\.22\.0.*install onnx-web==1\.22\.1"):
        chosen(version="1.22.1")
    package(cache / "onnxruntime-web" / "1.31.1", "1.31.1")
    with pytest.raises(Unavailable, match="node_modules=nowhere has no onnxruntime-web"):
        chosen(node_modules="nowhere")


def test_a_damaged_package_is_named(tmp_path):
    (package(tmp_path, "1.22.0") / "package.json").write_text("[]")
    with pytest.raises(Unavailable, match=r"package\.json gives no version"):
        chosen()


@pytest.mark.parametrize(
    ("extra", "version"), [("", "1.22.0"), ('settings = {node_modules = "web"}', "1.24.0")]
)
def test_a_gate_file_looks_from_its_own_folder(tmp_path, extra, version):
    package(tmp_path / "app", "1.22.0")
    package(tmp_path / "app" / "web", "1.24.0")
    save(tmp_path, RELU)
    gate = tmp_path / "app" / "edgeconform.toml"
    gate.write_text(f'[[artifact]]\npath = "../m.onnx"\nbackend = "onnx-web"\n{extra}')
    assert [entry.version for entry in load(gate, Overrides())] == [version]


def test_a_page_gets_the_package_and_its_dependency_through_pnpm_links(tmp_path):
    store = tmp_path / "node_modules" / ".pnpm"
    exports = {".": {"node": "./node.js", "import": {"default": "./index.js"}}}
    core = package(store / "a@1", "1.0.0", "a", dependencies={"b": "1"}, exports=exports)
    (core / "notes.txt").write_text("")
    (tmp_path / "node_modules" / "a").symlink_to(core)
    library = Library("litert.js", Package.above(tmp_path, "a"), imports=("b",))
    with pytest.raises(Unavailable, match="needs b, which is not installed"):
        library.page()
    (core.parent / "b").symlink_to(package(store / "b@1", "1.0.0", "b"))
    html, files = library.page()
    assert '"b": "./b/index.js"' in html
    assert {name for name in files if not name.startswith("page/")} == {
        "library/index.js",
        "b/index.js",
    }
    with pytest.raises(Unavailable, match=r"no module for a browser to import as './webgpu'"):
        library.package.entry("./webgpu")


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
def test_install_runs_no_script_of_the_package(tmp_path, monkeypatch):
    source = package(tmp_path / "source", "1.2.3", "toy", scripts={"install": "exit 1"})
    monkeypatch.setenv("npm_config_offline", "true")
    monkeypatch.setenv("npm_config_update_notifier", "false")
    monkeypatch.setenv("npm_config_cache", str(tmp_path / "npm"))
    subprocess.run(["npm", "pack", source], check=True, capture_output=True)
    toy = Npm("Toy", "", "toy")
    assert toy.install(f"file:{tmp_path}/toy-1.2.3.tgz") == "1.2.3"
    with pytest.raises(Unavailable, match=r"toy@9\.9 could not be installed"):
        toy.install("9.9")
    assert toy.installed({}) == ["1.2.3"]


def test_install_keeps_what_the_cache_has_and_asks_npm_for_nothing(cache, monkeypatch):
    package(cache / "onnxruntime-web" / "1.30.2", "1.30.2")
    (cache / "onnxruntime-web" / "1.31.1").mkdir()
    monkeypatch.setenv("PATH", "")
    assert ONNX_RUNTIME.install(None) == ONNX_RUNTIME.install("1.30") == "1.30.2"
    with pytest.raises(Unavailable, match="needs npm"):
        ONNX_RUNTIME.install("1.31.1")


def test_a_static_check_takes_no_other_version_for_an_app_s_missing_one(tmp_path, cache, capsys):
    package(cache / "onnxruntime-web" / "1.31.1", "1.31.1")
    check = ["check", str(save(tmp_path, RELU)), "--backend=onnx-web", "--static"]
    assert main([*check, "--set=node_modules=nowhere"]) == 2
    said = "".join(capsys.readouterr())
    assert "node_modules=nowhere has no onnxruntime-web" in said
    assert "1.31" not in said
    assert main([*check, "--set=node_modules=nowhere", "--set=version=1.31"]) == 0


def test_only_a_static_check_passes_with_nothing_to_run_on(tmp_path, capsys):
    check = ["check", str(save(tmp_path, RELU)), "--backend=onnx-web"]
    assert main(check) == 2
    assert "edgeconform install onnx-web" in "".join(capsys.readouterr())
    assert main([*check, "--static"]) == 0
