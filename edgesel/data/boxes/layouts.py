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
from edgesel.data.images import Found, ImageSplit
from edgesel.data.listing import Folder

YAML = (".yaml", ".yml")


def read_boxes(path: Path, model: Expectation) -> Found | None:
    """None if it holds none. A folder is searched only for a detector: classifiers' images have boxes too."""
    if path.is_dir():
        wanted = model.needs_labels and (model.may_detect or model.task == "boxes")
        return _in_folder(Folder(path)) if wanted else None
    if path.suffix.lower() not in (*YAML, ".json"):
        return None
    found = read_yolo_yaml(path) if path.suffix.lower() in YAML else read_coco({"train": path}, path.parent)
    if model.own_metric:  # it is given the images' paths
        found.splits = {name: ImageSplit(each.images, each.rows) for name, each in found.splits.items()}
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
    parts = parts_of(root)
    images = voc_images(root)
    if not images:
        top = parts.get("images", root)
        folders = split_folders(top, notes) or {"train": top}
        images = {
            name: [os.path.join(folder.path, image) for image in folder.images()]
            for name, folder in folders.items()
        }
    found = read_sidecars(images, None, notes)
    return found if any(split.form for split in found.splits.values()) else None
