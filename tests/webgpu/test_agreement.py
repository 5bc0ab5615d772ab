"""The profile against what the real runtime did with the programs of tools/webgpu_probes."""

import itertools

import numpy as np
import pytest

from pytest_edgeconform.backends.executorch.runtime import RUNNER_VARIABLE
from tests.webgpu.graphs import rules
from tests.webgpu.twins import resize
from tools.probe_webgpu import golden_verdict, static_verdict, unpack

#: Wrong on their own data only.
DATA = {"gn_offset", "idx_neg", "pow_t_zero", "q_g4_big", "sdpa_mask_min", "sdpa_mask_row"}
#: Wrong below the largest size, on an axis that the file does not mark as the dynamic one.
SIZES = {"d_unsq"}
#: Changed by the lowering, so that the file is a sound program for other numbers.
LOWERING = {"addmm_t_ab", "k_offset", "q_add_alpha"}
#: Right at the size that was tried, and given a wrong shape at others.
LUCKY = {"d_bmm", "d_linear3b"}


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probes")
    return {folder / f"{name}.pte": verdict for name, verdict in unpack(folder).items()}


def test_the_rules_give_the_runtimes_verdict(record):
    passed = {file.stem for file in record if static_verdict(file) == "ok"}
    right = {file.stem for file, verdict in record.items() if verdict == "ok"}
    assert passed - right == DATA | SIZES | LOWERING
    assert right - passed == LUCKY


def test_a_golden_settles_the_rest(record, monkeypatch):
    monkeypatch.delenv(RUNNER_VARIABLE, raising=False)
    files = [f for f in record if f.with_suffix(".npz").exists() and static_verdict(f) == "ok"]
    failed = {file.stem for file in files if golden_verdict(file) != "ok"}
    assert failed == DATA | SIZES | LOWERING


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_resize_is_flagged_just_where_its_factor_matters(mode):
    """The runtime resizes to a size, with exact division for the nearest pixel."""
    import torch

    interpolate = torch.nn.functional.interpolate
    for before, factor in itertools.product(range(2, 70), (0.5, 0.7, 1.01, 1.5, 1.7, 2.02, 3)):
        image = torch.arange(float(before)).expand(1, 1, before, before).contiguous()
        scaled = interpolate(image, scale_factor=factor, mode=mode)
        after = scaled.shape[-1]
        exact = np.arange(after) * before // after
        runtime = exact if mode == "nearest" else interpolate(image, after, mode=mode)[0, 0, 0]
        same = np.allclose(scaled[0, 0, 0], runtime, rtol=0, atol=1e-4)
        assert same == (not rules(resize(mode, before, after, factor))), (before, factor)
