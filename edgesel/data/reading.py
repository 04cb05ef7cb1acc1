"""The one way in for every form of data."""

import os
from pathlib import Path
from typing import Any

from edgesel.core.errors import InputError
from edgesel.data.cifar import cifar_batches, read_cifar
from edgesel.data.classes import settle_labels, settle_masks
from edgesel.data.dataset import Data
from edgesel.data.folders import read_folder
from edgesel.data.idx import IDX_NAME, idx_files, read_idx
from edgesel.data.images import Found
from edgesel.data.npz import read_npz
from edgesel.data.splitting import complete_splits
from edgesel.data.stores import FileStore
from edgesel.data.table import read_table


def open_data(
    data: Any, *, seed: int = 0, class_names: list[str] | None = None, classes: int | None = None
) -> Data:
    """Index a path, a Dataset, a DataLoader, or a dict of Datasets or DataLoaders under train, val and test.

    `class_names` and `classes` are the model's: labels follow its order, and data that does not fit it
    is refused. The result names every class, unless it is unlabelled.
    """
    if isinstance(data, Data):
        return data
    if isinstance(data, str | os.PathLike):
        found = _read_path(Path(data).expanduser(), class_names)
    else:
        from edgesel.data.torch_data import read_datasets  # only this reader needs torch

        found = read_datasets(data, seed)
    _keep_usable_splits(found)
    for split in found.splits.values():
        if isinstance(split.images, FileStore):
            split.images.check_headers(split.rows)
    kind = next(iter(found.splits.values())).kind
    if kind != "unlabelled":
        class_names = (settle_labels if kind == "classes" else settle_masks)(found, class_names, classes)
    splits = complete_splits(found.splits, seed, found.notes)
    return Data(
        splits["train"],
        splits["val"],
        splits.get("test"),
        kind,
        class_names,
        found.from_pictures,
        found.notes,
    )


def _read_path(path: Path, class_names: list[str] | None) -> Found:
    if not path.exists():
        raise InputError(f"There is no data at {path}. Check the path given to --data.")
    if path.is_dir():
        for folder in (path, path / "raw"):  # torchvision keeps its downloads under raw/
            if idx_files(folder):
                return read_idx(folder)
        return read_cifar(batches) if (batches := cifar_batches(path)) else read_folder(path)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_table(path, class_names)
    if IDX_NAME.fullmatch(path.name):
        return read_idx(path)
    raise InputError(
        f"Cannot read {path} as data. Pass a folder, an .npz file or a CSV. "
        "Unpack an archive first, and save a spreadsheet as CSV."
    )


def _keep_usable_splits(found: Found) -> None:
    """Leaves out splits that are empty, or lack the labels that the first one has. Puts train first."""
    given, found.splits = found.splits, {}
    kind = None
    for name in (name for name in ("train", "val", "test") if name in given):
        split = given[name]
        if not len(split):
            found.notes.append(f"The {name} split is empty, and is left out.")
        elif split.kind == (kind := kind or split.kind):
            found.splits[name] = split
        elif split.kind == "unlabelled":
            found.notes.append(f"The {name} split has no labels, and is left out.")
        else:
            raise InputError(f"The {name} split has {split.kind}, unlike the others. Lay them out alike.")
    if not found.splits:
        raise InputError("The data holds no examples. Check the path or the Dataset.")
