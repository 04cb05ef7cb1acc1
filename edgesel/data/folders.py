"""Folders of image files: one per class, `images/` with `masks/`, or unlabelled; with splits or without."""

import os
from pathlib import Path

import numpy as np

from edgesel.core.errors import InputError
from edgesel.data.annotations import notice_annotations
from edgesel.data.classes import canonical, listed
from edgesel.data.expectation import Expectation
from edgesel.data.images import Found, ImageSplit
from edgesel.data.listing import IMAGE_SUFFIXES, Folder, without_aliases
from edgesel.data.splitting import SPLIT_NAMES
from edgesel.data.stores import FileStore

MASK_ENDINGS = ("", "_mask", "-mask", "_label", "_seg")


def read_folder(path: Path, model: Expectation) -> Found:
    root = Folder(path)
    found = _read_layout(root)
    if model.needs_labels and not found.unread and not any(split.form for split in found.splits.values()):
        notice_annotations(root, found)
    if root.left_out:
        found.notes.append(
            "Not followed, being links that lead nowhere, back up, or to what is read in another place: "
            f"{listed(root.left_out, 3)}."
        )
    return found


def _read_layout(root: Folder) -> Found:
    notes: list[str] = []
    parts = parts_of(root)
    if {"images", "masks"} <= parts.keys() and (inside := split_folders(parts["images"], notes)):
        inside, mask_folders = without_aliases(inside), split_folders(parts["masks"], notes)
        if lacking := inside.keys() - mask_folders.keys():
            raise InputError(f"{parts['masks'].path} has no {listed(lacking)} folder, as images has. Add it.")
        return Found({name: _paired(inside[name], mask_folders[name]) for name in inside}, None, notes)
    if splits := split_folders(root, notes):
        return _read_splits(without_aliases(splits), notes)
    filled = [folder for folder in root.folders if folder.has_images]
    if len({folder.real for folder in filled}) == 1 and not root.loose_images:
        return _read_layout(filled[0])  # the wrapper that unpacking an archive leaves
    # Beside images/ and masks/, other folders are not read, so links may lead there.
    without_aliases({"train": parts["images"] if {"images", "masks"} <= parts.keys() else root})
    return _read_splits({"train": root}, notes)


def _read_splits(folders: dict[str, Folder], notes: list[str]) -> Found:
    class_folders = {
        name: {canonical(child.name): child for child in folder.folders} for name, folder in folders.items()
    }
    first = "train" if "train" in folders else next(iter(folders))
    classed = [name for name in folders if sum(child.has_images for child in folders[name].folders) > 1]
    names = sorted(set().union(*class_folders.values())) if first in classed else []
    found = Found({}, None, notes, spelled=True)
    for name, folder in folders.items():
        if "images" in (parts := parts_of(folder)) and "masks" in parts:
            found.splits[name] = _paired(parts["images"], parts["masks"])
        elif names and class_folders[name]:
            found.splits[name] = _labelled(folder, class_folders[name], names, notes)
        else:
            found.splits[name] = ImageSplit.of(FileStore(folder.path, list(folder.images())))
            if name in classed:
                found.unread = (
                    f"{folder.path} has a folder for each class, but {folders[first].path} has not. "
                    f"Sort that into classes too, or pass only {folder.path}, which edgesel then divides."
                )
    if not len(found.splits[first]):
        raise InputError(
            f"No images in {folders[first].path}. Expected a folder per class, images/ with masks/, "
            f"IDX files, CIFAR's batches or plain images ({listed(IMAGE_SUFFIXES, 5)})."
        )
    found.class_names = names if found.splits[first].form == "labels" else None
    return found


def parts_of(folder: Folder) -> dict[str, Folder]:
    return {child.name.lower(): child for child in folder.folders}


def split_folders(root: Folder, notes: list[str]) -> dict[str, Folder]:
    splits: dict[str, Folder] = {}
    others = []
    for child in root.folders:
        name = SPLIT_NAMES.get(child.name.lower())
        if name is None:
            others.append(child)
        elif splits.setdefault(name, child).real != child.real:
            raise InputError(
                f"Both {splits[name].path} and {child.path} could be the {name} split. Keep one."
            )
    if not splits:
        return {}
    others = [other for other in others if other.has_images]
    if others and len(splits) == 1 and not next(iter(splits.values())).folders:
        return {}  # a class called "train", among other vehicles
    if others:
        notes.append(f"Not read, being neither train, val nor test: {listed(o.path for o in others)}.")
    return splits


def _labelled(folder: Folder, classes: dict[str, Folder], names: list[str], notes: list[str]) -> ImageSplit:
    if {"images", "labels"} <= classes.keys() or {"images", "annotations"} <= classes.keys():
        raise InputError(f"{folder.path} looks like images with masks. Name the masks' folder masks.")
    if loose := folder.loose_images:
        notes.append(f"Not read, being in no class folder: {listed((folder.path / n for n in loose), 2)}.")
    paths: list[str] = []
    labels: list[int] = []
    for number, name in enumerate(names):
        if name in classes:
            paths += classes[name].images(f"{classes[name].name}/")
            labels += [number] * (len(paths) - len(labels))
    return ImageSplit.of(FileStore(folder.path, paths), np.array(labels, np.int64))


def _paired(image_folder: Folder, mask_folder: Folder) -> ImageSplit:
    def stem(path: str) -> str:
        return canonical(os.path.splitext(path)[0])

    by_stem = {stem(path): path for path in mask_folder.images()}
    images, masks = list(image_folder.images()), []
    for image in images:
        mask = next((by_stem[key] for end in MASK_ENDINGS if (key := stem(image) + end) in by_stem), None)
        if mask is None:
            raise InputError(
                f"{image_folder.path / image} has no mask. Add {mask_folder.path / stem(image)}.png, "
                "or remove the image."
            )
        masks.append(mask)
    return ImageSplit.of(FileStore(image_folder.path, images), masks=FileStore(mask_folder.path, masks))
