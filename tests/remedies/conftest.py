import json
from pathlib import Path

import pytest

from tests.gate.samples import Command, write_golden, write_onnx


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(str(value) if isinstance(value, Path) else value)


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Gates one file, in a folder with ``relu.onnx`` and ``relu.npz``. A pass gives no text."""
    monkeypatch.chdir(tmp_path)
    write_onnx("relu.onnx"), write_golden("relu.npz")
    command = Command(capsys)

    def gate(path="relu.onnx", backend="onnx", *options, **keys):
        table = {"path": path, "backend": backend, **keys}
        lines = (f"{key} = {_toml(value)}\n" for key, value in table.items())
        Path("edgeconform.toml").write_text("[[artifact]]\n" + "".join(lines))
        failed = command("check", *options)
        return command.out + command.err if failed else ""

    return gate
