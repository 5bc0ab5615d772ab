"""The folder in which downloads and lowered files are kept between runs."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("EDGECONFORM_CACHE"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("edgeconform", appauthor=False)
