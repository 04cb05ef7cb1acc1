"""Finding which format of boxes a path holds, and which images belong to each split."""

import os
from pathlib import Path

from edgesel.core.errors import InputError
from edgesel.data.boxes.coco import coco_files, read_coco
from edgesel.data.boxes.sidecars import read_sidecars
from edgesel.data.boxes.voc import voc_images
from edgesel.data.boxes.yolo_yaml import is_yolo_yaml, read_yolo_yaml
from edgesel.data.classes import listed
from edgesel.data.expectation import Expectation
from edgesel.data.folders import parts_of, split_folders
from edgesel.data.images import Found
from edgesel.data.listing import Folder

YAML = (".yaml", ".yml")


def read_boxes(path: Path, model: Expectation) -> Found | None:
    """None if it holds none. A folder is searched only for a detector: classifiers' images have boxes too."""
    if path.is_dir():
        wanted = model.needs_labels and (model.may_detect or model.task == "boxes")
        return _in_folder(Folder(path)) if wanted else None
    if path.suffix.lower() in YAML:
        return read_yolo_yaml(path, model.needs_labels)
    if path.suffix.lower() != ".json":
        return None
    found = read_coco({"train": path}, path.parent)
    if not model.needs_labels:
        found.splits["train"].boxes = None
    return found


def _in_folder(root: Folder) -> Found | None:
    files = (root.path / name for name in root.files if name.lower().endswith(YAML))
    if yamls := list(filter(is_yolo_yaml, files)):
        if len(yamls) > 1:
            raise InputError(f"{root.path} has several data files: {listed(yamls)}. Pass one of them.")
        return read_yolo_yaml(yamls[0])
    if jsons := coco_files(root):
        return read_coco(jsons, root.path)
    notes: list[str] = []
    top, filled = parts_of(root).get("images", root), [folder for folder in root.folders if folder.has_images]
    images, folders = voc_images(root), split_folders(top, notes)
    if not (images or folders) and top is root:
        if len(filled) == 1 and not root.loose_images:
            return _in_folder(filled[0])  # the wrapper that unpacking an archive leaves
        if inner := [folder.path for folder in filled if _has_splits(folder)]:
            raise InputError(f"{root.path} holds whole data sets: {listed(inner)}. Pass one of them.")
    images = images or {
        name: [os.path.join(folder.path, image) for image in folder.images()]
        for name, folder in (folders or {"train": top}).items()
    }
    found = read_sidecars(images, None, notes)
    return found if any(split.form for split in found.splits.values()) else None


def _has_splits(folder: Folder) -> bool:
    parts = parts_of(folder)
    return "imagesets" in parts or bool(split_folders(parts.get("images", folder), []))
