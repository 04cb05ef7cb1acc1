"""A CSV of image paths, with labels, targets or masks and perhaps splits."""

import csv
import io
import os
import re
from pathlib import Path

import numpy as np

from edgesel.core.errors import InputError, gist
from edgesel.data.classes import canonical
from edgesel.data.columns import LABEL_HEADS, Column, as_the_model_spells, label_columns, plain, read_labels
from edgesel.data.expectation import Expectation
from edgesel.data.images import Found, ImageSplit
from edgesel.data.listing import IMAGE_SUFFIXES
from edgesel.data.splitting import SPLIT_NAMES
from edgesel.data.stores import FileStore

SPLIT_HEADS = ("split", "set", "subset", "partition")

Row = tuple[int, list[str]]  # the line number and the cells


def read_table(path: Path, model: Expectation) -> Found:
    heads, rows = _parse(path)
    found = Found({}, places=lambda row: f"{path}, line {rows[row][0]}")
    heads = as_the_model_spells([canonical(head) for head in heads], model.names or [])
    columns = [Column(head, at, [canonical(cells[at]) for _, cells in rows]) for at, head in enumerate(heads)]
    image, split, rest = _roles([c for c in columns if any(c.cells) or plain(c.head) in LABEL_HEADS])
    for line, cells in rows:
        if split and (cell := cells[split.position]).lower() not in SPLIT_NAMES:
            complaint = f"{cell!r} is no split" if cell else "no split"
            raise InputError(f"{path}, line {line}: {complaint}. Use train, val or test.")
    whole = ImageSplit.of(_files(path, rows, image.position, "image"))
    if rest and model.drops_labels:
        found.unread = f"{path} has labels."
    elif labels := label_columns(rest, model, str(path), found.notes):
        if _is_image(labels[0].cells[0]):
            whole.masks = _files(path, rows, labels[0].position, "label")
        else:
            read_labels(labels, whole, found, model)
    owners = np.array([SPLIT_NAMES[cell.lower()] for cell in split.cells] if split else ["train"] * len(rows))
    found.splits = {str(name): whole.subset(np.flatnonzero(owners == name)) for name in np.unique(owners)}
    return found


def _is_image(cell: str) -> bool:
    return cell.strip().lower().endswith(IMAGE_SUFFIXES)


def _parse(path: Path) -> tuple[list[str], list[Row]]:
    """The column heads (empty without a header) and the rows, which start at the first image's path."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        first = next((line for line in text.splitlines() if _names_image(line)), "")
        delimiter = max(",;\t|", key=lambda mark: _fit(first, mark))
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"Cannot read {path} ({gist(error)}). Save it as CSV UTF-8.") from error
    rows = [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("# ")]
    start = next((at for at, (_, cells) in enumerate(rows) if any(map(_is_image, cells))), None)
    if start is None:
        raise InputError(f"{path} names no image file. Give it a column of paths, such as cats/001.jpg.")
    width = max(len(cells) for _, cells in rows[max(0, start - 1) :])
    for _, cells in rows:
        cells += [""] * (width - len(cells))
    header = rows[start - 1][1] if start else []
    image_at = next(at for at, cell in enumerate(rows[start][1]) if _is_image(cell))
    if start > 1 and not plain(header[image_at]) and sum(map(bool, rows[start - 2][1])) > 1:
        header = rows[start - 2][1][:width]  # the row beneath it gives the units
    heads = header if sum(map(bool, header)) > 1 else [""] * width  # one filled cell is a title
    return heads, [row for row in rows[start:] if row[1] != header]


def _names_image(line: str) -> bool:
    return any(map(_is_image, re.split(r'[,;\t|"]', line)))


def _fit(line: str, delimiter: str) -> tuple[bool, int]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return len(cells) > 1 and any(map(_is_image, cells)), len(cells)


def _roles(columns: list[Column]) -> tuple[Column, Column | None, list[Column]]:
    """The images, the splits, and the columns that may hold labels."""
    pictures = [column for column in columns if _is_image(column.cells[0])]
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
    base = next((base for base in bases if os.path.isfile(base / names[0])), path.parent)
    for (line, _), name in zip(rows, names, strict=True):
        if not name:
            raise InputError(f"{path}, line {line}: no {role}. Fill it in or remove the line.")
        if not os.path.isfile(os.path.join(base, name)):
            raise InputError(
                f"{path}, line {line}: there is no file {base / name}. "
                "Correct or remove the line; paths start from the CSV's folder."
            )
    return FileStore(base, names)
