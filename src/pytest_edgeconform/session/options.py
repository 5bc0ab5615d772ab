"""The plugin's options. Each is also an ini key, and the command line wins."""

from typing import Any

import pytest

#: Name, kind (``list``, ``text`` or ``flag``), placeholder and help.
OPTIONS = (
    ("backend", "list", "NAME", "check on this backend, or on all of a recipe's (the default)"),
    ("suite", "list", "NAME", "run a reference suite that ships with the plugin"),
    ("param", "list", "KEY=VALUE", "set a parameter of a recipe"),
    ("setting", "list", "KEY=VALUE", "set a setting of a backend, such as precision=fp32"),
    ("snapshot", "list", "REPO=DIR", "read a pinned repo from a local folder"),
    ("standin", "flag", "", "use stand-in weights in recipes that have them"),
    ("require", "text", "LEVEL", "fail numbers checked below static, reference, runtime or device"),
    ("out", "text", "DIR", "release the files to DIR/<suite>/<backend> if every check passes"),
    ("export-only", "flag", "", "with --edge-out: write the files unchecked, and marked so"),
    ("replace-validated", "flag", "", "let --edge-export-only replace a validated release"),
    ("cache", "text", "DIR", "keep lowered files here"),
    ("cache-limit", "text", "GB", "prune the cache to this size after a run (default 10)"),
    ("timeout", "text", "SECONDS", "stop a lowering or a reference after this long (default 3600)"),
    ("reproducible", "flag", "", "check that a second export gives the same bytes"),
    ("record-goldens", "flag", "", "store upstream's outputs as the declared goldens"),
    ("ablate", "flag", "", "lower without each rewrite in turn, and report what breaks"),
    ("audit", "flag", "", "check on each sample that every value stays in fp16's range"),
    ("no-search", "flag", "", "do not look for the rewrites that would mend a failing suite"),
    ("reproducer", "text", "DIR", "save a case that replays each numeric failure"),
    ("report", "text", "FILE.html", "write a self-contained HTML report"),
    ("markdown", "text", "FILE.md", "append a Markdown summary, as to $GITHUB_STEP_SUMMARY"),
)
_ACTIONS = {"list": "append", "text": "store", "flag": "store_true"}


def dest(name: str) -> str:
    return f"edge_{name.replace('-', '_')}"


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("edgeconform", "conformance of exported models")
    for name, kind, placeholder, text in OPTIONS:
        extra: dict[str, Any] = {"metavar": placeholder} if placeholder else {}
        group.addoption(
            f"--edge-{name}", action=_ACTIONS[kind], dest=dest(name), help=text, **extra
        )
        if kind == "flag":
            parser.addini(dest(name), text, "bool", default=False)
        elif kind == "list":
            parser.addini(dest(name), text, "linelist")
        else:
            parser.addini(dest(name), text)


def add_backend_alias(parser: pytest.Parser) -> None:
    """Make ``--backend`` mean ``--edge-backend``. Call it from a root ``pytest_addoption``."""
    parser.getgroup("edgeconform").addoption(
        "--backend", action="append", dest=dest("backend"), metavar="NAME", help="--edge-backend"
    )


def chosen(config: pytest.Config) -> dict[str, tuple[Any, str]]:
    """Each option that is set, with its value and where it was set."""
    found = {}
    for name, *_ in OPTIONS:
        if name in ("out", "require") and config.getoption(dest(name)) == "":
            raise pytest.UsageError(f"--edge-{name} is empty; give it a value, or leave it out")
        if value := config.getoption(dest(name)):
            found[name] = value, "command line"
        elif value := config.getini(dest(name)):
            found[name] = value, config.inipath.name if config.inipath else "ini"
    return found
