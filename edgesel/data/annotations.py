"""Noticing labels that lie with a folder of images which was read as unlabelled."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from edgesel.data.images import Found
from edgesel.data.listing import Folder

SUFFIXES = (".csv", ".tsv", ".txt", ".xml", ".json", ".jsonl")
FOLDERS = ("labels", "annotations")
DEPTH, FILES_PER_FOLDER, START_BYTES = 3, 20, 65_536


def notice_annotations(root: Folder, found: Found) -> None:
    """What is surely labels is marked as unread. What may be, such as a camera's settings, gets a note."""
    names = {os.path.basename(s.name(index)) for s in found.splits.values() for index in range(len(s))}
    stems = {os.path.splitext(name)[0] for name in names}
    doubtful = None
    for path in _text_files(root, DEPTH):
        folder = path.relative_to(root.path).parent
        if path.stem in stems and any(part.lower() in FOLDERS for part in folder.parts):
            found.unread = f"{path.parent} holds annotations of these images, which edgesel does not read."
            return
        lines = [] if path.stem in stems else _lines_of_words(path)
        naming = [words for words in lines if names.intersection(words)]
        if naming and path.suffix.lower() in (".json", ".jsonl") and "annotations" in path.as_posix().lower():
            found.unread = f"{path} holds annotations of these images, which edgesel does not read."
            return
        if lines and path.suffix.lower() in (".csv", ".tsv") and labels_images(path, names):
            found.unread = f"{path} seems to hold these images' labels. Pass it as the data."
            return
        if naming or path.stem in stems or path.suffix.lower() in (".csv", ".tsv", ".json"):
            doubtful = doubtful or path
    if doubtful:
        cure = (
            "pass it as the data" if doubtful.suffix.lower() in (".csv", ".tsv") else "use --metric or a CSV"
        )
        found.notes.append(f"{doubtful} is not read. If it holds labels, {cure}.")


def labels_images(table: Path, names: set[str]) -> bool:
    return any(len(words) > 1 and names.intersection(words) for words in _lines_of_words(table))


def _text_files(folder: Folder, depth: int) -> Iterator[Path]:
    """A few of each folder, from the top down."""
    if os.access(folder.path, os.R_OK):
        names = sorted(folder.files, key=lambda name: "train" not in name.lower())  # the one to suggest
        paths = (folder.path / name for name in names if name.lower().endswith(SUFFIXES))
        yield from (path for path in islice(paths, FILES_PER_FOLDER) if os.access(path, os.R_OK))
        for child in folder.folders if depth else ():
            yield from _text_files(child, depth - 1)


def _lines_of_words(path: Path) -> list[list[str]]:
    """The cells of the first lines, less the folders of those that are paths."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(START_BYTES).replace("\\", "/").splitlines()
    return [[os.path.basename(w.strip()) for w in re.split(r'[,;\t|"]', line) if w.strip()] for line in lines]
