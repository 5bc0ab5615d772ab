"""What is to be ported: how to load it, its pin, and its samples."""

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from pytest_edgeconform import progress
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats import npz
from pytest_edgeconform.port.variations import called, results_of, varied
from pytest_edgeconform.recipes.functions import seeded
from pytest_edgeconform.recipes.rewriting import copied
from pytest_edgeconform.sources import leaves, models, pretrained, processors
from pytest_edgeconform.sources.calls import Call, calls_of
from pytest_edgeconform.sources.leaves import Arguments
from pytest_edgeconform.sources.models import Source
from pytest_edgeconform.sources.pins import Pin, pin_for
from pytest_edgeconform.sources.stored import FolderPin

#: The start of the names of samples that are there to check what the search has found.
UNSEEN = "unseen"
#: Two calls that differ by more than this share of the largest value do so not by rounding.
_ROUNDING = 1e-4


@dataclass
class Subject:
    """A source that has been loaded once, to find its samples."""

    source: Source
    #: As a recipe's ``load``.
    load: Callable[..., torch.nn.Module]
    pin: Pin | None
    #: That first load, which only ever judges whether inputs are valid.
    model: torch.nn.Module
    #: Each as a recipe takes it: a tuple of arguments, or a dict of keywords.
    samples: dict[str, Any] = field(default_factory=dict)
    #: The outputs in which upstream itself gives an infinity.
    nonfinite: list[str] = field(default_factory=list)
    #: What upstream does that no file will, each as a clause.
    lost: dict[str, None] = field(default_factory=dict)
    #: The latest sample that was added, and upstream's results on it.
    _latest: tuple[Arguments, dict[str, Any], dict[str, Any]] = field(init=False)

    @property
    def unseen(self) -> list[str]:
        return [name for name in self.samples if name.startswith(UNSEEN)]

    def add(self, kind: str, call: Call) -> None:
        """Add a sample, once upstream has shown that it takes it."""
        name = f"{kind}{1 + sum(name.startswith(kind) for name in self.samples)}"
        args, kwargs = tree_map_only(
            (torch.Tensor, np.ndarray), _own_tensor, (call.args, dict(call.kwargs))
        )
        args, kwargs = tree_map_only(np.generic, lambda number: number.item(), (args, kwargs))
        arguments = Arguments.of(call := Call(args, kwargs), self.model)
        inputs = arguments.tensors(call, f"the inputs of {name}")
        with models.blamed(f"the model does not run on {name}"):
            result, written = called(self.model, arguments, inputs)
        results = leaves.results(result, inputs)
        self._latest = arguments, inputs, {n: _own_tensor(value) for n, value in results.items()}
        for part, kind in leaves.left_out(result).items():
            self.lost[f"the file does not return {part} ({kind}), which is no tensor"] = None
        for one in written:
            self.lost[f"the model writes to its input {one}, and the file does not"] = None
        for output, value in results.items():
            if torch.as_tensor(value).isnan().any():
                raise UsageError(
                    f"the model itself gives NaN in {output} on {name}; "
                    "give it inputs for which its results are numbers"
                )
            if torch.as_tensor(value).isinf().any() and output not in self.nonfinite:
                self.nonfinite.append(output)
        if kwargs and len(args) > len(arguments.parameters):
            raise UsageError(
                f"{name} has both keywords and arguments that have no name; give one kind"
            )
        keywords = dict(zip(arguments.parameters, args, strict=False)) | kwargs
        self.samples[name] = keywords if kwargs else args

    def add_variation(self) -> bool:
        """Add an unseen sample that is made from another, unless upstream takes no other inputs."""
        given = [sample for name, sample in self.samples.items() if name not in self.unseen]
        turn = len(self.unseen)
        if call := varied(self.model, calls_of([given[turn % len(given)]])[0], turn):
            self.add(UNSEEN, call)
        return call is not None

    def require_stateless(self, unused: torch.nn.Module) -> None:
        """Raise unless ``unused``, a copy that has never run, gives the model's latest results."""
        arguments, inputs, expected = self._latest
        with models.blamed("the model does not run on an input that it took after others"):
            obtained = results_of(unused, arguments, inputs)
        if differing := [n for n, value in expected.items() if not _near(obtained.get(n), value)]:
            raise UsageError(
                f"the model gives another {differing[0]} for the same inputs, so it keeps state "
                "between calls or draws random numbers, and no file can match it; wrap it in a "
                "module that takes the state or the noise as an input, and returns the new state"
            )

    @property
    def notes(self) -> list[str]:
        """What the samples leave untried, and what upstream does that the file does not."""
        calls = calls_of([*self.samples.values()])
        every = [Arguments.of(call, self.model).tensors(call, "the samples") for call in calls]
        fixed = [n for n in every[0] if all(torch.equal(every[0][n], one[n]) for one in every)]
        if not self.unseen:
            return ["no other inputs could be made that upstream takes", *self.lost]
        return [
            *(f"{n} is the same in every sample, so no other was tried" for n in fixed),
            *self.lost,
        ]


