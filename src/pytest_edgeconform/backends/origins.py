"""Where in the PyTorch model a node of an exported graph came from."""

import os
import re
from pathlib import Path

import torch

from pytest_edgeconform.formats.graph import Origin

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_PACKAGE = Path(__file__).parents[1]
_PLUMBING = (Path(torch.__file__).parent, _PACKAGE / "recipes", _PACKAGE / "rewrites")
_NOT_THE_MODEL = ("<", *(f"{folder}{os.sep}" for folder in _PLUMBING))


def origin_of(node: torch.fx.Node) -> Origin:
    """The innermost module, and the innermost line that is the model's own."""
    modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    lines = [f"{Path(file).name}:{n}" for file, n in frames if not file.startswith(_NOT_THE_MODEL)]
    return Origin(modules[-1] if modules else "", lines[-1] if lines else "")
