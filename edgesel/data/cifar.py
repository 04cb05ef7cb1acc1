"""CIFAR-10's and CIFAR-100's batches, in the Python or the binary version."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from edgesel.core.errors import InputError, gist
from edgesel.data.arrays import array_split
from edgesel.data.images import Found

PIXELS = 3 * 32 * 32
PATTERNS = {"train": ("data_batch_?", "train"), "test": ("test_batch", "test")}


def cifar_batches(folder: Path) -> dict[str, list[Path]]:
    """In `folder` itself, or in the one that CIFAR's archive unpacks to."""
    for place in (folder, *sorted(folder.glob("cifar-10*/"))):
        for suffix in ("", ".bin"):
            batches = {
                split: [
                    path for name in names for path in sorted(place.glob(name + suffix)) if path.is_file()
                ]
                for split, names in PATTERNS.items()
            }
            if any(batches.values()):
                return {split: paths for split, paths in batches.items() if paths}
    return {}


def read_cifar(batches: dict[str, list[Path]]) -> Found:
    splits = {}
    for split, paths in batches.items():
        parts = zip(*(_checked(_batch, path) for path in paths), strict=True)
        images, labels = (np.concatenate(part) for part in parts)
        splits[split] = array_split(images, labels, f"{paths[0].parent.name}:{split}")
    metas = [paths[0].with_name(name) for name in ("batches.meta", "meta")]
    metas += [paths[0].with_name(name) for name in ("batches.meta.txt", "fine_label_names.txt")]
    return Found(splits, next((_checked(_names, meta) for meta in metas if meta.is_file()), None))


def _checked(read: Callable[[Path], Any], path: Path) -> Any:
    try:
        return read(path)
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"{path} is not one of CIFAR's files ({gist(error)}). Download it again.") from error


def _batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    if path.suffix == ".bin":
        label_bytes = 1 if "batch" in path.name else 2  # CIFAR-100 has a coarse label, then the fine one
        records = np.fromfile(path, np.uint8).reshape(-1, label_bytes + PIXELS)
        return records[:, label_bytes:].reshape(-1, 3, 32, 32), records[:, label_bytes - 1]
    batch = _plain_dict(path)
    labels = np.array(batch.get("fine_labels") or batch["labels"], np.int64)
    return np.frombuffer(batch["data"].content, np.uint8).reshape(len(labels), 3, 32, 32), labels


def _names(path: Path) -> list[str]:
    if path.suffix == ".txt":
        return path.read_text(encoding="utf-8").split()
    meta = _plain_dict(path)
    return [_text(name) for name in meta.get("fine_label_names") or meta["label_names"]]


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _plain_dict(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {_text(key): value for key, value in _InertUnpickler(file, encoding="bytes").load().items()}


class _RawArray:
    """Stands in for numpy's constructors, and keeps only the bytes that they are given."""

    def __init__(self, *arguments: Any) -> None:
        self.content = arguments[0]

    def __setstate__(self, state: tuple) -> None:
        self.content = state[-1]


class _InertUnpickler(pickle.Unpickler):
    """Imports and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy":
            return _RawArray
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
