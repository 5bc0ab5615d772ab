"""Which files lie beside a model, once links are followed, and so may be read as its data."""

import re
from collections.abc import Iterator
from pathlib import Path

#: The folder of one repo in a Hugging Face cache, such as ``models--owner--name``.
_REPO = re.compile(r"[a-z]+s--.+")
_SHARD = re.compile(r"[0-9a-f]{2}")


def is_beside(file: Path, model: Path) -> bool:
    """Whether ``file`` leads into the model's folder, or to where the model's download is kept.

    A model that is itself a link has its data beside its target. A Hugging Face cache spreads
    the targets further: a file links to ``REPO/blobs/ETAG``, and one that came through Xet links
    on from there to ``blobs/xx/HASH``, which all repos of that cache share.
    """
    target = file.resolve()
    if any(map(target.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        return True
    stores = {store for step in _steps(model) if (store := _store_of(step))}
    shared = {store.parent.with_name("blobs") for store in stores if _of_one_repo(store)}
    return _store_of(target) in stores | shared


def _steps(path: Path) -> Iterator[Path]:
    """Each place that a link leads through, up to the file at its end."""
    while path.is_symlink():
        path = path.parent / path.readlink()
        yield path.parent.resolve() / path.name


def _store_of(blob: Path) -> Path | None:
    """The ``blobs`` folder of a Hugging Face cache that holds the file, if one does."""
    folder = blob.parent
    if _SHARD.fullmatch(folder.name) and folder.parent.name == "blobs":
        return folder.parent
    return folder if folder.name == "blobs" and _of_one_repo(folder) else None


def _of_one_repo(store: Path) -> bool:
    return bool(_REPO.fullmatch(store.parent.name))
