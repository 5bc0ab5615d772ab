"""The reference executor against PyTorch."""

import importlib

import numpy as np
import pytest
import torch
from torch import nn

from pytest_edgeconform.backends.executorch.reference import ReferenceRunner, calls, method
from pytest_edgeconform.backends.executorch.reference.payload import Payload
from pytest_edgeconform.backends.executorch.runtime import RUNTIME
from pytest_edgeconform.checks.findings import Kind, Level, Refused
from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats import pte
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.formats.pte import Jump
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.webgpu import OPS
from tests.executorch_backend import quantized_cases
from tests.executorch_backend.cases import FAMILIES
from tests.executorch_backend.programs import Fn, Table, arrays, assert_close, eager, lower, randn

CASES = [(family, name) for family, cases in FAMILIES.items() for name in cases]
X = randn(2, 3)
EDITION = editions.nearest("executorch", RUNTIME.own())

#: The runtime has these, and this version's lowering writes them as other ops.
BY_HAND = {
    "aten._to_copy.default": ((X, *[None] * 4, False, None), X),
    "aten.alias_copy.default": ((X,), X),
    "aten.mm.default": ((X, X.T), X @ X.T),
    "aten.mul.Scalar": ((X, 2), X * 2),
    "aten.ones.default": (((2, 3), *[None] * 4), torch.ones(2, 3)),
    "aten.ones_like.default": ((X, *[None] * 5), torch.ones(2, 3)),
    "aten.permute.default": ((X, (1, 0)), X.T),
    "aten.scalar_tensor.default": ((2, *[None] * 4), torch.tensor(2.0)),
    "aten.sum.dim_IntList": ((X, (1,), False, None), X.sum(1)),
    "aten.zeros.default": (((2, 3), *[None] * 4), torch.zeros(2, 3)),
    "aten.zeros_like.default": ((X, *[None] * 5), torch.zeros(2, 3)),
    "dim_order_ops._clone_dim_order.default": ((X, False, (0, 1)), X),
    "et_vk.swiglu.default": ((X, X + 1), X * X.sigmoid() * (X + 1)),
    "update_cache.default": ((X[None, :1], torch.zeros(1, 2, 3), 1), torch.zeros(1)),
}


def run(model, inputs):
    return ReferenceRunner(model).run(arrays(inputs), "forward")


def one_op(op, args, expected):
    """A payload of one node, and its inputs."""

    def described(value):
        is_tensor = isinstance(value, torch.Tensor)
        return Tensor("", "float32", tuple(value.shape)) if is_tensor else value

    values = tuple(map(described, (*args, expected)))
    *inputs, output = (value for value in values if isinstance(value, Tensor))
    ends = tuple(inputs), (output,)
    graph = Graph("payload", *ends, (Node("0/0", op, *ends, values),))
    call = Node("0", "delegate", *ends, (*inputs, output))
    return Payload(call, graph, EDITION), [arg for arg in args if isinstance(arg, torch.Tensor)]


@pytest.fixture(scope="module")
def results(table):
    found = {}
    for family in FAMILIES:
        module, model = table(family)
        found[family] = module.by_case(run(model, module.inputs))
    return found


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    module = Table(quantized_cases.cases())
    return module, lower(tmp_path_factory.mktemp("quantized") / "net.pte", module, module.inputs)


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        importlib.import_module("executorch.extension.llm.custom_ops.custom_ops")
        self.keys, self.values = (nn.Buffer(torch.zeros(1, 8, 2, 8)) for _ in range(2))

    def forward(self, q, k, v, position):
        cache = self.keys, self.values, position[0].item(), q.shape[1]
        return torch.ops.llama.sdpa_with_kv_cache(q, k, v, *cache, None, 0.0, True, None)


def tokens(position):
    k, v = (randn(1, 2, 2, 8, seed=position + seed) for seed in (0, 1))
    return randn(1, 2, 4, 8, seed=position), k, v, torch.tensor([position])


