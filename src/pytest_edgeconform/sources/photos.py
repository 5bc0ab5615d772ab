"""Sample photos: the four that ship with the package, or a user's folder."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from PIL import Image, ImageOps

from pytest_edgeconform.errors import UsageError, unknown
from pytest_edgeconform.formats.folders import walk
from pytest_edgeconform.sources.hashing import verify

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
INDEX = "photos.toml"

#: Formats that Pillow recognises, but which are no photos or need a decoder from elsewhere.
_NOT_PHOTOS = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
#: Photos that Pillow reads only with a plugin, or in some of its builds.
_NEED_A_PLUGIN = {".avif", ".heic", ".heif", ".hif", ".jxl", ".exr", ".hdr"} | {
    f".{raw}" for raw in ("arw", "cr2", "cr3", "dng", "nef", "orf", "pef", "raf", "rw2", "srw")
}


@dataclass(frozen=True)
class Photo:
    """An image file, or a part of one. It is decoded when it is used."""

    path: Path
    #: Named prompts from the folder's index, for the suite to interpret.
    prompts: Mapping[str, Any] = field(default_factory=dict)
    #: Left, top, right and bottom, as shares of the width and height.
    crop: tuple[float, float, float, float] | None = None

    def image(self) -> Image.Image:
        """RGB, and upright as a viewer shows it."""
        try:
            with Image.open(self.path) as stored:
                image = ImageOps.exif_transpose(stored)
        except (OSError, Image.DecompressionBombError) as error:
            raise UsageError(f"cannot read the photo {self.path}: {error}") from error
        if image.mode.startswith(("I", "F")):  # Pillow would clip it at 255.
            values = np.asarray(image)
            if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
                raise UsageError(
                    f"the photo {self.path} holds {values.dtype} values, whose white is not "
                    "known; save it with 8 or 16 bits"
                )
            image = Image.fromarray((values >> 8).astype(np.uint8))
        image = image.convert("RGB")
        if self.crop:
            left, top, right, bottom = np.multiply(self.crop, image.size * 2).tolist()
            return image.crop((left, top, right, bottom))
        return image

    def pixels(self, size: int | tuple[int, int], *, normalise: bool = True) -> Array:
        """``float32[1,3,H,W]``, resized bilinearly: ImageNet-normalised, or else 0 to 255."""
        height, width = (size, size) if isinstance(size, int) else size
        resized = self.image().resize((width, height), Image.Resampling.BILINEAR)
        rgb = np.asarray(resized, np.float32)
        if normalise:
            rgb = (rgb / 255 - np.array(IMAGENET_MEAN, "f4")) / np.array(IMAGENET_STD, "f4")
        return np.ascontiguousarray(rgb.transpose(2, 0, 1)[None])

    def crops(self) -> list[Photo]:
        """The whole photo, and its corners and centre at three fifths of each side."""
        corners = ((0.0, 0.0), (0.4, 0.0), (0.0, 0.4), (0.4, 0.4), (0.2, 0.2))
        return [self, *(replace(self, crop=(x, y, x + 0.6, y + 0.6)) for x, y in corners)]


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    sha256: str | None = None
    prompts: dict[str, Any] = {}


def photo_folder(folder: str | Path, limit: int | None = None) -> dict[str, Photo]:
    """The photos in a folder and below it, by path without suffix, in sorted order.

    A photo is a file in any format that Pillow reads. Links to folders are followed.
    An optional ``photos.toml`` has a table for each file, with its ``sha256`` and ``prompts``.
    """
    folder = Path(folder).expanduser()
    paths = {path.relative_to(folder).as_posix(): path for path in _image_files(folder)}
    if not paths:
        raise UsageError(f"{folder} is not a folder with photos, such as .png or .jpg files")
    entries = {name.replace("\\", "/"): entry for name, entry in _index(folder / INDEX).items()}
    for name, entry in entries.items():
        if name not in paths:
            raise unknown(f"photo in {folder / INDEX}:", name, paths)
        verify(paths[name], entry.sha256, f"the photo {name}")
    photos: dict[str, Photo] = {}
    for name, path in list(paths.items())[:limit]:
        stem = name.removesuffix(path.suffix)
        photos[name if stem in photos else stem] = Photo(path, entries.get(name, _Entry()).prompts)
    return photos


def _image_files(folder: Path) -> list[Path]:
    """Raises for a photo that Pillow cannot read, unless a copy that it can read is beside it."""
    files = sorted(p for p in walk(folder) if not p.name.startswith(".") and not p.is_dir())
    formats = Image.registered_extensions()
    # A JPEG with several pictures in it has a format of its own, which the JPEG reader opens.
    readable = (Image.OPEN.keys() | {"MPO"}) - _NOT_PHOTOS
    images = [path for path in files if formats.get(path.suffix.lower()) in readable]
    stems = {path.with_suffix("") for path in images}
    for path in files:
        if path.suffix.lower() in _NEED_A_PLUGIN and path.with_suffix("") not in stems:
            raise UsageError(
                f"Pillow cannot read the photo {path}; save a copy beside it as "
                f"{path.stem}.png, or register a Pillow plugin for {path.suffix} files"
            )
    return images


def _index(path: Path) -> dict[str, _Entry]:
    if not path.exists():
        return {}
    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), dict[str, _Entry])
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f'{path}: {error}; each table is named like ["cat.jpg"]') from error


def photos(*names: str) -> dict[str, Photo]:
    """Photos that ship with the package: by default ``coffee`` and ``chelsea``, which are lossless
    and not square. The others are ``astronaut`` and ``rocket``."""
    shipped = photo_folder(Path(__file__).parent / "data")
    for name in names:
        if name not in shipped:
            raise unknown("photo", name, shipped)
    return {name: shipped[name] for name in names or ("coffee", "chelsea")}
