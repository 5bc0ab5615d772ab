"""What a file may contain: delegates, CPU kernels, ops, ranks, size and cost."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """A backend has a default policy; a recipe or a gate file replaces single fields."""

    #: The id of the delegate that the file must call, and no other.
    delegate: str | None = None
    max_delegates: int | None = None
    #: Whether any op may stay on the CPU, and the ops that may even if not.
    cpu_kernels: bool = True
    allowed_cpu_ops: tuple[str, ...] = ()
    #: ``aten.index`` bans every overload; ``aten.index.Tensor`` bans that one.
    banned_ops: tuple[str, ...] = ()
    max_rank: int | None = None
    max_bytes: int | None = None
    opset: int | None = None
    #: Budgets on the cost of one call of each method.
    max_multiply_adds: int | None = None
    max_peak_bytes: int | None = None
    max_ops: int | None = None

    @property
    def budgets(self) -> dict[str, int]:
        """The budgets that are set, by the field of a ``Cost`` that each limits."""
        limits = {
            "multiply_adds": self.max_multiply_adds,
            "peak_bytes": self.max_peak_bytes,
            "ops": self.max_ops,
        }
        return {figure: limit for figure, limit in limits.items() if limit is not None}
