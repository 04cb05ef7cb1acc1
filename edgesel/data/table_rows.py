"""From a CSV's text to rows that each name an image file."""

import csv
import io
import os
import re
from pathlib import Path

from edgesel.core.errors import InputError, gist
from edgesel.data.classes import listed
from edgesel.data.columns import plain
from edgesel.data.listing import IMAGE_SUFFIXES, Folder
from edgesel.data.split_names import split_called, split_mentioned

DELIMITERS = ",;\t|"
# As in Caffe's lists: a path, then labels after spaces.
SPACED = re.compile(rf"(?im)^([^,;\t\n]+(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})) +(.+)$")
Row = tuple[str, list[str]]  # its file and line, and its cells


def is_image(cell: str) -> bool:
    return cell.strip().lower().endswith(IMAGE_SUFFIXES)


def is_folder_of(table: Path, folder: Path) -> bool:
    return split_called(folder.name) == (split_mentioned(table.stem) or "train")


def read_rows(path: Path) -> tuple[list[str], list[Row]]:
    """The column heads (empty without a header) and the rows, which start at the first image's path."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if not any(map(_names_image, text.splitlines())):
            text = SPACED.sub(lambda match: "\t".join([match[1], *match[2].split()]), text)
        lines = [line for line in text.splitlines() if line.strip()]
        first = next(filter(_names_image, lines), lines[len(lines) // 2] if lines else "")
        delimiter = max(DELIMITERS, key=lambda mark: _fit(first, mark))
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [(f"{path}, line {reader.line_num}", [cell.strip() for cell in cells]) for cells in reader]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"Cannot read {path} ({gist(error)}). Save it as CSV UTF-8.") from error
    rows = [(place, cells) for place, cells in rows if any(cells) and not cells[0].startswith("# ")]
    if rows and not _names_image(first):
        _complete_ids(path, rows)
    start = next((at for at, (_, cells) in enumerate(rows) if any(map(is_image, cells))), None)
    if start is None:
        raise InputError(f"{path} names no image file. Give it a column of paths, such as cats/001.jpg.")
    width = max(len(cells) for _, cells in rows[max(0, start - 1) :])
    for _, cells in rows:
        cells += [""] * (width - len(cells))
    header = rows[start - 1][1] if start else []
    image_at = next(at for at, cell in enumerate(rows[start][1]) if is_image(cell))
    if start > 1 and not plain(header[image_at]) and sum(map(bool, rows[start - 2][1])) > 1:
        header = rows[start - 2][1][:width]  # the row beneath it gives the units
    heads = header if sum(map(bool, header)) > 1 else [""] * width  # one filled cell is a title
    return heads, [row for row in rows[start:] if row[1] != header]


def _names_image(line: str) -> bool:
    return any(map(is_image, re.split(r'[,;\t|"]', line)))


def _fit(line: str, delimiter: str) -> tuple[bool, int]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return len(cells) > 1 and any(map(is_image, cells)), len(cells)


def _complete_ids(path: Path, rows: list[Row]) -> None:
    """Competitions name images without their folder and extension. Those cells become paths."""
    home, found = Folder(path.parent), []
    for folder in (home, *(each for each in home.folders if os.access(each.path, os.R_OK))):
        files = {
            os.path.splitext(name)[0]: os.path.abspath(folder.path / name) for name in folder.loose_images
        }
        for at in range(len(rows[0][1] if len(rows) == 1 else rows[len(rows) // 2][1])):
            # Different ones, since labels such as 0 and 1 may be the names of files too.
            if 2 * len(files.keys() & {cells[at] for _, cells in rows if at < len(cells)}) > len(rows):
                found.append((folder, at, files))
    own = [each for each in found if is_folder_of(path, each[0].path)]
    if len(found := own or found) > 1:
        places = listed(f"column {at + 1} in {folder.path}" for folder, at, _ in found)
        raise InputError(f"{path} may name images in several ways: {places}. Give it a column of paths.")
    for _, at, files in found:
        for _, cells in rows:
            if at < len(cells):
                cells[at] = files.get(cells[at], cells[at])
