import json
import random
import re
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from pytest_edgeconform.backends.litert import GPU
from pytest_edgeconform.backends.litert.author import Author
from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats import tflite
from pytest_edgeconform.formats.summary import manifest
from tests.litert import models
from tools import tflite_schema
from tools.litert_probes import layers
from tools.litert_probes.chains import chain
from tools.litert_probes.program import C, Channels, Composite, Op, X, build

CONSERVATIVE = GPU.load_profile(GPU.settings({"profile": "conservative"}))


def composite():
    value = X(2, 6)
    return build(Composite("user.block", Op("TANH", Op("NEG", value)), value)).content


def quantized():
    return build(Op("FULLY_CONNECTED", X(3, 8, dtype="qint8"), Channels(4, 8), None)).content


SAMPLES = {
    "signatures": models.two_signatures,
    "loop": models.loop,
    "composite": composite,
    "quantized": quantized,
    "convolution": lambda: build(next(layers.convolutions())).content,
    **{f"chain{seed}": lambda seed=seed: build(chain(seed)).content for seed in range(8)},
}


def name_of(enum, value):
    return next(name for name, number in vars(enum).items() if number == value)


def assert_same_tensor(ours, theirs, model):
    assert ours.details["name"] == theirs.name.decode()
    assert ours.dtype == name_of(schema.TensorType, theirs.type).lower()
    assert list(ours.shape) == list(theirs.shape)
    data = model.buffers[theirs.buffer].data
    assert ours.constant == (data is not None)
    assert not ours.constant or ours.load().tobytes() == data.tobytes()
    scale = theirs.quantization.scale if theirs.quantization else ()
    assert list(ours.quantization.scale if ours.quantization else ()) == list(scale)


def assert_same_options(node, theirs):
    for field, value in vars(theirs).items() if theirs else ():
        if field == "version":
            continue  # A composite's own gives way to the op's.
        ours = node.attributes[re.sub("[A-Z]", r"_\g<0>", field).lower()]
        if isinstance(ours, str) and isinstance(value, int):
            enum = schema.Padding if field == "padding" else schema.ActivationFunctionType
            assert ours == name_of(enum, value)
        elif isinstance(ours, str | bytes):
            assert (ours.encode() if isinstance(ours, str) else ours) == bytes(
                () if value is None else value
            )
        else:
            assert ours == (value if value is not None else ())


@pytest.mark.parametrize("sample", SAMPLES)
def test_it_reads_what_the_schema_module_reads(read, sample):
    content = SAMPLES[sample]()
    model, theirs = read(content), schema.ModelT.InitFromPackedBuf(content)
    graphs = [*model.methods.values(), *(g for node in model.nodes() for g in node.subgraphs)]
    assert sorted(g.details["subgraph"] for g in graphs) == list(range(len(theirs.subgraphs)))
    for graph in graphs:
        source = theirs.subgraphs[graph.details["subgraph"]]
        for node, call in zip(graph.nodes, source.operators, strict=True):
            code = theirs.operatorCodes[call.opcodeIndex].builtinCode
            assert node.op == name_of(schema.BuiltinOperator, code)
            assert_same_options(node, call.builtinOptions or call.builtinOptions2)
            indices = [*call.inputs, *call.outputs]
            for tensor, index in zip((*node.inputs, *node.outputs), indices, strict=True):
                assert (tensor is None) == (index == -1)
                if tensor:
                    assert_same_tensor(tensor, source.tensors[index], theirs)


def test_the_stored_schema_is_litert_s_own():
    assert json.loads(tflite.SCHEMA_FILE.read_bytes()) == tflite_schema.extract()


def test_signatures_are_in_call_order(read):
    weigh, split = read(models.two_signatures()).methods.values()
    assert [tensor.name for tensor in weigh.inputs] == [f"args_{i}" for i in range(12)]
    assert [tensor.name for tensor in (*split.inputs, *split.outputs)] == [
        "z",
        "a",
        "less",
        "factor",
    ]


def test_ops_in_subgraphs_and_composites_are_counted(read):
    assert read(models.loop()).op_counts() == {"ADD": 1, "LESS": 1, "WHILE": 1}
    assert read(composite()).op_counts() == {"NEG": 1, "STABLEHLO_COMPOSITE": 1, "TANH": 1}


