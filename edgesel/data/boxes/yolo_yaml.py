"""A `data.yaml`, as Ultralytics and Roboflow write it. Its `download` script is never run."""

import os
from pathlib import Path
from typing import Any

from edgesel.core.errors import InputError, gist
from edgesel.data.boxes.sidecars import read_sidecars
from edgesel.data.classes import canonical
from edgesel.data.expectation import WITHOUT_LABELS
from edgesel.data.images import Found, ImageSplit
from edgesel.data.listing import Folder, read_text
from edgesel.data.split_names import SPLIT_NAMES
from edgesel.data.stores import FileStore

EMPTY = ("", "~", "null", "None")


def _document(path: Path) -> dict[str, Any]:
    import yaml  # `bench` reads every other form without it

    try:
        # Every value stays text, or a class called "no" would become False.
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{where}: {getattr(error, 'problem', gist(error))}. Correct it.") from error
    given = document.items() if isinstance(document, dict) else ()
    return {key.lower(): value for key, value in given if value not in EMPTY}


def is_yolo_yaml(path: Path) -> bool:
    keys = _document(path).keys()
    return bool(keys & SPLIT_NAMES.keys() and keys & {"names", "nc"})


def read_yolo_yaml(path: Path, labelled: bool = True) -> Found:
    document, notes = _document(path), list[str]()
    given = {SPLIT_NAMES[key]: value for key, value in document.items() if key in SPLIT_NAMES}
    if not given:
        raise InputError(f"{path} names no images. Give it lines such as `train: images/train`.")
    if labelled and "kpt_shape" in document:
        raise InputError(f"{path} describes keypoints, and edgesel reads only boxes. {WITHOUT_LABELS}")
    images: dict[str, list[str]] = {}
    for name in filter(given.__contains__, ("train", "val", "test")):
        entries = given[name] if isinstance(given[name], list) else [given[name]]
        try:
            files = [image for entry in entries for image in _images(_located(str(entry), path, document))]
        except InputError as error:
            if name != "test":  # people often name one that they do not have
                raise
            notes.append(f"No test split is scored. {error}")
            continue
        if files in images.values():
            notes.append(f"The {name} split of {path.name} repeats another split, and is left out.")
        else:
            images[name] = files
    if not labelled:
        return Found(
            {name: ImageSplit.of(FileStore(Path(), files)) for name, files in images.items()}, None, notes
        )
    found = read_sidecars(images, _names(document, path), notes)
    if not any(split.form for split in found.splits.values()) and any(images.values()):
        found.unread = f"The images of {path} have no label files. Put them in labels/, beside images/."
    return found


def _located(entry: str, file: Path, document: dict[str, Any]) -> Path:
    """`path` is often that of the machine that trained. Roboflow adds a stray `../`, or the folder's name."""
    entry, root = (
        os.path.expanduser(str(each).replace("\\", "/")) for each in (entry, document.get("path", ""))
    )
    home = Path(os.path.abspath(file.parent))
    tried = [home / root / entry, *([Path(root, entry)] if root else []), home / entry]
    if entry.startswith("../"):  # first, since another data set may lie one folder up
        tried.insert(0, home / entry[3:])
    for place in (*tried, home / entry.removeprefix(f"{home.name}/")):
        if place.exists():
            return Path(os.path.abspath(place))
    raise InputError(
        f"{file} names {entry}, which does not exist. Correct that line, or `path`; "
        "paths start from the yaml's folder."
    )


def _images(place: Path) -> list[str]:
    if place.is_dir():
        return [os.path.join(place, image) for image in Folder(place).images()]
    images = []
    for number, line in enumerate(read_text(place).splitlines(), 1):
        if name := line.strip().replace("\\", "/"):
            tried = os.path.normpath(place.parent / name), os.path.abspath(name)
            if not (image := next(filter(os.path.isfile, tried), None)):
                raise InputError(
                    f"{place}, line {number}: there is no file {name}. Correct or remove the line."
                )
            images.append(image)
    return images


def _names(document: dict[str, Any], path: Path) -> list[str] | None:
    names = document.get("names")
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if names is None:
        return None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"The names in {path} are not a list, nor numbered from 0. Write `names: [cat, dog]`."
        )
    if document.get("nc", str(len(names))) != str(len(names)):
        raise InputError(f"{path} says nc: {document['nc']}, but has {len(names)} names. Make them agree.")
    return list(map(canonical, names))
