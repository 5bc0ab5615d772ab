"""Nothing that a recipe does reaches the reference, so another model is never released."""

import signal
import textwrap

import pytest
import torch

from pytest_edgeconform.recipes.rewriting import rewritten
from pytest_edgeconform.rewrites import Rewrite, RewriteError

#: A model that reads every kind of shared state. ``hidden`` is one that no reading of code finds.
SHARING = """
import copy
import types

FLAG = False
REGISTRY = {"act": torch.relu}
SETTINGS = types.SimpleNamespace(gain=1.0)
hidden = {"gain": 1.0}


def make_gain():
    gain = 1.0

    def change(value):
        nonlocal gain
        gain = value

    return (lambda: gain), change


class Sharing(torch.nn.Module):
    scale, table, calls = 1.0, None, 0

    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(8)
        self.left, self.right = torch.nn.Linear(8, 4), torch.nn.Linear(8, 4)
        self.config = types.SimpleNamespace(offset=0.0, return_dict=True)
        self.gain, self.set_gain = make_gain()
        self.register_buffer("shift", torch.zeros(4))

    def cached(self):
        if self.table is None:
            self.table = torch.arange(4.0)
        return self.table

    def forward(self, x):
        self.calls += 1
        x = self.norm(x) * self.scale * SETTINGS.gain * self.gain() * globals()["hidden"]["gain"]
        x = x + float(FLAG) + self.config.offset
        return REGISTRY["act"](self.left(x)), self.right(x) + self.shift


class Wrapper(torch.nn.Module):
    def __init__(self, model, before=lambda model: None):
        super().__init__()
        self.model, self.before = model, before

    def forward(self, x):
        self.before(self.model)
        return self.model(x)


recipe = replace(recipe, load=Sharing, backends=[Target("onnx", {"opset": 17})])
"""
SHARED_STATE = {
    "Sharing.scale = 2.0": "Sharing.scale",
    "globals().update(FLAG=True)": "test_toy.FLAG",
    "REGISTRY['act'] = torch.tanh": "REGISTRY['act']",
    "SETTINGS.gain = 2.0": "SETTINGS.gain",
    "model.set_gain(2.0)": "gain",
    "torch.nn.modules.module.register_module_forward_pre_hook(lambda m, a: None)": "torch's",
}
EDITS = {
    "model.right.weight.mul_(2)": "right.weight",
    "model.right.weight.data.neg_()": "right.weight",
    "model.right.bias = None": "right.bias",
    "model.shift.add_(1)": "shift",
    "model.norm.eps = 0.5": "norm.eps",
    "model.norm = torch.nn.Identity()": "norm",
    "model.norm.forward = lambda x: x": "norm.forward",
    "model.scale = 2.0": "scale",
    "model.config.offset = 1.0": "config.offset",
    "model.norm.register_forward_hook(lambda m, a, y: y * 2)": "norm.hooks[0]",
}


@pytest.fixture(autouse=True)
def _no_hook_is_left():
    yield
    torch.nn.modules.module._global_forward_pre_hooks.clear()


def write(project, change, tests=""):
    project.write(SHARING + textwrap.dedent(change), tests)


def as_rewrite(body):
    return f"""
        @rewrite("a test")
        def leaky(model):
            {body}
            return 1

        recipe = replace(recipe, rewrites=[leaky])
    """


def as_module(body, first=""):
    return f"""
        def part(model):
            {first}
            {body}
            return model

        recipe = replace(recipe, programs=[replace(program, module=part)])
    """


def refused(project, message, *args):
    __tracebackhide__ = True
    run = project.run("--edge-out=out", *args)
    assert run.status == 1, run.text
    assert message in run.text
    assert not list(project.path.glob("out/**/validation.json"))
    return run


@pytest.mark.parametrize(("body", "place"), SHARED_STATE.items())
def test_a_rewrite_that_changes_shared_state_is_named(project, body, place):
    write(project, as_rewrite(body))
    assert "rewrite" in refused(project, f"leaky patched {place}").failed


@pytest.mark.parametrize(
    "body",
    [
        "hidden['gain'] = 2.0",
        "model.register_forward_pre_hook(lambda *_: setattr(Sharing, 'scale', 2.0))",
    ],
)
@pytest.mark.parametrize("only", ["test_", "test_shipped"])
def test_one_that_is_not_seen_to_do_so_fails_by_its_numbers(project, body, only):
    write(project, as_rewrite(body))
    run = refused(project, "against upstream", "-k", only)
    assert "shipped" in run.failed
    assert only == "test_shipped" or "than in a fresh process" in run.text


def test_what_an_earlier_recipe_or_test_left_behind_is_no_part_of_the_reference(project):
    write(project, "")
    project.pytester.makepyfile(
        test_a="import test_toy\ndef test_first(): test_toy.hidden['gain'] = 2.0"
    )
    assert refused(project, "against upstream").failed == {"shipped"}


def test_nor_is_what_an_earlier_backend_left(project):
    backends = """
        backends = [*recipe.backends, "webgpu"]
        chosen = lambda backend: [leaky] if backend == "onnx" else []
        recipe = replace(recipe, backends=backends, rewrites=chosen)
    """
    write(project, as_rewrite("hidden['gain'] = 2.0") + backends)
    run = refused(project, "against upstream", "-k", "test_shipped")
    assert run.failed == {"shipped"}
    assert not run.passed


def test_each_worker_keeps_its_own_reference(project):
    write(project, as_rewrite("hidden['gain'] = 2.0"))
    run = project.pytester.runpytest_subprocess("-n2", "--edge-out=out", "-k", "test_rewrite")
    run.assert_outcomes(failed=2)


