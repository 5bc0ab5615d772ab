"""Tensors at the limits of WebGPU's buffers, textures and dispatches."""

from collections.abc import Iterator

from tools.litert_probes.program import C, Op, V, X


def _inner(height: int, width: int, channels: int) -> Op:
    """A large tensor that is neither an input nor an output."""
    grown = Op("RESIZE_NEAREST_NEIGHBOR", X(1, 2, 2, channels), V([height, width]))
    return Op("SLICE", grown, V([0, height - 1, width - 1, 0]), V([1, 1, 1, channels]))


def sizes() -> Iterator[Op]:
    for shape in [
        (1, 1024, 1024, 32),
        (1, 1025, 1024, 32),
        (1, 4096, 2049, 1),
        (1, 4096, 4100, 1),
        (1, 20000, 1, 4),
        (1, 300000, 4),
        (5000000,),
        (1, 300000),
        (1, 1000000),
        (1, 2000000),
        (1, 5000000),
        (1, 5000000, 1),
    ]:
        yield Op("NEG", X(*shape))
    for shape in [
        (1025, 1024, 32),
        (2048, 1024, 32),
        (2100, 512, 32),
        (2100, 1024, 32),
        (512, 17000, 4),
    ]:
        yield _inner(*shape)
    for rows in (8192, 8200):
        yield Op("FULLY_CONNECTED", X(1, 4096), C(rows, 4096), None)


def half_sizes() -> Iterator[Op]:
    for shape in [(1, 4096, 2049, 1), (1, 4096, 4100, 1)]:
        yield Op("NEG", X(*shape))
    for shape in [(2100, 512, 32), (2100, 1024, 32)]:
        yield _inner(*shape)
    yield Op("FULLY_CONNECTED", X(1, 4096), C(8200, 4096), None)


FAMILIES = (sizes, half_sizes)
