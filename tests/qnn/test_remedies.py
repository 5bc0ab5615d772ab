"""The remedies that need a program for QNN. See ``tests/remedies`` for the others."""

from contextlib import closing
from dataclasses import replace

from pytest_edgeconform import backends
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.executorch.webgpu_runner import KNOWN_ANSWER
from pytest_edgeconform.formats import pte
from tests.remedies.following import follows, printed

QNN = backends.get("qnn")


def opened(model, **policy):
    return closing(Artifact(model, QNN, QNN.settings(), replace(QNN.policy, **policy)))


@follows("lower it for qnn")
def test_a_file_for_another_backend(healthy):
    with opened(pte.read(KNOWN_ANSWER)) as other:
        yield printed(other.check_load().findings)
    yield printed(healthy.runs.artifact("net").check_load().findings)


@follows("lower it again")
def test_options_that_are_damaged(healthy):
    damaged = pte.read(healthy.files.model("net").path)
    damaged.delegates()[0].details["compile_specs"]["qnn_compile_spec"] = b""
    for model in (damaged, healthy.files.model("net")):
        with opened(model) as artifact:
            yield printed(artifact.check_rules(static=True).findings)


@follows("check them before lowering")
def test_a_ban_on_ops_inside_the_payload(healthy):
    of_the_recipe = healthy.files.model("net")
    for model in (pte.read(of_the_recipe.path), of_the_recipe):
        with opened(model, banned_ops=("aten.erf",)) as artifact:
            yield printed(artifact.check_coverage().findings)


@follows(rule="qnn.placement")
def test_a_payload_whose_ops_are_not_known(healthy):
    with opened(pte.read(healthy.files.model("net").path)) as artifact:
        yield printed(artifact.check_rules(static=True).findings)
        yield printed(artifact.check_rules().findings)


@follows(rule="qnn.older-sdk")
def test_an_sdk_that_is_older_than_the_file(healthy):
    model = healthy.files.model("net")
    for version in ("2.37", QNN.settings()["version"], "2.100"):
        with closing(Artifact(model, QNN, QNN.settings({"version": version}), QNN.policy)) as one:
            yield printed(one.check_rules(static=True).findings)
