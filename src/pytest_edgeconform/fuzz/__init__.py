"""Hypothesis strategies for prompts, and a check that padding them changes nothing."""

from pytest_edgeconform.fuzz.padding import assert_padding_invariant, padding_result
from pytest_edgeconform.fuzz.strategies import Point, Prompt, pad_tokens, prompts, token_sequences
from pytest_edgeconform.fuzz.text import token_padding_result

__all__ = [
    "Point",
    "Prompt",
    "assert_padding_invariant",
    "pad_tokens",
    "padding_result",
    "prompts",
    "token_padding_result",
    "token_sequences",
]
