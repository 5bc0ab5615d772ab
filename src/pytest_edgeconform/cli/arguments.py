"""The command's options."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

_STATUS = "exit status: 0 every check passed, 1 a fault was found, 2 could not be checked"


def parser() -> ArgumentParser:
    root = ArgumentParser(
        prog="edgeconform",
        description="Check exported .pte, .tflite and .onnx files against their runtimes.",
    )
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog)

    _port(command("port", "take a PyTorch model to a file that conforms on a backend", _STATUS))
    inspect = command("inspect", "show a file's I/O, delegates and ops")
    inspect.add_argument("file", type=Path, metavar="FILE")
    _data(inspect)
    _json(inspect)
    _check(command("check", "check model files on a backend, or run gate files", _STATUS))
    _init(command("init", "write a gate file for model files, and show their faults"))
    diff = command("diff", "show how two files differ", "exit status: 0 same, 1 different, 2 error")
    diff.add_argument("old", type=Path, metavar="A")
    diff.add_argument("new", type=Path, metavar="B")
    _json(diff)
    doctor = command("doctor", "show what can be checked, run and lowered on this machine")
    doctor.add_argument("--backend", action="append", help="only this one, which must run")
    _settings(doctor)
    install = command("install", "download a backend's runtime, and what it needs, to the cache")
    install.add_argument(
        "backends", nargs="+", metavar="BACKEND[==VERSION]", help="such as litert-gpu==2.5.1"
    )
    pin = command("pin", "print the Pin of a model on the Hugging Face hub")
    pin.add_argument("name", metavar="NAME", help="such as timm/resnet18.a1_in1k")
    pin.add_argument("--revision", default="main", help="a branch, tag or commit")
    cache = command("cache", "show or prune the cache of lowered files")
    cache.add_argument("--dir", type=Path, help="the cache, as given to --edge-cache")
    cache.add_argument(
        "--prune",
        nargs="?",
        const="",
        metavar="SIZE",
        help="remove the least recently used files, down to SIZE or the cache's limit; 0 for all",
    )
    return root


def _data(command: ArgumentParser) -> None:
    command.add_argument(
        "--data", type=Path, action="append", default=[], help="a .ptd file with a .pte's weights"
    )


def _json(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")


def _settings(command: ArgumentParser) -> None:
    command.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the backend"
    )


def _port(port: ArgumentParser) -> None:
    add = port.add_argument
    add("source", metavar="SOURCE", help="a hub name or folder, FILE.py:FUNCTION, or a .pt2")
    add("--backend", required=True, help="the runtime that the file is for")
    add("--precision", help="fp16 or fp32 (default: the backend's own)")
    add("--out", required=True, metavar="DIR", help="for the release, the recipe and its snapshots")
    _settings(port)
    add("--input", action="append", help="a .npz; for a hub model also text, a photo or a .wav")
    add("--size", metavar="HxW", help="of a hub model's images")
    add("--length", type=int, metavar="N", help="the tokens that a hub model takes (default: 32)")
    add("--seconds", type=float, metavar="S", help="the sound that a hub model takes (default: 2)")
    add(
        "--budget",
        action="append",
        default=[],
        metavar="METRIC=LIMIT",
        help="allow lossy rewrites, within this of upstream",
    )
    add("--name", help="of the recipe and its files (default: the model's)")
    add("--force", action="store_true", help="replace files in DIR that were edited")


def _check(check: ArgumentParser) -> None:
    add = check.add_argument
    add(
        "files",
        type=Path,
        nargs="*",
        metavar="FILE",
        help="model files or gate files (default: every gate file under this folder)",
    )
    add("--backend", action="append", default=[], help="needed for a model file; repeatable")
    add("--precision", help="fp16 or fp32 (default: the backend's own)")
    add("--static", action="store_true", help="read the file and run nothing")
    add("--require", metavar="LEVEL", help="static, reference, runtime or device")
    _settings(check)
    add("--audit", action="store_true", help="audit the fp16 range on each golden's inputs")
    add("--reproducer", type=Path, metavar="DIR", help="save what replays each mismatch")
    add("--report", type=Path, metavar="FILE.html", help="write a report")
    add("--markdown", type=Path, metavar="FILE.md", help="append a summary in Markdown")
    add("--update", action="store_true", help="write the manifests that gate files name")
    _json(check)

    add = check.add_argument_group("for model files; a gate file has keys for these").add_argument
    add("--golden", type=Path, action="append", help="inputs with their outputs; repeatable")
    add(
        "--against",
        metavar="SOURCE",
        help="the model that it must match: FILE.py:FUNCTION, a .pt2, or a hub name or folder",
    )
    add("--method", help="the method or signature to run")
    add("--data", type=Path, action="append", help="a .ptd file with a .pte's weights")
    add("--tolerance", action="append", metavar="METRIC=LIMIT", help="such as cosine=0.999")
    add("--nonfinite", action="append", metavar="OUTPUT", help="may hold NaN or Inf")
    add("--uncompared", action="append", metavar="OUTPUT", help="a golden may leave it out")
    add("--quantized", action="store_const", const=True, help="--tolerance alone sets the limits")
    add("--repeat", action=BooleanOptionalAction, help="run inputs A, B, A (the default)")
    add("--ban", action="append", dest="banned_ops", metavar="OP", help="fail on this op")
    add("--allow-cpu-op", action="append", dest="allowed_cpu_ops", metavar="OP", help="allow it")
    add("--cpu-kernels", action="store_const", const=True, help="allow any op on the CPU")
    add("--max-delegates", type=int, metavar="N", help="in each method of a .pte")
    add("--max-rank", type=int, metavar="N", help="of any tensor")
    add("--max-bytes", metavar="SIZE", help="such as 25MB, data files included")
    add("--max-multiply-adds", metavar="COUNT", help="in one call, such as 1.5G")
    add("--max-peak-bytes", metavar="SIZE", help="of the tensors that are alive at once")
    add("--max-ops", type=int, metavar="N", help="in each method, inside delegates too")
    add("--opset", type=int, metavar="N", help="of an .onnx")


def _init(init: ArgumentParser) -> None:
    add = init.add_argument
    add("files", type=Path, nargs="+", metavar="FILE")
    add("--backend", action="append", default=[], help="for the files of its format; repeatable")
    add("-o", "--output", type=Path, default=Path("edgeconform.toml"), metavar="FILE.toml")
    add("--force", action="store_true", help="replace the gate file if there is one")
    add("--static", action="store_true", help="gate without running anything")
    add("--hashes", action="store_true", help="record each file's sha256")
    add("--known-failures", metavar="REASON", help="record the faults as known, for this reason")
