"""What a reviewer needs to know of a model file, as JSON values, and how two such differ."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pytest_edgeconform import versions
from pytest_edgeconform.formats import qnn
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.formats.graph import Graph, Model, Tensor

FORMAT_VERSION = 1
#: The key of a method's inputs and outputs in the order of its graph, where a signature names them.
GRAPH_ORDER = "graph_order"


def total_size(model: Model) -> int:
    """The bytes of a model file and of the files that hold its weights."""
    return model.size + sum(path.stat().st_size for path in model.data_files)


def manifest(model: Model) -> dict[str, Any]:
    """I/O, delegates and ops: what stays the same when only the weights change."""
    summary: dict[str, Any] = {"format_version": FORMAT_VERSION, "format": model.format}
    if "opset" in model.details:
        summary["opset"] = model.details["opset"]
    summary["methods"] = {name: _method(graph) for name, graph in model.methods.items()}
    return summary | placement(model)


def _method(graph: Graph) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "inputs": list(map(_tensor, io_names(graph.inputs), graph.inputs, strict=False)),
        "outputs": list(map(_tensor, io_names(graph.outputs), graph.outputs, strict=False)),
    }
    orders = graph.details.get(GRAPH_ORDER, {})
    if several := {side: names for side, names in orders.items() if len(names) > 1}:
        facts[GRAPH_ORDER] = several
    return facts


def reorderings(graph: Graph) -> Iterator[str]:
    """One sentence for each side that a ``.tflite``'s graph lists out of its signature's order."""
    for side, tensors in (("inputs", graph.inputs), ("outputs", graph.outputs)):
        listed, called = graph.details.get(GRAPH_ORDER, {}).get(side, ()), io_names(tensors)
        if any(one != other for one, other in zip(listed, called, strict=False)):
            yield (
                f"the graph of {graph.name} lists its {side} as {', '.join(listed)}; an app that "
                f"binds them by index gets that order, not {', '.join(called)}"
            )


def sdk_versions(models: Iterable[Model]) -> dict[str, str]:
    """The oldest SDK that loads all of these files, where their payloads say."""
    found = [delegate.details.get(qnn.SDK) for model in models for delegate in model.delegates()]
    return {qnn.SDK: max(filter(None, found), key=versions.order)} if any(found) else {}


def placement(model: Model) -> dict[str, Any]:
    """The delegates, every op with its count, and the ops that the file itself leaves to the CPU.

    Only a ``.pte`` records that; the other runtimes decide when they load a file.
    """
    hidden = Counter(op.op for node in model.nodes(delegated=False) for op in node.origin.hidden)
    return {
        "delegates": [delegate.id for delegate in model.delegates()],
        "opaque_delegates": [d.id for d in model.delegates() if d.graph is None],
        "ops": dict(sorted((hidden + Counter(model.op_counts())).items())),
        "cpu_ops": model.op_counts(delegated=False) if model.format == "pte" else {},
    }


def _tensor(name: str, tensor: Tensor) -> dict[str, Any]:
    facts: dict[str, Any] = {"name": name, "type": str(tensor)}
    if tensor.bounds:
        facts["bounds"] = list(tensor.bounds)
    if quantization := tensor.quantization:
        facts["scale"] = list(quantization.scale)
        facts["zero_point"] = list(quantization.zero_point)
    return facts


def differences(old: Any, new: Any, place: str = "") -> Iterator[str]:
    """One line for each value that was added, removed or changed."""
    if old == new:
        return
    if isinstance(old, list) and isinstance(new, list) and GRAPH_ORDER not in place.split()[-2:]:
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        yield f"{place}: {_shown(old)} -> {_shown(new)}"
        return
    if place.endswith("ops"):
        old, new = Counter(old), Counter(new)
        yield from (
            f"{place} {op}: {old[op]} -> {new[op]}" for op in {**old, **new} if old[op] != new[op]
        )
        return
    for key in {**old, **new}:
        yield from differences(old.get(key), new.get(key), f"{place} {key}".lstrip())


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return "(" + ", ".join(f"{key} {_shown(part)}" for key, part in value.items()) + ")"
    if isinstance(value, list):
        return "[" + ", ".join(map(_shown, value)) + "]"
    return "none" if value is None else str(value)
