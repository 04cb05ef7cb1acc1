"""The one way in for every form of data."""

import os
from pathlib import Path
from typing import Any

from edgesel.core.errors import InputError
from edgesel.core.task_names import TaskName
from edgesel.data.boxes.layouts import read_boxes
from edgesel.data.cifar import cifar_batches, read_cifar
from edgesel.data.dataset import Data, Kind
from edgesel.data.expectation import WITHOUT_LABELS, Expectation
from edgesel.data.folders import read_folder
from edgesel.data.idx import IDX_NAME, idx_files, read_idx
from edgesel.data.images import Found
from edgesel.data.npz import read_npz
from edgesel.data.splitting import complete_splits
from edgesel.data.stores import FileStore
from edgesel.data.table import read_table
from edgesel.data.targets import settle_for_metric, settle_targets


def open_data(
    data: Any,
    *,
    seed: int = 0,
    class_names: list[str] | None = None,
    classes: int | None = None,
    task: TaskName | None = None,
    own_metric: bool = False,
    may_detect: bool = False,
) -> Data:
    """Index a path, a Dataset, a DataLoader, or a dict of Datasets or DataLoaders under train, val and test.

    `class_names` and `classes`, the width of its first output, are the model's: labels follow its order, and
    data that does not fit it is refused. With `own_metric` such data is unlabelled instead, and
    `Split.targets` still gives its targets. The result names every class or column, unless it is unlabelled.
    """
    if isinstance(data, Data):
        return data
    model = Expectation(class_names, classes or len(class_names or ()) or None, task, own_metric, may_detect)
    if isinstance(data, str | os.PathLike):
        found = _read_path(Path(data).expanduser(), model)
    else:
        from edgesel.data.torch_data import read_datasets  # only this reader needs torch

        found = read_datasets(data, seed, own_metric)
    if found.unread and model.needs_labels:
        raise InputError(f"{found.unread} {WITHOUT_LABELS}")
    if model.drops_labels and (found.unread or any(split.form for split in found.splits.values())):
        found.notes.append("The labels are not used, because the task is outputs.")
        found.splits = {name: type(s)(s.images, s.rows) for name, s in found.splits.items()}
    _keep_usable_splits(found, model)
    for split in found.splits.values():
        if isinstance(split.images, FileStore):
            split.images.check_headers(split.rows)
    kind: Kind = "unlabelled"
    if next(iter(found.splits.values())).form:
        kind, class_names = (settle_for_metric if own_metric else settle_targets)(found, model)
    splits = complete_splits(found.splits, kind, seed, found.notes)
    if kind == "unlabelled":
        splits = {name: split.unlabelled() for name, split in splits.items()}
    return Data(
        splits["train"],
        splits["val"],
        splits.get("test"),
        kind,
        class_names,
        found.from_pictures,
        found.notes,
    )


def _read_path(path: Path, model: Expectation) -> Found:
    if not path.exists():
        raise InputError(f"There is no data at {path}. Check the path given to --data.")
    if found := read_boxes(path, model):
        return found
    if path.is_dir():
        for folder in (path, path / "raw"):  # torchvision keeps its downloads under raw/
            if idx_files(folder):
                return read_idx(folder)
        return read_cifar(batches) if (batches := cifar_batches(path)) else read_folder(path, model)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_table(path, model)
    if IDX_NAME.fullmatch(path.name):
        return read_idx(path)
    raise InputError(
        f"Cannot read {path} as data. Pass a folder, a data.yaml, COCO JSON, an .npz file or a CSV. "
        "Unpack an archive first, and save a spreadsheet as CSV."
    )


def _keep_usable_splits(found: Found, model: Expectation) -> None:
    """Leaves out splits that are empty, or lack the labels that the first one has. Puts train first."""
    given, found.splits = found.splits, {}
    for name in (name for name in ("train", "val", "test") if name in given):
        split = given[name]
        first, like = next(iter(found.splits.items()), (name, split))
        if not len(split):
            found.notes.append(f"The {name} split is empty, and is left out.")
        elif split.form == like.form or (like.form is None and model.own_metric):
            found.splits[name] = split
        elif split.form is None:
            found.notes.append(f"The {name} split has no labels, and is left out.")
        else:
            raise InputError(
                f"The {name} split has {split.form}, but {first} has {like.form or 'none'}. "
                f"Label them alike, or pass only the {name} data, which edgesel then divides. "
                f"{WITHOUT_LABELS}"
            )
    if not found.splits:
        raise InputError("The data holds no examples. Check the path or the Dataset.")
