"""What a user declares: a recipe, its programs and its targets.

A field typed ``Dynamic`` takes a value, or a function that returns one. Every function in a recipe
is passed, by keyword, those of the following that it names: each of the recipe's parameters,
``backend`` (a name) and ``standin``. Functions that run after loading may also name ``snapshot``
(the pinned folder) and ``code`` (the pinned source folder).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.nn import Module

    from pytest_edgeconform.checks.findings import Picture
    from pytest_edgeconform.checks.tolerance import Tolerance
    from pytest_edgeconform.conformance.known import KnownFailure
    from pytest_edgeconform.params import Param
    from pytest_edgeconform.rewrites.base import Rewrite
    from pytest_edgeconform.sources.code import CodePin
    from pytest_edgeconform.sources.leaves import Arguments
    from pytest_edgeconform.sources.pins import Pin

type Dynamic[T] = T | Callable[..., T]

PERMISSIVE = ("apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "cc0-1.0", "cc-by-4.0")
#: A program's ``inputs`` or ``outputs`` where the recipe gives none, until a build works them out.
LEFT_OUT: Mapping[str, str] = MappingProxyType({})


@dataclass(frozen=True)
class Calling:
    """How a program's inputs and outputs become the arguments and the result of its module."""

    #: The form of the call, where the inputs were worked out from the samples.
    arguments: Arguments | None = None
    #: Whether the outputs are all the tensors of the result, in order.
    leaves: bool = False
    #: The inputs that the file takes as int32 and the module as int64.
    widened: Sequence[str] = ()
    #: Whether the file gives each int64 result as int32.
    narrows: bool = False


@dataclass(frozen=True)
class Program:
    """One exported file."""

    name: str
    #: Names with specs, in call order: ``{"pixels": "float32[1,3,224,224]"}``. A dimension that is
    #: a name is dynamic, over the range that ``dynamic`` gives it. Default: the tensors of the
    #: samples, in their order.
    inputs: Mapping[str, str] = LEFT_OUT
    #: A tuple result is read by position; a dict or a ``ModelOutput`` by these names. Default:
    #: every tensor of upstream's result, nested ones too.
    outputs: Mapping[str, str] = LEFT_OUT
    #: ``(model) -> nn.Module``: the part to export. Default: the whole model. It is called with
    #: keywords if it has a parameter for every input name, and by position otherwise.
    module: Callable[..., Module] | None = None
    #: ``(sample) -> inputs``: a mapping, a tuple or one array. Default: the sample itself. It may
    #: name ``model``, the untouched one, and the recipe's ``tables``.
    feed: Callable[..., Any] | None = None
    #: ``(model) -> outputs`` through upstream's own entry point. It may name ``inputs`` (tensors by
    #: name) and ``sample``. Default: ``module`` on the inputs.
    reference: Callable[..., Any] | None = None
    #: In place of the recipe's samples.
    samples: Mapping[str, Any] | None = None
    #: The program whose outputs are this one's inputs of the same names. Sample ``a/b`` follows
    #: that program's sample ``a/b``, or else ``a``.
    after: str | None = None
    #: The least and the largest size of each dynamic dimension.
    dynamic: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    tolerances: Sequence[Tolerance] = ()
    #: Outputs that are meant to hold NaN or Inf.
    nonfinite: Sequence[str] = ()
    #: Stored goldens: ``True`` for every sample, or sample names and paths of golden files.
    goldens: bool | Sequence[str | Path] = False
    #: Stored goldens keep every Nth entry of the last two axes, for outputs that are large.
    golden_step: int = 1
    #: A file built earlier, to check in place of a new lowering. It is not released.
    prebuilt: str | Path | None = None
    #: The file's name without its suffix. Default: ``name``.
    file: str | None = None
    #: Lowering settings for this program alone, such as ``{"weights": "float16"}``.
    settings: Mapping[str, object] = field(default_factory=dict)
    #: ``(sample, obtained, expected) -> pictures`` for the HTML report.
    pictures: Callable[..., Sequence[Picture]] | None = None
    #: Outputs that a golden file may leave out. They are still compared with upstream's.
    uncompared: Sequence[str] = ()
    #: A build fills this in; a recipe does not set it.
    calling: Calling = field(default=Calling(), repr=False, kw_only=True)


@dataclass(frozen=True)
class Target:
    """A backend as one recipe uses it. A bare name stands for a target with the defaults."""

    backend: str
    #: The backend's settings, such as ``{"opset": 11}``.
    settings: Dynamic[Mapping[str, object]] = field(default_factory=dict)
    #: The precisions to run at. Default: the backend's first.
    precisions: Sequence[str] = ()
    #: Fields of ``Policy`` to replace, such as ``{"max_rank": 4}``.
    policy: Mapping[str, Any] = field(default_factory=dict)
    #: Other defaults for the recipe's parameters.
    params: Mapping[str, object] = field(default_factory=dict)
    #: Check the file under each of these profiles too, such as ``["conservative"]``.
    profiles: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Recipe:
    """How one upstream model becomes files for some backends."""

    name: str
    #: ``(snapshot folder) -> nn.Module``, untouched. With no ``pin`` it takes no folder.
    load: Callable[..., Module]
    programs: Dynamic[Sequence[Program]]
    #: Those that run when none is asked for. Any other can be asked for, and has no baseline.
    backends: Sequence[str | Target]
    #: Samples by name. They are listed at collection, so leave slow work to ``Program.feed``.
    samples: Dynamic[Mapping[str, Any]] = field(default_factory=dict)
    pin: Dynamic[Pin | None] = None
    code: Dynamic[CodePin | None] = None
    #: The licences that pinned weights may have; ``"none"`` allows weights that state none.
    licences: Sequence[str] = PERMISSIVE
    rewrites: Dynamic[Sequence[Rewrite]] = ()
    params: Sequence[Param] = ()
    #: Samples for post-training quantization. None of them may be among ``samples``.
    calibration: Dynamic[Sequence[Any] | Mapping[str, Any]] = ()
    #: What ``--edge-standin`` loads in place of ``pin``, ``code`` and ``load``.
    standin: StandIn | None = None
    #: ``(model) -> {file name: array}``: raw little-endian tables that ship with the programs.
    tables: Callable[..., Mapping[str, Any]] | None = None
    #: For the manifest: preprocessing, postprocessing, differences from upstream.
    notes: Dynamic[Mapping[str, Any]] = field(default_factory=dict)
    #: The variants that have a recorded manifest and goldens, each as the parameters that differ
    #: from the defaults, with ``"standin": True`` for stand-in weights, and ``"backend": NAME`` if
    #: it is recorded for that backend alone.
    recorded: Sequence[Mapping[str, object]] = ({},)
    known_failures: Sequence[KnownFailure] = ()


@dataclass(frozen=True)
class StandIn:
    """A substitute for weights that cannot be had. It is labelled, and never released."""

    #: What it is, for the header, the summary and the manifest.
    description: str
    load: Callable[..., Module]
    pin: Pin | None = None
    code: Dynamic[CodePin | None] = None
