import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pytest_edgeconform import backends, rewrites
from pytest_edgeconform.rewrites.graph import library
from pytest_edgeconform.rewrites.graph.values import tables, whole
from tests.rewrites.graph import text_cases as cases
from tests.rewrites.graph.helpers import assert_exact, assert_same, calls, exported, few, op_names

GATHER_OPS = "index index_select gather diagonal"
#: Each rewrite, with the functions that it must compute and the ops that it must remove.
CLAIMS = [
    (rewrites.attention_as_products, cases.ATTENTION, "scaled_dot_product_attention"),
    (
        rewrites.masks_as_floats,
        cases.MASKS,
        "any bitwise_and bitwise_or bitwise_xor bitwise_not logical_not isnan isinf",
    ),
    (rewrites.integer_math_as_floats, cases.INTEGERS, "argmax argmin remainder fmod sign pow"),
    (rewrites.gathers_as_slices, cases.SLICES, GATHER_OPS),
    (rewrites.gathers_as_lookups, cases.GATHERS, GATHER_OPS),
    (rewrites.gathers_as_products, cases.GATHERS, GATHER_OPS),
    (
        rewrites.explicit_scatters,
        cases.SCATTERS,
        "copy index_put masked_scatter scatter scatter_add select_scatter slice_scatter",
    ),
    (rewrites.cumsum_as_product, cases.SUMS, "cumsum"),
    (rewrites.explicit_sorting, cases.SORTS, "sort topk bucketize searchsorted"),
    (rewrites.scans_by_doubling, cases.SCANS, "cumprod cummax"),
    (rewrites.rotate_in_reals, cases.ROTARY, "view_as_complex polar"),
    (rewrites.drop_empty_tensors, cases.EMPTIES, "cat"),
    (rewrites.align_selects, {name: cases.MASKS[name] for name in ["triangle"]}, ""),
    (rewrites.separate_outputs, cases.OUTPUTS, ""),
]


@pytest.mark.parametrize(
    ("rewrite", "function", "removed"),
    [
        pytest.param(rewrite, function, removed, id=f"{rewrite.name}-{name}")
        for rewrite, functions, removed in CLAIMS
        for name, function in functions.items()
    ],
)
def test_it_is_exact_on_inputs_that_it_was_not_exported_with(rewrite, function, removed):
    program = assert_exact([rewrite], function, *cases.inputs(0))
    assert set(removed.split()).isdisjoint(op_names(program))
    module = program.module()
    for seed in range(1, 12):
        inputs = cases.inputs(seed)
        torch.testing.assert_close(module(*inputs), function(*inputs), rtol=1e-5, atol=1e-5)


def dtypes(program):
    return [getattr(node.meta["val"], "dtype", None) for node in calls(program)]


def test_no_integer_or_boolean_is_left_between_the_casts_at_each_end():
    def model(x, ids, mask):
        return ((ids != 1) & mask.bool()).long().cumsum(1) * 0.5

    both = [rewrites.integer_math_as_floats, rewrites.masks_as_floats]
    assert set(dtypes(assert_exact(both, model, *cases.inputs(0)))) == {torch.float32}


def test_ids_reach_their_lookup_as_integers():
    def model(x, ids, mask):
        return nn.functional.embedding(ids.reshape(-1), cases.TABLE) * (mask.reshape(-1, 1) + 1)

    program = assert_exact([rewrites.integer_math_as_floats], model, *cases.inputs(0))
    (lookup,) = (node for node in calls(program) if node.name.startswith("embedding"))
    assert lookup.args[1].args[0].op == "placeholder"


@pytest.mark.parametrize(
    ("rewrite", "large"),
    [(rewrites.integer_math_as_floats, 2**24 + 1), (rewrites.narrow_to_int32, 2**31 + 1)],
)
def test_a_call_with_a_number_that_does_not_fit_is_left(rewrite, large):
    def model(ids):
        return ids + 1, ids * large, ids - torch.tensor([large])

    program = rewrites.rewrite_program(exported(model, ids := torch.arange(4)), [rewrite])
    torch.testing.assert_close(program.module()(ids), model(ids))


@given(st.integers(-(2**22), 2**22), st.integers(-5000, 5000).filter(bool))
@few
def test_quotients_are_right_around_each_multiple(near, divisor):
    numbers = near // divisor * divisor + torch.arange(-2, 3)
    for ours, mode in ((whole.floor_quotient, "floor"), (whole.truncated_quotient, "trunc")):
        expected = torch.div(numbers, divisor, rounding_mode=mode)
        assert ours(numbers.float(), divisor).tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["positions", "divided", "chosen"])
