"""Boxes in a file for each image: YOLO's lines of text, or Pascal VOC's XML."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgesel.core.boxes import COUNTED
from edgesel.core.errors import InputError
from edgesel.data.boxes.voc import voc_boxes
from edgesel.data.classes import MOST_CLASSES, listed
from edgesel.data.images import Found, ImageSplit
from edgesel.data.listing import read_text
from edgesel.data.stores import FileStore

IMAGE_FOLDERS, LABEL_FOLDERS = ("images", "jpegimages"), ("labels", "Labels", "annotations", "Annotations")
OVERHANG = 0.01  # of a side, which rounding may add


def read_sidecars(images: dict[str, list[str]], names: list[str] | None, notes: list[str]) -> Found:
    """An image without a file shows no objects, unless its whole split has none."""
    found, met = Found({}, names, notes), {name: number for number, name in enumerate(names or [])}
    for name, paths in images.items():
        files = [next(filter(os.path.isfile, _places(path)), None) for path in paths]
        split = found.splits[name] = ImageSplit.of(FileStore(Path(), paths))
        if not any(files):
            continue
        split.boxes = [np.zeros((0, 6), np.float32)] * len(paths)
        for row, file in enumerate(files):
            if file and file.endswith(".xml"):
                split.boxes[row], found.spelled = voc_boxes(file, split.images.size(row), met), True
            elif file:
                split.boxes[row] = _yolo_boxes(file, len(names or []) or MOST_CLASSES)
        if bare := [path for path, file in zip(paths, files, strict=True) if not file]:
            notes.append(
                f"{len(bare):,} {name} images have no label file, and so no objects: {listed(bare, 1)}."
            )
    found.class_names = list(met) if found.spelled else names
    return found


def _places(image: str) -> Iterator[str]:
    """In a twin of its nearest `images` folder, or beside it."""
    stem = os.path.splitext(os.path.abspath(image))[0]
    parts = stem.split(os.sep)
    at = max((at for at, part in enumerate(parts[:-1]) if part.lower() in IMAGE_FOLDERS), default=0)
    twins = [os.sep.join([*parts[:at], folder, *parts[at + 1 :]]) for folder in LABEL_FOLDERS if at]
    return (place + suffix for place in (*twins, stem) for suffix in (".txt", ".xml"))


def _yolo_boxes(path: str, classes: int) -> np.ndarray:
    rows = dict[tuple[float, ...], None]()  # a repeated line is one object, as Ultralytics counts it
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip():
            try:
                rows[_yolo_box(line, classes)] = None
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}. Correct or remove the line.") from None
    return np.array(list(rows), np.float32).reshape(-1, 6)


def _yolo_box(line: str, classes: int) -> tuple[float, ...]:
    try:
        label, *values = map(float, line.split())
    except ValueError:
        raise ValueError(f"{line.strip()[:60]!r} is not numbers with spaces between them") from None
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            f"it has {len(values) + 1} numbers, and a box has 5: class, centre x and y, width, height"
        )
    if not (label.is_integer() and 0 <= label < classes):
        known = f", 0 to {classes - 1}" * (classes < MOST_CLASSES)
        raise ValueError(f"{label:g} is not the number of a class{known}")
    if not all(-OVERHANG <= value <= 1 + OVERHANG for value in values):
        raise ValueError("its coordinates must be shares of the image's width and height, from 0 to 1")
    if len(values) > 4:  # an outline
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]), label, COUNTED
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2, label, COUNTED
