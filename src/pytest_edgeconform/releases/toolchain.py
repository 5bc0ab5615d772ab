"""Lets a manifest that one toolchain recorded be held against what another builds.

Which ops a converter writes, and where it places them, changes with its version. The graph that it
is given does not, so a stored manifest keeps a digest of that, to show a change of the model.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

from torch.export import ExportedProgram
from torch.fx import GraphModule

from pytest_edgeconform.recipes import cache_key
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.versions import series

KEY = "recorded_with"
#: The keys of a program that are the converter's doing.
_PLACEMENT = ("cpu_ops", "delegates", "opaque_delegates", "ops")
#: Manifests had no such key while this was the only series of torch that could lower.
_FIRST_TORCH = "2.14"
#: Ops that compute nothing, and that ``torch.export`` keeps or drops as its version has it.
_IDLE = ("_assert", "alias", "clone", "contiguous", "detach", "dropout", "lift_fresh", "sym_")


def recorded_with(build: Build) -> dict[str, Any]:
    """The series of each package that lowers, and the digest of each exported program."""
    found = cache_key.versions(build.variant.backend.load_lowerer().TOOLCHAIN)
    del found["pytest-edgeconform"]
    lowered = (name for name in build.variant.programs if name not in build.variant.prebuilt)
    return {
        "toolchain": {name: series(version) for name, version in found.items() if series(version)},
        "exported": {name: _digest(build.modules.exported(name)) for name in lowered},
    }


def _digest(program: ExportedProgram) -> str:
    # The branches of a cond, and a loop's body, are graphs of their own.
    graphs = (one.graph for one in program.graph_module.modules() if isinstance(one, GraphModule))
    names = (getattr(node.target, "_opname", "") for graph in graphs for node in graph.nodes)
    counts = Counter(name for name in names if name and not name.startswith(_IDLE))
    return hashlib.sha256(repr(sorted(counts.items())).encode()).hexdigest()[:12]


def comparable(ours: Mapping[str, Any], stored: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """``ours``, with the stored values wherever only the toolchain may have made them differ.

    The text is a note on what then went uncompared, if anything did.
    """
    now, then = ours[KEY], stored.get(KEY)
    adapted = {key: value for key, value in ours.items() if key != KEY}
    before = then["toolchain"] if then else {"torch": _FIRST_TORCH}
    if all(now["toolchain"].get(name) == version for name, version in before.items()):
        return adapted | ({KEY: then} if then else {}), ""
    if then:
        adapted[KEY] = {**now, "toolchain": before}
    # A file that was built earlier owes nothing to this toolchain, and has no digest.
    lowered = {name: stored["programs"].get(name, {}) for name in now["exported"]}
    adapted["programs"] = {
        name: program | {k: v for k, v in lowered.get(name, {}).items() if k in _PLACEMENT}
        for name, program in ours["programs"].items()
    }
    if adapted["programs"] == ours["programs"]:
        return adapted, ""
    words = ", ".join(f"{name} {version}" for name, version in before.items())
    instead = "; the exported graphs were compared in their place" if then else ""
    return adapted, (
        f"the manifest was recorded with {words}, and this toolchain lowers to other ops{instead}. "
        "To hold the ops as well, record it again with --snapshot-update"
    )
