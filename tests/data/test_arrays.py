import gzip
import os
import pickle
import struct

import numpy as np
import pytest

from edgesel.core.errors import InputError
from edgesel.data import arrays
from edgesel.data.dataset import IGNORED
from edgesel.data.reading import open_data
from tests.data.samples import RAW, noise, pixels_of

X = noise(0, (9, 8, 10, 3))
Y = np.arange(9) % 3


def npz(folder, **content):
    np.savez(folder / "set.npz", **content)
    return folder / "set.npz"


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, Y),
        (X.transpose(0, 3, 1, 2), Y[:, None]),
        (X / 255, np.eye(3)[Y]),
        ((X / 255).astype(np.float16), Y.astype(np.float32)),
        (X.astype(np.float32), Y.astype(np.uint8)),
        (X.astype(np.uint16) * 257, np.array(["a", "b", "c"])[Y]),
        (np.concatenate([X, X[..., :1]], 3), Y),
    ],
)
def test_npz_layouts_give_the_clean_result(tmp_path, x, y):
    data = open_data(npz(tmp_path, x_train=x[:6], y_train=y[:6], valid_images=x[6:], validLabels=y[6:]))
    np.testing.assert_array_equal(pixels_of(data.val), X[6:])
    assert (data.val.labels.tolist(), len(data.class_names)) == ([0, 1, 2], 3)


def test_npz_masks(tmp_path):
    masks = X[..., 0].astype(np.int64) % 3 - 1
    data = open_data(npz(tmp_path, x=X[:6], masks=masks[:6], x_val=X[6:], masks_val=masks[6:]), classes=2)
    assert IGNORED == -1
    np.testing.assert_array_equal(data.val.targets(np.arange(3), RAW), masks[6:])


def test_a_made_val_split_shares_no_image_with_train(tmp_path):
    data = open_data(npz(tmp_path, x=np.concatenate([X, X]), y=np.concatenate([Y, Y])))
    train, val = ({image.tobytes() for image in pixels_of(split)} for split in (data.train, data.val))
    assert not train & val
    assert len(train | val) == 9


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"x": (X - 120.0) / 60, "y": Y}, "normalised already"),
        ({"x": X.reshape(9, -1), "y": Y}, "does not say where"),
        ({"x": X, "y": Y[:5]}, "9 images, but labels"),
        ({"x": X, "y": Y + 1}, "Subtract 1"),
        ({"x": X, "y": Y % 2}, "3 classes apart, but the data has 2"),
        ({"x": X, "y": Y / 4}, "has 3 values for each image, but the data has 1"),
        ({"x": X, "y": np.array([{}] * 9)}, "Save it again"),
        ({"foo": X}, "none is known as images"),
    ],
)
def test_ambiguous_npz_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        open_data(npz(tmp_path, **content), classes=3)


def write_idx(path, array):
    content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def idx(folder, suffix=""):
    for start, part in (("train", slice(6)), ("t10k", slice(6, 9))):
        write_idx(folder / f"{start}-images-idx3-ubyte{suffix}", X[part, ..., 0])
        write_idx(folder / f"{start}-labels-idx1-ubyte{suffix}", Y[part])
    return folder


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files(tmp_path, suffix):
    data = open_data(idx(tmp_path, suffix))
    np.testing.assert_array_equal(pixels_of(data.test)[..., 1], X[6:, ..., 0])
    assert (len(data.train), len(data.val), data.test.labels.tolist()) == (3, 3, [0, 1, 2])


def test_a_cut_idx_file_is_named(tmp_path):
    os.truncate(idx(tmp_path) / "t10k-images-idx3-ubyte", 50)
    with pytest.raises(InputError, match="t10k-images-idx3-ubyte is not a whole"):
        open_data(tmp_path)


def test_archives_past_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_EXPANDED_BYTES", 400)
    for path in (npz(tmp_path, x=X), idx(tmp_path, ".gz")):
        with pytest.raises(InputError, match="expands to"):
            open_data(path)


@pytest.mark.parametrize("protocol", [2, 4, 5, "binary"])
def test_cifar_batches(tmp_path, protocol):
    rows = noise(0, (9, 3072))
    for name, part in (
        ("data_batch_1", slice(3)),
        ("data_batch_2", slice(3, 6)),
        ("test_batch", slice(6, 9)),
    ):
        if protocol == "binary":
            np.column_stack([Y[part], rows[part]]).astype(np.uint8).tofile(tmp_path / f"{name}.bin")
        else:
            (tmp_path / name).write_bytes(
                pickle.dumps({b"data": rows[part], b"labels": Y[part].tolist()}, protocol)
            )
    (tmp_path / "batches.meta").write_bytes(pickle.dumps({b"label_names": [b"plane", b"car", b"bird"]}))
    data = open_data(tmp_path)
    expected = rows[6:].reshape(3, 3, 32, 32).transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(pixels_of(data.test, RAW.at((32, 32))), expected)
    assert (data.class_names, data.test.labels.tolist()) == (["plane", "car", "bird"], [0, 1, 2])


def test_a_cifar_batch_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({b"data": MakesAFolder()}))
    with pytest.raises(InputError, match="asks to run"):
        open_data(tmp_path)
    assert not (tmp_path / "ran").exists()
