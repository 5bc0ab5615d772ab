"""Runs an exported graph as a GPU does in fp16, and keeps account of each rounding."""

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from pytest_edgeconform.diagnosis.fp16 import products

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

aten = torch.ops.aten
_PRODUCTS = (aten.mm.default, aten.bmm.default)
#: The converter makes a constant of the number that one of these is given.
_ARITHMETIC = (aten.add, aten.sub, aten.mul, aten.div)
#: To bound memory, a large tensor keeps about this many of its errors, at one of these steps.
#: They are primes, so that the entries that are kept fall in every row and column alike.
_KEPT, _STEPS = 1 << 17, (1, 11, 43, 173, 691)


class Cause(enum.Enum):
    """What is rounded. Each value is how a message names it."""

    SUMS = "running sums"
    STORAGE = "stored values"
    CONSTANTS = "rounded constants"


@dataclass
class Rounding:
    """One place at which the simulation rounds, and what that does to the outputs."""

    node: fx.Node
    cause: Cause
    #: How many terms each sum has, for ``Cause.SUMS``.
    terms: int = 0
    #: Whether one side of such a sum is a weight, which neither is in attention.
    weighted: bool = False
    #: The largest magnitude, if that is past fp16's range, or else 0.
    peak: float = 0.0
    #: These two are set by a backward pass from the outputs. The first is the variance that this
    #: rounding adds to them. The second is whether they depend on an entry that is past the range.
    variance: float = 0.0
    harmful: bool = False

    def __str__(self) -> str:
        return self.cause.value + (f" of {self.terms} terms" if self.terms else "")


class _Rounded(torch.autograd.Function):
    """Gives the rounded tensor, and weighs its error by the gradient that comes back."""

    @staticmethod
    def forward(ctx: Any, exact: Tensor, rounded: Tensor, place: Rounding, anchor: Tensor) -> Any:
        ctx.place, ctx.past = place, None
        if not math.isfinite(rounded.sum()):
            # The run goes on with the true value, so that one overflow does not hide the next.
            ctx.past = exact.isfinite() & ~rounded.isfinite()
            place.peak = float(exact.abs().where(ctx.past, 0).max())
            rounded = rounded.where(rounded.isfinite(), exact)
        ctx.step = next((step for step in _STEPS if exact.numel() <= step * _KEPT), _STEPS[-1])
        kept, true = (each.reshape(-1)[:: ctx.step] for each in (rounded, exact))
        ctx.error = (kept - true).nan_to_num_(0, 0, 0).bfloat16()
        return rounded

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        gradient = gradients[0].nan_to_num(0, 0, 0)
        effects = gradient.reshape(-1)[:: ctx.step] * ctx.error
        ctx.place.variance += float(effects.norm()) ** 2 * ctx.step
        ctx.place.harmful |= ctx.past is not None and bool(gradient[ctx.past].any())
        return gradient, None, None, torch.zeros(())


