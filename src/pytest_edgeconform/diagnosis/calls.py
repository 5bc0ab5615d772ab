"""Records the module calls of an eager run, with a sketch of what each took and gave."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from pytest_edgeconform.diagnosis.sketch import Sketch

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


@dataclass(eq=False)
class Call:
    """One call of a module: the ``turn``-th at that path.

    A tensor that passes from one call to another unchanged has the same sketch object in both.
    """

    path: str
    turn: int
    module: nn.Module
    inputs: list[Sketch]
    outputs: list[Sketch] = field(default_factory=list)
    children: list[Call] = field(default_factory=list)

    def descendants(self) -> Iterator[Call]:
        """In the order in which they return."""
        for child in self.children:
            yield from child.descendants()
            yield child


def float_tensors(value: Any) -> Iterator[torch.Tensor]:
    for leaf in pytree.tree_leaves(value):
        if isinstance(leaf, torch.Tensor) and leaf.is_floating_point() and leaf.numel():
            yield leaf


def as_array(tensor: torch.Tensor) -> Array:
    return tensor.detach().float().cpu().numpy()


def record(
    run: Callable[[], Any],
    model: nn.Module,
    sketch: Callable[[Array], Sketch],
    returned: Callable[[Call, Array], None] | None = None,
) -> Call:
    """The tree of module calls that ``run`` makes, under one call that stands for the run.

    ``returned`` is shown the first result of each call.
    """
    stack, turns = [Call("", -1, model, [])], Counter[str]()
    known: Any = WeakIdKeyDictionary()

    def sketched(tensor: torch.Tensor) -> Sketch:
        # An op that works in place, such as ReLU(inplace=True), raises the tensor's version.
        if tensor.is_inference():
            return sketch(as_array(tensor))
        if tensor not in known or known[tensor][0] != tensor._version:
            known[tensor] = tensor._version, sketch(as_array(tensor))
        found: Sketch = known[tensor][1]
        return found

    def enter(path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        call = Call(path, turns[path], module, list(map(sketched, float_tensors((args, kwargs)))))
        turns[path] += 1
        stack[-1].children.append(call)
        stack.append(call)

    def leave(module: nn.Module, args: Any, result: Any) -> None:
        call, tensors = stack.pop(), list(float_tensors(result))
        call.outputs = list(map(sketched, tensors))
        if returned and tensors:
            returned(call, as_array(tensors[0]))

    # Eager torch.cond compiles its branches, and then a hook inside one could record nothing.
    with ExitStack() as hooks, torch.no_grad(), torch.compiler.set_stance("force_eager"):
        for path, module in model.named_modules():
            hook = partial(enter, path)
            hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        run()
    return stack[0]
