"""Remedies that change a PyTorch model, each through the real converter."""

import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pytest

from tests.remedies import by_hand, named, silent
from tests.remedies.following import ON_GPU

FAULTS = silent.FAULTS | named.FAULTS | by_hand.FAULTS
#: One model for each rule and cure. ``make remedies`` also lowers the others.
FIRST = {fault.claim: name for name, fault in reversed(FAULTS.items())}.values()
NAMES = sorted(FAULTS if ON_GPU else FIRST, key=lambda name: (FAULTS[name].backend, name))


def follow(name, folder):
    return FAULTS[name].follow(folder)


@pytest.fixture(scope="module")
def apart():
    """The converters alter torch's tables, so LiteRT's has one process and the others another."""
    process = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("fork"), gc.freeze)
    with process() as others, process() as litert:
        yield others, litert


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", NAMES)
def test_the_remedy_cures_the_model(name, tmp_path, apart):
    pool = apart[FAULTS[name].backend.startswith("litert")]
    FAULTS[name].claim.hold(*pool.submit(follow, name, tmp_path).result())
