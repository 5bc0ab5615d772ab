"""A recipe with every choice made: one backend, its settings, the parameters and the weights."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pytest_edgeconform import backends, signatures, versions
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.checks.contract import Spec
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.conformance.policy import policy_for
from pytest_edgeconform.errors import UsageError, unknown
from pytest_edgeconform.params import Param, resolve
from pytest_edgeconform.recipes.mistakes import check_defaults, check_program, check_recipe, list_of
from pytest_edgeconform.recipes.patches import noting_patches
from pytest_edgeconform.recipes.recipe import Dynamic, Program, Recipe, StandIn, Target
from pytest_edgeconform.rewrites.base import Rewrite
from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.sources.code import CodePin
from pytest_edgeconform.sources.pins import Pin


def targets(recipe: Recipe) -> dict[str, Target]:
    check_recipe(recipe)
    found = {}
    for entry in recipe.backends:
        target = Target(entry) if isinstance(entry, str) else entry
        if (name := backends.get(target.backend).name) in found:
            raise UsageError(f"{recipe.name} lists {name} twice; each needs a recipe of its own")
        found[name] = target
    return found


def specs(declared: Mapping[str, str]) -> dict[str, Spec]:
    return {name: Spec.parse(text) for name, text in declared.items()}


@dataclass(eq=False)
class Variant:
    """It loads nothing, so it serves at collection."""

    recipe: Recipe
    backend: Backend
    given_params: Mapping[str, object] = field(default_factory=dict)
    given_settings: Mapping[str, object] = field(default_factory=dict)
    #: Whether stand-in weights were asked for. A recipe that has none keeps its real ones.
    wants_standin: bool = False
    #: Where the settings list several versions of the runtime, the one that this variant checks.
    listed_version: object = None
    _called: set[int] = field(default_factory=set, repr=False)

    def call[T](self, function: Callable[..., T], *args: Any, **extra: Any) -> T:
        """Call one of the recipe's functions with ``args``, and the keywords that it names."""
        known = {**self.params, "backend": self.backend.name, "standin": bool(self.standin)} | extra
        signature = signatures.signature(function)
        named = list(signature.parameters)[len(args) :]
        keywords = {name: known[name] for name in named if name in known}
        check_defaults(function, len(args), self.params, known)
        try:
            return function(*args, **keywords)
        except TypeError:
            try:
                signature.bind(*args, **keywords)
            except TypeError as error:
                raise UsageError(
                    f"{self.recipe.name} cannot call {getattr(function, '__name__', function)}: "
                    f"{error}; it is passed {len(args)} by position, and may name "
                    f"{', '.join(known)}"
                ) from None
            raise

    def value[T](self, dynamic: Dynamic[T]) -> T:
        if not callable(dynamic):
            return dynamic
        if id(dynamic) in self._called:
            return self.call(dynamic)
        self._called.add(id(dynamic))
        # It may run before the reference's process parts from this one.
        with noting_patches(dynamic, self.recipe.name):
            return self.call(dynamic)

    @cached_property
    def target(self) -> Target:
        return targets(self.recipe).get(self.backend.name, Target(self.backend.name))

    @cached_property
    def params(self) -> dict[str, Any]:
        return self._params(self.given_params)

    def _params(self, given: Mapping[str, object]) -> dict[str, Any]:
        what = f"parameter of {self.recipe.name}"
        return resolve(self.recipe.params, {**self.target.params, **given}, what)

    @property
    def standin(self) -> StandIn | None:
        return self.recipe.standin if self.wants_standin else None

    @cached_property
    def pin(self) -> Pin | None:
        return self.value((self.standin or self.recipe).pin)

    @cached_property
    def code(self) -> CodePin | None:
        return self.value((self.standin or self.recipe).code)

    def _given(self) -> list[dict[str, object]]:
        return versions.each({**self.value(self.target.settings), **self.given_settings})

    def for_each_version(self) -> list[Variant]:
        if len(every := self._given()) == 1:
            return [self]
        return [replace(self, listed_version=one["version"]) for one in every]

    @cached_property
    def version(self) -> str:
        """That of the runtime which it is checked for."""
        return self.settings()["version"] or ""

    def settings(self, program: Program | None = None, precision: str = "") -> dict[str, Any]:
        given = self._given()[0]
        given |= {"version": self.listed_version} if self.listed_version else {}
        given |= program.settings if program else {}
        return self.backend.settings(given | ({"precision": precision} if precision else {}))

    @cached_property
    def precisions(self) -> Sequence[str]:
        if self.target.precisions and "precision" not in self.given_settings:
            return [self.settings(None, name)["precision"] for name in self.target.precisions]
        return [self.settings()["precision"]]

    def quantized(self, program: Program) -> bool:
        return bool(self.settings(program).get("quantize", "none") != "none")

    def simulates(self, name: str) -> bool:
        # A setting that this backend lacks fails that program's tests, and not the collection.
        program = self.program(name)
        own = program if "simulate" in program.settings else None
        return bool(self.settings(own).get("simulate"))

    @property
    def simulated(self) -> bool:
        return any(map(self.simulates, self.programs))

    @property
    def caveats(self) -> list[str]:
        """Why the files of this variant are no release."""
        standin = [f"stand-in weights: {self.standin.description}"] if self.standin else []
        earlier = [f"{name} was built earlier" for name in self.prebuilt]
        return standin + (["simulated quantization"] if self.simulated else []) + earlier

    @property
    def prebuilt(self) -> list[str]:
        return [name for name, program in self.programs.items() if program.prebuilt]

    def policy(self, program: Program) -> Policy:
        opset = self.settings(program).get("opset", self.backend.policy.opset)
        return policy_for(self.backend, {"opset": opset, **self.target.policy})

    @cached_property
    def programs(self) -> dict[str, Program]:
        found: dict[str, Program] = {}
        listed = self.value(self.recipe.programs)
        for program in list_of(Program, listed, f"the programs of {self.recipe.name}"):
            if program.name in found or self.file(program) in map(self.file, found.values()):
                raise UsageError(f"two programs of {self.recipe.name} are both {program.name}")
            check_program(program, found)
            found[program.name] = program
        if not found:
            raise UsageError(f"the recipe {self.recipe.name} has no programs")
        return found

    def complete(self, program: Program) -> None:
        """Replace a declared program with one whose inputs and outputs a build has worked out."""
        check_program(program, self.programs)
        self.programs[program.name] = program

    def program(self, name: str) -> Program:
        if name not in self.programs:
            raise unknown("program", name, self.programs)
        return self.programs[name]

    def file(self, program: Program) -> str:
        return f"{program.file or program.name}.{self.backend.format}"

    def subject(self, program: Program | None) -> str:
        return f"{self.recipe.name}/{self.file(program)}" if program else self.recipe.name

    @cached_property
    def _samples(self) -> Mapping[str, Any]:
        return self.value(self.recipe.samples)

    def samples(self, program: Program) -> Mapping[str, Any]:
        samples = self._samples if program.samples is None else program.samples
        if not isinstance(samples, Mapping) or not samples:
            raise UsageError(
                f"{self.subject(program)} needs samples: a mapping from names to inputs"
            )
        if not all(name and isinstance(name, str) for name in samples):
            raise UsageError(f"the names of the samples of {self.subject(program)} must be text")
        return samples

    def earlier_sample(self, program: Program, sample: str) -> tuple[Program, str]:
        """The program that ``program`` follows, and its sample that ``sample`` follows."""
        earlier = self.program(program.after or "")
        for name in (sample, sample.rpartition("/")[0]):
            if name in self.samples(earlier):
                return earlier, name
        raise unknown(f"sample of {earlier.name}, to lead into", sample, self.samples(earlier))

    @cached_property
    def rewrites(self) -> Sequence[Rewrite]:
        listed = self.value(self.recipe.rewrites)
        rewrites = list_of(Rewrite, listed, f"the rewrites of {self.recipe.name}")
        names = [rewrite.name for rewrite in rewrites]
        for rewrite in rewrites:
            if names.count(rewrite.name) > 1:
                raise UsageError(f"{self.recipe.name} has two rewrites named {rewrite.name}")
            for name in rewrite.programs:
                self.program(name)
        return rewrites

    def rewrites_of(self, program: Program) -> list[Rewrite]:
        return [r for r in self.rewrites if not r.programs or program.name in r.programs]

    def module_rewrites(self, program: Program) -> list[Rewrite]:
        return [r for r in self.rewrites_of(program) if not isinstance(r, GraphRewrite)]

    def graph_rewrites(self, program: Program) -> list[GraphRewrite]:
        return [r for r in self.rewrites_of(program) if isinstance(r, GraphRewrite)]

    def narrows(self, program: Program) -> bool:
        """Whether a rewrite makes the program's int64 inputs and outputs int32."""
        return any(rewrite.narrows for rewrite in self.graph_rewrites(program))

    @cached_property
    def name(self) -> str:
        """The parameters and lowering settings that differ from the target's own."""
        plain = replace(self, given_settings={}).settings()
        settings = _changed(self.backend.lower_settings, self.settings(), plain)
        return self._named(_changed(self.recipe.params, self.params, self._params({})) | settings)

    @cached_property
    def upstream_name(self) -> str:
        """Like ``name``, but the same for all backends on which upstream computes the same."""
        defaults = {param.name: param.default for param in self.recipe.params}
        return self._named(_changed(self.recipe.params, self.params, defaults))

    def _named(self, choices: Mapping[str, Any]) -> str:
        parts = [f"{key}={value}" for key, value in sorted(choices.items())]
        name = ",".join(parts + (["standin"] if self.standin else [])) or "default"
        return re.sub(r"[^\w=,.+-]", "_", name)

    @cached_property
    def recorded(self) -> bool:
        """Whether this variant has a stored manifest and goldens to be held against."""
        if self.backend.name not in targets(self.recipe) or self.prebuilt:
            return False
        params = {param.name for param in self.recipe.params}
        for entry in map(dict, self.recipe.recorded):
            if backends.get(str(entry.pop("backend", self.backend.name))).name != self.backend.name:
                continue
            standin = bool(entry.pop("standin", False))
            chosen = {key: entry.pop(key) for key in params & entry.keys()}
            if Variant(self.recipe, self.backend, chosen, entry, standin).name == self.name:
                return True
        return False

    def __str__(self) -> str:
        return f"{self.recipe.name} on {self.backend.name} ({self.name})"


def _changed(
    declared: Sequence[Param], values: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    names = [param.name for param in declared if not param.local]
    return {name: values[name] for name in names if values[name] != defaults[name]}
