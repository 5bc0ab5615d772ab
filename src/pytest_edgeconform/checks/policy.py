"""What a file may contain: delegates, CPU kernels, ops, ranks and size."""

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
