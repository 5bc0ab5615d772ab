"""Runs an ``.onnx`` file in ONNX Runtime Web."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pytest_edgeconform.backends.base import Settings
from pytest_edgeconform.backends.onnx import placement
from pytest_edgeconform.backends.onnx.runner import reason_of, refusal
from pytest_edgeconform.backends.web import ONNX_RUNTIME
from pytest_edgeconform.backends.web.runner import WebRunner
from pytest_edgeconform.backends.web.tab import Library, Reply
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.errors import Unavailable, UsageError
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.formats.onnx import NAME, has_halves

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

EXPORTS = {"jsep": ".", "webgpu": "./webgpu"}
_PLACEMENT = re.compile(r"VerifyEachNodeIsAssignedToAnEp\] +(.*?)(?:\x1b\[m)?$", re.DOTALL)
_PROVIDER = re.compile(r"(All nodes|Node\(s\)) placed on \[(\w+)\]")
_NODE = re.compile(r"(\S+) \((.*)\)", re.DOTALL)
#: The names of the nodes that optimizers add to reorder a shape, or to make a vector of a size.
#: A browser's build cannot save its optimized graph, which would show that they do no more.
_ON_SHAPES = re.compile(r"(Gather|Unsqueeze_\d)(_token_\d+)?")
_KERNEL = re.compile(r'\[WebGPU\] Kernel "\[(\w+)\] (.*?)" failed')
_STATUS = re.compile(r"^.*?ERROR_CODE: \d+, ERROR_MESSAGE: ")


class OnnxWebRunner(WebRunner):
    def __init__(self, model: Model, settings: Settings, policy: Policy) -> None:
        if settings["precision"] == "fp16" and not has_halves(model):
            raise UsageError(
                f"{model.path.name} has no float16 tensor, and ONNX Runtime Web computes in a "
                "file's own types; check it at fp32, or convert it to float16"
            )
        package, build = ONNX_RUNTIME.package(settings, "onnx-web"), settings["build"]
        title = f"{ONNX_RUNTIME.title} {package.version} ({build})"
        super().__init__(model, settings, Library("onnx.js", package, EXPORTS[build]), title)
        try:
            if settings["precision"] == "fp16" or _computes_halves(model):
                self.require_fp16(f"{model.path.name} computes in float16")
            data = {f"data{index}": path for index, path in enumerate(model.data_files)}
            places = [
                {"data": name, "path": path.relative_to(model.path.parent).as_posix()}
                for name, path in data.items()
            ]
            self._place(self.load({"externalData": places}, {"model": model.path, **data}), policy)
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Sequence[Array], method: str) -> list[Array]:
        graph = self.model.methods[method]
        for tensor in graph.outputs:
            if tensor.dtype in ("sequence", "map", "optional", "sparse_tensor"):
                raise UsageError(f"output {tensor.name} is a {tensor.dtype}; only tensors compare")
        for tensor in (*graph.inputs, *graph.outputs):
            if tensor.dtype in ("int4", "uint4"):
                raise Unavailable(f"{tensor.name} is {tensor.dtype}, which a page is not passed")
        names = {"inputs": graph.inputs, "outputs": graph.outputs}
        return self.evaluate({k: [t.name for t in side] for k, side in names.items()}, inputs)

    def refusal(self, action: str, reply: Reply) -> list[Finding]:
        reason = reason_of(Exception(_STATUS.sub("", reply.error or "")))
        # JSEP words it so: Kernel "[Resize] name" failed.
        reason = _KERNEL.sub(r"the \1 node with name '\2' failed", reason)
        return [
            refusal(self.model, ONNX_RUNTIME.title, action, reason.replace(" with name ''", ""))
        ]

    def _place(self, loaded: Reply, policy: Policy) -> None:
        assigned = assignments(self.model, [text for _, text in loaded.console])
        if assigned is None:
            message = "ONNX Runtime Web did not log where it placed the nodes"
            self.findings.append(Finding(Kind.UNVERIFIED, "web.placement-unknown", message))
            return
        names = {node.attributes[NAME] for node in self.model.nodes()}
        placed = [
            replace(one, place="shape")
            if one.place == "cpu" and one.name not in names and _ON_SHAPES.fullmatch(one.name)
            else one
            for one in placement.placement(self.model, assigned)
        ]
        self.findings += placement.fallbacks(placed, policy)
        self.details |= placement.details(placed)
        self.adapter += f"; {placement.counts(placed)}"


def _computes_halves(model: Model) -> bool:
    """Weights that are only stored as float16 are widened as the file loads, on any adapter."""
    return has_halves(model) and any(
        tensor.dtype == "float16" and not (tensor.constant and node.op in ("Cast", "Constant"))
        for node in model.nodes()
        for tensor in node.tensors()
    )


def assignments(model: Model, lines: Sequence[str]) -> list[tuple[str, str, bool]] | None:
    """Each node's name and op, and whether it is on the GPU, from a session's verbose log.

    Where one provider has every node the log names none, and the file's own nodes stand in.
    """
    said = [found[1] for line in lines if (found := _PLACEMENT.search(line))]
    assigned, on_gpu = [], False
    for line in said:
        if provider := _PROVIDER.match(line):
            on_gpu = provider[2] != "CPUExecutionProvider"
            if provider[1] == "All nodes":
                nodes = (node for node in model.nodes() if node.op != "Constant")
                return [(node.attributes[NAME], node.op, on_gpu) for node in nodes]
        elif (node := _NODE.fullmatch(line)) and not node[1].startswith("Memcpy"):
            assigned.append((node[2], node[1], on_gpu))
    return assigned if said else None
