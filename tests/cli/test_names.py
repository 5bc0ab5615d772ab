"""Names from a file stay text in all that is printed or written."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from pytest_edgeconform.backends.litert.author import Author
from pytest_edgeconform.names import harmless, harmless_lines, remember
from tests.gate.samples import X
from tests.litert.models import one_op, sign
from tests.onnx_backend.models import proto

NAME = "a\x1b[2J\x01\r\nFORGED\n  ::error::x ##[error]y\u2028z"
FILE = "m\x1b\nFORGED\n::error::f"


def assert_text(text):
    assert "FORGED" in text
    assert "##[" not in text
    for line in text.split("\n"):
        assert line.isprintable(), line
        assert not line.lstrip().startswith(("::", "FORGED")), line


@pytest.fixture
def hostile(repo):
    """Models with such a name in every place, goldens that are wrong, and a gate file for them."""
    Path("bad").mkdir()
    for file, op in ((FILE, "Relu"), ("unknown", f"Op{NAME}"), ("corrupt", "Relu")):
        model = proto("g (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }")
        (node,), (x,), (y,) = model.graph.node, model.graph.input, model.graph.output
        node.op_type, node.name = op, f"node{NAME}"
        x.name, y.name = node.input[0], node.output[0] = f"x{NAME}", f"y{NAME}"
        for end in (x, y):
            end.type.tensor_type.shape.dim[0].dim_param = f"N{NAME}"
        if file == "corrupt":
            node.input[0] = NAME
        Path(f"bad/{file}.onnx").write_bytes(model.SerializeToString())
    np.savez(f"bad/{FILE}.npz", **{f"input_x{NAME}": X, f"output_y{NAME}": np.maximum(X, 0) + 1})
    np.savez("stray.npz", **{f"output_other{NAME}": X, "input_0": X})
    Path("bad/custom.tflite").write_bytes(
        one_op(builtinCode=32, deprecatedBuiltinCode=32, customCode=f"custom{NAME}")
    )
    author = Author()
    author.op("TANH", [author.input([3, 4])], [author.tensor([3, 4])])
    author.graph.tensors[1].name = f"scope{NAME}/layer"
    sign(author, f"method{NAME}", {f"in{NAME}": 0}, {f"out{NAME}": 1})
    Path("bad/signed.tflite").write_bytes(author.finish([1]))
    np.savez("wrong.npz", input_0=X, output_0=X)
    Path("edgeconform.toml").write_text(
        "[[artifact]]\npath = 'bad/*.onnx'\nbackend = 'onnx'\ngolden = 'bad/*.npz'\n"
        "[[artifact]]\npath = 'bad/custom.tflite'\nbackend = 'litert-cpu'\n"
        "[[artifact]]\npath = 'bad/signed.tflite'\nbackend = 'litert-cpu'\ngolden = 'wrong.npz'\n"
        "banned_ops = ['TANH']\ninputs = ['int8[1]']\n"
    )


@pytest.mark.usefixtures("hostile")
@pytest.mark.parametrize(
    "command",
    [
        ["check"],
        ["check", "--static", "--json"],
        ["check", f"bad/{FILE}.onnx", "--backend=onnx", "--golden=stray.npz"],
        ["inspect", f"bad/{FILE}.onnx"],
        ["inspect", "bad/corrupt.onnx"],
        ["inspect", "bad/signed.tflite"],
        ["diff", "bad/custom.tflite", "bad/signed.tflite"],
        ["init", "bad/unknown.onnx", "bad/custom.tflite", "--force", "--static"],
    ],
    ids=lambda command: harmless(" ".join(command)),
)
def test_the_command(edgeconform, command):
    edgeconform(*command)
    assert_text(edgeconform.out + edgeconform.err)


@pytest.mark.usefixtures("hostile")
def test_json_keeps_a_name_exact(edgeconform):
    assert edgeconform("inspect", "--json", f"bad/{FILE}.onnx") == 0
    assert json.loads(edgeconform.out)["methods"]["main"]["inputs"][0]["name"] == f"x{NAME}"


@pytest.mark.usefixtures("hostile")
def test_pytest_and_its_reports(pytester, monkeypatch):
    monkeypatch.setenv("CI", "true")  # The short summary then has whole messages.
    reports = ("--junitxml=j.xml", "--edge-report=r.html", "--edge-markdown=r.md")
    result = pytester.runpytest_subprocess("-v", "-rA", "-n1", *reports)
    assert result.ret == 1
    assert_text(result.stdout.str() + result.stderr.str())
    for report in ("r.html", "r.md"):
        assert_text(Path(report).read_text("utf-8"))
    properties = [one.get("name") for one in ElementTree.parse("j.xml").iter("property")]
    # The golden was bound by these names, and compared.
    assert any(name.startswith("edge.ya\\x1b") for name in properties)


def test_a_message_keeps_its_own_lines_and_ordinary_names():
    message = "aten::add of größe[0]\nreads " + remember("one\ntwo")
    assert harmless_lines(message) == "aten::add of größe[0]\nreads one\\ntwo"
    assert harmless_lines("log:\n  ::error::x") == "log:\n  \\x3a:error::x"
