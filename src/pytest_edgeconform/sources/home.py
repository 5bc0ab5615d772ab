"""The folder in which downloads and lowered files are kept between runs."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    chosen = os.environ.get("EDGECONFORM_CACHE")
    return Path(chosen) if chosen else platformdirs.user_cache_path("edgeconform", appauthor=False)
