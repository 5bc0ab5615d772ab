"""``edgeconform inspect``: what a model file holds."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import Any

from pytest_edgeconform.cli.output import CONFORMS, counted, say, say_json
from pytest_edgeconform.formats import reader
from pytest_edgeconform.formats.cost import Cost, costs_by_method
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.formats.summary import manifest, reorderings, total_size
from pytest_edgeconform.names import harmless


def run(args: Namespace) -> int:
    model = reader.read(args.file, args.data)
    costs = costs_by_method(model)
    summary = manifest(model) | {
        "path": str(model.path),
        "size": total_size(model),
        "data_files": [str(path) for path in model.data_files],
        "details": dict(model.details),
        "cost": {name: cost.as_json() for name, cost in costs.items()},
    }
    if args.json:
        say_json(summary)
    else:
        say("\n".join(map(harmless, _lines(model, summary, costs))))
    return CONFORMS


def _lines(model: Model, summary: Mapping[str, Any], costs: Mapping[str, Cost]) -> Iterator[str]:
    kind = reader.FORMATS[summary["format"]]
    opset = f", opset {summary['opset']}" if "opset" in summary else ""
    yield f"{summary['path']}: {kind}, {counted(summary['size'], 'byte')}{opset}"
    yield from (f"data file {path}" for path in summary["data_files"])
    for name, method in summary["methods"].items():
        yield f"method {name}"
        for side in ("input", "output"):
            for place, tensor in enumerate(method[f"{side}s"]):
                more = (f"{key} {tensor[key]}" for key in tensor if key not in ("name", "type"))
                label = dict.fromkeys((str(place), tensor["name"]))
                yield "  ".join([f"  {side:6}", *label, tensor["type"], *more])
        yield f"  cost    {costs[name]}"
        yield from (f"  note: {reason}" for reason in costs[name].reasons())
        yield from (f"  note: {note}" for note in reorderings(model.methods[name]))
    for delegate in dict.fromkeys(summary["delegates"]):
        opaque = ", opaque" if delegate in summary["opaque_delegates"] else ""
        calls = counted(summary["delegates"].count(delegate), "call")
        yield f"delegate {delegate}: {calls}{opaque}"
    yield counted(sum(summary["ops"].values()), "op")
    for op, count in summary["ops"].items():
        on_cpu = f"  ({summary['cpu_ops'][op]} on the CPU)" if op in summary["cpu_ops"] else ""
        yield f"  {count:6}  {op}{on_cpu}"
