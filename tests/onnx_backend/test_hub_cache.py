from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest

from pytest_edgeconform.backends.onnx.plain_folder import without_links
from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats import reader
from tests.formats.hub_cache import cached, link
from tests.onnx_backend.models import artifact, proto

WEIGHT = np.arange(8, dtype=np.float32)


def model_in(cache, xet=True):
    model = proto("g (float[8] x) => (float[8] y) { y = Add(x, w) }")
    weight = model.graph.initializer.add(name="w", dims=[8], data_type=onnx.TensorProto.FLOAT)
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="data/w.bin")
    return cached(cache, "onnx/m.onnx", model.SerializeToString(), xet=xet)


@pytest.mark.parametrize(("model_xet", "data_xet"), [(True, True), (False, True), (True, False)])
def test_a_model_in_the_cache_is_read_and_run(tmp_path, model_xet, data_xet):
    data = cached(tmp_path, "onnx/data/w.bin", WEIGHT.tobytes(), xet=data_xet)
    with closing(artifact(model_in(tmp_path, model_xet))) as subject:
        assert subject.model.data_files == (data,)
        np.testing.assert_array_equal(subject.run([WEIGHT])[0], 2 * WEIGHT)


@pytest.mark.parametrize(
    "target", ["secret", "hub/token", "hub/models--other--repo/blobs/1f", "other/blobs/1f/1f00"]
)
def test_a_link_out_of_the_download_is_refused(tmp_path, target):
    path, outside = model_in(tmp_path / "hub"), tmp_path / target
    outside.parent.mkdir(parents=True, exist_ok=True)
    outside.write_bytes(WEIGHT.tobytes())
    link(path.parent / "data/w.bin", link(tmp_path / "hub/models--some--toy/blobs/2e", outside))
    with pytest.raises(FormatError, match="leads outside"):
        reader.read(path)


def test_a_model_from_elsewhere_cannot_read_the_cache(tmp_path):
    path = tmp_path / "mine/m.onnx"
    link(path.parent / "data/w.bin", cached(tmp_path / "hub", "w.bin", WEIGHT.tobytes()))
    path.write_bytes(model_in(tmp_path / "hub").read_bytes())
    with pytest.raises(FormatError, match="leads outside"):
        reader.read(path)


def test_files_are_copied_across_file_systems(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("Invalid cross-device link")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    cached(tmp_path, "onnx/data/w.bin", WEIGHT.tobytes())
    with without_links(model_in(tmp_path)) as plain:
        assert (plain.parent / "data/w.bin").read_bytes() == WEIGHT.tobytes()
    assert not plain.parent.exists()
