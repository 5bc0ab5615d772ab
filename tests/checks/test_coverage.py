from dataclasses import replace
from pathlib import Path

import pytest

from pytest_edgeconform.checks.coverage import coverage_findings, listed, require_known_ops
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats.graph import Delegate, Graph, HiddenOp, Model, Node, Origin, Tensor

STRICT = Policy(delegate="Gpu", max_delegates=1, cpu_kernels=False)


def op(name="aten.add.Tensor", rank=2):
    return Node(name, name, (Tensor("x", "float32", (1,) * rank),), ())


def call(*nodes, id="Gpu", hidden=()):
    payload = Graph("payload", (), (), nodes) if nodes else None
    return Node(
        id, "delegate", (), (), delegate=Delegate(id, 1, payload), origin=Origin(hidden=hidden)
    )


def rules(*nodes, **policy):
    model = Model(Path("m.pte"), "pte", 100, {"forward": Graph("forward", (), (), nodes)})
    return [
        f.rule.removeprefix("coverage.")
        for f in coverage_findings(model, replace(STRICT, **policy))
    ]


def test_one_delegate_and_nothing_else():
    assert rules(call(op())) == []
    assert rules(call(op(), id="Other")) == ["delegate"]
    assert rules(op()) == ["delegate", "cpu-kernel"]
    assert rules(call(op()), op(), call(op())) == ["partitions", "cpu-kernel"]
    assert rules(call(op()), op(), allowed_cpu_ops=("aten.add",)) == []


def test_ops_and_ranks_are_checked_inside_the_delegate():
    assert rules(call(op()), banned_ops=("aten.add",)) == ["banned-op"]
    assert rules(call(op(rank=5)), max_rank=4) == ["rank"]
    assert rules(call(op(rank=4)), max_rank=4) == []


def test_an_opaque_payload_is_unverified_unless_its_lowerer_listed_its_ops():
    assert rules(call(), max_rank=4) == ["opaque"]
    hidden = (HiddenOp("aten.index.Tensor", 5, Origin()),)
    assert rules(call(hidden=hidden), max_rank=4, banned_ops=("aten.index",)) == [
        "banned-op",
        "rank",
    ]


def test_size_budget():
    assert rules(call(op()), max_bytes=100) == []
    assert rules(call(op()), max_bytes=99) == ["size"]


@pytest.mark.parametrize("name", ["aten.index", "ATEN.INDEX.TENSOR", "aten::index", "aten.ind*"])
def test_spellings_of_an_op(name):
    require_known_ops([name], "pte")
    assert listed("aten.index.Tensor", [name])


def test_a_name_does_not_cover_a_longer_one():
    assert not listed("aten.index_select.default", ["aten.index"])


@pytest.mark.parametrize(
    ("format", "name", "nearest"),
    [
        ("pte", "aten.indx.Tensor", "aten.index.Tensor"),
        ("tflite", "GatherND", "GATHER_ND"),
        ("onnx", "GATHER_ND", "GatherND"),
    ],
)
def test_an_op_that_the_format_lacks_names_the_nearest(format, name, nearest):
    with pytest.raises(UsageError, match=f"did you mean '{nearest}'"):
        require_known_ops([name], format)


def test_custom_and_flex_ops_can_be_named():
    require_known_ops(["custom:MyOp", "Flex*"], "tflite")
    assert listed("MyOp", ["custom:MyOp"])
    assert listed("FlexErf", ["Flex*"])
