"""Saves a mismatch, cut down as far as it still fails, with the command that replays it."""

import hashlib
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.backends import plain
from pytest_edgeconform.backends.artifact import Artifact, named
from pytest_edgeconform.checks import distance
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.checks.metrics import METRICS
from pytest_edgeconform.conformance.judge import compare_once
from pytest_edgeconform.diagnosis.attempts import attempt
from pytest_edgeconform.diagnosis.explain import FIRST_NODE
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats.goldens import write_npz
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.formats.onnx import reads
from pytest_edgeconform.formats.reader import read
from pytest_edgeconform.profiles.onnx.dataflow import needed

if TYPE_CHECKING:
    from pytest_edgeconform.checks.compare import Outputs
    from pytest_edgeconform.checks.tolerance import Tolerance
    from pytest_edgeconform.formats.graph import Array

#: The sizes of the pieces that are tried, in nodes that end at the first wrong one.
PIECE_SIZES = (1, 2, 3, 4, 8, 16, 32)


@dataclass(frozen=True)
class Piece:
    """A file of some of a model's ops, with inputs and the right outputs for them."""

    content: bytes
    ops: Sequence[str]
    inputs: Sequence[Array]
    expected: Sequence[Array]


def save(
    artifact: Artifact,
    inputs: Sequence[Array],
    obtained: Outputs,
    expected: Outputs,
    method: str,
    folder: Path,
    causes: Sequence[Finding] = (),
    *,
    tolerances: Sequence[Tolerance] = (),
    quantized: bool = False,
    pieces: Iterable[Piece] = (),
) -> str:
    """Write a folder under ``folder``, and return the command that replays it.

    ``causes`` are what ``explain`` found. Where they name a node, the folder holds the smallest
    piece ending in that node that fails alone; where they do not, the first of ``pieces`` that
    does. Otherwise it holds the whole model, to be replayed under ``tolerances``.
    """
    digest = hashlib.sha256(artifact.sha256.encode() + method.encode())
    for array in (*inputs, *expected.values()):
        digest.update(array.tobytes())
    parts = (artifact.model.path.stem, artifact.backend.name, artifact.settings["precision"])
    home = folder / "-".join((*parts, digest.hexdigest()[:8]))
    try:
        home.mkdir(parents=True, exist_ok=True)
        _write_sample(home, "", inputs, obtained, expected)
        piece = home / f"piece.{artifact.model.format}"
        blamed = {node for cause in causes if cause.rule == FIRST_NODE for node in cause.nodes}
        culprit = next((n for n in artifact.graph(method).nodes if n.id in blamed), None)
        if culprit and artifact.model.format != "pte":
            pieces = _cut(artifact, inputs, method, culprit)
        notes = attempt("cut the model", lambda: _keep_first_failing(artifact, pieces, piece))
        files: list[Path | str]
        if any(note.rule == "cause.piece" for note in notes):
            files = [Path(piece.name), "--golden", Path("piece-golden.npz")]
        else:
            piece.unlink(missing_ok=True)
            files = [*_copy_model(artifact, method, home), "--golden", Path("golden.npz")]
            files += _limits(
                tolerances, "quantized" if quantized else artifact.settings["precision"]
            )
        lines = [line for finding in (*causes, *notes) for line in finding.lines()]
        command = _command(artifact, files, Path())
        title = f"{artifact.subject} on {artifact.runner.adapter}"
        (home / "README.txt").write_text(_README.format(title, "\n".join(lines), command), "utf-8")
    except OSError as error:
        raise EdgeError(f"the reproducer cannot be written to {home}: {error.strerror}") from None
    return _command(artifact, files, home)


_README = """\
{}

{}

Replay it in this folder with:

    {}

golden.npz holds the inputs and the expected outputs, and obtained.npz what the runtime gave.
A piece of the model has its own pair, whose expected outputs come from plain CPU kernels.
"""


def _command(artifact: Artifact, files: Iterable[Path | str], home: Path) -> str:
    backend, settings = artifact.backend, artifact.settings
    words = [str(home / word) if isinstance(word, Path) else word for word in files]
    words += ["--backend", backend.name, "--precision", settings["precision"]]
    for param in backend.run_settings:
        if settings[param.name] != param.default:
            words += ["--set", f"{param.name}={settings[param.name]}"]
    if settings.get("version"):
        words += ["--set", f"version={settings['version']}"]
    if artifact.policy.cpu_kernels and not backend.policy.cpu_kernels:
        words.append("--cpu-kernels")
    words += [word for op in artifact.policy.allowed_cpu_ops for word in ("--allow-cpu-op", op)]
    return shlex.join(["edgeconform", "check", *words])