@pytest.mark.parametrize("registry", ["ALL_ATTENTION_FUNCTIONS", "ACT2FN"])
def test_the_registries_of_transformers_are_watched_and_put_back(registry):
    from transformers import ViTConfig, ViTModel
    from transformers.models.vit import modeling_vit

    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 16}
    model = ViTModel(ViTConfig(num_hidden_layers=1, num_attention_heads=1, **sizes))
    table, key = getattr(modeling_vit, registry), "gelu" if registry == "ACT2FN" else "sdpa"
    leaky = Rewrite("leaky", "a test", lambda model: table.__setitem__(key, print) or 1)
    with pytest.raises(RewriteError, match=f"leaky patched {registry}"):
        rewritten(model, [leaky])
    assert table[key] is not print
    honest = Rewrite("honest", "a test", lambda model: model.set_attn_implementation("eager") or 1)
    assert rewritten(model, [honest]).config._attn_implementation == "eager"
    assert model.config._attn_implementation == "sdpa"


def test_a_rewrite_may_register_a_function_under_a_new_name(project):
    write(project, as_rewrite("REGISTRY['mine'] = torch.tanh"))
    project.run("-k", "test_rewrite").assert_healthy()


@pytest.mark.parametrize(("body", "place"), (EDITS | SHARED_STATE).items())
def test_a_module_that_edits_upstream(project, body, place):
    write(project, as_module(body))
    only = "test_" if "eps" in body else "test_exported"
    run = refused(project, f"edits upstream: it changes {place}", "-k", only)
    assert "the module of net" in run.text
    assert "Make the change in a rewrite" in run.text


@pytest.mark.parametrize(("body", "place"), EDITS.items())
def test_a_module_that_edits_its_own_copy(project, body, place):
    write(project, as_module(body, "model = copy.deepcopy(model)"))
    refused(project, f"it changes {place}", "-k", "test_exported")


def test_a_module_that_builds_the_model_again_with_other_weights(project):
    write(project, as_module("model = Sharing()"))
    refused(project, "edits its copy of upstream", "-k", "test_exported")


def test_a_wrapper_that_edits_upstream_as_it_runs(project):
    write(project, as_module("model = Wrapper(model, lambda m: setattr(m.config, 'offset', 1.0))"))
    refused(project, "while it runs, edits upstream: it changes config.offset")


@pytest.mark.parametrize(
    "field",
    [
        "programs=[replace(program, feed=lambda x, model: edit(model) or x)]",
        "programs=[replace(program, reference=lambda m, inputs: edit(m) or m(inputs['x']))]",
        "tables=lambda model: edit(model) or {}",
    ],
)
def test_other_functions_that_edit_upstream(project, field):
    edit = "edit = lambda model: setattr(model.norm, 'eps', 0.5)"
    write(project, f"{edit}\nrecipe = replace(recipe, {field})")
    refused(project, "edits upstream: it changes norm.eps")


@pytest.mark.parametrize(
    "body",
    [
        "model = Wrapper(model.eval().float().requires_grad_(False))",
        "model = Wrapper(copy.deepcopy(model))",
        "model.cached(); model(torch.ones(2, 8))",
        "model.config.return_dict = False",
        "model.norm.register_forward_hook(lambda module, args, result: None)",
    ],
)
def test_an_honest_module_passes(project, body):
    write(project, as_module(body))
    project.run("-k", "test_exported").assert_healthy()


def test_honest_functions_may_run_the_model_and_its_own_tests_get_it_unedited(project):
    write(
        project,
        """
        @rewrite("a test")
        def swap(model):
            model.right = copy.deepcopy(model.right)
            model.swapped = True
            return 1

        program = replace(
            program,
            feed=lambda x, model, tables: model.norm(torch.tensor(x)) + tables["table.bin"][1],
            reference=lambda model, inputs, sample: model(inputs["x"]),
        )
        tables = lambda model: {"table.bin": model.cached()}
        recipe = replace(recipe, programs=[program], rewrites=[swap], tables=tables)
        """,
        """
        def test_own(self, edge_build):
            upstream = edge_build.upstream
            assert not hasattr(upstream.model(), "swapped")
            _, b = upstream.model()(torch.tensor(upstream.inputs("net", "one")["x"]))
            np.testing.assert_allclose(b.detach(), upstream.expected("net", "one")["b"], atol=1e-6)
        """,
    )
    project.run("--edge-out=out").assert_healthy()


def test_load_sees_a_session_fixture_and_is_seeded(project):
    project.write("""
        @pytest.fixture(scope="session", autouse=True)
        def prepared():
            global GAIN
            GAIN = 2.0

        def load():
            net = Net()
            net.right.bias.data += GAIN * np.random.rand()
            return net

        recipe = replace(recipe, load=load, rewrites=[rewrite("a test")(lambda model: 1)])
    """)
    project.run("-k", "test_rewrite").assert_healthy()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"os.kill(os.getpid(), {signal.SIGKILL:d})", "its process crashed"),
        ("__import__('time').sleep(600)", "--edge-timeout"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_reference_that_crashes_hangs_or_raises(project, body, message):
    project.write(f"""
        def reference(model):
            {body}

        recipe = replace(recipe, programs=[replace(program, reference=reference)])
    """)
    timeout = 1 if "sleep" in body else 600
    run = project.run("-k", "test_upstream", f"--edge-timeout={timeout}")
    assert run.failed == {"upstream"}
    assert message in run.text
