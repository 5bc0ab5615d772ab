from functools import cache

import pytest

from tests.executorch_backend.cases import FAMILIES
from tests.executorch_backend.programs import Table, lower


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """A family of cases as one program, and its file for a backend."""

    @cache
    def lowered(family, backend="webgpu"):
        module = Table(FAMILIES[family])
        path = tmp_path_factory.mktemp(family) / f"{backend}.pte"
        return module, lower(path, module, module.inputs, backend)

    return lowered
