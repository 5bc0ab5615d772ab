"""Lowers with the WebGPU partitioner, which writes the Vulkan delegate's payload."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from typing import Any
from unittest.mock import patch

from executorch.backends.vulkan import patterns, vulkan_preprocess
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanSupportedOperators
from executorch.backends.webgpu.partitioner import WebGPUPartitioner
from executorch.exir.dialects._ops import ops
from torch import fx

from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.backends.executorch import lowering
from pytest_edgeconform.backends.executorch.origins import OriginMap, note_reason
from pytest_edgeconform.formats.graph import Origin

_aten = ops.edge.aten
#: For each rotary-embedding pattern, an op and one of its users that all of its graphs contain.
PATTERN_EDGES = {
    "hf_rope": (_aten.neg.default, _aten.cat.default),
    "export_llama_rope": (_aten.sub.Tensor, _aten.unsqueeze_copy.default),
}


def lower(job: Job) -> dict[str, Origin]:
    with (
        patch.object(vulkan_preprocess, "DelegateMappingBuilder", OriginMap, create=True),
        patch.object(VulkanSupportedOperators, "log_skip", note_reason, create=True),
        _patterns_on_demand() if lowering.takes_shortcuts(job.settings) else nullcontext(),
    ):
        return lowering.lower(job, [WebGPUPartitioner()])


def has_edge(graph: fx.Graph, source: Any, user: Any) -> bool:
    nodes = graph.find_nodes(op="call_function", target=source, sort=False)
    return any(other.target == user for node in nodes for other in node.users)


@cache
def _exported(make: Callable[[], list[fx.GraphModule]]) -> list[fx.GraphModule]:
    return make()


@contextmanager
def _patterns_on_demand() -> Iterator[None]:
    """Export a pattern's graphs once, and only for a model that could match them.

    Stock lowering exports them all anew for each search, which takes seconds.
    """
    searched: list[fx.Graph] = []

    def search(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        searched[:] = [arg.graph for arg in args if isinstance(arg, fx.GraphModule)]
        return function(*args, **options)

    def graphs(name: str, make: Callable[[], list[fx.GraphModule]]) -> list[fx.GraphModule]:
        hopeless = name in PATTERN_EDGES and not has_edge(searched[0], *PATTERN_EDGES[name])
        return [] if hopeless else _exported(make)

    with ExitStack() as stack:
        for name in ("get_all_fusable_subgraphs", "replace_all_fusable_subgraphs"):
            wrapper = partial(search, getattr(patterns, name))
            stack.enter_context(patch.object(patterns, name, wrapper))
        for name, entry in patterns.fusable_patterns.items():
            if entry.get_graphs_fn:
                wrapper = partial(graphs, name, entry.get_graphs_fn)
                stack.enter_context(patch.object(entry, "get_graphs_fn", wrapper))
        yield
