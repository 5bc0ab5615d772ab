"""Ways to lower sooner that leave every graph, and so the bytes, as stock lowering has them.

Lowering traces the whole graph again for each of some twenty passes. Each shortcut drops work that
those traces repeat or never use.
"""

import gc
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch import fx
from torch._export import utils as export_utils
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.fx.traceback import NodeSource
from torch.utils import _pytree as pytree

from pytest_edgeconform.backends.executorch import fake_results

_SIZED = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


@contextmanager
def shortcuts() -> Iterator[None]:
    with (
        _rare_collection(),
        _shared_history(),
        _code_on_demand(),
        _direct_tree_maps(),
        _one_census_of_ops(),
        _no_idle_decomposition(),
        fake_results.remembered(),
    ):
        yield


@contextmanager
def _rare_collection() -> Iterator[None]:
    """The collector would scan millions of small, live objects again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 50, 1000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _shared_history() -> Any:
    """Each trace copies every node's whole history, which nothing ever changes."""
    return patch.object(NodeSource, "__deepcopy__", lambda source, memo: source, create=True)


@contextmanager
def _code_on_demand() -> Iterator[None]:
    """Generate a graph's Python code when it is called or read, not after every pass."""
    recompile = fx.GraphModule.recompile

    def defer(module: fx.GraphModule) -> Any:
        if type(module.graph._codegen) is not fx.graph.CodeGen:
            return recompile(module)

        def forward(self: fx.GraphModule, *args: Any, **options: Any) -> Any:
            recompile(self)
            return self.forward(*args, **options)

        module._code = ""  # Only debug logs read it.
        # Every graph module has a class of its own.
        type(module).forward = forward
        return None

    code = property(lambda module: recompile(module).src)
    with patch.multiple(fx.GraphModule, recompile=defer, code=code):
        yield


def _direct_tree_maps() -> Any:
    """Map over a call's arguments without first describing their structure."""
    general = pytree.tree_map

    def direct(function: Callable[..., Any], tree: Any) -> Any:
        kind = type(tree)
        if kind in (tuple, list, immutable_list):
            return kind([direct(function, item) for item in tree])
        if kind in (dict, immutable_dict):
            return kind({key: direct(function, item) for key, item in tree.items()})
        if kind in pytree.SUPPORTED_NODES or isinstance(tree, tuple):
            return general(function, tree)
        return function(tree)

    def tree_map(function: Callable[..., Any], tree: Any, *rest: Any, is_leaf: Any = None) -> Any:
        if rest or is_leaf:
            return general(function, tree, *rest, is_leaf=is_leaf)
        return direct(function, tree)

    return patch.object(pytree, "tree_map", tree_map)


def _one_census_of_ops() -> Any:
    """Each decomposition table has the dispatcher list its C++ ops again for every namespace."""
    once = cache(export_utils._materialize_cpp_cia_ops)
    return patch.object(export_utils, "_materialize_cpp_cia_ops", once)


def _no_idle_decomposition() -> Any:
    """Do not trace a program that was just decomposed, with a table that has none of its ops."""
    decompose = ExportedProgram.run_decompositions
    decomposed: weakref.WeakSet[ExportedProgram] = weakref.WeakSet()

    def run(program: ExportedProgram, decomp_table: Any = None, **options: Any) -> ExportedProgram:
        if decomp_table and program in decomposed and _is_final(program, decomp_table):
            return program
        result: ExportedProgram = decompose(program, decomp_table, **options)
        if decomp_table:
            decomposed.add(result)
        return result

    return patch.object(ExportedProgram, "run_decompositions", run)


def _is_final(program: ExportedProgram, table: Any) -> bool:
    """A trace also rearranges size arithmetic, branches and writes to buffers."""
    kinds = {spec.kind for spec in program.graph_signature.output_specs}
    ops = {node.target for node in program.graph.nodes if node.op == "call_function"}
    values = pytree.tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    return (
        not any(has_free_symbols(value) for value in values if isinstance(value, _SIZED))
        and kinds == {OutputKind.USER_OUTPUT}
        and not any(isinstance(op, torch._ops.HigherOrderOperator) or op in table for op in ops)
    )
