"""Conformance tests for PyTorch models exported to edge runtimes.

The names below are imported on first use, so that pytest starts no slower where they are not.
"""

import sys
from importlib import import_module

TYPE_CHECKING = False  # Not from typing, which the command's start-up would otherwise pay for.
if TYPE_CHECKING:
    from typing import Any

    from pytest_edgeconform.assertion import assert_conforms as assert_conforms
    from pytest_edgeconform.backends.base import Backend as Backend
    from pytest_edgeconform.checks.metrics import Metric as Metric
    from pytest_edgeconform.checks.tolerance import Tolerance as Tolerance
    from pytest_edgeconform.conformance.known import KnownFailure as KnownFailure
    from pytest_edgeconform.params import Param as Param
    from pytest_edgeconform.params import Size as Size
    from pytest_edgeconform.port.outcome import Port as Port
    from pytest_edgeconform.port.outcome import PortFailed as PortFailed
    from pytest_edgeconform.porting import port as port
    from pytest_edgeconform.recipes.build import Build as Build
    from pytest_edgeconform.recipes.recipe import Program as Program
    from pytest_edgeconform.recipes.recipe import Recipe as Recipe
    from pytest_edgeconform.recipes.recipe import StandIn as StandIn
    from pytest_edgeconform.recipes.recipe import Target as Target
    from pytest_edgeconform.rewrites.base import Rewrite as Rewrite
    from pytest_edgeconform.rewrites.base import rewrite as rewrite
    from pytest_edgeconform.session.cases import Case as Case
    from pytest_edgeconform.session.options import add_backend_alias as add_backend_alias
    from pytest_edgeconform.sources.code import CodePin as CodePin
    from pytest_edgeconform.sources.models import loader as loader
    from pytest_edgeconform.sources.photos import Photo as Photo
    from pytest_edgeconform.sources.photos import photo_folder as photo_folder
    from pytest_edgeconform.sources.photos import photos as photos
    from pytest_edgeconform.sources.pins import Pin as Pin
    from pytest_edgeconform.sources.pins import pin_for as pin_for
    from pytest_edgeconform.sources.pretrained import load_pretrained as load_pretrained
    from pytest_edgeconform.sources.stored import read_pin as read_pin
    from pytest_edgeconform.sources.stored import read_samples as read_samples
    from pytest_edgeconform.sources.weights import from_pretrained as from_pretrained
    from pytest_edgeconform.sources.weights import load_weights as load_weights
    from pytest_edgeconform.suite import ConformanceSuite as ConformanceSuite

_EXPORTS = {
    "assertion": ("assert_conforms",),
    "conformance.known": ("KnownFailure",),
    "backends.base": ("Backend",),
    "checks.metrics": ("Metric",),
    "checks.tolerance": ("Tolerance",),
    "params": ("Param", "Size"),
    "port.outcome": ("Port", "PortFailed"),
    "porting": ("port",),
    "sources.models": ("loader",),
    "sources.pretrained": ("load_pretrained",),
    "sources.stored": ("read_pin", "read_samples"),
    "recipes.build": ("Build",),
    "sources.code": ("CodePin",),
    "sources.photos": ("Photo", "photo_folder", "photos"),
    "sources.pins": ("Pin", "pin_for"),
    "recipes.recipe": ("Program", "Recipe", "StandIn", "Target"),
    "sources.weights": ("from_pretrained", "load_weights"),
    "rewrites.base": ("Rewrite", "rewrite"),
    "session.cases": ("Case",),
    "session.options": ("add_backend_alias",),
    "suite": ("ConformanceSuite",),
}


class _Package(type(sys)):  # type: ignore[misc]
    """Keeps ``port`` the function. An import of the subpackage ``port`` would take that name."""

    def __setattr__(self, name: str, value: object) -> None:
        if name != "port" or not isinstance(value, type(sys)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            try:
                return getattr(import_module(f"{__name__}.{module}"), name)
            except ModuleNotFoundError as error:
                from pytest_edgeconform.errors import Unavailable, install_hint

                hint = install_hint("recipes")
                raise Unavailable(f"{name} needs {error.name}; install it with: {hint}") from None
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