@pytest.mark.parametrize(
    ("content", "op"),
    [
        (models.one_op("CUSTOM", customCode="FlexErf"), "FlexErf"),
        (models.one_op("CUSTOM", customCode="Mine"), "Mine"),
        (models.one_op("TANH", builtinCode=0), "TANH"),
        (models.one_op("GELU"), "GELU"),
        (models.one_op("GELU", builtinCode=999), "BUILTIN_999"),
    ],
    ids=["flex", "custom", "old-opcode", "past-127", "future"],
)
def test_op_names(read, content, op):
    assert read(content).op_counts() == {op: 1}


def test_quantized_and_dynamic_io(read, written):
    (given,) = manifest(read(quantized()))["methods"]["main"]["inputs"]
    assert given == {"name": "t0", "type": "int8[3,8]", "scale": [1 / 32], "zero_point": [0]}
    model, _, _ = written(Op("TANH", X(-1, 6)))
    assert str(model.methods["main"].inputs[0]) == "float32[?,6]"


def test_packed_and_trailing_weights(read):
    def pack(model):
        model.subgraphs[0].tensors[1].type = schema.TensorType.INT4
        model.buffers[1].data = np.array([0xF1, 0x07], np.uint8)

    def move(model):
        model.buffers[1] = schema.BufferT(offset=4096, size=12)

    content = build(Op("ADD", X(3), C(3))).content
    (node,) = read(models.edited(content, pack)).nodes()
    assert node.inputs[1].load().astype(int).tolist() == [1, -1, 7]
    values = np.array([1, 2, 3], np.float32)
    (node,) = read(models.edited(content, move).ljust(4096, b"\0") + values.tobytes()).nodes()
    assert node.inputs[1].load().tolist() == [1, 2, 3]


def test_weights_are_not_loaded(tmp_path):
    author = Author()
    total = models.binary(
        author, "ADD", author.input([1, 2**21]), author.constant(np.ones(2**21, "f"))
    )
    (path := tmp_path / "big.tflite").write_bytes(author.finish([total]))
    tracemalloc.start()
    CONSERVATIVE.findings(tflite.read(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def _set(path, value):
    def edit(model):
        *steps, last = path.split(".")
        for step in steps:
            model = model[int(step)] if step.isdigit() else getattr(model, step)
        setattr(model, last, value)

    return edit


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("version", 4, "schema version is 4"),
        ("subgraphs.0.operators.0.inputs", [99], "refers to tensor 99"),
        ("subgraphs.0.operators.0.opcodeIndex", 99, "refers to operator code 99"),
        ("subgraphs.0.tensors.0.shape", [1] * 65, "the limit is 64"),
        ("subgraphs.0.tensors.12.shape", [9], "needs 36 bytes"),
        ("subgraphs.0.tensors.12.buffer", 99, "refers to buffer 99"),
        ("signatureDefs.0.subgraphIndex", 9, "refers to subgraph 9"),
        ("signatureDefs.0.signatureKey", "split", "two signatures named 'split'"),
        ("signatureDefs.0.inputs.0.tensorIndex", 13, "no input or output"),
    ],
)
def test_corruption_is_named(read, path, value, cause):
    with pytest.raises(FormatError, match=cause):
        read(models.edited(models.two_signatures(), _set(path, value)))


def test_a_subgraph_that_calls_itself(read):
    with pytest.raises(FormatError, match="call themselves, or nest past 32 levels"):
        read(models.loop(body=0))


@pytest.mark.parametrize("sample", list(SAMPLES)[:8])
def test_damaged_files_give_a_format_error_or_a_verdict(tmp_path, sample):
    content, pick, path = SAMPLES[sample](), random.Random(sample), tmp_path / "damaged.tflite"
    verdicts = 0
    for attempt in range(300):
        damaged = bytearray(content[: pick.randrange(8, len(content))] if attempt < 40 else content)
        for _ in range(pick.randint(1, 4) * (attempt >= 40)):
            damaged[pick.randrange(len(damaged))] = pick.choice((0, 1, 255, pick.randrange(256)))
        path.write_bytes(damaged)
        with suppress(FormatError):
            model = tflite.read(path)
            json.dumps(manifest(model))
            CONSERVATIVE.findings(model)
            verdicts += 1
    assert 0 < verdicts < 300
