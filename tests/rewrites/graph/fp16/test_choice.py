"""What the ranking points to takes a file from failing in fp16 to passing, on the real runtime."""

from contextlib import closing
from pathlib import Path

import pytest
from torch import nn

from pytest_edgeconform import assert_conforms, backends, rewrites
from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.recipes.lowering import Lowering
from pytest_edgeconform.rewrites.graph.fp16.choice import fp16_cures
from tests.remedies.following import Claim
from tests.rewrites.graph.fp16 import models
from tests.rewrites.graph.fp16.models import randn, seeded
from tests.rewrites.graph.helpers import Function, exported

#: By the rewrite that it needs first: a model, its inputs, and what its failure says.
FAULTY = {
    "shrink_masks": (models.masked, models.MASKED, "rewrites.shrink_masks is exact"),
    "shrink_norms": (seeded(lambda: nn.LayerNorm(32)), [randn(1, 8, 32) * 300], "fp16 overflow"),
    "shrink_residual_stream": (seeded(lambda: models.Stream(1e5)), [randn(1, 8, 32)], "overflow"),
    "centre_attention": (models.attend, models.ATTENDED, "running sums of 64 terms"),
    "convolve_differences": (seeded(models.Stem), [models.SMOOTH], "function.patches: "),
    "split_sums_finely": (seeded(models.Cancelling), [randn(1, 64, 16)], "function.wide: "),
}

REMEDIES = {
    "shrink_masks": Claim(opens="use a constant that fp16 holds", rewrites=("shrink_masks",)),
    "split_sums_finely": Claim(opens="split the sums of these layers"),
}


def cures_of(model, inputs):
    return fp16_cures(rewrites.Graph(exported(model, *inputs)), inputs)


def converted(program, model, path):
    backend = backends.get("litert-gpu")
    names = tuple(f"x{n}" for n in range(len(program.graph_signature.user_inputs)))
    job = Job(program, model, names, ("y",), ({},) * len(names), {}, backend.settings(), (), path)
    # In a child: once the converter has run in a process, its later forks hang.
    with closing(Lowering(job, backend, None, path.parent, 300)) as lowering:
        return lowering.entry()[0] / path.name


@pytest.mark.gpu
@pytest.mark.parametrize("name", FAULTY)
def test_the_chosen_rewrites_cure_it(tmp_path, name):
    model, inputs, message = FAULTY[name]
    whole, path = Function(model).eval(), tmp_path / "net.tflite"
    with pytest.raises(AssertionError, match=message) as failure:
        assert_conforms(
            converted(exported(model, *inputs), whole, path), whole, tuple(inputs), "litert-gpu"
        )
    chosen = [cure.rewrite for cure in cures_of(model, inputs)]
    assert chosen[0].name == name
    program = rewrites.rewrite_program(exported(model, *inputs), chosen)
    assert_conforms(
        converted(program, whole, tmp_path / "cured.tflite"), whole, tuple(inputs), "litert-gpu"
    )
    if name in REMEDIES:
        REMEDIES[name].hold(str(failure.value), "")


def test_only_the_layer_at_fault_is_split():
    (cure,) = cures_of(*FAULTY["split_sums_finely"][:2])
    assert cure.rewrite.modules == ("function.wide",)
    assert "the running sums of function.wide add" in cure.why


def test_a_healthy_model_gets_none():
    model = seeded(lambda: nn.Sequential(nn.Linear(256, 32), nn.LayerNorm(32), nn.GELU("tanh")))
    assert cures_of(model, [randn(4, 256)]) == []


def test_fused_attention_is_written_out_to_be_centred():
    found = cures_of(nn.functional.scaled_dot_product_attention, models.ATTENDED)
    names = [cure.rewrite.name for cure in found]
    assert names[:2] == ["attention_as_products", "centre_attention"]


@pytest.mark.gpu
def test_port_follows_the_ranking(edgeconform, repo):
    Path("faulty.py").write_text(
        "from tests.rewrites.graph.fp16.models import Cancelling, randn, seeded\n"
        "def net(): return seeded(Cancelling), (randn(1, 64, 16),)\n"
    )
    status = edgeconform("port", "faulty.py:net", "--backend=litert-gpu", "--out=out")
    assert status == 0, edgeconform.out
    assert "the running sums of wide add" in edgeconform.out
    assert 'split_sums_finely.within("wide")' in Path("out/test_net.py").read_text()
