import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16, int4

from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats import onnx as reader
from tests.onnx_backend.models import NESTED, proto, save

WEIGHT = np.arange(8, dtype=np.float32)
ADD = "g (float[8] x) => (float[8] y) { y = Add(x, w) }"


def test_subgraphs_functions_and_dynamic_dimensions(tmp_path):
    model = reader.read(save(tmp_path, NESTED))
    graph = model.methods["main"]
    call, choose = graph.nodes
    assert model.op_counts() == {"Add": 1, "If": 1, "Neg": 1, "Relu": 1, "Twice": 1}
    assert (model.details["opset"], model.details["functions"]) == (18, ["mine:Twice"])
    assert list(map(str, graph.inputs)) == ["float32[N,4]", "bool[]"]
    assert choose.subgraphs[0].nodes[0].inputs[0] is call.outputs[0]
    assert len({node.id for node in model.nodes()}) == 5
    assert {"If", "FusedConv", "ZipMap"} <= set(reader.op_names())


def test_inputs_and_outputs_are_those_of_the_runtime(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    text = "g (float[B, ?, 8] x, float[8] w) => (float[B, ?, 8] y) { y = Add(x, w) }"
    path = save(tmp_path, proto(text, w=WEIGHT))
    graph, session = reader.read(path).methods["main"], onnxruntime.InferenceSession(path)
    assert [(t.name, t.shape) for t in graph.inputs + graph.outputs] == [
        (arg.name, tuple(dim or "?" for dim in arg.shape))
        for arg in session.get_inputs() + session.get_outputs()
    ]


def test_undeclared_types_are_inferred_and_nodes_are_put_in_order(tmp_path):
    text = "g (float[2] x) => (float[1,1,2] y) { u = Unsqueeze(x, a) y = Neg(u) }"
    model = proto(text, a=np.array([0, 1]))
    assert str(reader.read(save(tmp_path, model)).methods["main"].nodes[0].outputs[0]) == (
        "float32[1,1,2]"
    )
    model.graph.node.reverse()
    nodes = reader.read(save(tmp_path, model)).methods["main"].nodes
    assert [(node.id, node.op) for node in nodes] == [("main/1", "Unsqueeze"), ("main/0", "Neg")]


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.bool_, bfloat16, int4])
def test_constants_load(tmp_path, dtype, external):
    weight = WEIGHT.astype(dtype)
    options = {"save_as_external_data": external, "size_threshold": 0, "location": "w.bin"}
    model = reader.read(save(tmp_path, proto(ADD, w=weight), **options))
    tensor = next(model.nodes()).inputs[1]
    np.testing.assert_array_equal(tensor.load(), weight, strict=True)
    assert tensor.dtype == weight.dtype.name
    assert model.data_files == ((tmp_path / "w.bin",) if external else ())


def test_reading_imports_neither_onnx_nor_numpy(tmp_path):
    code = (
        "import sys; from pytest_edgeconform.formats.reader import read; read(sys.argv[1]);"
        "assert not {'onnx', 'numpy'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, save(tmp_path, NESTED)]).returncode == 0


def with_data_at(folder, location, where="initializer"):
    """A model in ``folder/model``, with good data both inside that folder and beside it."""
    home = folder / "model"
    home.mkdir()
    for file in (folder / "w.bin", home / "w.bin"):
        file.write_bytes(WEIGHT.tobytes())
    (home / "short.bin").write_bytes(bytes(31))
    (home / "link.bin").symlink_to(folder / "w.bin")
    (home / "up").symlink_to(folder)
    (home / "loop").symlink_to("loop")
    model = proto(NESTED)
    if where == "initializer":
        tensor = model.graph.initializer.add()
    elif where == "subgraph":
        tensor = model.graph.node[1].attribute[0].g.initializer.add()
    else:
        model.functions.append(model.functions[0])
        model.functions[1].name = "Unused"
        tensor = model.functions[1].node[0].attribute.add(name="a", type="TENSOR").t
    tensor.MergeFrom(onnx.TensorProto(name="w", dims=[8], data_type=1, data_location="EXTERNAL"))
    tensor.external_data.add(key="location", value=location.format(folder))
    (home / "m.onnx").write_bytes(model.SerializeToString())
    return home / "m.onnx"


@pytest.mark.parametrize("location", ["../w.bin", "..\\w.bin", "{}/w.bin", "link.bin", "up/w.bin"])
@pytest.mark.parametrize("where", ["initializer", "subgraph", "function"])
def test_external_data_stays_in_the_folder(tmp_path, location, where):
    with pytest.raises(FormatError, match="outside the model's folder"):
        reader.read(with_data_at(tmp_path, location, where))


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("gone.bin", "gone.bin does not exist"),
        ("short.bin", "truncated: it has 31 bytes"),
        ("", "is a folder"),
        ("loop", "external data"),
        ("a\0b", "external data"),
    ],
)
def test_absent_or_short_external_data_is_noticed(tmp_path, location, cause):
    with pytest.raises(FormatError, match=cause):
        reader.read(with_data_at(tmp_path, location))


