"""Runs a ``.tflite`` file in LiteRT.js."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pytest_edgeconform.backends.base import Settings
from pytest_edgeconform.backends.litert import reasons
from pytest_edgeconform.backends.web import LITERT_RUNTIME
from pytest_edgeconform.backends.web.runner import WebRunner
from pytest_edgeconform.backends.web.tab import Library, Reply
from pytest_edgeconform.checks.coverage import listed
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.profiles import editions

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

_UNPASSABLE = re.compile(r"Element type (\w+) is not supported\.")
_LEFT = re.compile(r"the remaining (\d+) operations will run on the CPU")


class LiteRtWebRunner(WebRunner):
    def __init__(self, model: Model, settings: Settings, policy: Policy) -> None:
        package = LITERT_RUNTIME.package(settings, "litert-web")
        library = Library("litert.js", package, imports=("@litertjs/wasm-utils",))
        super().__init__(model, settings, library, f"{LITERT_RUNTIME.title} {package.version}")
        self._edition = editions.nearest(LITERT_RUNTIME.family, package.version)
        self.options = {"precision": settings["precision"]}
        try:
            if settings["precision"] == "fp16":
                self.require_fp16("fp16 was asked for")
                if self.known_answer(self._tab, self.options) != "fp16":
                    raise self.no_fp16("asked for fp16, LiteRT.js computes in fp32 on this adapter")
            self._place(self.load(self.options, {"model": model.path}), policy)
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Sequence[Array], method: str) -> list[Array]:
        graph = self.model.methods[method]
        if (key := graph.details["signature"]) is None:
            return self.evaluate({}, inputs)
        names = {"inputs": graph.inputs, "outputs": graph.outputs}
        options = {k: [tensor.name for tensor in side] for k, side in names.items()}
        return self.evaluate({"signature": key, **options}, inputs)

    def refusal(self, action: str, reply: Reply) -> list[Finding]:
        if unpassable := _UNPASSABLE.fullmatch(reply.error or ""):
            message = f"LiteRT.js cannot pass {unpassable[1].lower()} tensors in or out"
            remedy = "give the model float32, int32 or uint8 inputs and outputs"
            return [Finding(Kind.REFUSED, "web.dtype", message, remedy)]
        return reasons.failure(self.model, action, reply.error or "", reply.log, self._edition)

    def _place(self, loaded: Reply, policy: Policy) -> None:
        """The log names the ops that the GPU turns down, and only counts the others left over."""
        fallbacks = reasons.fallbacks(self.model, loaded.log, self._edition)
        idle = reasons.idle_gpu(loaded.log)
        # Quantized inputs and outputs stay in the host's memory, even for the GPU.
        quantized = any(
            all(tensor.quantization for tensor in (*graph.inputs, *graph.outputs))
            for graph in self.model.methods.values()
        )
        accelerated = loaded.value["delegated"] and (loaded.value["buffers"] or quantized)
        if not (fallbacks or idle or accelerated):
            said = reasons.complaints(loaded.log)[:1]
            message = ": ".join(["LiteRT.js does not run all of it on the GPU", *said])
            idle = [Finding(Kind.FALLBACK, "litert.fallback", message)]
        self.findings += idle
        self.findings += [
            finding
            for finding in fallbacks
            if not (policy.cpu_kernels or listed(finding.op, policy.allowed_cpu_ops))
        ]
        refused = {node for finding in fallbacks for node in finding.nodes}
        left = sum(map(int, _LEFT.findall(loaded.log)))
        others = "cpu" if reasons.idle_gpu(loaded.log) else "unknown"
        if not idle and left == len(refused):
            others = "gpu"
        nodes = [
            {"name": node.id, "op": node.op, "place": "cpu" if node.id in refused else others}
            for node in self.model.nodes()
        ]
        self.details |= {
            "ops": dict(Counter(node["op"] for node in nodes)),
            "cpu_ops": dict(Counter(node["op"] for node in nodes if node["place"] == "cpu")),
            "nodes": nodes,
        }
        on_cpu = len(nodes) if others == "cpu" else left
        if left or others != "unknown":
            self.adapter += f"; nodes: {len(nodes) - on_cpu} on the GPU, {on_cpu} on the CPU"
