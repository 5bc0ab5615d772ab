"""What a backend is: data, plus the names of a profile, a lowerer and a runner."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from pytest_edgeconform import versions
from pytest_edgeconform.checks.findings import Finding, Level
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.errors import Unavailable, UsageError, install_hint
from pytest_edgeconform.formats.graph import Model, Node, Origin
from pytest_edgeconform.params import Param, resolve
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.runtimes.base import Located, Runtime

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.nn import Module

    from pytest_edgeconform.formats.graph import Array

#: A backend's settings with their values. ``precision`` and ``version`` are always among them.
type Settings = Mapping[str, Any]
#: A node that has run, with the values of its inputs and of its outputs where they can be had.
type Step = tuple[Node, Sequence[Array | None], Sequence[Array | None]]


class Profile(Protocol):
    """A runtime's rules. It needs the file alone."""

    #: Names the rules and their version in messages: ``runtime profile 1.5``.
    @property
    def title(self) -> str: ...

    def findings(self, model: Model) -> list[Finding]: ...


@runtime_checkable
class Dated(Protocol):
    """A profile that knows some versions of its runtime, and may be asked about another."""

    #: That other version in words, such as ``version 2.9.0``; empty for one that it knows.
    @property
    def unknown(self) -> str: ...


class Runner(Protocol):
    """One loaded file. It stays loaded between runs.

    It may also be ``Detailed`` or ``Forgetful``.
    """

    @property
    def level(self) -> Level: ...

    #: What runs it, in words: the runtime, its version and the adapter.
    @property
    def adapter(self) -> str: ...

    #: What loading showed, such as nodes that the runtime placed on the CPU.
    @property
    def findings(self) -> Sequence[Finding]: ...

    def run(self, inputs: Sequence[Array], method: str) -> list[Array]:
        """Run one of ``Model.methods``. Inputs and outputs are in that graph's order.

        The caller has checked the inputs against the graph. Raises ``Refused`` where the run
        fails, or meets data that the runtime is known to get wrong.
        """
        ...

    def close(self) -> None: ...


@runtime_checkable
class Detailed(Protocol):
    """A runner that has facts for reports, such as where each node was placed.

    Those under ``notes`` are sentences, which are shown with the result of loading.
    """

    @property
    def details(self) -> Mapping[str, Any]: ...


@runtime_checkable
class Forgetful(Protocol):
    """A runner that loads the file anew for each run, so that no state lasts from run to run."""

    def open_lasting(self) -> Runner:
        """A runner of the same file that keeps state, for the A, B, A check."""
        ...


@dataclass(frozen=True)
class Job:
    """One program to lower. Its inputs are positional tensors, and its result a flat tuple."""

    program: ExportedProgram
    #: The module that was exported, for converters that trace it themselves.
    module: Module
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    #: For each input, its dynamic axes with their names, and each name's least and largest size.
    dynamic_axes: tuple[Mapping[int, str], ...]
    dynamic_ranges: Mapping[str, tuple[int, int]]
    settings: Settings
    #: Sets of inputs for post-training quantization.
    calibration: Sequence[Sequence[Array]]
    #: The file to write. Anything else written to its folder is kept as the model's data files.
    path: Path


class Lowerer(Protocol):
    """Turns an exported program into a file. A module with these names is one.

    It may also be ``Fingerprinted`` or ``Quantizing``.
    """

    #: The distributions whose versions decide the bytes; part of the cache key.
    TOOLCHAIN: Sequence[str]

    def preload(self, settings: Settings) -> None:
        """Do the work that all lowerings share. It must be safe to fork afterwards."""
        ...

    def lower(self, job: Job) -> Mapping[str, Origin]:
        """Write the file, and return the origin of each node by id, as far as it is known.

        Runs in a forked process with its output captured. Raises ``Refused`` where the converter
        does not take the program.
        """
        ...


@runtime_checkable
class Fingerprinted(Protocol):
    """A lowerer whose bytes depend on more than its ``TOOLCHAIN``, such as on an SDK."""

    def fingerprint(self, settings: Settings) -> str:
        """Text that changes when that does. It is part of the cache key."""
        ...


@runtime_checkable
class Quantizing(Protocol):
    """A lowerer whose quantization can be simulated, to rank the layers by what they lose."""

    def quantizer(self, settings: Settings) -> Any:
        """The PT2E quantizer that it lowers with."""
        ...


class Culprit(NamedTuple):
    """The first node that a runtime gets wrong."""

    node: Node
    #: The precision of the run that showed it. In fp32, rounding is no excuse.
    precision: str


#: Searches one run, of a method on some inputs, for its ``Culprit``.
type Bisect = Callable[[Model, Settings, Sequence[Array], str], Culprit | None]


_VERSION = Param(
    "version",
    None,
    "the runtime's version that you ship; default: the installed one",
    parse=versions.parse,
)


def _version(runtime: Runtime, settings: Settings) -> str | None:
    """The installed version that was asked for. With none installed, rules can still judge."""
    asked: str | None = settings["version"]
    if isinstance(runtime, Located) and runtime.missing(settings):
        return asked  # No other copy says what the app ships.
    chosen = versions.choose(runtime.installed(settings), asked)
    return chosen or (editions.newest_run(runtime.family) if runtime.family else None)


