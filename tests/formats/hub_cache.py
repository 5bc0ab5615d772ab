"""Builds a Hugging Face cache as huggingface_hub lays it out."""

import hashlib
import os


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def cached(cache, name, content, *, xet=True, repo="models--some--toy"):
    """The path of a file in a snapshot. One that came through Xet is in the shared store."""
    digest = hashlib.sha256(content).hexdigest()
    blob = cache / repo / "blobs" / digest
    stored = cache / "blobs" / digest[:2] / digest if xet else blob
    stored.parent.mkdir(parents=True, exist_ok=True)
    stored.write_bytes(content)
    if xet:
        link(blob, stored)
    return link(cache / repo / "snapshots" / ("a" * 40) / name, blob)
