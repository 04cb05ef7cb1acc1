"""Pascal VOC: its lists of images, and an XML file of boxes for each image."""

import math
import os
from xml.etree import ElementTree

import numpy as np

from edgesel.core.boxes import COUNTED, DIFFICULT
from edgesel.core.errors import InputError, gist
from edgesel.data.boxes.geometry import as_shares
from edgesel.data.classes import canonical
from edgesel.data.listing import Folder, read_text
from edgesel.data.split_names import SPLIT_NAMES


def voc_images(root: Folder, lists: str = "Main") -> dict[str, list[str]]:
    """By split, as the files in that folder of ImageSets say. Empty for any other layout."""
    folder = next((child for child in root.folders if child.name == "JPEGImages"), None)
    if not folder:
        return {}
    paths = {os.path.splitext(name)[0]: os.path.join(folder.path, name) for name in folder.images()}
    splits = {}
    for word, split in {"trainval": "train", **SPLIT_NAMES}.items():  # so that train.txt wins
        if (file := root.path / "ImageSets" / lists / f"{word}.txt").is_file():
            stems = list(filter(None, map(str.strip, read_text(file).splitlines())))
            if missing := next((stem for stem in stems if stem not in paths), None):
                raise InputError(f"{file} lists {missing}, which is not in {folder.path}. Remove that line.")
            splits[split] = [paths[stem] for stem in stems]
    return splits or {"train": list(paths.values())}


def voc_boxes(path: str, size: tuple[int, int], classes: dict[str, int]) -> np.ndarray:
    """`classes` numbers the names, and gains those that are new."""
    try:
        document = ElementTree.parse(path)
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise InputError(f"Cannot read {path} ({gist(error)}). Correct or remove it.") from error
    rows = []
    for number, entry in enumerate(document.iterfind("object"), 1):
        try:
            corners = [float(entry.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")]
        except ValueError:
            corners = [math.nan]
        if not (name := canonical(entry.findtext("name", "").strip())) or math.isnan(sum(corners)):
            raise InputError(
                f"{path}, object {number}: it lacks a name, or a number of its bndbox. Add that."
            )
        kind = DIFFICULT if entry.findtext("difficult", "").strip() == "1" else COUNTED
        rows.append([*corners, classes.setdefault(name, len(classes)), kind])
    stated = [document.findtext(f"size/{side}", "").strip() for side in ("width", "height")]
    return as_shares(rows, stated, size, path)
