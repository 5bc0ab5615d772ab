"""Small ONNX files, written in ONNX's own text syntax."""

import onnx
import onnx.parser

from pytest_edgeconform import backends
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.formats.reader import read


def proto(text, opset=18, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "mine": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


def save(folder, model, **options):
    onnx.save(proto(model) if isinstance(model, str) else model, folder / "m.onnx", **options)
    return folder / "m.onnx"


def artifact(path, backend="onnx", policy=None, **settings):
    backend = backends.get(backend)
    return Artifact(read(path), backend, backend.settings(settings), policy or backend.policy)


NESTED = """
g (float[N, 4] x, bool c) => (float[N, 4] y) {
    [call] q = mine.Twice(x)
    [choose] y = If(c) <
        then_branch = a () => (float[N, 4] o) { [inner] o = Relu(q) },
        else_branch = b () => (float[N, 4] p) { p = Neg(q) }>
}
<domain: "mine", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }
"""
