"""NumPy's .npz archives."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from edgesel.core.errors import InputError, gist
from edgesel.data.arrays import array_split, refuse_expansion
from edgesel.data.classes import canonical, listed
from edgesel.data.images import Found
from edgesel.data.splitting import SPLIT_NAMES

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
    for split in splits.values():
        if names and split.labels is not None and not np.isin(split.labels, range(len(names))).all():
            raise InputError(f"{path} names {len(names)} classes. Number its labels 0 to {len(names) - 1}.")
    unused = [key for key in file.files if key not in keys.values()]
    return Found(splits, names or None, [f"Not read from {path.name}: {listed(unused)}."] if unused else [])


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
