"""Gates files that are already exported, as a gate file or the command describes them."""

#: The name of a gate file, and the ending of any other.
FILE_NAME, FILE_SUFFIX = "edgeconform.toml", ".edge.toml"


def is_gate_file(name: str) -> bool:
    return name.lower() == FILE_NAME or name.lower().endswith(FILE_SUFFIX)
