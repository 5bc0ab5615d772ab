import functools

import pytest
import torch

from pytest_edgeconform.rewrites import RewriteError, rebind


def helper(x):
    return x + 1


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args):
        return 2 * function(*args)

    return wrapper


class Plain(torch.nn.Module):
    def forward(self, x):
        return helper(x)


class Decorated(torch.nn.Module):
    @doubled
    def forward(self, x):
        return helper(x)


@pytest.mark.parametrize(("kind", "factor"), [(Plain, 1), (Decorated, 2)])
def test_only_the_chosen_instance_changes(kind, factor):
    chosen, other = kind(), kind()
    assert rebind([chosen], helper=lambda x: x + 10) == 1
    assert (chosen(0), other(0)) == (10 * factor, factor)


def test_a_name_that_is_not_used_is_refused():
    with pytest.raises(RewriteError, match="does not use absent"):
        rebind([Decorated()], absent=None)
