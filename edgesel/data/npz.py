"""NumPy's .npz archives."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from edgesel.core.errors import InputError, gist
from edgesel.data.arrays import array_split, refuse_expansion
from edgesel.data.classes import canonical, listed
from edgesel.data.images import Found
from edgesel.data.split_names import SPLIT_NAMES

ROLES = {
    **dict.fromkeys(("x", "images", "image", "imgs", "data", "inputs", "arr0"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target", "masks", "arr1"), "labels"),
    **dict.fromkeys(("classnames", "classes", "labelnames"), "names"),
}


def read_npz(path: Path) -> Found:
    try:
        with zipfile.ZipFile(path) as archive:
            refuse_expansion(sum(member.file_size for member in archive.infolist()), str(path))
            with np.load(path, allow_pickle=False) as file:
                keys = _keys_by_role(file.files, path)
                arrays = {role: file[key] for role, key in keys.items()}
                unused = {key: _header(archive, key) for key in file.files if key not in keys.values()}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} ({gist(error)}). Save it again with numpy.savez, from arrays of numbers."
        ) from error
    names = [canonical(name) for name in arrays.pop(("train", "names"), np.array([])).astype(str).tolist()]
    texts = [role for role, array in arrays.items() if role[1] == "labels" and array.dtype.kind in "US"]
    if texts:
        spelled = {role: [canonical(text) for text in arrays[role].astype(str).ravel()] for role in texts}
        names += sorted(set().union(*spelled.values()) - set(names))
        number = {name: index for index, name in enumerate(names)}
        arrays |= {role: np.array([number[text] for text in spelled[role]]) for role in texts}
    splits = {
        split: array_split(images, arrays.get((split, "labels")), f"{path.name}:{keys[split, role]}")
        for (split, role), images in arrays.items()
        if role == "images"
    }
    found = Found(splits, names or None, spelled=bool(texts))
    if unused:
        found.notes.append(f"Not read from {path.name}: {listed(unused)}.")
    lengths = {len(split) for split in splits.values() if split.form is None}
    lost = [
        key for key, (shape, kind) in unused.items() if shape[:1] and shape[0] in lengths and kind in "biuf"
    ]
    if lost and not any(split.form for split in splits.values()):
        found.unread = (
            f"{path} holds no labels by a known name, but {listed(lost)} may be them. "
            "Name them y, or y_train, y_val and y_test, or remove them."
        )
    for name, split in splits.items():
        if split.handed is not None and len(split):
            found.unread = (
                f"The labels of {path.name}:{keys[name, 'images']} ({split.handed.dtype}, shape "
                f"{split.handed.shape}) have no known form. Save them as (N,) or (N, K), or masks as whole "
                "numbers of shape (N, H, W)."
            )
    return found


def _header(archive: zipfile.ZipFile, key: str) -> tuple[tuple[int, ...], str]:
    """An array's shape and kind of type, without loading what may be pickled."""
    if f"{key}.npy" not in archive.namelist():
        return (), "O"
    with archive.open(f"{key}.npy") as member:
        old = npy.read_magic(member) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(member)
    return shape, dtype.kind


def _keys_by_role(keys: list[str], path: Path) -> dict[tuple[str, str], str]:
    """`x_train`, `train_images` and `trainX` all become (train, images)."""
    split_word = re.compile("|".join(sorted(SPLIT_NAMES, key=len, reverse=True)))
    found: dict[tuple[str, str], str] = {}
    for key in keys:
        plain = re.sub(r"[\W_]", "", key.lower())
        split = SPLIT_NAMES[match[0]] if (match := split_word.search(plain)) else "train"
        role = ROLES.get(split_word.sub("", plain))
        if role and found.setdefault((split, role), key) != key:
            raise InputError(f"In {path}, both {found[split, role]} and {key} could be {role}. Keep one.")
    if not any(role == "images" for _, role in found):
        raise InputError(
            f"{path} holds {listed(keys) or 'nothing'}, and none is known as images. "
            "Name the arrays x and y, or x_train, y_train, x_val, y_val, x_test and y_test."
        )
    return found
