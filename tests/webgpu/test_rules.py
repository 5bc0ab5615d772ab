import re
from pathlib import Path

import pytest

from pytest_edgeconform.profiles import rule as shared
from pytest_edgeconform.profiles.executorch import every_edition
from pytest_edgeconform.profiles.webgpu import OPS
from pytest_edgeconform.profiles.webgpu.resize import live_findings
from tests.webgpu.graphs import bools, channels_last, dynamic, f32, findings, op, program, rules
from tests.webgpu.twins import TWINS, binary, layer_norm, unary

RULES = {name: one for name, one in shared.RULES.items() if name.startswith("webgpu.")}


@pytest.mark.parametrize(("rule", "faulty", "healthy"), TWINS, ids=[rule for rule, *_ in TWINS])
def test_a_rule_fires_on_its_fault_alone(rule, faulty, healthy):
    assert rules(faulty) == [rule]
    assert rules(healthy) == []


def test_every_rule_has_twins():
    assert {f"webgpu.{rule}" for rule, *_ in TWINS} == set(RULES)


def test_the_manual_lists_every_rule_with_its_kind():
    page = (Path(__file__).parents[2] / "docs/backends/webgpu.md").read_text()
    sections = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#)", page, re.MULTILINE | re.DOTALL))
    for name, rule in RULES.items():
        assert f"| `{name.removeprefix('webgpu.')}` |" in sections[rule.kind.title()]


def test_every_op_of_the_runtime_has_rules_but_those_for_training_or_one_model():
    registered = {op for edition in every_edition() for op in edition.facts["webgpu_ops"]}
    assert OPS.keys() <= registered
    training = {"adamw_step", "fused_ce", "linear_dW", "linear_q4gsw_backward", "q4gsw_requant"}
    left = {op for op in registered - OPS.keys() if not op.startswith("lfm3.")}
    assert left == {f"et_vk.{name}.default" for name in training}


def test_a_finding_names_the_op_the_cause_and_the_remedy():
    for _, faulty, _ in TWINS:
        (finding,) = findings(faulty)
        assert finding.message.startswith(f"{finding.op} ")
        assert "; this runtime " in finding.message
        assert finding.nodes
        assert finding.remedy
    assert findings(layer_norm(weight=f32(8)))[0].lines() == [
        "aten.native_layer_norm.default has a weight and no bias; "
        "this runtime then ignores the weight",
        "at node forward/0/0",
        "remedy: give it a zero bias (rewrites.add_zero_bias is exact)",
    ]


def test_each_rewrite_that_a_rule_names_is_in_the_library():
    from pytest_edgeconform import rewrites

    assert {rule.rewrite for rule in RULES.values() if rule.rewrite} <= set(rewrites.__all__)


def test_an_op_can_be_wrong_in_two_ways():
    assert rules(layer_norm((2, 8), weight=f32(2, 8))) == ["layer-norm-dims", "layer-norm-bias"]


def test_the_buffer_limit_is_a_setting():
    assert rules(unary("relu")(f32(2**26)), max_buffer_mib=256) == []


def test_a_layout_that_inputs_and_outputs_share_harms_no_pointwise_op():
    sides = {"inputs": channels_last, "outputs": channels_last}
    assert rules(program(binary("mul.Tensor")(f32(1, 2, 3, 4)), **sides)) == []
    flipped = program(unary("flip", (1,))(f32(1, 2, 3, 4)), **sides)
    assert rules(flipped) == ["input-layout", "output-layout"]


def test_a_payload_that_cannot_be_read_is_unverified():
    model = program(unary("relu")(f32(4)))
    model.delegates()[0].graph = None
    assert rules(model) == ["unjudged"]


@pytest.mark.parametrize(
    ("node", "shapes", "expected"),
    [
        (unary("flip", (0,))(f32(8, 4)), [(6, 4)] * 2, ["dynamic-op"]),
        (unary("flip", (0,))(f32(8, 4)), [(8, 4)] * 2, []),
        (unary("clone", None)(f32(4, 8)), [(4, 6)] * 2, ["dynamic-view"]),
        (unary("clone", None)(f32(4, 8)), [(3, 8)] * 2, []),
        (unary("bitwise_not")(bools(8)), [(6,)] * 2, ["dynamic-op"]),
        (unary("bitwise_not")(bools(8)), [(4,)] * 2, []),
        (
            op("bmm", f32(1, 2, 8), f32(1, 8, 2), f32(1, 2, 2)),
            [(1, 2, 6), (1, 6, 2), (1, 2, 2)],
            ["dynamic-op"],
        ),
    ],
)
def test_a_run_is_judged_at_its_own_sizes(node, shapes, expected):
    shape_of = dict(zip(node.tensors(), shapes, strict=True)).__getitem__
    found = live_findings(node, shape_of, every_edition()[0])
    assert [finding.rule for finding in found] == [f"webgpu.{rule}" for rule in expected]


def test_a_damaged_payload_is_unverified():
    view = unary("view_copy", f32(1))(f32(4, 8))
    assert rules(program(view, inputs=dynamic, outputs=dynamic)) == ["unjudged"]
    assert rules(program(op("et_vk:prepack", f32(4), 3))) == ["unjudged"]
