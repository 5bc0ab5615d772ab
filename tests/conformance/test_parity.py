"""The same bytes and the same reference get the same verdict from every way in."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import torch

import pytest_edgeconform as edge
from tests.gate.samples import write_onnx

RANDOM = np.random.default_rng(0)
X, W = (RANDOM.standard_normal(shape, np.float32) for shape in ((4, 8), (8, 8)))

SOURCE = """
import numpy as np
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.tensor(np.load("w.npy")))

    def forward(self, x):
        x = x.float()
        return (x @ self.w).to(torch.{a}), x.tanh()


def make():
    return Net(), (torch.tensor(np.load("x.npy")),)
"""
SUITE = """
from pathlib import Path

import numpy as np
from pytest_edgeconform import ConformanceSuite, KnownFailure, Program, Recipe, Target, Tolerance
from source import Net

program = Program(
    "net",
    inputs={{"x": "{x}[4,8]"}},
    outputs={{"a": "{a}[4,8]", "b": "float32[4,8]"}},
    prebuilt="net.onnx",
    goldens={goldens},
    uncompared={case.uncompared},
    tolerances=[Tolerance("error", **one) for one in {case.tolerances}],
)


class TestNet(ConformanceSuite):
    recipe = Recipe(
        "net",
        Net,
        [program],
        [Target("onnx", policy={case.policy})],
        {{"one": np.load("x.npy")}},
        known_failures={known},
    )
"""

HEALTHY = "a = MatMul(x, w) b = Tanh(x)"
IN_HALVES = "h = Cast<to=10>(x) v = Cast<to=10>(w) p = MatMul(h, v) "
HALF_OUT = IN_HALVES + "a = Identity(p) b = Tanh(x)"
SLIGHTLY_OFF = " t = Tanh(x) k = Constant<value=float {1.002}>() b = Mul(t, k)"


@dataclass
class Case:
    passes: bool
    body: str = HEALTHY
    w: np.ndarray = field(default_factory=lambda: W)
    x: np.ndarray = field(default_factory=lambda: X)
    a: str = "float32"
    partial: bool = False
    uncompared: list = field(default_factory=list)
    tolerances: list = field(default_factory=list)
    policy: dict = field(default_factory=dict)
    require: str = ""
    max_error: float = 0


CASES = {
    "healthy": Case(True),
    "negated": Case(False, w=-W),
    "half-output": Case(True, HALF_OUT, a="float16"),
    "half-input": Case(True, "f = Cast<to=1>(x) a = MatMul(f, w) b = Tanh(f)", x=X.astype("f2")),
    "halves-inside": Case(True, IN_HALVES + "a = Cast<to=1>(p) b = Tanh(x)"),
    "beside-a-half": Case(False, IN_HALVES + "a = Identity(p)" + SLIGHTLY_OFF, a="float16"),
    "declared-on-a-half": Case(
        False, HALF_OUT, a="float16", tolerances=[{"limit": 1e-6, "precision": "fp32"}]
    ),
    "ones-as-the-sample": Case(False, x=np.ones_like(X)),
    "partial": Case(False, partial=True),
    "partial-declared": Case(True, partial=True, uncompared=["b"]),
    "level-met": Case(True, require="runtime"),
    "level-missed": Case(False, require="device"),
    "banned": Case(False, policy={"banned_ops": ["Tanh"]}),
    "within-budget": Case(True, policy={"max_multiply_adds": "1 M", "max_ops": 2}),
    "over-budget": Case(False, policy={"max_multiply_adds": 1}),
    "known": Case(True, w=W * 1.01, max_error=0.05),
    "known-grown": Case(False, w=W * 1.2, max_error=0.05),
    "known-gone": Case(False, max_error=0.05),
    "known-below-the-level": Case(False, w=W * 1.01, max_error=0.05, require="device"),
}


def gate_file(case):
    keys = {"path": "net.onnx", "backend": "onnx", "golden": "g.npz", **case.policy}
    keys |= {"uncompared": case.uncompared} | ({"require": case.require} if case.require else {})
    known = {
        "check": "golden",
        "rule": "compare.values",
        "reason": "r",
        "max_error": case.max_error,
    }
    tables = [("artifact", keys), *(("artifact.tolerances", one) for one in case.tolerances)]
    tables += [("artifact.known_failures", known)] if case.max_error else []
    return "".join(
        f"[[{name}]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in table.items())
        for name, table in tables
    )


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_way_in_gives_the_same_verdict(case, pytester, edgeconform, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    pytester.syspathinsert()
    np.save("w.npy", W)
    np.save("x.npy", case.x)
    Path("source.py").write_text(SOURCE.format(a=case.a))
    exec(SOURCE.format(a=case.a), source := {})
    model, inputs = source["make"]()
    with torch.no_grad():
        outputs = {f"output_{n}": y.numpy() for n, y in zip("ab", model(*inputs), strict=True)}
    if case.partial:
        del outputs["output_b"]
        model.register_forward_hook(lambda _, args, results: results[:1])
    np.savez("g.npz", input_x=case.x, **outputs)
    x, a = (name.replace("float32", "float") for name in (case.x.dtype.name, case.a))
    write_onnx("net.onnx", case.body, f"({x}[4,8] x) => ({a}[4,8] a, float[4,8] b)", w=case.w)
    Path("edgeconform.toml").write_text(gate_file(case))
    known = f"[KnownFailure('onnx', ['shipped'], 'error', 'r', max_error={case.max_error})]"
    Path("test_net.py").write_text(
        SUITE.format(
            case=case,
            x=case.x.dtype,
            a=case.a,
            goldens="[Path('g.npz')]" if case.partial else "False",
            known=known if case.max_error else "[]",
        )
    )
    level = [f"--edge-require={case.require}"] if case.require else []
    statuses = {
        "suite": pytester.runpytest("test_net.py", *level).ret,
        "gate": pytester.runpytest("edgeconform.toml").ret,
    }
    assert set(statuses.values()) <= {pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED}
    if case.max_error or case.tolerances:
        statuses["command"] = edgeconform("check", "edgeconform.toml")
    else:
        options = [f"--ban={op}" for op in case.policy.get("banned_ops", ())]
        limits = ((key, limit) for key, limit in case.policy.items() if key.startswith("max_"))
        options += [f"--{key.replace('_', '-')}={limit}" for key, limit in limits]
        options += [f"--uncompared={name}" for name in case.uncompared]
        options += [f"--require={case.require or 'static'}", "--backend=onnx"]
        statuses["command"] = edgeconform("check", "net.onnx", "--golden=g.npz", *options)
    try:
        edge.assert_conforms(
            "net.onnx",
            model,
            inputs,
            backend="onnx",
            uncompared=case.uncompared,
            tolerances=[edge.Tolerance("error", **one) for one in case.tolerances],
            policy=case.policy,
            require=case.require,
            known_failures=eval(known, {"KnownFailure": edge.KnownFailure})
            if case.max_error
            else (),
        )
        statuses["assertion"] = 0
    except AssertionError:
        statuses["assertion"] = 1
    assert {way: status == 0 for way, status in statuses.items()} == dict.fromkeys(
        ("suite", "gate", "command", "assertion"), case.passes
    )
