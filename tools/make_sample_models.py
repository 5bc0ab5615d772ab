"""Writes the probes of ``edgeconform doctor`` and the models of ``examples/downstream``.

Run it from the repository's root, with the executorch, litert and onnx extras installed.
"""

from pathlib import Path

import onnx
import torch
from executorch.backends.webgpu.partitioner import WebGPUPartitioner
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

from pytest_edgeconform.formats.goldens import write_npz

PROBES = Path("src/pytest_edgeconform/cli/probes")
DOWNSTREAM = Path("examples/downstream")


class Probe(torch.nn.Module):
    def forward(self, x):
        return x * x + x


def write_pte(module, x, path, *partitioners):
    program = torch.export.export(module, (x,))
    edge = to_edge_transform_and_lower(program, partitioner=list(partitioners))
    path.write_bytes(edge.to_executorch().buffer)


def write_tflite(module, x, path):
    import litert_torch

    litert_torch.convert(module, (x,)).export(str(path))


def write_onnx(module, x, path):
    exported = torch.onnx.export(module, (x,), input_names=["x"], output_names=["y"], verbose=False)
    model = exported.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # They hold this machine's paths.
    onnx.save(model, path)


def main():
    torch.manual_seed(0)
    probe, x = Probe().eval(), torch.randn(2, 4)
    PROBES.mkdir(exist_ok=True)
    write_pte(probe, x, PROBES / "any.pte")
    write_pte(probe, x, PROBES / "webgpu.pte", WebGPUPartitioner())
    write_pte(probe, x, PROBES / "xnnpack.pte", XnnpackPartitioner())
    write_tflite(probe, x, PROBES / "any.tflite")
    write_onnx(probe, x, PROBES / "any.onnx")

    nn, models = torch.nn, DOWNSTREAM / "models"
    net = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 2, 1)).eval()
    samples = {name: torch.randn(1, 3, 8, 8) for name in ("a", "b")}
    models.mkdir(parents=True, exist_ok=True)
    write_pte(net, samples["a"], models / "net.pte", WebGPUPartitioner())
    write_tflite(net, samples["a"], models / "net.tflite")
    write_onnx(net, samples["a"], models / "net.onnx")
    for name, sample in samples.items():
        outputs = {"0": net(sample).detach().numpy()}
        write_npz(DOWNSTREAM / f"goldens/net_{name}.npz", {"0": sample.numpy()}, outputs)


if __name__ == "__main__":
    main()
