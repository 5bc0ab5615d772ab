"""Lowers a tiny PyTorch model, with a remedy and without, and says what the checks find."""

import copy
import warnings
from contextlib import closing
from dataclasses import dataclass, field, replace

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from pytest_edgeconform import assert_conforms, backends, rewrites
from pytest_edgeconform.backends.artifact import Artifact, named
from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.checks.compare import compare
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.formats import reader
from pytest_edgeconform.rewrites.graph import library
from pytest_edgeconform.rewrites.graph.base import applying
from tests.remedies.following import ON_GPU, Claim, message, printed, static_findings


class Flat(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return tuple(tree_leaves(self.model(*inputs)))


@dataclass
class Fault:
    """A model that breaks ``rule``. The remedy is followed by ``by``, or else by hand."""

    backend: str
    rule: str
    model: object
    inputs: tuple
    #: The names of rewrites, or the model as one would write it, or changes to other fields.
    by: object
    #: The first words of the remedy, where its rule has several or is not a profile's.
    opens: str = ""
    #: Whether ``plan`` sees from the graph alone that a graph rewrite is needed.
    predicted: bool = True
    settings: dict = field(default_factory=dict)
    #: The axis of the first input that has a dynamic size.
    dynamic: int | None = None
    #: What is done to the file after lowering.
    afterwards: object = None

    def __post_init__(self):
        self.names = tuple(self.by.split()) if isinstance(self.by, str) else ()
        if self.by is not None:
            self.claim = Claim(self.rule, self.opens, self.names)

    def follow(self, folder):
        """What the checks print before the remedy is followed, and after."""
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            failure = self._check(self.model, folder / "before")
            if self.names:
                return failure, self._check(self.model, folder / "after", self.names)
            changes = self.by if isinstance(self.by, dict) else {"model": self.by}
            followed = replace(self, **changes, by=None)
            upstream = followed.model if "inputs" in changes else self.model
            return failure, followed._check(upstream, folder / "after")

    def _export(self, names, backend, settings):
        chosen = [getattr(rewrites, name) for name in names]
        on_graph = [one for one in chosen if isinstance(one, rewrites.GraphRewrite)]
        module = copy.deepcopy(Flat(self.model).eval())
        for rewrite in chosen[: len(chosen) - len(on_graph)]:
            rewrite.apply(module)
        module(*self.inputs)
        size = {self.dynamic: torch.export.Dim("n", min=2, max=9)}
        shapes = None if self.dynamic is None else ((size, *[None] * len(self.inputs[1:])),)
        program = torch.export.export(module, self.inputs, dynamic_shapes=shapes)
        if not on_graph:
            return module, program
        graph = rewrites.Graph(program)
        if self.predicted:
            planned = [cure.rewrite.name for cure in library.plan(graph, backend, settings)]
            assert on_graph[0].name in planned, planned
        assert {one.name for one in applying(graph, on_graph)} == {one.name for one in on_graph}
        return module, graph.program()

    def _check(self, upstream, stem, names=()):
        backend = backends.get(self.backend)
        settings = backend.settings({"precision": "fp32", **self.settings})
        module, program = self._export(names, backend, settings)
        expected = named([one.numpy() for one in Flat(upstream)(*self.inputs)], [])
        ends = [
            tuple(f"{side}{n}" for n in range(len(values)))
            for side, values in (("x", self.inputs), ("y", expected))
        ]
        path, axes = stem.with_suffix(f".{backend.format}"), ({},) * len(self.inputs)
        ranges = {} if self.dynamic is None else {"n": (2, 9)}
        try:
            backend.load_lowerer().lower(
                Job(program, module, *ends, axes, ranges, settings, [], path)
            )
            if self.afterwards:
                self.afterwards(path)
            if settings["precision"] == "fp16":
                return message(
                    assert_conforms, path, Flat(upstream).eval(), self.inputs, self.backend
                )
            with closing(
                Artifact(reader.read(path), backend, settings, backend.policy)
            ) as artifact:
                if found := static_findings(artifact):
                    return printed(found)
                if ON_GPU or self.backend == "webgpu":
                    obtained = artifact.run([one.numpy() for one in self.inputs])
                else:
                    obtained = [one.numpy() for one in program.module()(*self.inputs)]
        except Refused as refusal:
            return printed(refusal.findings)
        precision = "fp16" if self.afterwards else "fp32"
        return printed(compare(named(obtained, []), expected, precision=precision).findings)


def litert(rule, by, model, *inputs, **options):
    return Fault("litert-gpu", f"litert.{rule}", model, inputs, by, **options)


def webgpu(rule, by, model, *inputs, **options):
    return Fault("webgpu", f"webgpu.{rule}", model, inputs, by, **options)
