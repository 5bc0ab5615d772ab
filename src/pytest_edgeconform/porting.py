"""Takes a model to a file that conforms, and to a recipe that makes that file again."""

import os
import re
import shlex
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pytest_edgeconform import backends, progress
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.port import outcome, script, subject
from pytest_edgeconform.port.attempts import Attempt
from pytest_edgeconform.port.folder import Folder
from pytest_edgeconform.port.search import Search
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.pristine import Pristine
from pytest_edgeconform.recipes.recipe import PERMISSIVE, Program, Recipe, Target
from pytest_edgeconform.recipes.steps import Workplace
from pytest_edgeconform.recipes.variant import Variant
from pytest_edgeconform.releases import publish, records, staging
from pytest_edgeconform.session.settings import Options
from pytest_edgeconform.session.snapshots import recorded_manifest
from pytest_edgeconform.session.standard import standard_checks
from pytest_edgeconform.sources import licences, stored
from pytest_edgeconform.sources.models import Source
from pytest_edgeconform.sources.processors import Sizes
from pytest_edgeconform.suite import ConformanceSuite


def port(
    source: str | os.PathLike[str],
    backend: str,
    *,
    out: str | os.PathLike[str],
    precision: str | None = None,
    settings: Mapping[str, object] | None = None,
    inputs: Any = None,
    image_size: int | tuple[int, int] | None = None,
    length: int | None = None,
    seconds: float | None = None,
    budget: Sequence[Tolerance] = (),
    name: str | None = None,
    force: bool = False,
) -> outcome.Port:
    """Find the rewrites that a model needs on a backend, and release a file that conforms.

    It makes every standard check of a suite against the untouched model, also on inputs that the
    search did not use. If no list of rewrites passes, it raises ``PortFailed`` and writes nothing.
    Arguments that make no sense raise ``UsageError``.

    Args:
        source: A transformers or timm model's name on the hub, or its folder; ``FILE.py:FUNCTION``
            for a function that returns ``(model, inputs)``; or a ``.pt2``.
        backend: The runtime that the file is for, such as ``"webgpu"``.
        out: The folder that gets the release, ``test_<name>.py`` and its snapshots.
        precision: ``"fp16"`` or ``"fp32"``. Default: the backend's own.
        settings: The backend's other settings, such as ``{"version": "2.5"}``.
        inputs: In place of the source's own: a tuple of arguments, a dict of keywords, the path of
            a ``.npz``, or a list of those. For a hub model also texts, photos and WAV files.
        image_size: For a hub model: the side of its images, or their height and width.
        length: For a hub model: the number of tokens.
        seconds: For a hub model: the length of its sound.
        budget: How far from upstream a lossy rewrite may take it. Without one, none is used.
        name: That of the recipe and its files. Default: the model's.
        force: Whether to replace files in ``out`` that were edited, or that no port wrote.
    """
    found, chosen = Source.parse(os.fspath(source)), backends.get(backend)
    given = dict(settings or {})
    precision = chosen.settings(given | ({"precision": precision} if precision else {}))[
        "precision"
    ]
    given.pop("precision", None)
    target = Target(chosen.name, given, [precision])
    side = (image_size, image_size) if isinstance(image_size, int) else image_size
    sizes = Sizes(side, length, seconds)
    lossy = [replace(tolerance, precision="lossy") for tolerance in budget]
    folder = _folder(Path(out).expanduser(), name, found, chosen.name)
    if not force:
        folder.require_free()
    chosen.load_lowerer()
    with ExitStack() as exits:
        # The converters' own, which a user can do nothing about.
        exits.enter_context(warnings.catch_warnings(action="ignore", category=DeprecationWarning))
        warnings.simplefilter("ignore", FutureWarning)
        exits.callback(Workplace().cache.prune, used_before=time.time())
        progress.say(f"loading {found}")
        model = subject.find(found, inputs, sizes)
        search, best = _search(exits, model, folder.name, target, lossy)
        if not best.passed:
            earlier = folder.release if folder.release.exists() else None
            raise outcome.failure(best, search.attempts, search.set_aside, earlier)
        if not force:
            folder.require_free()  # The search may have taken minutes.
        return _release(model, search, best, folder)


