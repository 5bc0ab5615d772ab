import json
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats import goldens, limits
from pytest_edgeconform.formats import npz as npz_format
from pytest_edgeconform.formats.graph import Graph, Tensor

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([1, 2])
GRAPH = Graph(
    "main",
    (Tensor("a", "float32", ("N", 3), bounds=(4, 3)), Tensor("b", "int64", (2,))),
    (Tensor("y", "float32", (2, 3)), Tensor("z", "float32", (2, 3))),
    (),
)
WHOLE = {"input_0": A, "input_1": B, "output_0": A + 1, "output_1": A + 2}


def npz(folder, **arrays):
    np.savez(folder / "g.npz", **{key: array for key, array in arrays.items() if array is not None})
    return folder / "g.npz"


def assert_whole(path):
    inputs, outputs = goldens.read(path).bind(GRAPH)
    assert [array.tolist() for array in inputs] == [A.tolist(), B.tolist()]
    assert list(outputs) == ["y", "z"]
    assert [array.tolist() for array in outputs.values()] == [(A + 1).tolist(), (A + 2).tolist()]
    assert all(array.flags.c_contiguous and array.dtype.isnative for array in inputs)


@pytest.mark.parametrize(
    "arrays",
    [
        WHOLE,
        {"output_z": A + 2, "output_y": A + 1, "input_b": B, "input_a": A},
        {"output_z": A + 2, "output_0": A + 1, "input_1": B, "input_a": A},
        WHOLE | {"input_0": np.asfortranarray(A.astype(">f4"))},
    ],
    ids=["positions", "names", "mixed", "big-endian-columns"],
)
def test_npz(tmp_path, arrays):
    assert_whole(npz(tmp_path, **arrays))


def test_outputs_may_be_left_out_unless_all_are_asked_for(tmp_path):
    golden = goldens.read(npz(tmp_path, **WHOLE | {"output_0": None}))
    assert list(golden.bind(GRAPH)[1]) == ["z"]
    with pytest.raises(FormatError, match="1 of the model's 2 outputs, and lacks output_0"):
        golden.outputs_for(["y", "z"])


def test_positions_past_nine_keep_call_order(tmp_path):
    golden = goldens.read(npz(tmp_path, **{f"output_{i}": np.array(i) for i in range(12)}))
    assert [int(a) for a in golden.outputs_for("abcdefghijkl").values()] == list(range(12))


def test_positions_win_over_numeric_names_that_do_not_all_match(tmp_path):
    golden = goldens.read(npz(tmp_path, output_0=A, output_1=B))
    assert golden.outputs_for(["1", "2"])["2"].tolist() == B.tolist()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"output_0": None, "output_1": None}, "has no outputs"),
        ({"input_1": None}, "lacks input_1"),
        ({"output_2": A}, "it has output_2, but the model's outputs are 0: y, 1: z"),
        ({"output_y": A}, "output y by name and by position"),
        ({"arr_0": A}, "each must be named input_"),
        (
            {"input_0": A.astype(np.float64)},
            r"input a is float64\[2,3\], but the model's is float32",
        ),
        ({"input_0": np.zeros((5, 3), np.float32)}, r"up to \[4, 3\]"),
        ({"output_0": A.T}, r"output y is float32\[3,2\]"),
        ({"input_1": np.array([{}, {}])}, "pickled objects, which are never loaded"),
    ],
)
def test_a_golden_that_does_not_fit(tmp_path, change, cause):
    with pytest.raises(FormatError, match=cause):
        goldens.read(npz(tmp_path, **WHOLE | change)).bind(GRAPH)


def test_the_size_limit_holds_before_anything_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(goldens, "MAX_BYTES", 10_000)
    np.savez_compressed(tmp_path / "g.npz", output_0=np.zeros(10_000))
    with pytest.raises(FormatError, match="the limits are 10000 bytes"):
        goldens.read(tmp_path / "g.npz")


def test_a_shape_is_refused_before_anything_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(npz_format, "_unpack", lambda *_: pytest.fail("it was unpacked"))
    golden = goldens.read(npz(tmp_path, **WHOLE | {"output_1": np.zeros(9, np.float32)}))
    with pytest.raises(FormatError, match=r"output z is float32\[9\]"):
        golden.bind(GRAPH)


