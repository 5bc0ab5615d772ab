"""Pins against huggingface_hub's own client, which talks to a local server."""

import hashlib
import http.server
import json
import threading
from functools import partial
from types import SimpleNamespace

import huggingface_hub
import pytest
import safetensors.torch
import torch

from pytest_edgeconform import Pin, load_weights, pin_for
from pytest_edgeconform.errors import EdgeError, Unavailable, UsageError
from pytest_edgeconform.sources.pins import LicenceRefused

REPO, REVISION, FILE = "some/toy", "a" * 40, "model.safetensors"


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """The one repo of a local hub: its ``files``, and a ``refusal`` of (status, error code)."""
    repo = SimpleNamespace(files={FILE: b"weights"}, refusal=None)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            status, code = repo.refusal or (200, "")
            if "/tree/" in self.path:
                tree = [{"type": "file", "path": n, "size": 1, "oid": "0"} for n in repo.files]
                content = json.dumps(tree).encode()
            elif self.path.startswith("/api/"):
                content = json.dumps({"id": REPO, "sha": REVISION}).encode()
            else:
                content = repo.files.get(self.path.partition(f"{REVISION}/")[2], b"")
            if not content and not repo.refusal:
                status, code = 404, "EntryNotFound"
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Error-Message", "Ask the owner." if repo.refusal else "")
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    local = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
    for name in ("hf_hub_download", "snapshot_download"):
        monkeypatch.setattr(huggingface_hub, name, partial(getattr(huggingface_hub, name), **local))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "downloads"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield repo
    server.shutdown()
    server.server_close()


def card(metadata):
    return f"---\n{metadata}\n---\n".encode()


def test_subfolders_shards_templates_and_tokenizers_are_pinned(repo, tmp_path):
    kept = [
        "1_Pooling/config.json",
        "2_Dense/config.json",
        "2_Dense/pytorch_model.bin",
        "chat_template.jinja",
        "model-00001-of-00002.safetensors",
        "model-00002-of-00002.safetensors",
        "model.safetensors.index.json",
        "source.spm",
        "vae/model.safetensors",
    ]
    others = ["pytorch_model.bin", "vae/pytorch_model.bin", "training_args.bin", "modeling.py"]
    repo.files = {name: name.encode() for name in kept + others}
    pin = pin_for(REPO)
    assert list(pin.sha256) == kept
    pin.resolve(None, ["none"], tmp_path / "into")
    assert [(tmp_path / "into" / name).read_text() for name in kept] == kept
    assert not list(tmp_path.rglob("vae/*.bin"))


def test_pytorch_shards_are_pinned_where_there_are_no_safetensors(repo):
    names = ["pytorch_model-00001-of-00002.bin", "pytorch_model-00002-of-00002.bin"]
    repo.files = {name: name.encode() for name in names}
    assert list(pin_for(REPO).sha256) == names


def test_a_repo_with_no_weights(repo):
    repo.files = {"config.json": b"{}"}
    with pytest.raises(UsageError, match="write its pin by hand"):
        pin_for(REPO)


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        ((401, "GatedRepo"), "is gated; ask for access"),
        ((403, "GatedRepo"), "is gated; ask for access"),
        ((401, "RepoNotFound"), "check the name"),
        ((403, ""), "private or gated"),
    ],
)
def test_a_refusal_says_how_to_log_in(repo, tmp_path, refusal, advice):
    repo.refusal = refusal
    pin = Pin(REPO, REVISION, {FILE: None}, "mit")
    for attempt in (partial(pin_for, REPO), partial(pin.resolve, None, ["mit"], tmp_path)):
        with pytest.raises(Unavailable, match=f"(?s)Ask the owner.*{advice}.*hf auth login"):
            attempt()


