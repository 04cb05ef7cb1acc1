"""COCO JSON: a file for each split, in COCO's own layout or in Roboflow's."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from edgesel.core.boxes import COUNTED, CROWD
from edgesel.core.errors import InputError, gist
from edgesel.data.boxes.geometry import as_shares
from edgesel.data.classes import canonical, listed
from edgesel.data.images import Found, ImageSplit
from edgesel.data.listing import Folder, read_text
from edgesel.data.split_names import split_mentioned
from edgesel.data.stores import FileStore

OTHER_ANNOTATIONS = ("captions", "person_keypoints", "stuff", "panoptic", "image_info")


def coco_files(root: Folder) -> dict[str, Path]:
    """By split, which the file's name or its folder's tells."""
    near = [root, *(f for f in root.folders if f.name.lower() == "annotations" or split_mentioned(f.name))]
    paths = [
        folder.path / name
        for folder in near
        for name in folder.files
        if name.lower().endswith(".json") and not name.startswith(OTHER_ANNOTATIONS)
    ]
    files: dict[str, Path] = {}
    for path in paths:
        if not (text := read_text(path)).rstrip().endswith(("}", "]")):
            raise InputError(f"{path} is empty or cut short. Export it again, or remove it.")
        if '"annotations"' in text and '"categories"' in text:
            split = (
                split_mentioned(path.stem)
                or (path.parent != root.path and split_mentioned(path.parent.name))
                or "train"
            )
            if files.setdefault(split, path) != path:
                raise InputError(
                    f"Both {files[split]} and {path} could label the {split} split. "
                    "Keep one, or name them train.json, val.json and test.json."
                )
    return files


def read_coco(files: dict[str, Path], root: Path) -> Found:
    found, classes = Found({}), dict[str, int]()
    for name, path in files.items():
        try:
            found.splits[name] = _split(json.loads(read_text(path)), path, root, classes)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: {error.msg}. Correct the JSON.") from error
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"{path} is not COCO's JSON ({gist(error)}). It needs images, categories, and annotations "
                "that each have an image_id, a category_id and a bbox."
            ) from error
    found.class_names = list(classes)
    return found


def _split(document: dict[str, Any], path: Path, root: Path, classes: dict[str, int]) -> ImageSplit:
    labels = {
        category["id"]: classes.setdefault(canonical(str(category["name"])), len(classes))
        for category in sorted(document["categories"], key=lambda category: category["id"])
    }
    images, rows = {image["id"]: image for image in document["images"]}, defaultdict(list)
    if len(images) < len(document["images"]):
        raise InputError(f"{path} gives two images the same id. Number each image once.")
    for number, entry in enumerate(document["annotations"], 1):
        if entry["image_id"] not in images or entry["category_id"] not in labels or len(entry["bbox"]) != 4:
            raise InputError(
                f"{path}, annotation {entry.get('id', number)}: it needs a listed image_id and category_id, "
                "and a bbox of four numbers. Correct or remove it."
            )
        x, y, width, height = map(float, entry["bbox"])
        kind = CROWD if str(entry.get("iscrowd")).lower() in ("1", "1.0", "true") else COUNTED
        rows[entry["image_id"]].append([x, y, x + width, y + height, labels[entry["category_id"]], kind])
    names = [image["file_name"].replace("\\", "/") for image in images.values()]
    split = ImageSplit.of(FileStore(_image_folder(path, root, names), names))
    split.boxes = [
        as_shares(
            rows[key], (image.get("width"), image.get("height")), split.images.size(row), f"{path}, {name}"
        )
        for row, ((key, image), name) in enumerate(zip(images.items(), names, strict=True))
    ]
    return split


def _image_folder(path: Path, root: Path, names: list[str]) -> Path:
    """Splits may number their images alike, so a folder that is named after the file comes first."""
    tops = [path.parent, root, *([root.parent] if root.name.lower() == "annotations" else [])]
    tops = [folder for top in tops for folder in (top, top / "images", top / "data") if folder.is_dir()]
    split = split_mentioned(path.stem)
    own = [f.path for top in tops for f in Folder(top).folders if split and split_mentioned(f.name) == split]
    tried = [*own, *(folder / "images" for folder in own), *tops]
    for folder in tried:
        if all(os.path.isfile(folder / name) for name in names[:1] + names[-1:]):
            return folder
    raise InputError(
        f"{path} lists {listed(dict.fromkeys(names[:1] + names[-1:]))}, and no folder near it holds that. "
        "Put the images beside it, in images/, or in a folder named after their split."
    )
