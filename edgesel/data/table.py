"""A CSV of image paths, with labels, targets or masks and perhaps splits."""

import os
from pathlib import Path

import numpy as np

from edgesel.core.errors import InputError
from edgesel.data.classes import canonical, listed
from edgesel.data.columns import LABEL_HEADS, Column, as_the_model_spells, label_columns, plain, read_labels
from edgesel.data.expectation import Expectation
from edgesel.data.images import Found, ImageSplit
from edgesel.data.listing import Folder
from edgesel.data.split_names import SPLIT_NAMES
from edgesel.data.stores import FileStore
from edgesel.data.table_rows import Row, is_folder_of, is_image, read_rows

SPLIT_HEADS = ("split", "set", "subset", "partition")


def read_table(path: Path, model: Expectation) -> Found:
    return _read(path, *read_rows(path), model)


def read_split_tables(paths: dict[str, Path], model: Expectation) -> Found:
    """A CSV in each split's folder. They are read as one, so that a class has one number in all."""
    rows, first, columns = list[Row](), next(iter(paths.values())), list[str]()
    for split, path in paths.items():
        heads, own = read_rows(path)
        columns = columns or [head for head in heads if head] or heads
        if heads != columns:
            given, wanted = ([head.casefold() for head in each] for each in (heads, columns))
            if sorted(filter(None, given)) != sorted(wanted):
                raise InputError(f"{path} and {first} have different columns. Head them alike.")
            own = [(place, [cells[given.index(head)] for head in wanted]) for place, cells in own]
        for at in (at for at, cell in enumerate(own[0][1]) if is_image(cell)):
            files = _files(path, own, at, "image")
            for row, (_, cells) in enumerate(own):
                cells[at] = files.name(row)
        rows += [(place, [*cells, split]) for place, cells in own]
    return _read(first, [*columns, "split" if any(columns) else ""], rows, model)


def _read(path: Path, heads: list[str], rows: list[Row], model: Expectation) -> Found:
    found = Found({}, places=lambda row: rows[row][0])
    heads = as_the_model_spells([canonical(head) for head in heads], model.names or [])
    columns = [Column(head, at, [canonical(cells[at]) for _, cells in rows]) for at, head in enumerate(heads)]
    image, split, rest = _roles([c for c in columns if any(c.cells) or plain(c.head) in LABEL_HEADS])
    if not rest and (empty := [c for c in columns if c.head and not any(c.cells)]):
        found.notes.append(f"{path} has nothing under {listed(empty)}, so its images have no labels.")
    for place, cells in rows:
        if split and (cell := cells[split.position]).lower() not in SPLIT_NAMES:
            complaint = f"{cell!r} is no split" if cell else "no split"
            raise InputError(f"{place}: {complaint}. Use train, val or test.")
    whole = ImageSplit.of(_files(path, rows, image.position, "image"))
    if rest and model.drops_labels:
        found.unread = f"{path} has labels."
    elif labels := label_columns(rest, model, str(path), found.notes):
        if is_image(labels[0].cells[0]):
            whole.masks = _files(path, rows, labels[0].position, "label")
        else:
            read_labels(labels, whole, found, model)
    owners = np.array([SPLIT_NAMES[cell.lower()] for cell in split.cells] if split else ["train"] * len(rows))
    found.splits = {str(name): whole.subset(np.flatnonzero(owners == name)) for name in np.unique(owners)}
    return found


def _roles(columns: list[Column]) -> tuple[Column, Column | None, list[Column]]:
    """The images, the splits, and the columns that may hold labels."""
    pictures = [column for column in columns if is_image(column.cells[0])]
    image = next((column for column in pictures if plain(column.head) not in LABEL_HEADS), pictures[0])
    rest = [column for column in columns if column is not image]
    splits = [column for column in rest if plain(column.head) in SPLIT_HEADS]
    splits += [column for column in rest if all(cell.lower() in SPLIT_NAMES for cell in column.cells)]
    split = splits[0] if splits else None
    headed = any(column.head for column in columns)
    return image, split, [c for c in rest if c is not split and (c.head or not headed)]  # not pandas's index


def _files(path: Path, rows: list[Row], at: int, role: str) -> FileStore:
    names = [cells[at].replace("\\", "/") for _, cells in rows]
    bases = (path.parent, path.parent / "images", path.with_suffix(""), Path())
    base = next((base for base in bases if os.path.isfile(base / names[0])), None) or _holder(path, names[0])
    for (place, _), name in zip(rows, names, strict=True):
        if not name:
            raise InputError(f"{place}: no {role}. Fill it in or remove the line.")
        if not os.path.isfile(os.path.join(base, name)):
            raise InputError(
                f"{place}: there is no file {base / name}. "
                "Correct or remove the line; paths start from the CSV's folder."
            )
    return FileStore(base, names)


def _holder(path: Path, name: str) -> Path:
    """The folder beside the CSV that has this file, such as train_images/."""
    folders = [each.path for each in Folder(path.parent).folders if os.path.isfile(each.path / name)]
    own = [folder for folder in folders if is_folder_of(path, folder)]
    if len(folders := own or folders) > 1:
        raise InputError(f"{path} names {name}, which is in {listed(folders)}. Add its folder to each path.")
    return folders[0] if folders else path.parent