def test_narrowing_leaves_no_int64_within_an_int32_boundary(name):
    def model(x, ids, mask):
        results = cases.INTEGERS[name](x, ids.long(), mask.long())
        return [each.int() if each.dtype == torch.int64 else each for each in results]

    x, ids, mask = cases.inputs(0)
    program = assert_exact([rewrites.narrow_to_int32], model, x, ids.int(), mask.int())
    assert torch.int64 not in dtypes(program)


def test_each_row_gets_the_product_of_its_own_expert():
    moe = pytest.importorskip("transformers.integrations.moe")
    weights = cases.TABLE.reshape(5, 8, 8)

    def model(x, ids, mask):
        ends = torch.histc((ids // 8).float(), 5, 0, 4).cumsum(0, dtype=torch.int32)
        return moe._grouped_mm(x[:, 0].reshape(12, 8), weights, ends)

    program = assert_exact([rewrites.dense_experts], model, *cases.inputs(0))
    assert not any("group" in name or "hist" in name for name in op_names(program))
    for seed in range(1, 6):
        assert_same(program, model, *cases.inputs(seed))


def test_constants_are_stored_unless_that_makes_the_file_much_larger():
    def model(x):
        return x + torch.arange(2048).cumsum(0).float().expand(1024, -1)

    program = assert_exact([rewrites.store_constants], model, torch.ones(1024, 2048))
    assert op_names(program) == ["expand", "add"]
    assert [each.shape for each in program.state_dict.values()] == [(2048,)]


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_attention_on_constants_is_stored_unless_it_has_dropout(dropout):
    queries, backend = cases.TABLE.reshape(1, 5, 8, 8), backends.get("litert-gpu")

    def model(x):
        return x + nn.functional.scaled_dot_product_attention(*[queries] * 3, dropout_p=dropout)

    graph = rewrites.Graph(exported(model, torch.ones(1, 5, 8, 8)))
    planned = [cure.rewrite for cure in library.plan(graph, backend, backend.settings({}))]
    assert (rewrites.store_constants in planned) == (not dropout)
    if not dropout:
        assert op_names(assert_exact(planned, model, torch.ones(1, 5, 8, 8))) == ["add"]


def test_learned_queries_end_up_on_the_right_of_their_product():
    queries, backend = cases.TABLE.reshape(1, 5, 8, 8), backends.get("litert-gpu")

    def model(x):
        return nn.functional.scaled_dot_product_attention(queries, x, x.sin())

    graph = rewrites.Graph(exported(model, x := queries.cos()))
    planned = [cure.rewrite for cure in library.plan(graph, backend, backend.settings({}))]
    graph = rewrites.Graph(assert_exact(planned, model, x))
    products = list(graph.calls(torch.ops.aten.bmm, torch.ops.aten.matmul))
    assert [graph.is_constant(node.args[0]) for node in products] == [False, False]


def test_a_split_table_is_still_stored_once_for_the_layer_that_is_tied_to_it(monkeypatch):
    monkeypatch.setattr(tables, "_BUFFER", 8000)
    model = nn.Sequential(nn.Embedding(100, 22), nn.Linear(22, 100)).eval()
    model[1].weight = model[0].weight
    program = assert_exact([rewrites.split_large_tables], model, cases.inputs(0)[1])
    assert_same(program, model, cases.inputs(1)[1])
    assert sorted(each.numel() for each in program.state_dict.values()) == [100, 1000, 1200]


def test_no_output_is_a_constant_an_input_or_another_output():
    def model(*inputs):
        return [each for function in cases.OUTPUTS.values() for each in function(*inputs)]

    graph = rewrites.Graph(assert_exact([rewrites.separate_outputs], model, *cases.inputs(0)))
    (results,) = graph.output.args
    assert len(set(results)) == len(results)
    assert not any(graph.is_constant(node) or node in graph.inputs for node in results)


@pytest.mark.parametrize(
    ("backend", "expected"),
    [
        ("webgpu", "attention_as_products gathers_as_slices masks_as_floats"),
        ("litert-gpu", "attention_as_products gathers_as_slices narrow_to_int32"),
        ("onnx-webgpu", "attention_as_products gathers_as_slices narrow_to_int32"),
        ("xnnpack", ""),
    ],
)
def test_a_padding_mask_gets_only_what_the_backend_needs(backend, expected):
    def encoder(x, ids, mask):
        rows, columns = torch.arange(2)[:, None, None, None], torch.arange(6)[None, None, None]
        return cases.attend(x, x.sin(), x.cos(), mask.bool()[rows, columns])

    chosen, graph = backends.get(backend), rewrites.Graph(exported(encoder, *cases.inputs(0)))
    planned = library.plan(graph, chosen, chosen.settings())
    assert [cure.rewrite.name for cure in planned] == expected.split()