def test_a_small_file_may_not_unpack_to_any_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BASE", 1 << 20)
    np.savez_compressed(tmp_path / "g.npz", output_0=np.zeros(1 << 20))
    with pytest.raises(FormatError, match=r"unpacks to 8 MiB; the limit .* is 1 MiB"):
        goldens.read(tmp_path / "g.npz").outputs_for(["y"])
    monkeypatch.setenv("EDGECONFORM_MAX_MEMORY", "0.01")
    assert goldens.read(tmp_path / "g.npz").outputs_for(["y"])["y"].size == 1 << 20


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_of_torch_save_is_named_as_such(tmp_path, zipped):
    import torch

    path = tmp_path / "g.npz"
    torch.save({"output_0": torch.ones(2)}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(FormatError, match=r"is a file of torch\.save.*numpy\.savez"):
        goldens.read(path)


@pytest.mark.parametrize(
    ("write", "cause"),
    [(lambda file: pickle.dump(WHOLE, file), "a pickle"), (lambda file: np.save(file, A), "npy")],
)
def test_other_files_of_arrays(tmp_path, write, cause):
    with (tmp_path / "g").open("wb") as file:
        write(file)
    with pytest.raises(FormatError, match=f"{cause}.*savez"):
        goldens.read(tmp_path / "g")


def test_a_header_that_claims_more_than_is_there(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "g.npz", "w") as zipped,
        zipped.open("output_0.npy", "w") as file,
    ):
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**15,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(FormatError, match="truncated or corrupt"):
        goldens.read(tmp_path / "g.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(data=st.data())
def test_a_damaged_npz_is_refused_or_reads_the_same(tmp_path_factory, save, data):
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    save(path, **WHOLE)
    raw = bytearray(path.read_bytes())
    raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(raw[: data.draw(st.none() | st.integers(0, len(raw)))])
    try:
        assert_whole(path)
    except FormatError as error:
        refusal = str(error)
    else:
        return
    assert "damaged.npz" in refusal


def write_test_data(folder, **tensors):
    for file, (array, name) in tensors.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(array, name), folder / f"{file}.pb")
    return folder


def test_onnx_test_data_goes_by_name_if_all_match_and_else_by_position(tmp_path):
    inputs = {"input_0": (A, ""), "input_1": (B, "")}
    assert_whole(write_test_data(tmp_path, **inputs, output_0=(A + 2, "z"), output_1=(A + 1, "y")))


def test_a_corrupt_onnx_tensor_and_the_folder_above_the_data(tmp_path):
    (folder := tmp_path / "test_data_set_0").mkdir()
    (folder / "output_0.pb").write_bytes(b"\xff" * 9)
    with pytest.raises(FormatError, match=r"output_0\.pb is corrupt"):
        goldens.read(folder)
    with pytest.raises(FormatError, match=r"did you mean .*test_data_set_0"):
        goldens.read(tmp_path)


@pytest.mark.parametrize("write", [goldens.write_npz, goldens.write_raw])
def test_writers_round_trip_and_give_the_same_bytes_for_the_same_data(tmp_path, write):
    def written(name, a):
        write(tmp_path / name / "g", {"a": a, "b": B}, {"y": A + 1, "z": A + 2})
        assert_whole(tmp_path / name / "g")
        return [
            path.read_bytes() for path in sorted((tmp_path / name).rglob("*")) if path.is_file()
        ]

    assert written("one", A) == written("two", np.asfortranarray(A.astype(">f4")))


def test_npz_members_carry_no_date(tmp_path):
    goldens.write_npz(tmp_path / "g.npz", {}, {"y": np.array(3.0)})
    with zipfile.ZipFile(tmp_path / "g.npz") as archive:
        assert archive.getinfo("output_y.npy").date_time == (1980, 1, 1, 0, 0, 0)
    assert goldens.read(tmp_path / "g.npz").outputs["y"].shape == ()


@pytest.mark.parametrize(
    ("entry", "version", "cause"),
    [
        ({"shape": [2, 4]}, 1, "has 24 bytes, but index.json makes it float32"),
        ({"dtype": "object"}, 1, "unknown dtype 'object'"),
        ({"file": "../output_0.bin"}, 1, "outside the index's folder"),
        ({"file": "gone.bin"}, 1, "does not exist"),
        ({"shape": [-1, 3]}, 1, "not a golden's index"),
        ({}, 2, "has format_version 2"),
    ],
)
def test_a_bad_raw_index(tmp_path, entry, version, cause):
    goldens.write_raw(tmp_path, {}, {"y": A})
    index = json.loads((tmp_path / "index.json").read_text())
    index["outputs"][0] |= entry
    (tmp_path / "index.json").write_text(json.dumps(index | {"format_version": version}))
    with pytest.raises(FormatError, match=cause):
        goldens.read(tmp_path / "index.json")
