"""Writes the benchmark's inputs: ``python -m benchmarks.models FOLDER FUNCTION``.

Weights are random, since no row's time depends on their values.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

#: Ten square layers of these widths make the same graph in 100 MB and in 1 GB.
LAYERS, WIDTHS = 10, {"100mb": 1584, "1gb": 5000}


def vit():
    import timm

    torch.manual_seed(0)
    return timm.create_model("vit_small_patch16_224").eval(), torch.randn(1, 3, 224, 224)


def vit_onnx(folder):
    import onnx

    model, x = vit()
    path = folder / "vit.onnx"
    torch.onnx.export(model, (x,), path, input_names=["x"], output_names=["y"], verbose=False)
    onnx.save(onnx.load(path), folder / "inline.onnx")
    np.savez(folder / "golden.npz", input_x=x.numpy(), output_y=model(x).detach().numpy())


def vit_tflite(folder):
    import litert_torch

    from pytest_edgeconform.formats.reader import read

    model, x = vit()
    litert_torch.convert(model, (x,)).export(str(folder / "vit.tflite"))
    # edge-lint ships no table of ops. The shortest one that covers the model is its best case.
    ops = read(folder / "vit.tflite").op_counts()
    matrix = {
        "schema_version": "1.0",
        "litert_version": "2.3.0",
        "backend": "gpu_mldrift",
        "generated_at": "2000-01-01",
        "entries": [{"op": op, "status": "delegated", "provenance": "example"} for op in ops],
    }
    (folder / "matrix.json").write_text(json.dumps(matrix))


def large_pte(folder):
    from tools.make_sample_models import WebGPUPartitioner, write_pte

    for name, width in WIDTHS.items():
        model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(LAYERS)))
        write_pte(model.eval(), torch.randn(1, width), folder / f"{name}.pte", WebGPUPartitioner())


def large_tflite(folder):
    from pytest_edgeconform.backends.litert.author import Author, schema

    for name, width in WIDTHS.items():
        author = Author()
        value = author.input([1, width])
        for layer in range(LAYERS):
            weight = author.constant(np.full((width, width), (layer + 1) / width, np.float32))
            inputs, value = [value, weight, -1], author.tensor([1, width])
            author.op("FULLY_CONNECTED", inputs, [value], schema.FullyConnectedOptionsT())
        (folder / f"{name}.tflite").write_bytes(author.finish([value]))


if __name__ == "__main__":
    globals()[sys.argv[2]](Path(sys.argv[1]))
