"""A CSV of image paths, with labels or masks and perhaps splits."""

import csv
import io
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np

from edgesel.core.errors import InputError, gist
from edgesel.data.classes import canonical, listed
from edgesel.data.folders import IMAGE_SUFFIXES
from edgesel.data.images import Found, ImageSplit
from edgesel.data.splitting import SPLIT_NAMES
from edgesel.data.stores import FileStore

LABEL_HEADS = ("label", "labels", "class", "classname", "category", "target", "y", "mask", "maskpath")
SPLIT_HEADS = ("split", "set", "subset", "partition")
NUMBER = re.compile(r"[-+]?\d{1,15}([.,]\d+)?(e[-+]?0*\d)?", re.IGNORECASE)
NOT_A_LABEL = re.compile(r"nan|n/a|null|#[\w/]+[!?]|#n/a|.*[\x00-\x1f].*", re.IGNORECASE | re.DOTALL)

Row = tuple[int, list[str]]  # the line number and the cells


def read_table(path: Path, model_names: list[str] | None = None) -> Found:
    heads, rows = _parse(path)
    columns = {at: [cells[at] for _, cells in rows] for at in range(len(heads))}
    columns = {at: cells for at, cells in columns.items() if any(cells) or _plain(heads[at]) in LABEL_HEADS}
    image_at, label_at, split_at = _roles(path, heads, columns)
    for line, cells in rows:
        for at, role in ((image_at, "image"), (label_at, "label"), (split_at, "split")):
            if at is not None and not cells[at]:
                raise InputError(f"{path}, line {line}: no {role}. Fill it in or remove the line.")
        if split_at is not None and cells[split_at].lower() not in SPLIT_NAMES:
            raise InputError(f"{path}, line {line}: {cells[split_at]!r} is no split. Use train, val or test.")
    whole, names = ImageSplit.of(_files(path, rows, image_at)), None
    if label_at is not None and _is_image(columns[label_at][0]):
        whole.masks = _files(path, rows, label_at)
    elif label_at is not None:
        whole.labels, names = _labels(path, rows, label_at, model_names)
    if split_at is None:
        return Found({"train": whole}, names)
    owners = np.array([SPLIT_NAMES[cell.lower()] for cell in columns[split_at]])
    return Found({str(n): whole.subset(np.flatnonzero(owners == n)) for n in np.unique(owners)}, names)


def _is_image(cell: str) -> bool:
    return cell.strip().lower().endswith(IMAGE_SUFFIXES)


def _plain(head: str) -> str:
    return re.sub(r"[\W_]", "", head.lower())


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
    heads = header if sum(map(bool, header)) > 1 else [""] * width  # one filled cell is a title
    return heads, [row for row in rows[start:] if row[1] != header]


def _names_image(line: str) -> bool:
    return any(map(_is_image, re.split(r'[,;\t|"]', line)))


def _fit(line: str, delimiter: str) -> tuple[bool, int]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return len(cells) > 1 and any(map(_is_image, cells)), len(cells)


def _roles(path: Path, heads: list[str], columns: dict[int, list[str]]) -> tuple[int, int | None, int | None]:
    """Which columns hold the images, the labels and the splits."""
    plain = {at: _plain(heads[at]) for at in columns}
    pictures = [at for at, cells in columns.items() if _is_image(cells[0])]
    image = next((at for at in pictures if plain[at] not in LABEL_HEADS), pictures[0])
    rest = [at for at in columns if at != image]
    splits = [at for at in rest if plain[at] in SPLIT_HEADS]
    splits += [at for at in rest if all(cell.lower() in SPLIT_NAMES for cell in columns[at])]
    split = splits[0] if splits else None
    rest = [at for at in rest if at != split and (heads[at] or not any(heads))]  # not pandas's index
    labels = [at for head in LABEL_HEADS for at in rest if plain[at] == head][:1] or rest
    if len(labels) > 1:
        choices = listed(heads[at] or f"column {at + 1}" for at in labels)
        raise InputError(f"In {path}, any of {choices} could be the labels. Head the right one `label`.")
    return image, labels[0] if labels else None, split


def _files(path: Path, rows: list[Row], at: int) -> FileStore:
    names = [cells[at].replace("\\", "/") for _, cells in rows]
    bases = (path.parent, path.parent / "images", path.with_suffix(""), Path())
    base = next((base for base in bases if os.path.isfile(base / names[0])), path.parent)
    for (line, _), name in zip(rows, names, strict=True):
        if not os.path.isfile(os.path.join(base, name)):
            raise InputError(
                f"{path}, line {line}: there is no file {base / name}. "
                "Correct or remove the line; paths start from the CSV's folder."
            )
    return FileStore(base, names)


def _labels(
    path: Path, rows: list[Row], at: int, model_names: list[str] | None
) -> tuple[np.ndarray, list[str] | None]:
    texts = [canonical(cells[at]) for _, cells in rows]
    counts = Counter(texts)
    numbers = {text: float(text.replace(",", ".")) for text in counts if NUMBER.fullmatch(text)}
    numbered = sum(counts[text] for text in numbers) > 0.8 * len(texts)
    if not counts.keys() <= set(model_names or []):
        spellings: dict[str, str] = {}
        for (line, _), text in zip(rows, texts, strict=True):
            # One stray word among class numbers would turn them all into names, in another order.
            stray = numbered and text not in numbers and counts[text] == 1
            if stray or NOT_A_LABEL.fullmatch(text) or numbers.get(text, 0) % 1:
                raise InputError(f"{path}, line {line}: {text!r} is no class. Correct or remove the line.")
            # Single letters are exempt: `a` and `A` are two classes to a character reader.
            if len(text) > 1 and (other := spellings.setdefault(text.casefold(), text)) != text:
                raise InputError(f"{path}, line {line}: {text!r} is {other!r} elsewhere. Use one spelling.")
        if len(numbers) == len(counts):
            return np.array([numbers[text] for text in texts]).astype(np.int64), None
    number = {name: index for index, name in enumerate(sorted(counts))}
    return np.array([number[text] for text in texts], np.int64), list(number)