@pytest.fixture(scope="module")
def cached(tmp_path_factory):
    return lower(tmp_path_factory.mktemp("cached") / "net.pte", Cached(), tokens(0))


def by_sizes(x, y):
    n, m = x.shape[0], y.shape[0]
    joined = torch.cat([x, y]).view(n + m, 2, 4)
    return x.view(n * 2, -1).relu(), x[: n - m].exp(), joined.sin(), x[: n // 2].cos()


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    path, free = tmp_path_factory.mktemp("sized") / "net.pte", {0: torch.export.Dim.AUTO(max=8)}
    return lower(path, Fn(by_sizes), [randn(8, 8), randn(3, 8)], dynamic=(free, free))


@pytest.mark.parametrize(("family", "name"), CASES)
def test_an_op_gives_what_pytorch_gives(results, family, name):
    assert_close(*results[family][name])


def test_quantized_ops_give_what_their_simulation_gives(quantized, subtests):
    module, model = quantized
    assert not model.op_counts(delegated=False)
    for name, sides in module.by_case(run(model, module.inputs)).items():
        with subtests.test(name):
            assert_close(*sides, error=2e-3 if name == "4-bit groups" else 1e-5)


def test_4_bit_weights_are_multiplied_in_float16_as_the_runtime_does(quantized):
    module, model = quantized
    inputs = [x * 1e5 if x.is_floating_point() else x for x in module.inputs]
    found = module.by_case(run(model, inputs))
    assert not np.isfinite(found["4-bit groups"][0]).all()
    assert np.isfinite(found["4-bit groups, one row"][0]).all()


@pytest.mark.parametrize("op", BY_HAND)
def test_an_op_that_lowering_renames(op):
    args, expected = BY_HAND[op]
    payload, inputs = one_op(op, args, expected)
    assert_close(arrays(payload.run(inputs)), arrays([expected]))


def test_a_cache_lasts_from_run_to_run(cached):
    runner, module = ReferenceRunner(cached), Cached()
    for position in (0, 2, 4):
        inputs = tokens(position)
        assert_close(runner.run(arrays(inputs), "forward"), eager(module, inputs))


@pytest.mark.parametrize("sizes", [(8, 3), (6, 2)])
def test_sizes_are_worked_out_at_run_time(sized, sizes):
    inputs = [randn(size, 8) for size in sizes]
    traced = {node.id for node, *_ in ReferenceRunner(sized).trace(arrays(inputs), "forward")}
    assert traced == {node.id for node in sized.nodes() if not node.delegate}
    assert_close(run(sized, inputs), eager(by_sizes, inputs))


def test_every_inference_op_of_the_runtime_is_compared_above(table, quantized, cached, sized):
    models = [*(table(family)[1] for family in FAMILIES), quantized[1], cached, sized]
    met = {node.op for model in models for d in model.delegates() for node in d.graph.nodes}
    registered = EDITION.facts["webgpu_ops"]
    assert (OPS.keys() & set(registered)) - met - BY_HAND.keys() == set()


@pytest.mark.parametrize("family", ["elementwise", "movement", "layers"])
def test_a_program_of_cpu_kernels_alone(table, family):
    module, model = table(family, "portable")
    for sides in module.by_case(run(model, module.inputs)).values():
        assert_close(*sides)


class Running(nn.Module):
    """A branch, and a buffer that each run adds to."""

    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.zeros(2, 3))

    def forward(self, x):
        self.total.add_(x)
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.total * 2,))


def test_branches_and_buffers(tmp_path):
    module = Running()
    runner = ReferenceRunner(lower(tmp_path / "net.pte", Running(), [X], "portable"))
    assert runner.level is Level.REFERENCE
    for x in (X.abs(), -2 * X.abs(), X.abs()):
        assert_close(runner.run(arrays([x]), "forward"), eager(module, [x]))


