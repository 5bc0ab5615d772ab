import numpy as np
import pytest
from PIL import Image, features

from pytest_edgeconform import photo_folder
from pytest_edgeconform.errors import EdgeError


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "pets").mkdir()
    Image.new("RGB", (6, 4), "red").save(tmp_path / "pets" / "cat.PNG")
    return tmp_path


def test_an_index_saved_on_windows(folder):
    index = "\ufeff['pets\\cat.PNG'.prompts.nose]\r\npositive = [[1, 2]]\r\n"
    (folder / "photos.toml").write_bytes(index.encode())
    assert photo_folder(folder)["pets/cat"].prompts == {"nose": {"positive": [[1, 2]]}}


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("['pets/cat.PNG']\nsha256 = '00'", "is not the pinned file"),
        ("['pets/cut.PNG']", "did you mean 'pets/cat.PNG'"),
        ("['pets/cat.PNG']\nsha = '00'", "unknown field `sha`"),
    ],
)
def test_a_wrong_index(folder, index, message):
    (folder / "photos.toml").write_text(index)
    with pytest.raises(EdgeError, match=message):
        photo_folder(folder)


def test_a_phone_photo_is_read_upright(folder):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (6, 4)).save(folder / "phone.jpg", exif=exif)
    assert photo_folder(folder)["phone"].image().size == (4, 6)


def test_sixteen_bits_give_the_same_pixels_as_eight(folder):
    grey = np.arange(0, 240, 10).reshape(4, 6)
    Image.fromarray(grey.astype(np.uint8)).save(folder / "eight.png")
    Image.fromarray((grey * 257).astype(np.uint16)).save(folder / "sixteen.png")
    found = photo_folder(folder)
    np.testing.assert_array_equal(found["sixteen"].pixels(4), found["eight"].pixels(4))


@pytest.mark.parametrize("suffix", ["tif", "TIFF", "gif", "ppm", "jfif", "avif"])
def test_every_format_that_pillow_reads(folder, suffix):
    if suffix == "avif" and "avif" not in features.get_supported_modules():
        pytest.skip("this Pillow has no AVIF")
    Image.new("RGB", (6, 4), "blue").save(folder / f"dog.{suffix}")
    (folder / "licence.pdf").write_text("no photo")
    found = photo_folder(folder)
    assert list(found) == ["dog", "pets/cat"]
    np.testing.assert_allclose(found["dog"].image().getpixel((0, 0)), (0, 0, 255), atol=4)


def test_a_photo_that_pillow_cannot_read_needs_a_copy(folder):
    (folder / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(EdgeError, match=r"cannot read the photo .*IMG_1\.HEIC"):
        photo_folder(folder)
    Image.new("RGB", (6, 4)).save(folder / "IMG_1.jpg")
    assert list(photo_folder(folder)) == ["IMG_1", "pets/cat"]


def test_deep_tiffs_are_not_clipped(folder):
    Image.fromarray(np.full((4, 6), 100 * 257, ">u2")).save(folder / "big_endian.tif")
    Image.fromarray(np.full((4, 6), 0.5, np.float32)).save(folder / "float.tif")
    found = photo_folder(folder)
    assert found["big_endian"].image().getpixel((0, 0)) == (100, 100, 100)
    with pytest.raises(EdgeError, match="save it with 8 or 16 bits"):
        found["float"].image()


def test_folders_behind_links_are_read_once(folder):
    (album := folder / "album").mkdir()
    (album / "linked").symlink_to(folder / "pets")
    (album / "loop").symlink_to(album)
    assert list(photo_folder(album)) == ["linked/cat"]
    assert list(photo_folder(folder)) == ["pets/cat"]
