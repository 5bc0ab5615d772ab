"""Layers of each kind that multiplies and adds, and torch's own count of them."""

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tests.executorch_backend.programs import Fn, randn

IMAGE, TOKENS, HEADS = randn(1, 8, 9, 7), randn(2, 5, 12), randn(1, 2, 5, 4)
KEYS = randn(1, 2, 7, 4)


def _from_state(lstm, x, state):
    """From a state of zeros, a converter would fold one product away."""
    return lstm(x, (state, state))[0]


def layers():
    """Each with its inputs. No two have the same count, so one error cannot hide another."""
    return {
        "linear": (nn.Linear(12, 6), TOKENS),
        "grouped": (nn.Conv2d(8, 12, (3, 2), stride=2, groups=2), IMAGE),
        "depthwise": (nn.Conv2d(8, 8, 3, padding=1, groups=8), IMAGE),
        "transposed": (nn.ConvTranspose2d(8, 4, 3, stride=2), IMAGE),
        "bmm": (torch.bmm, TOKENS, randn(2, 12, 3)),
        "attention": (functional.scaled_dot_product_attention, HEADS, KEYS, KEYS.flip(2)),
        "lstm": (Fn(_from_state, nn.LSTM(12, 4)), randn(3, 2, 12), randn(1, 2, 4)),
    }


def counted_by_torch(module, inputs):
    """Torch counts two operations for a multiply-add, and none in its fused CPU kernels."""
    plain = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
    with plain, sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(*inputs)
    return counter.get_total_flops() // 2
