"""Foresees which nodes of a file a WebGPU provider takes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.formats.onnx import METHOD
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.onnx import rules
from pytest_edgeconform.profiles.onnx.dataflow import needed, value_nodes
from pytest_edgeconform.profiles.rule import Rule, VersionedProfile

PROVIDERS = "onnx-webgpu"

CPU_NODE = Rule(
    "onnx.cpu-node",
    Kind.FALLBACK,
    "",
    "rewrite it in ops that the provider has, or list it in allowed_cpu_ops",
)
PLACEMENT = Rule("onnx.placement", Kind.UNVERIFIED, "", rules.RUN_IT)

#: Ops that the runtime's optimizers remove or fuse before it places nodes.
_OPTIMIZED_AWAY = ("Dropout", "QuantizeLinear", "CastLike")


def fallback(
    op: str, reason: str = "has no kernel for it at this opset, with these types"
) -> Finding:
    """The finding for a node on the CPU, whether foreseen here or seen in the runtime."""
    found = replace(CPU_NODE.finding(f"{op} runs on the CPU: the WebGPU provider {reason}"), op=op)
    if op != "IsNaN":
        return found
    remedy = (
        "list it in allowed_cpu_ops, or if it is the one that the exporter adds to a masked "
        "scaled_dot_product_attention, write the attention as matmuls and a softmax"
    )
    return replace(found, remedy=remedy, rewrite="explicit_attention")


@dataclass(frozen=True)
class ProviderProfile(VersionedProfile):
    """ONNX Runtime with its WebGPU provider, which has versions of its own."""

    provider: str

    @property
    def known(self) -> bool:
        return super().known and self._provider.describes(self.provider)

    @property
    def unknown(self) -> str:
        if self._provider.describes(self.provider):
            return super().unknown
        return f"the WebGPU provider {self.provider} (only {', '.join(editions.known(PROVIDERS))})"

    @property
    def title(self) -> str:
        return f"{super().title}, WebGPU provider {self._provider.series}"

    @property
    def _provider(self) -> Edition:
        return editions.nearest(PROVIDERS, self.provider)


def native(version: str, provider: str) -> ProviderProfile:
    def search(model: Model, edition: Edition) -> Iterator[Finding]:
        yield from rules.search(model, edition)
        graph, ops = model.methods[METHOD], editions.nearest(PROVIDERS, provider).facts["ops"]
        varying = value_nodes(graph)
        for node in needed(graph, graph.outputs):
            on_gpu = node.op in ops or node.op in _OPTIMIZED_AWAY
            if (
                node in varying
                and not on_gpu
                and rules.definition(node, edition.facts)[1] == "kernel"
            ):
                yield fallback(node.op).at(node)
        yield PLACEMENT.finding("only the runtime knows which nodes its WebGPU provider takes")

    return ProviderProfile(rules.TITLE, rules.FAMILY, version, search, provider)
