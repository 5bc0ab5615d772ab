"""What a user writes without this project: ``python stock_script.py FILE.py:NAME BACKEND OUT``.

It exports and lowers one model with each converter's defaults, and checks nothing.
"""

import runpy
import sys
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves


class Flat(torch.nn.Module):
    """The model with its inputs by position, and every tensor of its result in a tuple."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, list(names)

    def forward(self, *inputs):
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return tuple(leaf for leaf in tree_leaves(result) if torch.is_tensor(leaf))


def lower(module, args, backend, path):
    """Write the file of ``module`` for ``backend`` to ``path``."""
    if backend == "litert-gpu":
        import litert_torch

        litert_torch.convert(module, args).export(str(path))
    elif backend == "onnx-webgpu":
        torch.onnx.export(module, args, path, external_data=False, verbose=False)
    else:
        from executorch.exir import to_edge_transform_and_lower

        program = torch.export.export(module, args)
        edge = to_edge_transform_and_lower(program, partitioner=[_partitioner(backend)])
        path.write_bytes(edge.to_executorch().buffer)


def _partitioner(backend):
    if backend == "webgpu":
        from executorch.backends.webgpu.partitioner import WebGPUPartitioner

        return WebGPUPartitioner()
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    return XnnpackPartitioner()


if __name__ == "__main__":
    source, backend, out = sys.argv[1:]
    file, _, name = source.rpartition(":")
    sys.path[0] = str(Path(file).parent)
    model, inputs = runpy.run_path(file)[name]()
    lower(Flat(model, inputs).eval(), tuple(inputs.values()), backend, Path(out))