def _near(value: Any, expected: torch.Tensor) -> bool:
    if value is None or value.shape != expected.shape:
        return False
    peak = float(expected.to(torch.cdouble).abs().nan_to_num(0, 0).max()) if expected.numel() else 0
    return torch.allclose(_own_tensor(value), expected, rtol=0, atol=_ROUNDING * peak)


def name_of(source: Source) -> str:
    """A name that serves for a test file, a class and a folder."""
    words = source.function or (source.path.stem if source.kind == "pt2" else source.path.name)
    return re.sub(r"[^a-z0-9]+", "_", words.lower()).strip("_") or "model"


def find(source: Source, inputs: Any, sizes: processors.Sizes) -> Subject:
    """Load the source. ``inputs`` replace its own: texts and files, or tensors as it takes them."""
    listed = inputs if isinstance(inputs, list) else [] if inputs is None else [inputs]
    listed = [_read(Path(one)) if _is_archive(one) else one for one in listed]
    raw = [one for one in listed if isinstance(one, str | Path)]
    if raw and (len(raw) < len(listed) or not source.pretrained):
        raise UsageError(
            f"{str(raw[0])!r} needs a processor, and only a hub model has one; give inputs as "
            "tensors or in .npz files, or for a hub model all as texts, photos and sounds"
        )
    if sizes != processors.Sizes() and (len(raw) < len(listed) or not source.pretrained):
        raise UsageError("sizes are for the inputs that are made for a hub model; these are given")
    with progress.step(f"loading {source}"), seeded():
        if source.pretrained:
            subject, calls, others = _pretrained(source, raw, sizes, bool(listed and not raw))
        else:
            model, calls = models.with_calls(source)
            load = models.loader(source.path, source.function)
            subject, others = Subject(source, load, None, model.eval()), []
        # The classes of a library keep no state, and a copy of their weights would be large.
        with models.blamed(f"the model of {source} cannot be copied"):
            unused = None if source.pretrained else copied(subject.model)
        for call in calls_of(listed) if listed and not raw else calls:
            subject.add("sample", call)
        if not subject.samples:
            raise UsageError(f"{source} holds no example inputs; give some in a .npz file")
        for call in others:
            subject.add(UNSEEN, call)
        while len(subject.unseen) < 2 and subject.add_variation():
            pass
        # A processor may give every sample the same mask, which would then go untried.
        if others and any(_same_in_all(name, [*calls, *others]) for name in others[0].kwargs):
            subject.add_variation()
        if unused is not None:
            subject.require_stateless(unused)
    return subject


def _pretrained(
    source: Source, raw: Sequence[str | Path], sizes: processors.Sizes, has_tensors: bool
) -> tuple[Subject, list[Call], list[Call]]:
    pin = FolderPin.of(source.path) if source.kind == "folder" else pin_for(str(source))
    with tempfile.TemporaryDirectory(prefix="edge") as scratch:
        pin.resolve(None, [pin.licence or "none"], folder := Path(scratch))
        with models.blamed(f"cannot load {source}"):
            model = pretrained.load_pretrained(folder)
            found = ([], []) if has_tensors else processors.samples(model, folder, sizes, raw)
    calls, others = ([Call((), sample) for sample in side] for side in found)
    return Subject(source, pretrained.load_pretrained, pin, model), calls, others


def _same_in_all(name: str, calls: Sequence[Call]) -> bool:
    first, *rest = (call.kwargs[name] for call in calls)
    return isinstance(first, torch.Tensor) and all(torch.equal(first, other) for other in rest)


def _is_archive(given: object) -> bool:
    return isinstance(given, str | Path) and str(given).lower().endswith(".npz")


def _read(path: Path) -> Mapping[str, Any] | tuple[Any, ...]:
    """Arrays that were saved with names are keywords, and those without are arguments."""
    arrays = {name: stored.load() for name, stored in npz.entries(path.expanduser())}
    return tuple(arrays.values()) if all(name.startswith("arr_") for name in arrays) else arrays


def _own_tensor(value: Any) -> torch.Tensor:
    tensor = value.detach().cpu() if isinstance(value, torch.Tensor) else torch.tensor(value)
    return tensor.clone(memory_format=torch.contiguous_format)
