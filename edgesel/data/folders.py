"""Folders of image files: one per class, `images/` with `masks/`, or unlabelled; with splits or without."""

import os
import re
from collections import Counter
from pathlib import Path

import numpy as np

from edgesel.core.errors import InputError
from edgesel.data.annotations import labels_images, notice_annotations
from edgesel.data.boxes.voc import voc_images
from edgesel.data.classes import canonical, listed
from edgesel.data.expectation import Expectation
from edgesel.data.images import Found, ImageSplit
from edgesel.data.listing import IMAGE_SUFFIXES, Folder, without_aliases
from edgesel.data.split_names import SPLIT_NAMES, split_called, split_mentioned
from edgesel.data.stores import FileStore
from edgesel.data.table import read_split_tables

# Alone in a split, these are no class.
HOLDERS = {"images", "imgs", "data", "unknown", "unlabeled", "unlabelled"}
MASK_ENDINGS = ("", "_mask", "-mask", "_label", "_seg", "_segmentation", "_gt")
IMAGES = re.compile(r"(?i)(image|img)s?([\W_]?dir)?|leftImg8bit")
MASKS = re.compile(r"(?i)(mask|label|annotation|ann|gt|ground[\W_]?truth|segmentation)s?([\W_]?dir)?|gtFine")


def read_folder(path: Path, model: Expectation) -> Found:
    root = Folder(path)
    found = _read_layout(root, model)
    if model.needs_labels and not found.unread and not any(split.form for split in found.splits.values()):
        notice_annotations(root, found)
    if root.left_out:
        found.notes.append(
            "Not followed, being links that lead nowhere, back up, or to what is read in another place: "
            f"{listed(root.left_out, 3)}."
        )
    return found


def _read_layout(root: Folder, model: Expectation) -> Found:
    notes: list[str] = []
    parts = parts_of(root)
    if {"images", "masks"} <= parts.keys() and (inside := split_folders(parts["images"], notes)):
        inside, mask_folders = without_aliases(inside), split_folders(parts["masks"], notes)
        if lacking := inside.keys() - mask_folders.keys():
            raise InputError(f"{parts['masks'].path} has no {listed(lacking)} folder, as images has. Add it.")
        return Found({name: _paired(inside[name], mask_folders[name]) for name in inside}, None, notes)
    if "segmentationclass" in parts and (lists := voc_images(root, "Segmentation")):
        return Found(_voc_masks(lists, parts["segmentationclass"], notes), None, notes)
    if splits := split_folders(root, notes):
        splits = {name: _unwrapped(folder, name) for name, folder in without_aliases(splits).items()}
        tables = {name: _table_of(folder) for name, folder in splits.items()}
        if model.needs_labels and (tables.get("train") or all(tables.values())):
            found = read_split_tables({name: path for name, path in tables.items() if path}, model)
            found.notes += notes + [
                f"The {name} split has no labels, and is left out." for name in tables if not tables[name]
            ]
            return found
        return _read_splits(splits, notes)
    filled = [folder for folder in root.folders if folder.has_images]
    if len({folder.real for folder in filled}) == 1 and not root.loose_images:
        return _read_layout(filled[0], model)  # the wrapper that unpacking an archive leaves
    if model.needs_labels and "masks" not in parts:
        _refuse_unnamed_splits(filled, model)
    # Beside images/ and masks/, other folders are not read, so links may lead there.
    without_aliases({"train": parts["images"] if {"images", "masks"} <= parts.keys() else root})
    return _read_splits({"train": root}, notes)


def _unwrapped(folder: Folder, split: str) -> Folder:
    """Unpacking an archive of each split leaves test_set/test_set."""
    filled = [child for child in folder.folders if child.has_images]
    inner = len(filled) == 1 and not folder.loose_images and split_called(filled[0].name) == split
    return filled[0] if inner and (filled[0].name == folder.name or filled[0].folders) else folder


def _table_of(folder: Folder) -> Path | None:
    """The one CSV that labels the images beside it, or in one folder there."""
    paths = [folder.path / name for name in folder.files if name.lower().endswith((".csv", ".tsv"))]
    flat = paths and (folder.loose_images or len(_inner_classes(folder)) == 1)
    images = set(map(os.path.basename, folder.images())) if flat else set()
    tables = [path for path in paths if images and labels_images(path, images)]
    return tables[0] if len(tables) == 1 else None


def _voc_masks(lists: dict[str, list[str]], masks: Folder, notes: list[str]) -> dict[str, ImageSplit]:
    by_stem, splits = {Path(name).stem: name for name in masks.images()}, {}
    for name, paths in lists.items():
        kept = [path for path in paths if Path(path).stem in by_stem]
        if len(kept) < len(paths):
            notes.append(
                f"Left out {len(paths) - len(kept):,} {name} images that have no mask in {masks.path}."
            )
        own = FileStore(masks.path, [by_stem[Path(path).stem] for path in kept])
        splits[name] = ImageSplit.of(FileStore(Path(), kept), masks=own)
    return splits


def _read_splits(folders: dict[str, Folder], notes: list[str]) -> Found:
    class_folders = {
        name: {canonical(child.name): child for child in folder.folders} for name, folder in folders.items()
    }
    first = "train" if "train" in folders else next(iter(folders))
    classed = [name for name in folders if sum(child.has_images for child in folders[name].folders) > 1]
    known = {name.casefold() for name in class_folders[first]}
    for name, children in class_folders.items():
        if len(children) == 1 and next(iter(children)).casefold() in HOLDERS - known:
            class_folders[name] = {}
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
    """By name. A lone pair such as `img_dir` and `ann_dir` also goes by `images` and `masks`."""
    parts = {child.name.lower(): child for child in folder.folders}
    images, masks = (
        [child for child in folder.folders if names.fullmatch(child.name) and child.has_images]
        for names in (IMAGES, MASKS)
    )
    return {"images": images[0], "masks": masks[0]} | parts if len(images) == len(masks) == 1 else parts


def _inner_classes(folder: Folder) -> set[str]:
    return set() if folder.loose_images else {child.name for child in folder.folders if child.has_images}


def _refuse_unnamed_splits(filled: list[Folder], model: Expectation) -> None:
    """Classes may have folders inside them, so only the model can tell that these are the classes."""
    first, *others = [*map(_inner_classes, filled)] or [set()]
    fits = first == set(model.names or ()) or len(filled) != model.width == len(first)
    if len(first) > 1 and others and fits and all(other == first for other in others):
        raise InputError(
            f"{listed(folder.path for folder in filled)} each hold the classes {listed(sorted(first))}. "
            "Name them train, val and test, or pass one of them."
        )


def split_folders(root: Folder, notes: list[str]) -> dict[str, Folder]:
    splits: dict[str, Folder] = {}
    others, called = [], {child.name: split_called(child.name) for child in root.folders}
    for (
        child
    ) in root.folders:  # `cats_train` is a split only if it has folders inside, as `train_station` has not
        if (
            not called[child.name]
            and (split := split_mentioned(child.name))
            and len(_inner_classes(child)) > 1
        ):
            called[child.name] = split
    # One decorated name may be a class, and two for one split are not told apart.
    counts = Counter(filter(None, called.values()))
    for child in root.folders:
        name = SPLIT_NAMES.get(child.name.lower())
        if len(counts) > 1 and counts[called[child.name] or ""] == 1:
            name = called[child.name]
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
