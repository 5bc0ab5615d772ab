"""Turns a plain torch function into nodes of a graph, by running it on tensors with no data."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from pytest_edgeconform.rewrites.base import RewriteError
from pytest_edgeconform.rewrites.graph.normal import COPIES, KEPT, VIEWS, aten, decompositions

#: The entries of a node's ``meta`` that say where in the model it came from.
_SOURCE = ("nn_module_stack", "stack_trace", "source_fn_stack", "torch_fn", "custom")
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def is_constant(value: object) -> bool:
    """Inside a rewrite's function: whether ``value`` is a tensor that no input decides.

    Such a tensor holds its real values. Whatever is computed from constants alone is stored.
    """
    return isinstance(value, Tensor) and not isinstance(value, FakeTensor)


class Recorder(TorchDispatchMode):
    """While it is active, each op on a graph's value becomes a node, in the normal form.

    ``source`` is the node that the new ones stand for, and ``store`` gives a constant its node.
    """

    def __init__(
        self, source: fx.Node, fakes: FakeTensorMode, store: Callable[[Tensor], fx.Node]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._graph, self._fakes, self._store = source.graph, fakes, store
        self._source = {key: source.meta[key] for key in _SOURCE if key in source.meta}
        # Holding each value keeps its id from being used again.
        self._nodes: dict[int, tuple[Any, fx.Node]] = {}
        self.made: list[fx.Node] = []

    def know(self, value: Any, node: fx.Node) -> Any:
        self._nodes[id(value)] = value, node
        return value

    def node_of(self, value: Any) -> Any:
        """The node that has this value; a plain number or setting stays as it is."""
        if id(value) in self._nodes:
            return self._nodes[id(value)][1]
        if isinstance(value, _SYMBOLS):
            return self._size(value)
        return self._store(value) if isinstance(value, Tensor) else value

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        varies = any(isinstance(x, (FakeTensor, *_SYMBOLS)) for x in tree_leaves((args, kwargs)))
        if not varies or func.namespace == "prim":
            return func(*args, **kwargs)
        if func in COPIES:
            return args[0]
        if func._schema.is_mutable:
            raise RewriteError(f"a graph rewrite may not write to a tensor, as {func} does")
        func = aten.reshape.default if func in VIEWS else func
        if func not in KEPT:
            with self:
                result = decompositions().get(func, func.decompose)(*args, **kwargs)
            if result is not NotImplemented:
                return result
        return self._record(func, args, kwargs)

    def _record(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        operands, options = tree_map(self.node_of, (tuple(args), kwargs))
        fake_args, fake_kwargs = tree_map(self._fake, (args, kwargs))
        with self._fakes:
            result = func(*fake_args, **fake_kwargs)
        node = self._add(func, operands, options, result)
        if not isinstance(result, tuple | list):
            return self.know(self._fresh(result), node)
        return [
            self.know(self._fresh(part), self._add(operator.getitem, (node, index), {}, part))
            for index, part in enumerate(result)
        ]

    def _add(self, target: Any, args: Any, kwargs: Any, value: Any) -> fx.Node:
        node = self._graph.call_function(target, args, kwargs)
        node.meta = self._source | {"val": value}
        self.made.append(node)
        return node

    def _fake(self, value: Any) -> Any:
        return blank(value, self._fakes) if is_constant(value) else value

    def _fresh(self, value: Any) -> Any:
        return blank(value, self._fakes) if isinstance(value, Tensor) else value

    def _size(self, size: Any) -> Any:
        """A node that computes a dynamic size from the sizes of the graph's inputs."""
        return self._expression(size.node.expr)

    def _expression(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        for node in self._graph.find_nodes(op="placeholder"):
            for axis, size in enumerate(getattr(node.meta["val"], "shape", ())):
                if isinstance(size, torch.SymInt) and size.node.expr == expression:
                    return self._add(aten.sym_size.int, (node, axis), {}, size)
        combine = _ARITHMETIC.get(type(expression).__name__)
        if combine is None:
            raise RewriteError(f"a graph rewrite cannot compute the dynamic size {expression}")
        result, *others = map(self._expression, expression.args)
        for other in others:
            values = (x.meta["val"] if isinstance(x, fx.Node) else x for x in (result, other))
            result = self._add(combine, (result, other), {}, combine(*values))
        return result


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
}


def blank(like: Tensor, fakes: FakeTensorMode) -> Tensor:
    """A new row-major tensor with no data, of the shape and type of ``like``."""
    with fakes:
        return torch.empty(like.shape, dtype=like.dtype)
