"""What becomes of a browser that is missing, crashes or hangs, and what its pages can reach."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

from pytest_edgeconform import backends
from pytest_edgeconform.backends.web import chromium
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.worker import WorkerDied
from pytest_edgeconform.worker.browser_site import Site
from tests.onnx_backend.models import artifact, save

pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc"),
]

#: A library that squares its input, and does what the model file's last word says.
FAKE = """
export const env = {wasm: {}};
export class Tensor { constructor(type, data, dims) { Object.assign(this, {type, data, dims}); } }
const device = await (await navigator.gpu.requestAdapter()).requestDevice();
const module = device.createShaderModule({code: "@compute @workgroup_size(1) fn main() {}"});
const pipeline = device.createComputePipeline({layout: "auto", compute: {module}});
export const InferenceSession = {async create(url) {
  const text = await (await fetch(url)).text();
  console.error("1 2 [V:onnxruntime: VerifyEachNodeIsAssignedToAnEp]  All nodes placed on [GPU]");
  if (text.includes("complain")) console.error("a complaint");
  return {inputNames: ["x"], outputNames: ["y"], release() {}, run({x}) {
    while (text.includes("hang"));
    if (text.includes("invalid")) device.createBuffer({size: 4, usage: 0});
    const pass = device.createCommandEncoder().beginComputePass();
    pass.setPipeline(pipeline);
    pass.dispatchWorkgroups(1);
    return {y: new Tensor(x.type, x.data.map((value) => value ** POWER), x.dims)};
  }};
}};
"""
X = np.arange(4, dtype=np.float32)


@pytest.fixture(scope="module")
def fake(tmp_path_factory):
    def opened(word, power=2, **settings):
        home = folder / str(power) / "node_modules" / "onnxruntime-web"
        home.mkdir(parents=True, exist_ok=True)
        (home / "package.json").write_text(json.dumps({"version": "1.31.1", "main": "index.js"}))
        (home / "index.js").write_text(FAKE.replace("POWER", str(power)))
        model = f"{word} (float[4] x) => (float[4] y) {{ y = Mul(x, x) }}"
        path = save(tmp_path_factory.mktemp(word), model)
        return closing(artifact(path, "onnx-web", node_modules=home.parent, **settings))

    folder = tmp_path_factory.mktemp("fake")
    return opened


def processes(mark):
    """The command line of each live process that has this in its command or its environment."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command = (folder / "cmdline").read_bytes()
            if command and mark.encode() in command + (folder / "environ").read_bytes():
                found[int(folder.name)] = command
    return found


def all_end(mark):
    for _ in range(600):
        if not processes(mark):
            return True
        time.sleep(0.05)
    return False


def test_the_console_and_the_errors_of_webgpu_are_heard(fake):
    with fake("complain") as file:
        assert "console: a complaint" in file.check_load().notes
    with fake("invalid") as file, pytest.raises(Exception, match="carries on with wrong numbers"):
        file.run([X])


def test_a_library_that_fails_the_known_answer_is_not_trusted(fake):
    with fake("healthy", power=3) as file, pytest.raises(Unavailable, match="the squares of"):
        file.check_load()


@pytest.mark.parametrize(
    ("word", "message"), [("hang", "raise the setting timeout"), ("crash",) * 2]
)
def test_a_lost_tab_is_one_failure_and_leaves_nothing(fake, word, message):
    with fake("healthy") as bystander, fake(word) as file:
        assert bystander.check_load().passed
        assert file.check_load().passed
        folder = chromium.running(file.settings).folder
        if word == "hang":
            file.settings["timeout"] = 1
        else:
            for pid in [p for p, line in processes(folder).items() if b"--type=renderer" in line]:
                os.kill(pid, signal.SIGKILL)
        for _ in range(2):
            with pytest.raises(WorkerDied, match=message):
                file.run([X])
        assert all_end(folder)
        assert not Path(folder).exists()
        np.testing.assert_array_equal(bystander.run([X])[0], X**2)


def test_a_frozen_browser_ends_with_a_killed_parent():
    script = (
        "from pytest_edgeconform.backends.web import chromium;"
        "print(chromium.running({'browser': None, 'adapter': 'software'}).folder, flush=True);"
        "input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as parent:
        folder = parent.stdout.readline().strip()
        assert folder
        (pid,) = (
            pid
            for pid, line in processes(folder).items()
            if b"--remote-debugging-pipe" in line and b"--type=" not in line
        )
        os.kill(pid, signal.SIGSTOP)
        parent.kill()
    assert all_end(folder)
    subprocess.run(["rm", "-r", folder], check=True)


@pytest.mark.parametrize(
    ("program", "message"), [("nowhere/chromium", "not a program"), ("false", "does not start")]
)
def test_a_missing_browser_is_one_message(edgeconform, tmp_path, program, message):
    path = save(tmp_path, "g (float[4] x) => (float[4] y) { y = Mul(x, x) }")
    np.savez(tmp_path / "golden.npz", input_x=X, output_y=X**2)
    options = ("--golden", str(tmp_path / "golden.npz"), "--set", f"browser={program}")
    assert edgeconform("check", str(path), "--backend", "onnx-web", *options) == 2
    assert (edgeconform.out + edgeconform.err).count(message) == 1
    assert "apt install chromium" in edgeconform.err


def test_a_page_cannot_reach_another_server():
    running = chromium.running(backends.get("onnx-web").settings())
    tab = running.call("open", "", {})
    script = """async (url) => JSON.stringify(
        await fetch(JSON.parse(url), {mode: "no-cors"}).then(() => true, () => false))"""
    with Site() as other:
        other.routes["file"] = b"text"
        reached = [
            running.call("call", tab, script, url, {})[0] for url in ("", f"{other.url}file")
        ]
        other.shutdown()
    running.call("close", tab)
    assert reached == [True, False]


def test_the_server_gives_its_routes_alone(tmp_path):
    for name in ("listed", "other"):
        (tmp_path / name).write_text(name)
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with Site() as site:
        site.routes["0/listed"] = tmp_path / "listed"
        assert site.server_address[0] == "127.0.0.1"
        with fetch(f"{site.url}0/listed") as response:
            assert response.read() == b"listed"
        unprefixed = site.url.removesuffix(site.prefix)
        for url in (f"{site.url}0/other", f"{site.url}0/listed/../other", f"{unprefixed}/0/listed"):
            with pytest.raises(urllib.error.HTTPError, match="404") as error:
                fetch(url)
            error.value.close()
        site.shutdown()
