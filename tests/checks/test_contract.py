import pytest

from pytest_edgeconform.checks.contract import Spec, io_findings
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats.graph import Graph, Tensor

IMAGE = Tensor("x", "float32", (1, 3, 8, 8))
BOUNDED = Tensor("x", "float32", ("?", "?"), bounds=(1, 64))


def rules(tensor, *specs, name=None):
    graph = Graph("forward", (tensor,), (), ())
    return [f.rule for f in io_findings(graph, [Spec.parse(spec, name) for spec in specs], None)]


@pytest.mark.parametrize(
    ("tensor", "spec", "expected"),
    [
        (IMAGE, "Float32[1, 3, 8, 8]", []),
        (IMAGE, "float32[1,3,8,8]@0,1,2,3", []),
        (IMAGE, "float16[1,3,8,8]", ["contract.dtype"]),
        (IMAGE, "float32[1,3,8,9]", ["contract.shape"]),
        (IMAGE, "float32[3,8,8]", ["contract.shape"]),
        (IMAGE, "float32[N,3,8,8]", ["contract.dynamic"]),
        (IMAGE, "float32[1,3,8,8]@0,2,3,1", ["contract.layout"]),
        (Tensor("x", "float32", ("batch", 4)), "float32[N,4]", []),
        (Tensor("x", "float32", ("batch", 4)), "float32[1,4]", ["contract.shape"]),
        (Tensor("x", "float32", None), "float32[]", ["contract.shape"]),
        (BOUNDED, "float32[1,T]", []),
        (BOUNDED, "float32[2,T]", ["contract.shape"]),
    ],
)
def test_a_tensor_against_its_spec(tensor, spec, expected):
    assert rules(tensor, spec) == expected


def test_count_and_name():
    assert rules(IMAGE) == ["contract.count"]
    assert rules(IMAGE, str(IMAGE), name="pixels") == ["contract.name"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("float32(1,2)", "not a tensor spec"),
        ("flaot32[1]", "did you mean 'float32'"),
        ("float[1]", "unknown dtype 'float'"),
        ("float32[-1]", "not a size, a name or"),
        ("float32[1,2]@0,0", "each dimension once"),
    ],
)
def test_a_bad_spec_names_its_fault(text, cause):
    with pytest.raises(UsageError, match=cause):
        Spec.parse(text)
