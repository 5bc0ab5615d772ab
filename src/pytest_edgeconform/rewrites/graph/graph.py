"""An exported program in a form that rewrites can edit, with its constants at hand."""

import copy
import hashlib
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import count
from typing import Any

import torch
from torch import Tensor, fx
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import ExportGraphSignature, InputKind, InputSpec, TensorArgument
from torch.utils._pytree import tree_map

from pytest_edgeconform.rewrites.base import RewriteError
from pytest_edgeconform.rewrites.graph.normal import normalised
from pytest_edgeconform.rewrites.graph.recorder import Recorder, blank


class Graph:
    """A copy of ``exported`` in the normal form. Editing it leaves ``exported`` as it was.

    ``fx`` is the graph itself, in which ``node.meta["val"]`` has each node's shape and type.
    ``paths`` renames the modules that the nodes came from, where a wrapper was exported.
    """

    def __init__(self, exported: ExportedProgram, paths: Mapping[str, str] | None = None) -> None:
        self._program, self.paths = normalised(exported), paths or {}
        self.fx: fx.Graph = self._program.graph
        signature = self._program.graph_signature
        self._specs = {spec.arg.name: spec for spec in signature.input_specs}
        held = {**self._program.state_dict, **self._program.constants}
        #: The tensor of each placeholder that is no input, by the placeholder's name.
        self._held: dict[str, Any] = {
            name: held[spec.target] for name, spec in self._specs.items() if spec.target in held
        }
        self._state = set(signature.buffers_to_mutate.values())
        values = [node.meta.get("val") for node in self._placeholders()]
        self._fakes = detect_fake_mode(values) or FakeTensorMode()
        self._by_content: dict[object, str] = {}
        self._constant: dict[fx.Node, bool] = {}
        self._values: dict[fx.Node, Any] = {}
        #: Globs of the modules whose nodes ``calls`` gives; empty for all.
        self.within: Sequence[str] = ()

    def copy(self) -> Graph:
        """Another graph that can be edited apart from this one. They share their weights."""
        other, nodes = copy.copy(self), dict[fx.Node, fx.Node]()
        other.fx = fx.Graph()
        other.fx.output(other.fx.graph_copy(self.fx, nodes)).meta = dict(self.output.meta)
        other._specs, other._held = dict(self._specs), dict(self._held)
        other._by_content, other._constant = dict(self._by_content), {}
        other._values = {nodes[n]: value for n, value in self._values.items() if n in nodes}
        return other

    @property
    def inputs(self) -> list[fx.Node]:
        """The placeholders that a caller gives values for, in call order."""
        return [node for node in self._placeholders() if node.name not in self._held]

    @property
    def output(self) -> fx.Node:
        return self.fx.output_node()

    def _placeholders(self) -> list[fx.Node]:
        return list(self.fx.find_nodes(op="placeholder"))

    def calls(self, *ops: Any) -> Iterator[fx.Node]:
        """The calls of these ops, or of any, in order. An op with no overload covers them all."""
        for node in list(self.fx.nodes):
            named = not ops or {node.target, getattr(node.target, "overloadpacket", 0)} & {*ops}
            if node.op == "call_function" and named and not node._erased and self._covers(node):
                yield node

    def module_of(self, node: fx.Node) -> str:
        """The path of the innermost module that made this call."""
        paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
        return self.paths.get(paths[-1], paths[-1]) if paths else ""

    def _covers(self, node: fx.Node) -> bool:
        path = f"{self.module_of(node)}." if self.within else ""
        return not self.within or any(fnmatchcase(path, f"{glob}.*") for glob in self.within)

    def is_constant(self, node: fx.Node) -> bool:
        """Whether the node has the same value in every run."""
        if node not in self._constant:
            for each in self.fx.nodes:
                if each not in self._constant:
                    self._constant[each] = self._never_varies(each)
        return self._constant[node]

    def _never_varies(self, node: fx.Node) -> bool:
        if node.op == "placeholder":
            return node.name in self._held and self._specs[node.name].target not in self._state
        operands = (self._constant[operand] for operand in node.all_input_nodes)
        return node.op == "call_function" and all(operands) and not _is_random(node)

    def value(self, node: fx.Node) -> Any:
        """The real value of a constant node. It may be a weight itself, so do not write to it."""
        pending = [node]
        while pending:
            last = pending[-1]
            if unknown := [n for n in last.all_input_nodes if n not in self._values]:
                pending += unknown
            elif pending.pop() not in self._values:
                self._values[last] = self._evaluated(last)
        return self._values[node]

    def _evaluated(self, node: fx.Node) -> Any:
        if node.op == "placeholder":
            return self._held[node.name].detach()
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._values.__getitem__)
        assert callable(node.target)
        return node.target(*args, **kwargs)

    def store(self, tensor: Tensor) -> fx.Node:
        """The placeholder of a new constant. Equal constants share one."""
        with torch.inference_mode(False):
            own = tensor.detach().clone(memory_format=torch.contiguous_format)
            content = hashlib.sha256(own.flatten().view(torch.uint8).numpy().data).digest()
            key, fake = (own.dtype, own.shape, content), blank(own, self._fakes)
        placeholders = {node.name: node for node in self._placeholders()}
        if self._by_content.get(key) in placeholders:
            return placeholders[self._by_content[key]]
        name = next(n for i in count(len(self._specs)) if (n := f"stored_{i}") not in self._specs)
        # A signature lists buffers after parameters, and before all else.
        later = (InputKind.CONSTANT_TENSOR, InputKind.CUSTOM_OBJ, InputKind.USER_INPUT)
        first = next(node for node in placeholders.values() if self._specs[node.name].kind in later)
        with self.fx.inserting_before(first):
            node = self.fx.placeholder(name)
        node.meta["val"], node.target = fake, node.name
        self._specs[node.name] = InputSpec(InputKind.BUFFER, TensorArgument(node.name), name, True)
        self._held[node.name], self._by_content[key] = own, node.name
        return node

    def emit(self, at: fx.Node, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Put the ops of ``function(*args, **kwargs)`` before ``at``, with ``at``'s source.

        The function gets a tensor for each node among the arguments: a real one for a constant,
        and else one with no data. Returns the nodes of its result, or its ``NotImplemented``.
        """
        recorder = Recorder(at, self._fakes, self.store)

        def tensor(node: fx.Node) -> Any:
            value = self.value(node) if self.is_constant(node) else node.meta["val"]
            if isinstance(value, Tensor) and not self.is_constant(node):
                # A view of any other tensor would ask the recorder's result for a version.
                with torch.inference_mode():
                    value = blank(value, self._fakes)
            return recorder.know(value, node) if isinstance(value, Tensor) else value

        given, named = fx.map_arg((args, kwargs), tensor)
        with self.fx.inserting_before(at):
            # Without autograd, ops such as ``linear`` reach the recorder whole.
            with torch.inference_mode(), recorder:
                result = function(*given, **named)
            if result is not NotImplemented:
                return tree_map(recorder.node_of, result)
        for node in reversed(recorder.made):
            self.fx.erase_node(node)
        return NotImplemented

    def replace(self, node: fx.Node, function: Callable[..., Any]) -> bool:
        """Compute ``node`` by ``function``, which takes the op's arguments, unless it declines."""
        new = self.emit(node, function, *node.args, **node.kwargs)
        if new is not NotImplemented:
            self.substitute(node, new)
        return new is not NotImplemented

    def substitute(self, old: fx.Node, new: fx.Node | Sequence[fx.Node | None]) -> None:
        """Use ``new`` wherever ``old`` is used, and remove ``old``.

        For an op with several results, ``new`` is a sequence, which may leave out unused ones.
        """
        if isinstance(new, fx.Node):
            before, after = (_form(node.meta["val"]) for node in (old, new))
            if before != after:
                raise RewriteError(f"a graph rewrite turned {old.target} from {before} to {after}")
            old.replace_all_uses_with(new)
        else:
            for user in list(old.users):
                assert user.target is operator.getitem
                index: Any = user.args[1]
                if user.users:
                    self.substitute(user, new[index])
                else:
                    self.fx.erase_node(user)
        self.fx.erase_node(old)

    def tidy(self) -> None:
        """Remove the nodes and constants that nothing uses."""
        self.fx.eliminate_dead_code()
        for node in self._placeholders():
            if not node.users and self.is_constant(node):
                self.fx.erase_node(node)
        self._constant = {}
        self._values = {node: value for node, value in self._values.items() if not node._erased}

    def run(self, *inputs: Tensor, each: Callable[[Any], Any] = lambda held: held) -> list[Tensor]:
        """The outputs in PyTorch. ``each`` converts every weight first."""
        given = dict(zip(self.inputs, inputs, strict=True))
        for node in self._placeholders():
            if node not in given:
                given[node] = each(self._held[node.name])
        interpreter = fx.Interpreter(self._program.graph_module, graph=self.fx)
        results = interpreter.run(initial_env=given, enable_io_processing=False)
        specs = self._program.graph_signature.output_specs
        return [value for value, spec in zip(results, specs, strict=True) if spec.target is None]

    def program(self) -> ExportedProgram:
        """The graph as it is now, ready for a converter."""
        final, old = self.copy(), self._program
        final.tidy()
        module = fx.GraphModule(old.graph_module, final.fx)
        module.meta.update(old.graph_module.meta)
        inputs = [final._specs[node.name] for node in final._placeholders()]
        results: Any = final.output.args[0]
        outputs = [
            replace(spec, arg=replace(spec.arg, name=node.name)) if node else spec
            for spec, node in zip(old.graph_signature.output_specs, results, strict=True)
        ]
        final.output.meta["val"] = fx.map_arg(results, lambda node: node.meta["val"])
        held = {spec.target: final._held[spec.arg.name] for spec in inputs if spec.target}
        return ExportedProgram(
            root=module,
            graph=module.graph,
            graph_signature=ExportGraphSignature(inputs, outputs),
            state_dict={name: value for name, value in held.items() if name not in old.constants},
            range_constraints=old.range_constraints,
            module_call_graph=copy.deepcopy(old.module_call_graph),
            example_inputs=old.example_inputs,
            constants={name: value for name, value in held.items() if name in old.constants},
        )


def _is_random(node: fx.Node) -> bool:
    """Torch also tags attention and recurrent layers as random, for a dropout that may be off."""
    op: Any = node.target
    if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()):
        return False
    return not any(
        (node.args[i] if i < len(node.args) else node.kwargs.get(one.name, one.default_value)) == 0
        for i, one in enumerate(op._schema.arguments)
        if one.name in ("dropout_p", "dropout", "train", "training")
    )


def _form(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, Tensor) else str(value)
