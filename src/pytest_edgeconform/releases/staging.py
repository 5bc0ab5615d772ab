"""Gathers the files of a build's release."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats import goldens
from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.cache_key import versions
from pytest_edgeconform.releases.manifest import manifest


def write_tables(build: Build, folder: Path) -> None:
    for name, table in build.upstream.tables().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        table.astype(table.dtype.newbyteorder("<")).tofile(folder / name)


def write_references(build: Build, folder: Path) -> None:
    """Upstream's inputs and outputs for each sample, without the inputs that are chained."""
    for name, program in build.variant.programs.items():
        chained = build.variant.program(program.after).outputs if program.after else {}
        for sample in build.variant.samples(program):
            inputs = build.upstream.inputs(name, sample)
            own = {key: array for key, array in inputs.items() if key not in chained}
            goldens.write_raw(folder / name / sample, own, build.upstream.expected(name, sample))


def stage(build: Build, extras: Path) -> dict[str, tuple[Path, str]]:
    """The programs, under the hashes that they were checked with, and the files in ``extras``."""
    files = {
        path.relative_to(extras).as_posix(): (path, sha256_of(path))
        for path in extras.rglob("*")
        if path.is_file()
    }
    for name in build.variant.programs:
        build.files.model(name)
        folder, entry = build.files.lowering(name).entry()
        for file, sha256 in entry.sha256.items():
            if file in files:
                raise UsageError(f"two files of the release are both named {file}")
            files[file] = folder / file, sha256
    return files


def description(build: Build) -> dict[str, Any]:
    """For ``recipe.json``: the manifest, and what varies between machines."""
    toolchain = build.variant.backend.load_lowerer().TOOLCHAIN
    return {**manifest(build), "versions": versions(toolchain)}
