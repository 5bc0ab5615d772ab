"""Turns the arguments of ``edgeconform check`` into entries."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_edgeconform import backends, versions
from pytest_edgeconform.conformance.evidence import level_named
from pytest_edgeconform.conformance.policy import FIELDS
from pytest_edgeconform.errors import Unavailable, UsageError, install_hint
from pytest_edgeconform.formats import reader
from pytest_edgeconform.gate import FILE_NAME, is_gate_file
from pytest_edgeconform.gate.entry import Entry, golden_names, policy_of, settings_for
from pytest_edgeconform.params import pairs

if TYPE_CHECKING:
    from pytest_edgeconform.checks.tolerance import Tolerance
    from pytest_edgeconform.sources.original import Original

_NEED_A_GOLDEN = ("tolerance", "nonfinite", "uncompared", "quantized", "repeat")
_FOR_MODELS = ("golden", "against", "method", "data", *_NEED_A_GOLDEN, *FIELDS)


def entries_for(args: Namespace) -> list[Entry]:
    settings = pairs(args.set, "--set") | ({"precision": args.precision} if args.precision else {})
    if args.audit and args.static:
        raise UsageError("--static runs nothing, so there would be no audit")
    gates = [path for path in args.files if path.suffix.lower() == ".toml"]
    if args.files and not gates:
        return _of_models(args, settings)
    if len(gates) < len(args.files):
        raise UsageError("give model files or gate files, not both")
    return _of_gates(gates or _find_gates(), args, settings)


def _find_gates() -> list[Path]:
    from pytest_edgeconform.gate.paths import walk

    if found := [path for path in walk(Path()) if is_gate_file(path.name)]:
        return found
    raise UsageError(
        f"there is no {FILE_NAME} under this folder; name a model file, "
        "or write one with: edgeconform init FILE..."
    )


def _of_gates(gates: list[Path], args: Namespace, settings: dict[str, str]) -> list[Entry]:
    from pytest_edgeconform.gate.file import Overrides, load

    if stray := [name for name in _FOR_MODELS if vars(args).get(name) is not None]:
        raise UsageError(f"with a gate file, set {stray[0]} there and not on the command line")
    require = level_named(args.require) if args.require else None
    overrides = Overrides(args.backend, settings, require, args.static, args.audit)
    entries = [entry for gate in gates for entry in load(gate, overrides)]
    if not entries:
        raise UsageError(f"no gate file has an artifact for {' or '.join(args.backend)}")
    settings_for([entry.backend for entry in entries], settings)
    if args.audit and not any(entry.goldens for entry in entries):
        raise UsageError("--audit needs a golden, and no gate file has one")
    return entries


def _of_models(args: Namespace, settings: dict[str, str]) -> list[Entry]:
    if not args.backend:
        format = reader.sniff(args.files[0])
        fitting = [name for name in backends.names() if backends.get(name).format == format]
        raise UsageError(f"name a backend for {args.files[0]}: --backend {' | '.join(fitting)}")
    if args.update:
        raise UsageError("--update writes the manifests that a gate file names; give a gate file")
    if args.static and (args.golden or args.against):
        what = "golden" if args.golden else "model"
        raise UsageError(f"--static runs nothing, so the {what} would never be compared")
    for name in (*_NEED_A_GOLDEN, "audit"):
        if vars(args)[name] and not args.golden and not args.against:
            raise UsageError(f"--{name} needs a --golden, or a model to check --against")
    goldens = golden_names(args.golden or [])
    chosen = list(dict.fromkeys(map(backends.get, args.backend)))
    shares = settings_for(chosen, settings)
    original = _original(args.against) if args.against is not None else None
    return [
        Entry(
            path=path,
            name=str(path) if len(args.files) > 1 else path.name,
            backend=backend,
            policy=policy_of(backend, vars(args)),
            settings=share,
            data=tuple(args.data or ()),
            method=args.method,
            goldens=goldens,
            original=original,
            uncompared=args.uncompared or (),
            tolerances=tolerances(args.tolerance or (), "--tolerance"),
            nonfinite=args.nonfinite or (),
            quantized=bool(args.quantized),
            repeat=args.repeat is not False,
            audit=args.audit,
            static=args.static,
            require=level_named(args.require) if args.require else None,
        )
        for path in dict.fromkeys(args.files)
        for backend in chosen
        for share in versions.each(shares[backend.name])
    ]


def _original(source: str) -> Original:
    try:
        from pytest_edgeconform.sources import models
    except ModuleNotFoundError as error:
        hint = install_hint("recipes")
        raise Unavailable(f"--against needs {error.name}; install it with: {hint}") from None
    # What the user's code prints must not end up in the JSON.
    with redirect_stdout(sys.stderr):
        return models.load(source)


def tolerances(given: Sequence[str], option: str) -> list[Tolerance]:
    """The tolerance for each ``METRIC=LIMIT`` that was given with ``option``."""
    return [_tolerance(metric, limit, option) for metric, limit in pairs(given, option).items()]


def _tolerance(metric: str, limit: str, option: str) -> Tolerance:
    from pytest_edgeconform.checks.tolerance import Tolerance

    try:
        return Tolerance(metric, float(limit), "given on the command line")
    except ValueError:
        raise UsageError(f"{option} {metric}={limit}: the limit is not a number") from None