def _folder(out: Path, name: str | None, source: Source, backend: str) -> Folder:
    if name is not None and not re.fullmatch(r"[A-Za-z0-9]\w*", name, re.ASCII):
        raise UsageError(f"the name {name!r} must be letters, digits and underscores")
    if blocking := [one for one in (out, *out.parents) if one.exists() and not one.is_dir()]:
        raise UsageError(f"{blocking[0]} is a file, and a port needs a folder")
    place = source if source.kind == "hub" else replace(source, path=script.near(source.path, out))
    folder = Folder(out, name or subject.name_of(source), str(place), backend)
    if name is None and folder.holds_another_backend:
        return replace(folder, name=f"{folder.name}_{re.sub(r'\W', '_', backend)}")
    return folder


def _recipe(
    name: str, target: Target, budget: Sequence[Tolerance], model: subject.Subject
) -> Recipe:
    licence = (model.pin.licence or "none") if model.pin else PERMISSIVE[0]
    return Recipe(
        name=name,
        pin=model.pin,
        licences=PERMISSIVE if licences.allows(PERMISSIVE, licence) else [licence],
        load=model.load,
        samples=dict(model.samples),
        programs=[Program(name, tolerances=budget, nonfinite=tuple(model.nonfinite))],
        backends=[target],
    )


def _search(
    exits: ExitStack, model: subject.Subject, name: str, target: Target, budget: Sequence[Tolerance]
) -> tuple[Search, Attempt]:
    """The best attempt. One that passes does so on a sample that has never steered the search."""
    checks = partial(standard_checks, ConformanceSuite(), Options(root=Path.cwd()))
    used: set[str] = set()
    while True:
        stored.samples_bytes(model.samples)  # What cannot be stored is refused before any work.
        variant = Variant(_recipe(name, target, budget, model), backends.get(target.backend))
        pristine = exits.enter_context(closing(Pristine([variant])))
        pristine.freeze()
        first = exits.enter_context(Build(variant, Workplace(pristine=pristine)))
        first.upstream.program(name)
        search = exits.enter_context(closing(Search(first, checks, budget)))
        if not (best := search.run()).passed:
            return search, best
        used |= {check.sample for attempt in search.attempts for check, _ in attempt.failures}
        if set(model.unseen) - used or not model.add_variation():
            return search, best


def _release(model: subject.Subject, search: Search, best: Attempt, folder: Folder) -> outcome.Port:
    build, variant = best.build, best.build.variant
    if variant.caveats:
        raise UsageError(f"{variant} cannot be released ({'; '.join(variant.caveats)})")
    applied, cost, upstream_cost = outcome.costs(search.first, build, search.reasons)
    recipe = replace(search.first.variant.recipe, rewrites=variant.rewrites)
    manifest = folder.snapshots / variant.backend.name / f"{variant.name}.json"
    files = {
        folder.script: script.script(recipe, model.source, folder.root).encode(),
        folder.snapshots / script.SAMPLES: stored.samples_bytes(model.samples),
        manifest: recorded_manifest(build).encode(),
    }
    if isinstance(pin := model.pin, stored.FolderPin):
        pin = replace(pin, folder=str(script.near(Path(pin.folder), folder.snapshots)))
    if pin:
        files[folder.snapshots / script.PIN] = stored.pin_bytes(pin)
    ConformanceSuite().write_references(build, extras := build.scratch / "release")
    release = staging.stage(build, extras)
    # The manifest is recorded now, so it was no check.
    validation = records.validation_of(release, best.results, validated=True, recorded=False)
    folder.write(files)
    command = shlex.join(["pytest", str(folder.script), f"--edge-out={folder.root}"])
    publish.publish(folder.release, release, validation, command)
    notes = model.notes
    if pin and recipe.licences != PERMISSIVE:
        notes.append(f"the licence of the weights is {pin.licence}; see that it allows your use")
    return outcome.Port(
        file=folder.release / variant.file(variant.program(folder.name)),
        recipe=folder.script,
        rewrites=applied,
        results=validation.results,
        precision=variant.precisions[0],
        cost=cost,
        upstream_cost=upstream_cost,
        notes=notes,
    )