class Simulation(fx.Interpreter):
    """One run of a program that is in core ATen.

    Every tensor and constant is rounded to fp16. What is computed from constants alone is rounded
    once, since the converter works it out beforehand. Products and convolutions keep their running
    sums in fp16, unless ``exact_sums`` is set. Means, sums and softmax add up in float32, as
    LiteRT's kernels do. With ``rounds`` off, it is a plain run in float32.
    """

    def __init__(
        self, program: ExportedProgram, *, rounds: bool = True, exact_sums: bool = False
    ) -> None:
        super().__init__(program.graph_module)
        self.roundings: list[Rounding] = []
        #: A gradient with respect to this passes through every rounding.
        self.anchor = torch.zeros((), requires_grad=True)
        self._program, self._rounds, self._exact_sums = program, rounds, exact_sums
        self._varying: set[fx.Node] = set()
        for node in self.graph.nodes:
            given = node.op == "placeholder" and node.name in program.graph_signature.user_inputs
            if given or not self._varying.isdisjoint(node.all_input_nodes):
                self._varying.add(node)

    def outputs(self, inputs: Sequence[Array | Tensor]) -> list[Tensor]:
        """The program's floating-point results for these inputs. Its state is left as it was."""
        program, given = self._program, iter(inputs)
        held = {**program.state_dict, **program.constants}
        arguments = [
            _tensor(next(given) if spec.kind is InputKind.USER_INPUT else held[spec.target or ""])
            for spec in program.graph_signature.input_specs
        ]
        results = self.run(*arguments, enable_io_processing=False)
        return [
            result
            for result, spec in zip(results, program.graph_signature.output_specs, strict=True)
            if spec.kind is OutputKind.USER_OUTPUT and _is_float(result)
        ]

    def run_node(self, node: fx.Node) -> Any:
        if not self._rounds or node not in self._varying or node.op == "output":
            return super().run_node(node)
        self._node = node
        if node.op == "placeholder":
            return self._store(super().run_node(node))
        target: Any = node.target
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._operand)
        if getattr(target, "is_view", False):
            # A rounded copy need not have the strides that the graph was traced with.
            return (aten.reshape if target is aten.view.default else target)(*args, **kwargs)
        if getattr(target, "overloadpacket", None) in _ARITHMETIC and _is_float(args[0]):
            target = target.overloadpacket
            if isinstance(args[1], float):
                args = args[0], self._store(torch.tensor(args[1]), Cause.CONSTANTS), *args[2:]
        return self._store(self._kernel(target)(*args, **kwargs))

    def _operand(self, node: fx.Node) -> Any:
        value = self.env[node]
        return value if node in self._varying else self._store(value, Cause.CONSTANTS)

    def _store(self, value: Any, cause: Cause = Cause.STORAGE) -> Any:
        if not _is_float(value):
            return value
        rounded = value.detach().half().to(value.dtype)
        if torch.equal(rounded, value):
            return value
        return self._note(value, rounded, Rounding(self._node, cause))

    def _note(self, exact: Tensor, rounded: Tensor, place: Rounding) -> Tensor:
        self.roundings.append(place)
        result: Tensor = _Rounded.apply(exact, rounded, place, self.anchor)
        return result

    def _kernel(self, target: Any) -> Callable[..., Any]:
        if target is aten.native_layer_norm.default:
            return self._layer_norm
        if target is aten.native_group_norm.default:
            return self._group_norm
        if self._exact_sums:
            return target  # type: ignore[no-any-return]
        if target in _PRODUCTS:
            return self._product
        kernels: dict[Any, Callable[..., Any]] = {
            aten.addmm.default: self._addmm,
            aten.convolution.default: self._convolution,
        }
        return kernels.get(target, target)

    def _summed(self, exact: Tensor, rounded: Tensor, terms: int) -> Tensor:
        weighted = not self._varying.issuperset(self._node.all_input_nodes)
        place = Rounding(self._node, Cause.SUMS, terms, weighted)
        return self._note(exact, torch.empty_like(exact).copy_(rounded.reshape(exact.shape)), place)

    def _product(self, left: Tensor, right: Tensor) -> Tensor:
        if not _is_float(left):
            return left @ right
        sides = (side.detach()[(None,) * (3 - side.dim())] for side in (left, right))
        return self._summed(left @ right, products.product(*sides), left.shape[-1])

    def _addmm(
        self, bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1
    ) -> Tensor:
        return self._product(left, right) * alpha + bias * beta

    def _convolution(self, input: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
        stride, padding, dilation, transposed, _, groups = rest
        if transposed:
            return aten.convolution(input, weight, bias, *rest)
        rounded = products.convolution(
            input.detach(), weight.detach(), stride, padding, dilation, groups
        )
        exact = aten.convolution(input, weight, None, *rest)
        total = self._summed(exact, rounded, weight[0].numel())
        return total if bias is None else total + _by_channel(bias, total)

    def _normalised(self, rows: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
        """The converter writes a norm out as several ops, each of which stores its result."""
        store = self._store
        mean = store(rows.mean(-1, keepdim=True))
        centred = store(rows - mean)
        variance = store(store(centred * centred).mean(-1, keepdim=True))
        scale = store(store(variance + eps).rsqrt())
        return store(centred * scale), mean, scale

    def _affine(self, rows: Tensor, weight: Tensor | None, bias: Tensor | None) -> Any:
        rows = rows if weight is None else self._store(rows * weight)
        return rows if bias is None else self._store(rows + bias)

    def _layer_norm(
        self, input: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float
    ) -> tuple[Tensor, ...]:
        rows, *moments = self._normalised(input.flatten(-len(shape)), eps)
        kept = (*input.shape[: -len(shape)], *[1] * len(shape))
        result = self._affine(rows.reshape(input.shape), weight, bias)
        return result, *(moment.reshape(kept) for moment in moments)

    def _group_norm(self, input: Tensor, weight: Any, bias: Any, *rest: Any) -> tuple[Tensor, ...]:
        batch, _, _, groups, eps = rest
        rows, *moments = self._normalised(input.reshape(batch, groups, -1), eps)
        weight, bias = (
            each if each is None else _by_channel(each, input) for each in (weight, bias)
        )
        result = self._affine(rows.reshape(input.shape), weight, bias)
        return result, *(moment.squeeze(-1) for moment in moments)


def _by_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.dim() - 2))


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _tensor(value: Any) -> Any:
    return value.detach() if isinstance(value, Tensor) else torch.tensor(value)
