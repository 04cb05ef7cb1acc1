"""Folders of image files: one per class, `images/` with `masks/`, or unlabelled; with splits or without."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgesel.core.errors import InputError
from edgesel.data.classes import canonical, listed
from edgesel.data.images import Found, ImageSplit
from edgesel.data.splitting import SPLIT_NAMES
from edgesel.data.stores import FileStore

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
MASK_ENDINGS = ("", "_mask", "-mask", "_label", "_seg")
CLUTTER = (".", "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def read_folder(root: Path) -> Found:
    notes: list[str] = []
    parts = _parts(root)
    if {"images", "masks"} <= parts.keys() and (inside := _split_folders(parts["images"], notes)):
        mask_folders = _split_folders(parts["masks"], notes)
        if lacking := inside.keys() - mask_folders.keys():
            raise InputError(f"{parts['masks']} has no {listed(lacking)} folder, as images has. Add it.")
        return Found({name: _paired(inside[name], mask_folders[name]) for name in inside}, None, notes)
    if splits := _split_folders(root, notes):
        return _read_splits(splits, notes)
    filled = [folder for folder in _subfolders(root) if _has_images(folder)]
    if len(filled) == 1 and not _loose_images(root):  # the wrapper that unpacking an archive leaves
        found = read_folder(filled[0])
    else:
        found = _read_splits({"train": root}, notes)
    if found.class_names is None and (table := next(root.glob("[!.]*.csv"), None)):
        found.notes.append(f"{table} is not read. If it holds the labels, pass it as the data.")
    return found


def _read_splits(folders: dict[str, Path], notes: list[str]) -> Found:
    class_folders = {name: _class_folders(folder) for name, folder in folders.items()}
    first = "train" if "train" in folders else next(iter(folders))
    filled = sum(_has_images(folder) for folder in class_folders[first].values())
    names = sorted(set().union(*class_folders.values())) if filled > 1 else []
    splits = {}
    for name, folder in folders.items():
        if "images" in (parts := _parts(folder)) and "masks" in parts:
            splits[name] = _paired(parts["images"], parts["masks"])
        elif names and class_folders[name]:
            splits[name] = _labelled(folder, class_folders[name], names, notes)
        else:
            splits[name] = ImageSplit.of(FileStore(folder, list(_images(folder))))
    if not len(splits[first]):
        raise InputError(
            f"No images in {folders[first]}. Expected a folder per class, images/ with masks/, "
            f"IDX files, CIFAR's batches or plain images ({listed(IMAGE_SUFFIXES, 5)})."
        )
    return Found(splits, names if splits[first].form == "labels" else None, notes, spelled=True)


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted((e for e in entries if not e.name.startswith(CLUTTER)), key=lambda e: e.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check its permissions.") from error


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if entry.is_dir()]


def _parts(folder: Path) -> dict[str, Path]:
    return {child.name.lower(): child for child in _subfolders(folder)}


def _class_folders(folder: Path) -> dict[str, Path]:
    return {canonical(child.name): child for child in _subfolders(folder)}


def _images(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Paths below `folder`, in a fixed order, following links but not in circles."""
    if (real := folder.resolve()) in above:
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _images(Path(entry.path), f"{prefix}{entry.name}/", (*above, real))
        elif entry.name.lower().endswith(IMAGE_SUFFIXES):
            yield prefix + entry.name


def _loose_images(folder: Path) -> list[str]:
    return [e.path for e in _entries(folder) if e.is_file() and e.name.lower().endswith(IMAGE_SUFFIXES)]


def _has_images(folder: Path) -> bool:
    return next(_images(folder), None) is not None


def _split_folders(root: Path, notes: list[str]) -> dict[str, Path]:
    splits: dict[str, Path] = {}
    others = []
    for child in _subfolders(root):
        name = SPLIT_NAMES.get(child.name.lower())
        if name in splits:
            raise InputError(f"Both {splits[name]} and {child} could be the {name} split. Keep one.")
        if name:
            splits[name] = child
        else:
            others.append(child)
    if not splits:
        return {}
    others = [other for other in others if _has_images(other)]
    if others and len(splits) == 1 and not _subfolders(next(iter(splits.values()))):
        return {}  # a class called "train", among other vehicles
    if others:
        notes.append(f"Not read, being neither train, val nor test: {listed(others)}.")
    return splits


def _labelled(folder: Path, classes: dict[str, Path], names: list[str], notes: list[str]) -> ImageSplit:
    if {"images", "labels"} <= classes.keys() or {"images", "annotations"} <= classes.keys():
        raise InputError(f"{folder} looks like images with masks. Name the masks' folder masks.")
    if loose := _loose_images(folder):
        notes.append(f"Not read, being in no class folder: {listed(loose, 2)}.")
    paths: list[str] = []
    labels: list[int] = []
    for number, name in enumerate(names):
        if name in classes:
            paths += _images(classes[name], f"{classes[name].name}/")
            labels += [number] * (len(paths) - len(labels))
    return ImageSplit.of(FileStore(folder, paths), np.array(labels, np.int64))


def _paired(image_folder: Path, mask_folder: Path) -> ImageSplit:
    def stem(path: str) -> str:
        return canonical(os.path.splitext(path)[0])

    by_stem = {stem(path): path for path in _images(mask_folder)}
    images, masks = list(_images(image_folder)), []
    for image in images:
        mask = next((by_stem[key] for end in MASK_ENDINGS if (key := stem(image) + end) in by_stem), None)
        if mask is None:
            raise InputError(
                f"{image_folder / image} has no mask. Add {mask_folder / stem(image)}.png, "
                "or remove the image."
            )
        masks.append(mask)
    return ImageSplit.of(FileStore(image_folder, images), masks=FileStore(mask_folder, masks))
