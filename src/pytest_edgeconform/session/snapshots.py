"""Holds a manifest against its stored copy, through syrupy."""

import difflib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from syrupy.assertion import SnapshotAssertion
from syrupy.data import SnapshotCollection, SnapshotCollections
from syrupy.extensions.json import JSONSnapshotExtension

from pytest_edgeconform.checks.findings import Finding, Kind, Result
from pytest_edgeconform.formats.writing import write_file
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.releases import toolchain
from pytest_edgeconform.releases.manifest import manifest


def recorded_manifest(build: Build) -> str:
    """The text that ``--snapshot-update`` stores for the build."""
    return str(JSONSnapshotExtension().serialize(_with_toolchain(build)))


def _with_toolchain(build: Build) -> dict[str, Any]:
    return manifest(build) | {toolchain.KEY: toolchain.recorded_with(build)}


def hold_manifest(result: Result, snapshot: SnapshotAssertion, build: Build, path: Path) -> None:
    """Add to ``result`` how the build differs from the manifest at ``path``."""
    ours = _with_toolchain(build)
    if not snapshot.update_snapshots:
        # A stored manifest that is missing or damaged shows in the comparison.
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            ours, note = toolchain.comparable(ours, json.loads(path.read_bytes()))
            result.notes += filter(None, [note])
    result.findings += _findings(snapshot, ours, path)


def _findings(snapshot: SnapshotAssertion, built: Mapping[str, Any], path: Path) -> list[Finding]:
    class OneFile(JSONSnapshotExtension):
        """It owns ``path`` and discovers nothing, so an update cannot delete another manifest."""

        @classmethod
        def get_location(cls, **_: Any) -> str:
            return str(path)

        @classmethod
        def matches_test_location(cls, **_: Any) -> bool:
            return True

        def matches(self, *, serialized_data: Any, snapshot_data: Any) -> bool:
            return bool(serialized_data.strip() == snapshot_data.removeprefix("\ufeff").strip())

        @classmethod
        def write_snapshot_collection(
            cls, *, snapshot_collection: SnapshotCollection, **_: Any
        ) -> None:
            # syrupy's own write would replace a link, and leave a file that only its owner reads.
            write_file(path, str(next(iter(snapshot_collection)).data))

        def discover_snapshots(self, **_: Any) -> SnapshotCollections:
            return SnapshotCollections()

    assertion = snapshot.use_extension(OneFile)
    if assertion == built:
        return []
    if not path.exists():
        remedy = "record it with --snapshot-update, and commit it"
        return [Finding(Kind.UNVERIFIED, "manifest.missing", f"{path} is missing", remedy)]
    stored, ours = path.read_text("utf-8-sig"), str(OneFile().serialize(built))
    changes = list(difflib.unified_diff(stored.splitlines(), ours.splitlines(), lineterm=""))
    message = "\n".join([f"the manifest differs from {path}", *changes[2:]])
    remedy = "if the change is meant, record it with --snapshot-update"
    return [Finding(Kind.MISMATCH, "manifest.changed", message, remedy)]
