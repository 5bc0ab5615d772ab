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
from pytest_edgeconform.port.variations import results_of, varied
from pytest_edgeconform.recipes.functions import seeded
from pytest_edgeconform.sources import models, pretrained, processors
from pytest_edgeconform.sources.calls import Call, calls_of
from pytest_edgeconform.sources.leaves import Arguments
from pytest_edgeconform.sources.models import Source
from pytest_edgeconform.sources.pins import Pin, pin_for
from pytest_edgeconform.sources.stored import FolderPin

#: The start of the names of samples that are there to check what the search has found.
UNSEEN = "unseen"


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

    @property
    def unseen(self) -> list[str]:
        return [name for name in self.samples if name.startswith(UNSEEN)]

    def add(self, kind: str, call: Call) -> None:
        """Add a sample, once upstream has shown that it takes it."""
        name = f"{kind}{1 + sum(name.startswith(kind) for name in self.samples)}"
        args, kwargs = tree_map_only(
            (torch.Tensor, np.ndarray), _own_tensor, (call.args, dict(call.kwargs))
        )
        arguments = Arguments.of(call := Call(args, kwargs), self.model)
        inputs = arguments.tensors(call, f"the inputs of {name}")
        with models.blamed(f"the model does not run on {name}"):
            results = results_of(self.model, arguments, inputs)
        for output, value in results.items():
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
