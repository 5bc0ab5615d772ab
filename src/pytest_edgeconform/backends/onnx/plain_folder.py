"""Lays a model and its external data out as ordinary files, as an app ships them."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_edgeconform.formats.onnx import read


@contextmanager
def without_links(model: Path) -> Iterator[Path]:
    """The model in a temporary folder, with the data files that the reader accepts as its own.

    ONNX Runtime refuses data that a symbolic link leads away from the model, and a Hugging Face
    cache keeps each large file in a different folder.
    """
    with TemporaryDirectory(prefix="edgeconform-") as folder:
        for file in {model, *read(model).data_files}:
            place = Path(folder, file.relative_to(model.parent))
            place.parent.mkdir(parents=True, exist_ok=True)
            try:
                place.hardlink_to(file.resolve())
            except OSError:
                shutil.copyfile(file, place)
        yield Path(folder, model.name)
