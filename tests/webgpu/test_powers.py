"""The static rules for powers, on lowered programs, from the fault to its cure."""

import pytest
import torch
from torch import nn

from pytest_edgeconform import rewrites
from tests.rewrites.lowered import faults

X = torch.linspace(-2, 2, 9)[:8].view(2, 4)


class Power(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.power = function, nn.Parameter(torch.tensor([3.0]))

    def forward(self, x):
        return self.function(x, self.power)


@pytest.mark.parametrize(
    ("rule", "function"),
    [("pow-negative-base", lambda x, p: x**p), ("pow-zero-base", lambda x, p: x**0 + x)],
)
def test_the_rewrite_that_a_rule_names_cures_it(rule, function):
    (finding,) = faults(Power(function), X)
    assert finding.rule == f"webgpu.{rule}"
    assert faults(Power(function), X, getattr(rewrites, finding.rewrite)) == []


def test_a_base_that_is_clamped_first_is_sound():
    assert faults(Power(lambda x, p: x.clamp(min=1e-6).pow(p)), X) == []
