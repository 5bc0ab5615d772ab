"""Holds a manifest against its stored copy, through syrupy."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from syrupy.assertion import SnapshotAssertion
from syrupy.data import SnapshotCollections
from syrupy.extensions.json import JSONSnapshotExtension

from pytest_edgeconform.checks.findings import Finding, Kind


def manifest_findings(
    snapshot: SnapshotAssertion, manifest: Mapping[str, Any], path: Path
) -> list[Finding]:
    class OneFile(JSONSnapshotExtension):
        """It owns ``path`` and discovers nothing, so an update cannot delete another manifest."""

        @classmethod
        def get_location(cls, **_: Any) -> str:
            return str(path)

        @classmethod
        def matches_test_location(cls, **_: Any) -> bool:
            return True

        def discover_snapshots(self, **_: Any) -> SnapshotCollections:
            return SnapshotCollections()

    assertion = snapshot.use_extension(OneFile)
    if assertion == manifest:
        return []
    if not path.exists():
        remedy = "record it with --snapshot-update, and commit it"
        return [Finding(Kind.UNVERIFIED, "manifest.missing", f"{path} is missing", remedy)]
    message = "\n".join([f"the manifest differs from {path}", *assertion.get_assert_diff()])
    remedy = "if the change is meant, record it with --snapshot-update"
    return [Finding(Kind.MISMATCH, "manifest.changed", message, remedy)]