@dataclass(frozen=True)
class Backend:
    """A runtime that files are checked for.

    Its functions and objects are given as ``module:attribute`` names, imported on first use.
    """

    name: str
    #: ``pte``, ``tflite`` or ``onnx``; also the file's suffix.
    format: str
    #: The extra that installs what lowering needs, and the one that running needs.
    lower_extra: str
    run_extra: str
    #: A ``Lowerer``.
    lowerer: str
    #: A function ``(Model, Settings, Policy) -> Runner``. It raises ``Unavailable`` where nothing
    #: here can run the file, and ``Refused`` where the runtime will not load it.
    runner: str
    #: A function ``(Settings) -> Profile``.
    profile: str | None = None
    #: A context manager ``(Settings)`` that starts what the runner will need, and does not wait.
    head_start: str | None = None
    policy: Policy = field(default_factory=Policy)
    #: The precisions that it computes in, the default first.
    precisions: tuple[str, ...] = ("fp32",)
    #: Settings that change the lowered bytes, and those that only change how a file is checked.
    #: A lowering setting ``quantize`` other than ``none`` marks the program as quantized, and a
    #: true ``simulate`` marks it as a simulation, which is labelled and never released.
    lower_settings: tuple[Param, ...] = ()
    run_settings: tuple[Param, ...] = ()
    #: Whether lowering twice gives the same bytes.
    reproducible: bool = True
    #: The distribution that has the backend's extras, where it is not this one.
    package: str | None = None
    #: A ``Bisect`` for the ``runner`` that is its key, so that a copy of this backend with another
    #: runner does not inherit it. Without one, a recipe lowers parts of its model again.
    bisects: Mapping[str, str] = field(default_factory=dict, hash=False)
    #: A function ``(Model, method) -> list[Finding]``: what a file shows that may explain a
    #: mismatch, and is no fault by itself.
    causes: str | None = None
    #: The lowering settings that, when given, make the lowerer trace ``Job.module`` itself. The
    #: cache key then covers what the module holds beyond its exported graph.
    retraces_with: tuple[str, ...] = ()
    #: Packages whose code lowers too, besides the lowerer's own. They are part of the cache key.
    lowering_packages: tuple[str, ...] = ()
    #: The software that the setting ``version`` is the version of.
    runtime: Runtime | None = None
    #: Whether running it needs a Vulkan driver, which ``edgeconform install`` then provides.
    vulkan: bool = False
    #: Whether its profile's verdict may stand alone where the runtime is absent and a file has no
    #: reference. If not, that is an error unless a static check was asked for.
    runtime_optional: bool = True

    @property
    def params(self) -> tuple[Param, ...]:
        precision = Param("precision", self.precisions[0], "the arithmetic", self.precisions)
        return (precision, *self.lower_settings, *self.run_settings, _VERSION)

    def settings(
        self, given: Mapping[str, object] | None = None, near: Sequence[Path] = ()
    ) -> dict[str, Any]:
        """Every setting with its value. ``version`` is that of the runtime that will be used.

        ``near`` has the folders from which to look for the app's own copy of that runtime.
        """
        if isinstance(number := (given or {}).get("version"), float):
            raise UsageError(f'write the version as text, such as "{number}": 1.30 is not 1.3')
        settings = resolve(self.params, given or {}, f"setting of {self.name}")
        if isinstance(self.runtime, Located):
            settings |= self.runtime.locate(settings, near)
        if self.runtime:
            settings["version"] = _version(self.runtime, settings)
        return settings

    def load_profile(self, settings: Settings) -> Profile | None:
        if self.profile is None:
            return None
        if isinstance(self.runtime, Located) and not settings["version"]:
            missing = self.runtime.missing(settings) or "the runtime's version is not known"
            raise Unavailable(f"{missing}; a static check can go by the setting version instead")
        profile: Profile = self._load(self.profile, "checking", self.run_extra)(settings)
        return profile

    def unprofiled(self, settings: Settings) -> bool:
        """Whether the settings name a version of the runtime that its profile does not know."""
        profile = self.load_profile(settings)
        return isinstance(profile, Dated) and bool(profile.unknown)

    def load_lowerer(self) -> Lowerer:
        lowerer: Lowerer = self._load(self.lowerer, "lowering", self.lower_extra)
        return lowerer

    def load_bisect(self) -> Bisect | None:
        if self.runner not in self.bisects:
            return None
        bisect: Bisect = self._load(self.bisects[self.runner], "diagnosing", self.run_extra)
        return bisect

    def causes_in(self, model: Model, method: str) -> list[Finding]:
        if self.causes is None:
            return []
        return list(self._load(self.causes, "diagnosing", self.run_extra)(model, method))

    def starting(self, settings: Settings) -> AbstractContextManager[None]:
        """Within this, the next ``open`` may be faster."""
        if self.head_start is None:
            return nullcontext()
        begin = self._load(self.head_start, "running", self.run_extra)
        started: AbstractContextManager[None] = begin(settings)
        return started

    def open(self, model: Model, settings: Settings, policy: Policy) -> Runner:
        runner: Runner = self._load(self.runner, "running", self.run_extra)(model, settings, policy)
        return runner

    def install_hint(self, extra: str) -> str:
        if self.package is None:
            return install_hint(extra)
        return f"pip install '{self.package}[{extra}]'" if extra else f"pip install {self.package}"

    def _load(self, name: str, action: str, extra: str) -> Any:
        try:
            # With no colon, a failed import would be taken for a missing attribute.
            return pkgutil.resolve_name(name if ":" in name else f"{name}:")
        except ImportError as error:
            raise Unavailable(
                f"{action} for {self.name} needs a package that cannot be imported ({error}); "
                f"install it with: {self.install_hint(extra)}"
            ) from error
