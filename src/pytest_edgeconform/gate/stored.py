"""A model file against what is stored about it: its hashes and its manifest."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats.files import first_bytes, sha256_of
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.formats.summary import GRAPH_ORDER, differences, manifest
from pytest_edgeconform.formats.writing import write_file

_UPDATE = "run `edgeconform check --update` or `pytest --snapshot-update`, and commit the manifest"


def hash_findings(model: Model, hashes: Mapping[Path, str]) -> Iterator[Finding]:
    """Every file of the model needs a hash: new weights in a data file are new bytes too."""
    for path in (model.path, *model.data_files):
        found, expected = sha256_of(path), hashes.get(path.resolve())
        if expected is None:
            message = f"{path.name} has no declared sha256; it is {found}"
            remedy = "make sha256 a table with a hash for each file"
            yield Finding(Kind.CONTRACT, "gate.hash-missing", message, remedy)
        elif found != expected:
            message = f"the sha256 of {path.name} is {found}, expected {expected}"
            remedy = "restore the file, or update sha256 if the change is meant"
            yield Finding(Kind.CONTRACT, "gate.hash", message, remedy)


def write_manifest(model: Model, path: Path) -> None:
    write_file(path, json.dumps(manifest(model), indent=2) + "\n")


def manifest_findings(model: Model, path: Path) -> Iterator[Finding]:
    if not path.exists():
        message = f"its manifest {path} does not exist"
        yield Finding(Kind.CONTRACT, "gate.manifest-missing", message, _UPDATE)
        return
    first_bytes(path, "a manifest")
    try:
        stored = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the manifest {path} is not JSON ({error}); {_UPDATE}") from None
    if changes := [f"  {line}" for line in differences(stored, _comparable(model, stored))]:
        message = "\n".join(
            [f"it differs from its manifest {path.name} (stored -> now):", *changes]
        )
        yield Finding(Kind.CONTRACT, "gate.manifest", message, f"if that is meant, {_UPDATE}")


def _comparable(model: Model, stored: Any) -> dict[str, Any]:
    """The model's manifest, without the order of any graph for which ``stored`` has none."""
    current = manifest(model)
    for name, method in current["methods"].items():
        with suppress(KeyError, TypeError):
            if GRAPH_ORDER not in stored["methods"][name]:
                method.pop(GRAPH_ORDER, None)
    return current
