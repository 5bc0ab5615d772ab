"""The padding check for a text encoder, which needs no code for its two sides."""

from typing import TYPE_CHECKING

import numpy as np
from hypothesis import strategies as st

from pytest_edgeconform.checks.compare import Outputs
from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.fuzz.padding import padding_result
from pytest_edgeconform.fuzz.strategies import pad_tokens
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.variant import specs

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array
    from pytest_edgeconform.session.cases import Case


def token_padding_result(
    build: Build,
    case: Case,
    sequences: st.SearchStrategy[list[int]],
    length: int,
    *,
    pad: int = 0,
    examples: int = 100,
) -> Result:
    """The file on sequences padded to ``length``, against upstream on the same without padding.

    The program's first two inputs are the ids and their mask; any other, such as the token types,
    is zeros. An output that has a row for each token is compared on the real tokens.
    """
    program, runner = (
        build.variant.program(case.program),
        build.runner(case.program, case.precision),
    )
    inputs = specs(program.inputs)
    if len(inputs) < 2 or any(len(spec.shape) != 2 for spec in inputs.values()):
        raise UsageError(f"{program.name} does not take ids and a mask, both [1,length]")

    def fed(ids: list[int], size: int) -> dict[str, Array]:
        arrays = [*pad_tokens(ids, size, pad), *[np.zeros((1, size))] * (len(inputs) - 2)]
        return {n: a.astype(s.dtype) for (n, s), a in zip(inputs.items(), arrays, strict=True)}

    def unpadded(ids: list[int]) -> Outputs:
        return build.upstream.reference(program, fed(ids, len(ids)), ids)

    # Upstream's own shapes tell a token axis from one that merely has the same size.
    short, full = (unpadded([pad] * size) for size in (length - 1, length))

    def padded(ids: list[int]) -> Outputs:
        def real(name: str) -> tuple[slice, ...]:
            sizes = zip(short[name].shape, full[name].shape, strict=True)
            return tuple(slice(None if one == other else len(ids)) for one, other in sizes)

        return {name: array[real(name)] for name, array in runner(**fed(ids, length)).items()}

    return padding_result(
        build, program.name, case.precision, sequences, padded, unpadded, examples=examples
    )
