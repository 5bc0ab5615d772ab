"""The untouched model of a variant, with the inputs and the outputs of each sample."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch

from pytest_edgeconform import progress
from pytest_edgeconform.checks.compare import Outputs
from pytest_edgeconform.errors import Unavailable, UsageError
from pytest_edgeconform.recipes import boundary, tensors
from pytest_edgeconform.recipes.functions import Functions, takes
from pytest_edgeconform.recipes.once import once
from pytest_edgeconform.recipes.pristine import Pristine, ReferenceProcess
from pytest_edgeconform.recipes.recipe import LEFT_OUT, Program
from pytest_edgeconform.recipes.reference import Named, Reference
from pytest_edgeconform.recipes.rewriting import rewritten
from pytest_edgeconform.recipes.steps import Workplace
from pytest_edgeconform.recipes.variant import Variant, specs
from pytest_edgeconform.sources.calls import calls_of
from pytest_edgeconform.sources.leaves import Arguments

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


def _kept[F: Callable[..., Any]](method: F) -> F:
    """Compute the arrays once, and hand out copies, so that no test can change a release."""
    remembering = once(method)

    @functools.wraps(method)
    def copying(*args: Any) -> dict[str, Array]:
        return {name: array.copy() for name, array in remembering(*args).items()}

    return cast("F", copying)


class Upstream:
    """``scratch`` is a folder that outlives this object. ``close`` ends the reference's process.

    Outputs and tables come from a process in which no rewrite has ever run. ``model`` is a second
    load, in this process, from which the rewritten copies are made. Both are those of ``base``
    where there is one, whose variant may differ in its rewrites alone.
    """

    def __init__(
        self, variant: Variant, workplace: Workplace, scratch: Path, base: Upstream | None = None
    ) -> None:
        self._base = base
        self.variant, self._workplace, self._scratch = variant, workplace, scratch
        self._exits = ExitStack()
        self._answers: dict[tuple[str, str], Future[dict[str, Array]]] = {}

    def close(self) -> None:
        self._exits.close()

    @once
    def sources(self) -> dict[str, Path | None]:
        """The verified ``snapshot`` and ``code`` folders."""
        if self._base:
            return self._base.sources()
        variant, pin, code = self.variant, self.variant.pin, self.variant.code
        folders, cache = self._workplace.folders, self._workplace.cache.root
        try:
            if pin:
                local = folders.get(pin.repo)
                pin.resolve(local, variant.recipe.licences, self._scratch / "snapshot")
            return {
                "snapshot": self._scratch / "snapshot" if pin else None,
                "code": code.resolve(folders.get(code.repo), cache) if code else None,
            }
        except Unavailable as error:
            if variant.recipe.standin is None or variant.standin:
                raise
            raise Unavailable(
                f"{error}\n  or pass --edge-standin to check a stand-in, which is never released"
            ) from error

    @once
    def functions(self) -> Functions:
        """The recipe's functions, to be called in this process."""
        return Functions(self.variant, self.sources())

    def call[T](self, function: Callable[..., T], *args: Any, **extra: Any) -> T:
        """Call a function with ``args``, and those of the recipe's keywords that it names."""
        return self.functions().call(function, *args, **extra)

    @once
    def model(self) -> torch.nn.Module:
        """Upstream as ``load`` gives it. Run it or copy it, and do not edit it."""
        if self._base:
            return self._base.model()
        functions, load = self.functions(), (self.variant.standin or self.variant.recipe).load
        with self._pristine().loads.only(load):
            return functions.load()

    @once
    def _pristine(self) -> Pristine:
        pristine = self._workplace.pristine
        if pristine is None or not pristine.knows(self.variant):
            pristine = self._exits.enter_context(closing(Pristine([self.variant])))
            pristine.freeze()
        return pristine

    @once
    def _process(self) -> ReferenceProcess:
        if self._base:
            return self._base._process()
        # One load follows the other, because ``load`` may write files.
        self.model()
        log, timeout = self._scratch / "reference.log", self._workplace.timeout
        process = self._pristine().start(self.variant, self.sources(), log, timeout)
        return self._exits.enter_context(closing(process))

    @once
    def program(self, name: str) -> Program:
        """A program with its inputs and outputs as its file has them. The variant keeps it.

        The model is loaded only if the recipe leaves one of the two out.
        """
        program = self.variant.program(name)
        if program.inputs is LEFT_OUT:
            program = self._with_inputs(program)
        if self.variant.narrows(program) and not program.calling.narrows:
            program = boundary.narrowed(program)
        if program.outputs is LEFT_OUT:
            program = self._with_outputs(program)
        self.variant.complete(program)
        return program

    def _with_inputs(self, program: Program) -> Program:
        samples = self.variant.samples(program).items()
        calls = {name: calls_of([self._fed(program, value, ())])[0] for name, value in samples}
        module = self.model()
        if program.module:
            module = self.functions().flat(program, rewritten(module, ())).inner
        arguments = Arguments.of(next(iter(calls.values())), module)
        found = (
            arguments.tensors(call, f"the inputs of {program.name} for {name}")
            for name, call in calls.items()
        )
        arrays = [{key: tensors.to_array(value) for key, value in one.items()} for one in found]
        program = replace(program, calling=replace(program.calling, arguments=arguments))
        return boundary.with_inputs(program, arrays)

    def _with_outputs(self, program: Program) -> Program:
        program = replace(program, calling=replace(program.calling, leaves=True))
        samples = self.variant.samples(program)
        inputs = [self._inputs(program, sample) for sample in samples]
        for (sample, value), given in zip(samples.items(), inputs, strict=True):
            self._answers[program.name, sample] = self._ask(program, given, value)
        # One answer gives every shape unless sizes vary, so the others need not be waited for.
        needed = list(samples)[: None if program.dynamic else 1]
        outputs = [self._answer(self._answers[program.name, sample]) for sample in needed]
        return boundary.with_outputs(program, inputs[: len(needed)], outputs)

    def start(self, programs: Iterable[str]) -> None:
        """Have the references of ``programs`` computed in the background.

        A failure is raised where its reference is needed.
        """
        for name in programs:
            with suppress(Exception):
                for sample in self.variant.samples(self.variant.program(name)):
                    self._asked(name, sample)

    @property
    def busy(self) -> bool:
        """Whether references are being computed now."""
        return any(not answer.done() for answer in self._answers.values())

    def feed(
        self, program: Program, sample: Any, earlier: Outputs | None = None, label: str = "a sample"
    ) -> dict[str, Array]:
        """The inputs for a sample; ``earlier`` holds the outputs of the program before."""
        chained = {name: array for name, array in (earlier or {}).items() if name in program.inputs}
        own = [name for name in program.inputs if name not in chained]
        what = f"the inputs of {program.name} for {label}"
        if arguments := program.calling.arguments:
            sample = arguments.tensors(calls_of([self._fed(program, sample, ())])[0], what)
        elif own:
            sample = self._fed(program, sample, own)
        fed = dict(zip(own, tensors.by_name(sample, own, what), strict=True)) if own else {}
        return tensors.checked_inputs(program, {**fed, **chained}, what)

    def _fed(self, program: Program, sample: Any, own: Sequence[str]) -> Any:
        """What the program's ``feed`` makes of a sample; ``own`` names the inputs, if it can."""
        if not program.feed:
            return sample
        if takes(program.feed, "model"):
            handle = self._handle(program, sample)
            return self._answer(self._process().ask(Reference.feed, program.name, handle, own))
        tables = self.tables() if takes(program.feed, "tables") else {}
        return self.functions().feed(program, sample, None, tables)

    @_kept
    def inputs(self, name: str, sample: str) -> dict[str, Array]:
        return self._inputs(self.program(name), sample)

    def _inputs(self, program: Program, sample: str) -> dict[str, Array]:
        earlier = None
        if program.after:
            before, lead = self.variant.earlier_sample(program, sample)
            earlier = self.expected(before.name, lead)
        return self.feed(program, self.variant.samples(program)[sample], earlier, sample)

    def reference(
        self,
        program: Program,
        inputs: Mapping[str, Array],
        sample: Any,
        model: torch.nn.Module | None = None,
    ) -> dict[str, Array]:
        """What upstream's own entry point gives, on the untouched model or on ``model``."""
        if model is None:
            return self._answer(self._ask(program, inputs, sample))
        return self.functions().outputs(program, model, inputs, sample)

    @_kept
    def expected(self, name: str, sample: str) -> dict[str, Array]:
        """The untouched model's outputs on one of the program's samples."""
        return self._answer(self._asked(name, sample))

    @_kept
    def expected_in_float64(self, name: str, sample: str) -> dict[str, Array]:
        """The same without float32's rounding."""
        program = self.variant.program(name)
        value = self.variant.samples(program)[sample]
        return self._answer(self._ask(program, self.inputs(name, sample), value, wide=True))

    @once
    def _asked(self, name: str, sample: str) -> Future[dict[str, Array]]:
        program = self.program(name)
        if (name, sample) not in self._answers:
            value = self.variant.samples(program)[sample]
            self._answers[name, sample] = self._ask(program, self.inputs(name, sample), value)
        return self._answers[name, sample]

    def _ask(
        self, program: Program, inputs: Mapping[str, Array], sample: Any, *, wide: bool = False
    ) -> Future[dict[str, Array]]:
        needed = program.reference and takes(program.reference, "sample")
        handle = self._handle(program, sample) if needed else None
        sides = {"inputs": dict(program.inputs), "outputs": dict(program.outputs)}
        request = program.name, sides | {"calling": program.calling}, dict(inputs), handle, wide
        return self._process().ask(Reference.outputs, *request)

    def _handle(self, program: Program, sample: Any) -> Any:
        """A sample of the recipe goes by its name, so that it need not be one that pickles."""
        named = self.variant.samples(program).items()
        return next((Named(name) for name, value in named if value is sample), sample)

    def _answer[T](self, answer: Future[T]) -> T:
        if answer.done():
            return answer.result()
        with progress.step(f"running upstream {self.variant.recipe.name}"):
            return answer.result()

    def references(self, name: str) -> list[dict[str, Array]]:
        """The expected outputs of all of a program's samples."""
        samples = self.variant.samples(self.variant.program(name))
        return [self.expected(name, sample) for sample in samples]

    @once
    def example(self, name: str) -> str:
        """The sample to export with: the first, or the largest where sizes vary."""
        program = self.program(name)
        samples = list(self.variant.samples(program))
        if not program.dynamic:
            return samples[0]
        every = [self.inputs(name, sample) for sample in samples]
        for key, spec in specs(program.inputs).items():
            for axis, dim in enumerate(spec.shape):
                if isinstance(dim, str) and len({one[key].shape[axis] for one in every}) < 2:
                    raise UsageError(
                        f"every sample of {name} has the same {dim}, which cannot show that it is "
                        "dynamic; add a sample of another size"
                    )
        return max(samples, key=lambda s: sum(a.size for a in self.inputs(name, s).values()))

    def calibration(self, program: Program) -> list[Sequence[Array]]:
        """Inputs for post-training quantization, none of which is one that is scored."""
        samples = self.variant.value(self.variant.recipe.calibration)
        if isinstance(samples, str) or not isinstance(samples, Iterable):
            raise UsageError(
                f"the calibration of {self.variant.recipe.name} must be a list of samples, or a "
                f"mapping from names to samples, got {samples!r}"
            )
        samples = list(samples.values() if isinstance(samples, Mapping) else samples)
        if not samples:
            raise UsageError(
                f"{program.name} is quantized, so its recipe needs calibration samples"
            )
        sets = [list(self._calibration_inputs(program, sample).values()) for sample in samples]
        for name in self.variant.samples(program):
            scored = list(self.inputs(program.name, name).values())
            if any(all(map(_same, scored, one, strict=False)) for one in sets):
                raise UsageError(
                    f"the sample {name} is also a calibration sample, which would flatter its score"
                )
        return list(sets)

    def _calibration_inputs(self, program: Program, sample: Any) -> dict[str, Array]:
        earlier = None
        if program.after:
            before = self.variant.program(program.after)
            earlier = self.reference(before, self._calibration_inputs(before, sample), sample)
        return self.feed(program, sample, earlier, "calibration")

    @_kept
    def tables(self) -> dict[str, Array]:
        if self.variant.recipe.tables is None:
            return {}
        return self._answer(self._process().ask(Reference.tables))


def _same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and bool((one == other).all())
