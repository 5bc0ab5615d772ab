"""Follows docs/tutorial.md: saves its file, applies its diffs and runs its commands."""

import re
import shlex
from pathlib import Path

from pytest_edgeconform.cli.main import main

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


def patched(source, diff):
    old, new = (
        "".join(f"{line[1:]}\n" for line in diff.splitlines() if line[0] != other) for other in "+-"
    )
    assert source.count(old) == 1, old
    return source.replace(old, new)


def test_the_tutorial(pytester, capsys):
    commands, blocks = 0, r"(?:Save this as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```"
    for name, kind, block in re.findall(blocks, TUTORIAL.read_text(), re.M | re.S):
        if name:
            file = pytester.path / name
        if kind in ("python", "diff"):
            file.write_text(block if kind == "python" else patched(file.read_text(), block))
        elif kind == "console":
            command, *shown = block.splitlines()
            _, program, *arguments = shlex.split(command)
            if program == "pytest":
                result = pytester.runpytest(*arguments)
                status, printed = result.ret, result.stdout.str()
            else:
                status, printed = main(arguments), capsys.readouterr().out
            assert status == (" failed" in block), printed
            parts = (part.strip() for line in shown for part in line.split("..."))
            assert re.search(".*?".join(map(re.escape, filter(None, parts))), printed, re.S), (
                printed
            )
            commands += 1
    assert commands == 5
    assert (pytester.path / "dist/minilm/webgpu/encoder.pte").exists()
