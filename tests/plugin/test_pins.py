import hashlib
import http.server
import threading
from dataclasses import replace

import huggingface_hub
import pytest
import safetensors.torch
import torch

from pytest_edgeconform import Pin, load_weights
from pytest_edgeconform.errors import EdgeError, Unavailable, UsageError

REVISION = "a" * 40
FILE = "model.safetensors"


@pytest.fixture
def weights(pytester):
    folder = pytester.mkdir("weights")
    net = torch.nn.ModuleDict({side: torch.nn.Linear(8, 4) for side in ("left", "right")})
    safetensors.torch.save_model(net, folder / FILE)
    return folder


@pytest.fixture
def pin(weights):
    digest = hashlib.sha256((weights / FILE).read_bytes()).hexdigest()
    return Pin("some/toy", REVISION, {FILE: digest}, "mit")


@pytest.fixture
def hub(weights, pytester, monkeypatch):
    """A local server in the hub's place, with a download cache of its own."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            if not (file := weights / self.path.rpartition("/")[2]).exists():
                self.send_response(404)
                self.send_header("X-Error-Code", "EntryNotFound")
                self.end_headers()
                return b""
            content = file.read_bytes()
            self.send_response(200)
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    download, place = huggingface_hub.hf_hub_download, f"http://127.0.0.1:{server.server_port}"
    local = {"endpoint": place, "cache_dir": pytester.path / "downloads"}
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *a, **k: download(*a, **k, **local)
    )
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def stop():
        server.shutdown()
        server.server_close()

    yield stop
    stop()


def pinned(project, pin, more=""):
    load = f"lambda folder: load_weights(Net(), folder / {FILE!r})"
    project.write(f"recipe = replace(recipe, pin={pin!r}, load={load}{more})")


def test_a_local_folder(project, pin):
    pinned(project, pin)
    project.run("--edge-snapshot=some/toy=weights", "-k", "test_exported").assert_healthy()


def test_a_wrong_hash_fails_and_names_the_file(project, pin):
    pinned(project, replace(pin, sha256={FILE: "0" * 64}))
    run = project.run("--edge-snapshot=some/toy=weights")
    assert run.status == 1
    assert not run.passed
    assert f"{FILE} of some/toy is not the pinned file" in run.text


def test_a_download_then_serves_offline(pin, hub, tmp_path):
    pin.resolve(None, ["mit"], tmp_path / "first")
    hub()
    pin.resolve(None, ["mit"], tmp_path / "second")
    assert [path.name for path in (tmp_path / "second").iterdir()] == [FILE]


def test_a_download_is_verified(pin, hub, tmp_path):
    with pytest.raises(EdgeError, match="is not the pinned file"):
        replace(pin, sha256={FILE: "0" * 64}).resolve(None, ["mit"], tmp_path / "into")


def test_an_unreachable_hub_fails_once_with_what_to_do(project, pin, hub):
    hub()
    pinned(project, pin, ", standin=StandIn('random', Net)")
    run = project.run()
    assert [report.outcome for report in run.reports].count("failed") == 1
    assert not run.passed
    assert "--edge-snapshot some/toy=DIR" in run.text
    assert "--edge-standin" in run.text
    standin = project.run("--edge-standin")
    standin.assert_healthy()
    assert "stand-in weights: random" in standin.text


def test_a_loader_sees_only_pinned_files(pin, weights, tmp_path):
    (weights / "config.json").write_text("{}")
    pin.resolve(weights, ["mit"], tmp_path / "into")
    assert not (tmp_path / "into" / "config.json").exists()


def test_a_folder_that_lacks_a_file(pin, tmp_path):
    with pytest.raises(Unavailable, match=f"has no {FILE}"):
        pin.resolve(tmp_path, ["mit"], tmp_path / "into")


def test_the_card_can_refuse_a_licence_that_the_pin_misstates(pin, weights, tmp_path):
    (weights / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    with pytest.raises(EdgeError, match=r"licence of some/toy is cc-by-nc-4\.0"):
        pin.resolve(weights, ["mit"], tmp_path / "into")


@pytest.mark.parametrize(
    ("stated", "message"),
    [("cc-by-nc-4.0", "the recipe allows only"), ("apache-2.0", "its model card says apache")],
)
def test_the_card_is_asked_on_a_fresh_machine(pin, weights, hub, tmp_path, stated, message):
    (weights / "README.md").write_text(f"---\nlicense: {stated}\n---\n")
    with pytest.raises(EdgeError, match=message):
        pin.resolve(None, ["mit", "apache-2.0"], tmp_path / "into")
    hub()
    with pytest.raises(EdgeError, match=message):
        pin.resolve(None, ["mit", "apache-2.0"], tmp_path / "into")


@pytest.mark.parametrize(("declared", "stated"), [("MIT", "mit"), ("bsd-3-clause", "bsd")])
def test_a_card_that_agrees(pin, weights, hub, tmp_path, declared, stated):
    (weights / "README.md").write_text(f"---\nlicense: {stated}\n---\n")
    replace(pin, licence=declared).resolve(None, [declared, stated], tmp_path / "into")
    assert [path.name for path in (tmp_path / "into").iterdir()] == [FILE]


@pytest.mark.parametrize("change", [{"revision": "main"}, {"sha256": {"../other": None}}])
def test_a_pin_that_pins_nothing(pin, change):
    with pytest.raises(UsageError):
        replace(pin, **change)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"weight": torch.ones(4, 8)}, "1 missing: bias"),
        ({"weight": torch.ones(4, 8), "bias": torch.ones(4), "x": torch.ones(1)}, "unexpected: x"),
        ({"weight": torch.ones(4, 8), "bias": torch.ones(5)}, "1 mismatched: bias"),
    ],
)
def test_loading_is_strict(state, message):
    with pytest.raises(EdgeError, match=message):
        load_weights(torch.nn.Linear(8, 4), state)


def test_listed_keys_may_be_missing():
    layer = load_weights(torch.nn.Linear(8, 4), {"weight": torch.ones(4, 8)}, missing=["b*"])
    assert layer.weight.eq(1).all()


def test_a_checkpoint_is_not_unpickled(tmp_path):
    torch.save({"weight": tmp_path}, tmp_path / "model.pth")
    with pytest.raises(EdgeError, match="cannot read the checkpoint"):
        load_weights(torch.nn.Linear(8, 4), tmp_path / "model.pth")
