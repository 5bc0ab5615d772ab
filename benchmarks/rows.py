"""What is timed against what, and the target of each row."""

import shutil
import sys
import venv
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.measure import Command, Cost

ROOT = Path(__file__).resolve().parents[1]
EDGECONFORM, PYTEST = (Path(sys.executable).with_name(name) for name in ("edgeconform", "pytest"))
PEERS = ("polygraphy==0.53.6", "edge-compat==0.1.0", "onnx", "onnxruntime")

#: Two runs of the same work differ by about this much.
_NOISE = 1.1


@dataclass(frozen=True)
class Bench:
    """The folder in which inputs and peers are kept between runs, and the user's own files."""

    work: Path
    baseline: Path | None
    encoder: Path | None

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        folder = self.work / name
        if not (folder / ".whole").exists():
            print(f"preparing {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder)
            (folder / ".whole").touch()
        return folder

    def models(self, name: str) -> Path:
        words = [sys.executable, "-m", "benchmarks.models"]
        return self.made(name, lambda folder: Command([*words, folder, name], ROOT).run())

    def peer(self, program: str) -> Path:
        def install(folder: Path) -> None:
            venv.create(folder, with_pip=True)
            pip = [folder / "bin/pip", "install", "--constraint", "constraints.txt"]
            Command([*pip, *PEERS], ROOT).run()

        return self.made("peers", install) / "bin" / program


@dataclass(frozen=True)
class Row:
    against: str
    #: Ours, then the peer.
    commands: Callable[[Bench], tuple[Command, Command]]
    target: str
    meets: Callable[[Cost, Cost], bool]
    runs: int = 7


def faster(times: float) -> Callable[[Cost, Cost], bool]:
    return lambda ours, peer: peer.wall >= times * ours.wall


def _sam2(bench: Bench, *, cold: bool) -> tuple[Command, Command]:
    if bench.baseline is None:
        raise SystemExit("the sam2 rows need --baseline SCRIPT")
    cache = bench.work / "sam2-cache"
    words = [PYTEST, "suites/sam2", "--backend", "webgpu", f"--edge-cache={cache}"]

    def before() -> None:
        if cold:
            shutil.rmtree(cache, ignore_errors=True)
        elif not cache.exists():
            Command(words, ROOT).run()

    script = [sys.executable, bench.baseline, "--out", bench.work / "sam2-baseline"]
    return Command(words, ROOT, before), Command(script, ROOT)


def _static_pte(bench: Bench) -> tuple[Command, Command]:
    def export(folder: Path) -> None:
        options = ["--backend", "webgpu", f"--edge-out={folder}", "--edge-export-only"]
        Command([PYTEST, "suites/sam2", *options], ROOT).run()

    encoder = bench.encoder or next(bench.made("sam2", export).rglob("*encoder.pte"))
    script = (
        "import sys; from executorch.exir._serialize._program import deserialize_pte_binary; "
        "deserialize_pte_binary(open(sys.argv[1], 'rb').read())"
    )
    return (
        Command([EDGECONFORM, "check", encoder, "--backend", "webgpu", "--static"], ROOT),
        Command([sys.executable, "-c", script, encoder], ROOT),
    )


def _inspect_onnx(bench: Bench, *, file: str) -> tuple[Command, Command]:
    folder = bench.models("vit_onnx")
    return (
        Command([EDGECONFORM, "inspect", file], folder),
        Command([bench.peer("polygraphy"), "inspect", "model", file], folder),
    )


def _golden_onnx(bench: Bench, *, file: str) -> tuple[Command, Command]:
    folder = bench.models("vit_onnx")
    run = [bench.peer("polygraphy"), "run", folder / file, "--onnxrt"]
    save = [*run, "--save-inputs", "inputs.json", "--save-outputs", "outputs.json"]
    saved = bench.made(f"saved-{file}", lambda place: Command(save, place).run())
    return (
        Command([EDGECONFORM, "check", file, "--backend=onnx", "--golden=golden.npz"], folder),
        Command([*run, "--load-inputs", "inputs.json", "--load-outputs", "outputs.json"], saved),
    )


def _static_tflite(bench: Bench) -> tuple[Command, Command]:
    folder = bench.models("vit_tflite")
    # The stock export has ops that the accelerator refuses, and finding them is the work.
    check = [EDGECONFORM, "check", "vit.tflite", "--backend", "litert-gpu", "--static"]
    return (
        Command(check, folder, statuses=(0, 1)),
        Command([bench.peer("edge-lint"), "vit.tflite", "--matrix", "matrix.json"], folder),
    )


def _large(bench: Bench, *, format: str, backend: str) -> tuple[Command, Command]:
    folder = bench.models(f"large_{format}")
    check = [EDGECONFORM, "check", "--backend", backend, "--static"]
    return Command([*check, f"1gb.{format}"], folder), Command([*check, f"100mb.{format}"], folder)


def _gates(bench: Bench) -> tuple[Command, Command]:
    def write(count: int, folder: Path) -> None:
        models = sorted((ROOT / "examples/downstream/models").iterdir())
        names = [f"{n}{models[n % len(models)].suffix}" for n in range(count)]
        for n, name in enumerate(names):
            shutil.copyfile(models[n % len(models)], folder / name)
        Command([EDGECONFORM, "init", "--static", "--hashes", *names], folder).run()
        (folder / "pytest.ini").touch()

    many, few = (bench.made(f"gate-{count}", partial(write, count)) for count in (200, 20))
    return Command([PYTEST], many), Command([PYTEST], few)


def _start_up(bench: Bench) -> tuple[Command, Command]:
    def write(folder: Path) -> None:
        (folder / "test_nothing.py").write_text("def test_nothing():\n    pass\n")
        (folder / "pytest.ini").touch()

    folder = bench.made("unused", write)
    return Command([PYTEST], folder), Command([PYTEST, "-p", "no:edgeconform"], folder)


def _sam2_row(times: int, *, cold: bool) -> Row:
    return Row(
        "the baseline script",
        partial(_sam2, cold=cold),
        f"{times} times as fast, no more memory",
        lambda ours, peer: faster(times)(ours, peer) and ours.megabytes <= peer.megabytes,
        runs=1,
    )


def _twice(against: str, commands: Callable[[Bench], tuple[Command, Command]]) -> Row:
    return Row(against, commands, "2 times as fast", faster(2))


def _large_row(format: str, backend: str) -> Row:
    return Row(
        "100 MB with the same graph",
        partial(_large, format=format, backend=backend),
        "the same time and memory",
        lambda big, small: (
            big.wall <= _NOISE * small.wall and big.megabytes <= _NOISE * small.megabytes
        ),
        runs=15,
    )


ROWS = {
    "sam2-cold": _sam2_row(3, cold=True),
    "sam2-warm": _sam2_row(6, cold=False),
    "static-pte": Row(
        "deserialize_pte_binary",
        _static_pte,
        "20 times as fast, under 100 MB",
        lambda ours, peer: faster(20)(ours, peer) and ours.megabytes < 100,
        runs=3,
    ),
    "inspect-onnx": _twice("polygraphy inspect", partial(_inspect_onnx, file="vit.onnx")),
    "inspect-onnx-inline": _twice("polygraphy inspect", partial(_inspect_onnx, file="inline.onnx")),
    "golden-onnx": _twice("polygraphy run", partial(_golden_onnx, file="vit.onnx")),
    "golden-onnx-inline": _twice("polygraphy run", partial(_golden_onnx, file="inline.onnx")),
    "static-tflite": _twice("edge-lint", _static_tflite),
    "gate-200": Row("20 models", _gates, "at most linear", faster(1 / 10), runs=3),
    "1gb-pte": _large_row("pte", "webgpu"),
    "1gb-tflite": _large_row("tflite", "litert-gpu"),
    "start-up": Row(
        "the plugin disabled",
        _start_up,
        "under 30 ms more",
        lambda ours, peer: ours.wall - peer.wall < 0.030,
        runs=21,
    ),
}