def test_a_download_cache_of_links_is_read(tmp_path):
    blobs = with_data_at(tmp_path, "w.bin").parent
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "w.bin"):
        (tmp_path / "snapshot" / name).symlink_to(blobs / name)
    assert reader.read(tmp_path / "snapshot/m.onnx").data_files == (tmp_path / "snapshot/w.bin",)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ADD, "nothing defines 'w'"),
        ("g (float x) => (float y) { y = Neg(x) y = Abs(x) }", "defined twice"),
        ("g (float x) => (float y) { y = Add(x, z) z = Neg(y) }", "depends on itself"),
        (NESTED.replace("Add(a, a)", "mine.Twice(a)"), "calls itself"),
    ],
)
def test_a_graph_that_makes_no_sense_is_corrupt(tmp_path, text, cause):
    with pytest.raises(FormatError, match=cause):
        reader.read(save(tmp_path, text))


def test_a_weight_that_is_too_short_is_corrupt(tmp_path):
    model = proto(ADD, w=WEIGHT)
    model.graph.initializer[0].raw_data = bytes(4)
    with pytest.raises(FormatError, match="has 4 bytes, but its shape needs 32"):
        reader.read(save(tmp_path, model))


@pytest.mark.parametrize(("limit", "value"), [("MAX_NODES", 4), ("MAX_DEPTH", 0)])
def test_limits(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(reader, limit, value)
    with pytest.raises(FormatError, match=f"limit of {value} "):
        reader.read(save(tmp_path, NESTED))


def test_every_truncation_is_refused(tmp_path):
    model = proto(ADD, w=WEIGHT)
    del model.opset_import[1]
    data = model.SerializeToString()
    for size in range(1, len(data)):
        (tmp_path / "m.onnx").write_bytes(data[:size])
        with pytest.raises(FormatError, match="truncated"):
            reader.read(tmp_path / "m.onnx")


def test_mutated_files_are_read_or_refused(tmp_path):
    data, rng, refused = proto(NESTED, w=WEIGHT).SerializeToString(), random.Random(0), 0
    for _ in range(2000):
        mutant = bytearray(data)
        for _ in range(rng.randint(1, 2)):
            mutant[rng.randrange(len(data))] = rng.randrange(rng.choice([32, 256]))
        (tmp_path / "m.onnx").write_bytes(mutant)
        try:
            for node in reader.read(tmp_path / "m.onnx").nodes():
                assert all(map(str, node.tensors()))
        except FormatError:
            refused += 1
    assert 0 < refused < 2000


def test_origins_come_from_either_exporter(tmp_path):
    model = proto("g (float x) => (float y) { a = Neg(x) y = Abs(a) }")
    legacy, dynamo = model.graph.node
    legacy.name = "/net/blocks/blocks.3/norm1/Neg"
    legacy.doc_string = "/lib/torch/nn/functional.py(9): f\n/home/me/model.py(88): forward\n"
    trace = 'File "/a/top.py", line 1, in f\n  File "/a/mlp.py", line 7, in f\n'
    trace += '  File "/lib/torch/nn/linear.py", line 2, in f'
    scopes = "['', 'blocks.1', 'blocks.1.mlp', 'abs_1']"
    onnx.helper.set_metadata_props(
        dynamo, {"pkg.torch.onnx.name_scopes": scopes, "pkg.torch.onnx.stack_trace": trace}
    )
    assert [str(node.origin) for node in reader.read(save(tmp_path, model)).nodes()] == [
        "net.blocks.3.norm1 (model.py:88)",
        "blocks.1.mlp (mlp.py:7)",
    ]
