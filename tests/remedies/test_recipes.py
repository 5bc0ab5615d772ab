"""Remedies that the author of a recipe follows."""

import hashlib
from itertools import count

import numpy as np
import torch
from torch import nn

from pytest_edgeconform import Pin, Program, Recipe, Target, Tolerance, backends, rewrite
from pytest_edgeconform.fuzz import assert_padding_invariant, pad_tokens, token_sequences
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.checks import claims, files, shipped
from pytest_edgeconform.recipes.variant import Variant
from tests.plugin.project import project
from tests.plugin.test_baselines import RECORDED
from tests.plugin.test_hub import FILE, REPO, REVISION, repo
from tests.remedies.following import follows, message, printed
from tests.rewrites.helpers import Net, noise, randomised

__all__ = ["project", "repo"]

SAMPLES = {"one": noise(2, 8), "two": -noise(2, 8).abs()}


def layer():
    return randomised(nn.Linear(8, 8))


def found(check, load=layer, program=None, settings=None, backend="portable", **options):
    """What ``check(build)`` finds in a recipe of one program."""
    program = program or Program("net")
    options = {"samples": SAMPLES, **options}
    recipe = Recipe("net", load, [program], [Target(backend, settings=settings or {})], **options)
    with Build(Variant(recipe, backends.get(backend))) as build:
        return printed(check(build).findings)


def rounding(budget=(), by=1e-3):
    @rewrite("a test", budget=budget)
    def shift_bias(model):
        model.bias += by
        return 1

    return found(
        lambda build: claims.rewrite_alone(build, "net", shift_bias, "one"), rewrites=[shift_bias]
    )


@follows("mend it, or declare the budget")
def test_a_rewrite_that_is_not_exact():
    yield from (rounding(), rounding(by=0), rounding([Tolerance("error", 0.01, "a test")]))


@follows("look for a branch on the data")
def test_a_value_that_tracing_froze():
    def frozen(net, x):
        return x * (1 if torch.compiler.is_exporting() else x.max().item())

    for function in (frozen, lambda net, x: x * x.max()):
        yield found(lambda build: claims.exported(build, "net", "two"), lambda f=function: Net(f))


@follows("compare the program's module with its reference")
def test_a_module_that_is_not_upstream():
    for function in (lambda net, x: net.inner(x).relu(), lambda net, x: net.inner(x)):
        program = Program(
            "net",
            module=lambda model, f=function: Net(f, inner=model),
            reference=lambda model, inputs: model(*inputs.values()),
        )
        yield found(lambda build: claims.eager(build, "net", "one"), program=program)


@follows("have rewrites change only the model")
def test_a_load_that_is_not_seeded():
    def unseeded():
        model = layer()
        model.bias.data += np.random.default_rng().random()
        return model

    for load in (unseeded, layer):
        yield found(lambda build: claims.eager(build, "net", "one"), load)


@follows("look for random numbers, times")
def test_an_export_that_differs_each_time():
    for shifts in (count(), iter([0] * 9)):

        @rewrite("a test")
        def shift_bias(model, shifts=shifts):
            model.bias += next(shifts) * 1e-6
            return 1

        yield found(lambda build: files.reproducible(build, "net"), rewrites=[shift_bias])


@follows("keep these in float or at more bits")
def test_a_sample_unlike_those_of_the_calibration():
    for settings in ({"quantize": "int8"}, {"quantize": "none"}):
        floor = Tolerance("sqnr", 70, "a test")
        yield found(
            lambda build: shipped.shipped(build, "net", "one", "fp32"),
            program=Program("net", tolerances=[floor]),
            backend="xnnpack",
            calibration=[SAMPLES["one"] * 9],
            settings=settings,
        )


@follows("record it with --snapshot-update", "if the change is meant, record it")
def test_a_manifest_that_is_missing_or_differs(project):
    project.write(RECORDED)
    only = "--edge-backend=webgpu", "-k", "test_manifest"
    missing = project.run(*only).text
    project.run(*only, "--snapshot-update")
    (manifest,) = project.path.rglob("default.json")
    manifest.write_text(manifest.read_text().replace("float32", "float16"))
    yield missing + project.run(*only).text
    project.run(*only, "--snapshot-update")
    after = project.run(*only)
    yield after.text if after.status else ""


@follows("encode it as upstream does")
def test_padding_that_is_not_hidden(monkeypatch):
    monkeypatch.setenv("CI", "true")
    table = noise(10, 4).numpy()

    def padded(ids, hidden):
        tokens, mask = pad_tokens(ids, 3)
        return {"y": table[tokens[mask >= hidden]].sum(0)}

    for hidden in (0, 1):
        yield message(
            assert_padding_invariant,
            token_sequences(3, range(1, 10)),
            lambda ids, hidden=hidden: padded(ids, hidden),
            lambda ids: {"y": table[ids].sum(0)},
        )


def resolved(folder, local=None, content=b"weights"):
    pin = Pin(REPO, REVISION, {FILE: hashlib.sha256(content).hexdigest()}, "mit")
    return message(pin.resolve, local, ["mit"], folder / str(len([*folder.iterdir()])))


@follows("fetch it again, or update the pin")
def test_weights_that_are_not_the_pinned_ones(repo, tmp_path):
    yield from (resolved(tmp_path, content=content) for content in (b"older", b"weights"))


@follows("name a folder that holds it")
def test_weights_that_the_hub_lacks(repo, tmp_path):
    repo.files = {}
    yield resolved(tmp_path)
    (tmp_path / FILE).write_bytes(b"weights")
    yield resolved(tmp_path, tmp_path)


@follows("… is gated", "check the name")
def test_a_repo_that_needs_a_login(repo, tmp_path):
    """The local hub stands for one that accepts the token."""
    texts = []
    for code in ("GatedRepo", "RepoNotFound"):
        repo.refusal = 401, code
        texts.append(resolved(tmp_path))
    yield "".join(texts)
    repo.refusal = None
    yield resolved(tmp_path)
