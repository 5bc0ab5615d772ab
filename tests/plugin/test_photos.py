import numpy as np
import pytest
from PIL import Image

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
