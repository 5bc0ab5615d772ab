"""Gathers the files of a build's release."""

from pathlib import Path

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats import goldens
from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.formats.summary import sdk_versions
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.cache_key import versions
from pytest_edgeconform.releases.manifest import manifest
from pytest_edgeconform.releases.records import Listed, Release, Staged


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


def stage(build: Build, extras: Path, *, by_content: bool = False) -> Release:
    """The release of ``build``: its programs, and the files in the folder ``extras``.

    ``by_content`` puts each file's bytes in it, for a publisher that is on another machine.
    """

    def staged(path: Path, sha256: str) -> Staged:
        listed = Listed(path.stat().st_size, sha256)
        return (
            Staged(listed, content=path.read_bytes()) if by_content else Staged(listed, str(path))
        )

    variant = build.variant
    return Release(
        suite=variant.recipe.name,
        backend=variant.backend.name,
        variant=variant.name,
        caveats=variant.caveats,
        recorded=variant.recorded,
        manifest=manifest(build),
        versions=versions(variant.backend.load_lowerer().TOOLCHAIN)
        | sdk_versions(map(build.files.model, variant.programs)),
        files={name: staged(*file) for name, file in _files(build, extras).items()},
    )


def _files(build: Build, extras: Path) -> dict[str, tuple[Path, str]]:
    """Each file with its hash. A program has the hash that it was checked with."""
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