@pytest.mark.parametrize(
    ("metadata", "licence", "needed"),
    [
        ("license: [mit]", "mit", ["mit"]),
        ("license: [mit, apache-2.0]", "mit and apache-2.0", ["apache-2.0", "mit"]),
        ("license: other\nlicense_name: acme-1.0", "acme-1.0", ["acme-1.0"]),
        ("license: [mit, other]\nlicense_name: acme", "mit and acme", ["mit", "acme"]),
        ("license_name: acme", "acme", ["acme"]),
        ("license: []", "none", ["none"]),
        (None, "none", ["none"]),
    ],
)
def test_a_printed_pin_needs_each_licence_of_its_card(repo, tmp_path, metadata, licence, needed):
    repo.files |= {"README.md": card(metadata)} if metadata else {}
    pin = pin_for(REPO)
    assert pin.licence == licence
    for turn, one in enumerate((pin, Pin(REPO, REVISION, pin.sha256))):
        one.resolve(None, needed, tmp_path / str(turn))
        with pytest.raises(LicenceRefused, match=f"is {licence}"):
            one.resolve(None, ["cc0-1.0", *needed[1:]], tmp_path / "refused")


@pytest.mark.parametrize(
    ("metadata", "licence", "allowed"),
    [
        ("license: other\nlicense_name: acme", "other", ["other"]),
        ("license: other\nlicense_name: acme", "Acme Licence", ["other", "Acme Licence"]),
        ("license: [mit, other]\nlicense_name: acme", "mit and acme", ["mit", "acme", "other"]),
        ("license: [mit, gpl]", "mit", ["mit", "mit and gpl"]),
        ("license: [mit, gpl]", "gpl and mit", ["mit", "gpl"]),
    ],
)
def test_other_ways_to_write_the_same_licence(repo, tmp_path, metadata, licence, allowed):
    repo.files["README.md"] = card(metadata)
    Pin(REPO, REVISION, {FILE: None}, licence).resolve(None, allowed, tmp_path / "into")
    assert (tmp_path / "into" / FILE).exists()


def test_a_named_licence_contradicts_the_pin(repo, tmp_path):
    repo.files["README.md"] = card("license: other\nlicense_name: acme")
    with pytest.raises(LicenceRefused, match="its model card says acme"):
        Pin(REPO, REVISION, {FILE: None}, "mit").resolve(None, ["mit", "acme"], tmp_path)


def test_a_repo_with_no_card_serves_offline(repo, tmp_path, monkeypatch):
    pin = Pin(REPO, REVISION, {FILE: None})
    pin.resolve(None, ["none"], tmp_path / "first")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    pin.resolve(None, ["none"], tmp_path / "second")
    assert (tmp_path / "second" / FILE).read_bytes() == b"weights"
    # A card that was never asked for may state any licence.
    with pytest.raises(Unavailable, match="README"):
        Pin(REPO, "b" * 40, {}).resolve(None, ["none"], tmp_path / "third")


@pytest.fixture
def index(tmp_path):
    """Writes the index of a checkpoint, given the shard that should hold the bias."""
    state = {"weight": torch.ones(4, 8), "bias": torch.zeros(4)}
    safetensors.torch.save_file({"weight": state["weight"]}, tmp_path / "1.safetensors")
    torch.save({"bias": state["bias"]}, tmp_path / "2.bin")
    torch.save(state, tmp_path / "all.bin")

    def index(bias):
        path = tmp_path / "model.safetensors.index.json"
        path.write_text(json.dumps({"weight_map": {"weight": "1.safetensors", "bias": bias}}))
        return path

    return index


def test_a_sharded_checkpoint_loads(index):
    layer = load_weights(torch.nn.Linear(8, 4), index("2.bin"))
    assert layer(torch.ones(8)).tolist() == [8.0] * 4


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        ("3.bin", "missing or not pinned"),
        ("../2.bin", "outside its folder"),
        ("all.bin", "two shards"),
        ("1.safetensors", "1 missing: bias"),
        (None, "cannot read the weight_map"),
    ],
)
def test_a_broken_sharded_checkpoint(index, shard, message):
    with pytest.raises(EdgeError, match=message):
        load_weights(torch.nn.Linear(8, 4), index(shard))


def test_a_timeout_of_decades_is_cut_to_one_that_a_timer_holds(monkeypatch):
    from pytest_edgeconform.sources.hub import client

    monkeypatch.setattr(client().constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    assert client().constants.HF_HUB_ETAG_TIMEOUT * 1000 < 2**31
