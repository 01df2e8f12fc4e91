import io
import json
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlkit import CheckpointError, storage

ARRAYS = {
    "state/weights": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "count": np.array(2**40),
    "flags": np.array([True, False]),
    "nothing": np.zeros((0, 3), np.uint8),
    "half": np.array([1.5, -2], jnp.bfloat16),
}


def assert_whole(arrays):
    assert list(arrays) == list(ARRAYS)
    for name, expected in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], expected, strict=True)


@pytest.fixture
def path(tmp_path):
    storage.write_archive(tmp_path / "a.npz", ARRAYS, {"note": "é"})
    return tmp_path / "a.npz"


def forge(path, member, header=None, compression=zipfile.ZIP_STORED):
    """A well-formed zip with one array, given as bytes."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        fields = {"format": 1, "arrays": ["x"], "dtypes": {}, **(header or {})}
        archive.writestr("header.json", json.dumps(fields))
        archive.writestr("x.npy", member)


def npy(descr, shape, data=b""):
    stream = io.BytesIO()
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_2_0(stream, fields)
    return stream.getvalue() + data


def test_arrays_come_back_with_their_dtypes_and_numpy_reads_them_too(path):
    arrays, header = storage.read_archive(path)
    assert_whole(arrays)
    assert (header["note"], header["format"]) == ("é", storage.FORMAT)
    with np.load(path, allow_pickle=False) as file:
        np.testing.assert_array_equal(file["state/weights"], [[0, 3], [1, 4], [2, 5]])


def test_a_file_cut_anywhere_is_named(path):
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(CheckpointError, match=r"a\.npz is cut or corrupt"):
            storage.read_archive(path)


def test_a_changed_byte_anywhere_is_found_or_changes_nothing(path):
    whole, found = path.read_bytes(), 0
    for index, flip in enumerate(np.random.default_rng(0).integers(1, 256, len(whole))):
        path.write_bytes(whole[:index] + bytes([whole[index] ^ flip]) + whole[index + 1 :])
        try:
            assert_whole(storage.read_archive(path)[0])
        except CheckpointError as error:
            assert "a.npz is cut or corrupt" in str(error)
            found += 1
    assert found > len(whole) / 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([npy("<f4", (10**6, 10**6))], "4,000,000,000,000 bytes"),
        ([npy("|O", (1,), bytes(8))], "not a number"),
        ([npy("<f4", (1,), bytes(4)), {"dtypes": {"x": "U1"}}], "has the dtype U1"),
        ([npy("<f4", (1,), bytes(4)), {"format": 99}], "newer format 99"),
        ([npy("<f4", (1,), bytes(4)), {"format": "1"}], "no format version"),
        ([npy("|u1", (10**6,), bytes(10**6)), {}, zipfile.ZIP_DEFLATED], "compressed"),
    ],
)
def test_a_file_that_claims_what_it_should_not_is_refused(path, arguments, message):
    forge(path, *arguments)
    with pytest.raises(CheckpointError, match=message):
        storage.read_archive(path)


def test_a_tree_with_a_random_key_is_restored():
    tree = {"key": jax.random.key(3), "layers": [np.ones(2, np.float32), None]}
    arrays = storage.flatten(tree, "state")
    assert list(arrays) == ["state/key", "state/layers/0"]
    back = storage.restore(jax.eval_shape(lambda: tree), arrays, "state")
    assert back["key"] == tree["key"]
    assert back["layers"][0].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"w": np.zeros(20)}, r"state/w .*\(10,\).*\(20,\)"),
        ({"w": np.zeros(10, np.float32)}, "float64.*float32"),
        ({"w": np.zeros(10), "b": np.zeros(1)}, "no state/b"),
        ({}, "also has state/w"),
    ],
)
def test_a_tree_of_another_shape_is_refused(template, message):
    with pytest.raises(CheckpointError, match=message):
        storage.restore(template, {"state/w": np.zeros(10), "stately": np.zeros(1)}, "state")
