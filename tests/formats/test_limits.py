"""A small file cannot claim gigabytes, and a real model's needs are met."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from pytest_edgeconform.backends.litert.author import Author
from pytest_edgeconform.errors import FormatError, UsageError
from pytest_edgeconform.formats.graph import Graph, Model, Node, Tensor
from pytest_edgeconform.formats.limits import VARIABLE, require_runnable
from pytest_edgeconform.formats.reader import read
from tests.gate.fixtures import edgeconform, repo
from tests.gate.samples import write_onnx

__all__ = ["edgeconform", "repo"]

HUGE = [32768, 32768]
#: Ops whose output is declared small, with the operand that makes it huge.
UNDERSTATED = {"TILE": HUGE, "PAD": [[0, 32767], [32767, 0]], "RESIZE_BILINEAR": HUGE}


def tflite(path, kind):
    author = Author()
    small = [1, 1, 1, 1] if kind == "RESIZE_BILINEAR" else [1, 1]
    x = author.input(HUGE if kind in ("input", "dynamic") else small)
    y = author.tensor(HUGE if kind == "output" else small)
    if kind == "dynamic":
        author.graph.tensors[x].shapeSignature = [-1, -1]
    if kind == "variable":
        author.graph.tensors[author.tensor(HUGE)].isVariable = True
    if kind in UNDERSTATED:
        author.op(kind, [x, author.constant(np.array(UNDERSTATED[kind], np.int32))], [y])
    else:
        author.op("TANH", [x], [y])
    Path(path).write_bytes(author.finish([y]))
    return path


@pytest.mark.parametrize("kind", ["input", "output", "dynamic", "variable", *UNDERSTATED])
def test_a_tflite_is_refused_before_it_is_loaded(tmp_path, kind):
    with pytest.raises(FormatError, match=r"take 4,096 MiB.* is 512 MiB"):
        require_runnable(read(tflite(tmp_path / "m.tflite", kind)))


@pytest.mark.parametrize(
    "body",
    [
        "big = ConstantOfShape(sizes)",
        "big = Expand(x, sizes)",
        "big = Tile(x, sizes)",
        "pads = Constant<value_ints = [0, 0, 32767, 32767]>() big = Pad(x, pads)",
    ],
)
def test_an_onnx_that_does_not_declare_its_large_tensor(tmp_path, body):
    ends, body = "(float[1, 1] x) => (float[1, 1] y)", f"{body} y = ReduceSum(big)"
    path = write_onnx(tmp_path / "m.onnx", body, ends, sizes=np.array(HUGE))
    with pytest.raises(FormatError, match="4,096 MiB, the largest being 'big'"):
        require_runnable(read(path))


def test_the_command_checks_such_a_file_only_statically(edgeconform):
    check = ("check", tflite("m.tflite", "input"), "--backend=litert-cpu")
    assert edgeconform(*check, "--static") == 0
    assert edgeconform(*check) == 2
    assert f"{VARIABLE}=5" in edgeconform.err


def chain(size, shape, length):
    tensors = [Tensor(f"t{place}", "float32", shape) for place in range(length + 1)]
    nodes = (Node(a.name, "OP", (a,), (b,)) for a, b in pairwise(tensors))
    graph = Graph("main", (tensors[0],), (tensors[-1],), tuple(nodes))
    return Model(Path("m.tflite"), "tflite", size, {"main": graph})


@pytest.mark.parametrize(
    ("size", "shape"),
    [(600_000_000, (1, 8192, 128_256)), (90_000_000, (12, 4096, 4096)), (900, (3, 4096, 4096))],
    ids=["logits", "global-attention", "no-weights"],
)
def test_only_tensors_that_are_alive_together_count(size, shape):
    require_runnable(chain(size, shape, 100))
    with pytest.raises(FormatError):
        require_runnable(chain(size, (100, *shape), 1))


def test_the_limit_can_be_set(monkeypatch):
    monkeypatch.setenv(VARIABLE, "8")
    require_runnable(chain(900, HUGE, 1))
    monkeypatch.setenv(VARIABLE, "7.5")
    with pytest.raises(FormatError, match=f"the limit that {VARIABLE} sets is 7,680 MiB"):
        require_runnable(chain(900, HUGE, 1))
    monkeypatch.setenv(VARIABLE, "plenty")
    with pytest.raises(UsageError, match="a number of GiB"):
        require_runnable(chain(900, HUGE, 1))
