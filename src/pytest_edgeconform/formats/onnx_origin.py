"""Where an ONNX node came from, by what torch's two exporters write on it."""

import re
from typing import TYPE_CHECKING

from pytest_edgeconform.formats.graph import Origin
from pytest_edgeconform.formats.onnx_proto import text

if TYPE_CHECKING:
    from onnx import NodeProto

#: The dynamo exporter's list of the enclosing modules' paths, and then the node's own name.
SCOPES = "pkg.torch.onnx.name_scopes"
_TRACE = "pkg.torch.onnx.stack_trace"

#: A frame in the dynamo exporter's stack trace, or in the legacy exporter's ``doc_string``.
_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)|^(.*\.py)\((\d+)\): ', re.MULTILINE)
_PLUMBING = re.compile(r"[\\/](torch|pytest_edgeconform(?![\\/]suites))[\\/]")


def origin(node: NodeProto) -> Origin:
    metadata = {entry.key: text(entry.value) for entry in node.metadata_props}
    scopes = re.findall(r"'([^']*)'", metadata.get(SCOPES, ""))
    module = scopes[-2] if len(scopes) > 1 else _module_in(text(node.name))
    if _TRACE in metadata:
        innermost_first = _FRAME.findall(metadata[_TRACE])[::-1]
    else:
        innermost_first = _FRAME.findall(text(node.doc_string))
    for frame in innermost_first:
        file, line = frame[:2] if frame[1] else frame[2:]
        if not _PLUMBING.search(file):
            return Origin(module, file.replace("\\", "/").rpartition("/")[2] + f":{line}")
    return Origin(module or text(node.name))


def _module_in(name: str) -> str:
    """``/blocks/blocks.3/norm1/Add`` is in ``blocks.3.norm1``. Any other name stands as it is."""
    if not name.startswith("/"):
        return name
    parts: list[str] = []
    for part in name.split("/")[1:-1]:
        if parts and part.startswith(f"{parts[-1]}."):
            parts.pop()
        parts.append(part)
    return ".".join(parts)
