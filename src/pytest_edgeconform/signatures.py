"""Reads the signatures of users' functions."""

import inspect
from annotationlib import Format
from collections.abc import Callable


def signature(function: Callable[..., object]) -> inspect.Signature:
    """Its annotations are not evaluated, as they may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
