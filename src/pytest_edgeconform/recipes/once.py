"""Memoises a method, its failure included."""

import functools
from collections.abc import Callable
from typing import Any, cast


def once[F: Callable[..., Any]](method: F) -> F:
    """Run once for each object and positional arguments.

    A failure is raised again as the same object, so that it costs nothing more and a front end can
    tell that it has already reported it.
    """

    @functools.wraps(method)
    def remembering(self: object, *args: Any) -> Any:
        memory = vars(self).setdefault(f"_once_{method.__name__}", {})
        if args not in memory:
            try:
                memory[args] = (method(self, *args), None)
            except Exception as error:
                memory[args] = (None, error)
        value, failure = memory[args]
        if failure is not None:
            raise failure
        return value

    return cast("F", remembering)


def share(source: object, other: object, *methods: Callable[..., Any]) -> None:
    """Give two objects one memory for these methods, which must do the same for both."""
    for name in (f"_once_{method.__name__}" for method in methods):
        vars(other)[name] = vars(source).setdefault(name, {})
