"""A rewrite of the memory layout of what a model returns."""

from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from pytest_edgeconform.rewrites.base import rewrite
from pytest_edgeconform.rewrites.calls import Scope


class _Contiguous(Scope):
    def finish(self, result: Any) -> Any:
        return tree_map_only(Tensor, self._contiguous, result)

    def _contiguous(self, tensor: Tensor) -> Tensor:
        self.fired |= not tensor.is_contiguous()
        return tensor.contiguous()


@rewrite("the WebGPU runtime writes every output in row-major order, whatever the file declares")
def contiguous_outputs(model: nn.Module) -> int:
    return _Contiguous(model, "contiguous_outputs", {}, {}).cover("")
