"""Writes ``formats/tflite_schema.json`` from LiteRT's own schema module.

That module imports numpy and loads LiteRT's native library, which together take longer than a
whole static check. Run ``python -m tools.tflite_schema`` after upgrading ai-edge-litert.
"""

import inspect
import json
import re
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from pytest_edgeconform.formats.tflite import SCHEMA_FILE

_CODES = {"Bool": "?", "Int8": "b", "Uint8": "B", "Int16": "h", "Uint16": "H", "Int32": "i"}
_CODES |= {"Uint32": "I", "Int64": "q", "Uint64": "Q", "Float32": "f", "Float64": "d"}
_ENUMS = {"fused_activation_function": "ActivationFunctionType", "padding": "Padding"}
_ENUMS |= {"mode": "MirrorPadMode"}


def _names(enum: str) -> list[str]:
    values = {v: k for k, v in vars(getattr(schema, enum)).items() if not k.startswith("__")}
    return [values[index] for index in range(len(values))]


def _fields(table: str) -> list[list[Any]]:
    """Each field's name, slot, ``struct`` code (``*`` marks a list), default and value names."""
    fields = []
    for name, default in vars(getattr(schema, f"{table}T")()).items():
        source = inspect.getsource(getattr(getattr(schema, table), name[0].upper() + name[1:]))
        slot = (int(re.findall(r"Offset\((\d+)\)", source)[0]) - 4) // 2
        kinds = re.findall(r"Get\(flatbuffers.number_types.(\w+)Flags", source)
        code = "*" * (".Vector(" in source) + _CODES[kinds[0]] if kinds else "s"
        snake = re.sub("[A-Z]", r"_\g<0>", name).lower()
        values = _names(_ENUMS[snake]) if snake in _ENUMS and code == "b" else []
        fields.append([snake, slot, code, default, values])
    return fields


def extract() -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {name: _names(name) for name in ("BuiltinOperator", "TensorType")}
    for union in ("BuiltinOptions", "BuiltinOptions2"):
        found[union] = [[], *map(_fields, _names(union)[1:])]
    return found


if __name__ == "__main__":
    parts = (
        f'"{name}": [\n' + ",\n".join(map(json.dumps, items)) + "\n]"
        for name, items in extract().items()
    )
    SCHEMA_FILE.write_text("{\n" + ",\n".join(parts) + "\n}\n")