def _limits(tolerances: Sequence[Tolerance], precision: str) -> list[str]:
    """The command has one limit for each metric, so the tightest is taken."""
    held = [t for t in tolerances if t.metric in METRICS and t.precision in (None, precision)]
    held.sort(key=lambda t: (t.limit or 0) * (1 if t.measure.higher_is_better else -1))
    limits = {t.metric: t.limit for t in held if t.limit is not None}
    words = [word for pair in limits.items() for word in ("--tolerance", "{}={}".format(*pair))]
    return words + ["--quantized"] * bool(words and precision == "quantized")


def _write_sample(
    home: Path, prefix: str, inputs: Sequence[Array], obtained: Outputs, expected: Outputs
) -> None:
    """By position, since a recipe's names for its outputs need not be the file's."""
    write_npz(home / f"{prefix}golden.npz", named(inputs, ()), named([*expected.values()], ()))
    write_npz(home / f"{prefix}obtained.npz", {}, named([*obtained.values()], ()))


def _copy_model(artifact: Artifact, method: str, home: Path) -> list[Path | str]:
    model = artifact.model
    words: list[Path | str] = [Path(model.path.name)]
    shutil.copyfile(model.path, home / model.path.name)
    for file in model.data_files:
        # An ONNX file names its data itself, by a path from its own folder.
        place = file.relative_to(model.path.parent) if model.format == "onnx" else Path(file.name)
        (home / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, home / place)
        words += [] if model.format == "onnx" else ["--data", place]
    return words + (["--method", method] if len(model.methods) > 1 else [])


def _keep_first_failing(artifact: Artifact, pieces: Iterable[Piece], path: Path) -> list[Finding]:
    for piece in pieces:
        path.write_bytes(piece.content)
        if _fails_alone(artifact, path, piece.inputs, named(piece.expected, ())):
            message = f"{path.name} fails alone; its nodes are {', '.join(piece.ops)}"
            return [Finding(Kind.CAUSE, "cause.piece", message)]
    return []


def _cut(
    artifact: Artifact, inputs: Sequence[Array], method: str, culprit: Node
) -> Iterator[Piece]:
    graph = artifact.graph(method)
    candidates = _candidates(graph, culprit)
    values = _values(artifact, inputs, method, candidates[-1])
    results = {tensor: values[tensor] for tensor in culprit.outputs}
    if artifact.model.format == "onnx":
        from pytest_edgeconform.backends.onnx import taps as onnx

        cut = onnx.Cutter(artifact.model, widen=False).cut
    else:
        from pytest_edgeconform.backends.litert import cutter

        cut = cutter.Cutter(artifact.model, graph).cut
    for nodes in candidates:
        made = {tensor for node in nodes for tensor in node.outputs}
        used = (tensor for node in nodes for tensor in reads(node))
        feeds = {t: values[t] for t in used if t not in made and not t.constant}
        ops = [node.op for node in nodes]
        yield Piece(cut(nodes, feeds, results), ops, [*feeds.values()], [*results.values()])


def _candidates(graph: Graph, culprit: Node) -> list[list[Node]]:
    """Growing pieces. Weights keep the nodes that prepare them, and so stay constants."""
    ancestors, varying, active = needed(graph, culprit.outputs), set(graph.inputs), []
    for node in ancestors:
        if not varying.isdisjoint(reads(node)):
            varying.update(node.outputs)
            active.append(node)
    pieces: list[list[Node]] = []
    for size in PIECE_SIZES:
        left_out = set(active[:-size])
        nodes = tuple(node for node in ancestors if node not in left_out)
        piece = needed(Graph("", (), (), nodes), culprit.outputs)
        if piece not in pieces:
            pieces.append(piece)
    return pieces


def _values(
    artifact: Artifact, inputs: Sequence[Array], method: str, nodes: Sequence[Node]
) -> dict[Tensor, Array]:
    """The CPU's values of the nodes' inputs and outputs, in the file's types."""
    wanted = {tensor for node in nodes for tensor in (*reads(node), *node.outputs)}
    values = {}
    for node, given, made in plain.steps(artifact.model, inputs, method):
        for tensor, array in zip((*node.inputs, *node.outputs), (*given, *made), strict=True):
            if tensor and tensor in wanted and array is not None and not tensor.constant:
                with np.errstate(over="ignore"):
                    values[tensor] = (
                        array.astype(np.float16) if tensor.dtype == "float16" else array
                    )
        if node.id == nodes[-1].id and node.op == nodes[-1].op:
            break
    return values


def _fails_alone(whole: Artifact, path: Path, inputs: Sequence[Array], expected: Outputs) -> bool:
    with closing(Artifact(read(path), whole.backend, whole.settings, whole.policy)) as piece:
        result, obtained = compare_once(piece, inputs, expected)
    # An expected value that is itself Inf would fail anywhere, and so shows nothing.
    differs = any(map(distance.error, obtained.values(), expected.values(), strict=False))
    if failed := differs and any(finding.kind is Kind.MISMATCH for finding in result.findings):
        _write_sample(path.parent, "piece-", inputs, obtained, expected)
    return failed
