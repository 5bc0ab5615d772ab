"""``edgeconform diff``: what changed between two model files."""

import filecmp
from argparse import Namespace
from collections.abc import Iterator

from pytest_edgeconform.cli.output import say, say_json
from pytest_edgeconform.formats import reader
from pytest_edgeconform.formats.cost import cost_of, costs_by_method
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.formats.summary import differences, manifest, total_size
from pytest_edgeconform.names import harmless


def run(args: Namespace) -> int:
    """The exit status is that of ``diff``: 1 if anything differs, the weights included."""
    old, new = reader.read(args.old), reader.read(args.new)
    changes = list(differences(manifest(old), manifest(new)))
    changes += _cost_changes(old, new)
    before, after = total_size(old), total_size(new)
    if before != after:
        changes.append(f"size: {before:,} -> {after:,} bytes ({after / before - 1:+.1%})")
    elif not changes and not _same_bytes(old, new):
        changes.append("bytes: they differ, though I/O, delegates, op counts and size do not")
    if args.json:
        say_json({"old": args.old, "new": args.new, "changes": changes})
    else:
        say("\n".join(map(harmless, changes)) or f"{args.old} and {args.new} are identical")
    return 1 if changes else 0


def _cost_changes(old: Model, new: Model) -> Iterator[str]:
    """Files of one method are compared whatever its name, as each format has its own."""
    if len(old.methods) == len(new.methods) == 1:
        yield from (f"cost {change}" for change in cost_of(old).changes(cost_of(new)))
        return
    before, after = costs_by_method(old), costs_by_method(new)
    for name in filter(after.__contains__, before):
        yield from (f"cost {name} {change}" for change in before[name].changes(after[name]))


def _same_bytes(old: Model, new: Model) -> bool:
    pairs = zip((old.path, *old.data_files), (new.path, *new.data_files), strict=False)
    return all(filecmp.cmp(one, other, shallow=False) for one, other in pairs)