def test_a_loop_with_no_end_is_an_error(monkeypatch):
    monkeypatch.setattr(method, "MAX_LOOPS", 10)
    never = Tensor("", "bool", (), details={"scalar": True, "value": False})
    with pytest.raises(FormatError, match="loops more than 10 times"):
        method.Method(Graph("forward", (), (), (), {"steps": (Jump(never, 0),)}), EDITION).run([])


def test_a_changed_weight_changes_the_result(table, tmp_path):
    module, model = table("layers")
    weight = FAMILIES["layers"]["linear"][0].weight.detach().numpy().tobytes()
    (path := tmp_path / "net.pte").write_bytes(
        model.path.read_bytes().replace(weight, weight[::-1])
    )
    found = module.by_case(run(pte.read(path), module.inputs))
    assert not np.allclose(*found["linear"])
    assert_close(*found["layer norm"])


@pytest.mark.parametrize("op", ["et_vk.fused_ce.default", "aten.from_file.default", "acme.op"])
def test_an_unknown_op_is_unverified(op):
    assert not calls.known(op)
    with pytest.raises(Refused) as caught:
        one_op(op, (X,), X)
    assert [(f.kind, f.op) for f in caught.value.findings] == [(Kind.UNVERIFIED, op)]


def test_a_call_that_torch_rejects_is_unverified():
    payload, inputs = one_op("aten.mm.default", (X, X), X)
    with pytest.raises(Refused, match=r"cannot evaluate aten\.mm") as caught:
        payload.run(inputs)
    assert caught.value.findings[0].kind is Kind.UNVERIFIED


IMAGE, FILTERS, HUGE = randn(1, 2, 4, 4), randn(2, 2, 1, 1), 1 << 20
ONES, ZEROS = [1, 1], [0, 0]
DAMAGED = {
    "aten.convolution.default": (IMAGE, FILTERS, None, [HUGE] * 2, ZEROS, ONES, True, ZEROS, 1),
    "et_vk.conv_with_clamp.default": (
        *(IMAGE, FILTERS, None, ONES, [HUGE], ONES, False, ZEROS, 1),
        *(0.0, 6.0),
    ),
    "aten.constant_pad_nd.default": (IMAGE, [0, HUGE, HUGE, 0], 0.0),
    "aten.upsample_nearest2d.vec": (IMAGE, None, [1e6, 1e6]),
    "aten.repeat.default": (IMAGE, [HUGE, HUGE, 1, 1]),
    "aten.full.default": ([HUGE, HUGE], 1.0),
    "aten.mul.Tensor": (torch.ones(HUGE, 1), torch.ones(HUGE)),
    "aten.mm.default": (torch.ones(HUGE, 1), torch.ones(1, HUGE)),
}


@pytest.mark.parametrize("op", DAMAGED)
def test_a_result_larger_than_the_file_says_is_never_computed(op):
    payload, inputs = one_op(op, DAMAGED[op], IMAGE)
    with pytest.raises(Refused, match=r"float32\[1,2,4,4\] holds at most 32") as caught:
        payload.run(inputs)
    assert caught.value.findings[0].kind is Kind.UNVERIFIED


def test_a_result_past_the_limit_is_refused_at_load():
    with pytest.raises(Refused, match="past the limit of 536,870,912 elements"):
        one_op("aten.full.default", ([HUGE, HUGE], 1.0), torch.ones(()).expand(HUGE, HUGE))


def test_another_delegate_is_unverified(table):
    with pytest.raises(Refused, match="payload of XnnpackBackend") as caught:
        ReferenceRunner(table("layers", "xnnpack")[1])
    assert caught.value.findings[0].kind is Kind.UNVERIFIED


def test_a_channels_last_input_is_read_as_the_runtime_reads_it(tmp_path):
    module, x = Fn(lambda x: x.flatten(1) * 2), randn(1, 4, 6, 8)
    model = lower(tmp_path / "net.pte", module, [x.contiguous(memory_format=torch.channels_last)])
    assert_close(run(model, [x]), eager(module, [x.permute(0, 2, 3, 1)]))
