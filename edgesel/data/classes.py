"""Settling which number is which class, so that the data's labels mean what the model's outputs mean."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np

from edgesel.core.errors import InputError
from edgesel.data import pixels
from edgesel.data.dataset import IGNORED
from edgesel.data.images import Found
from edgesel.data.stores import FileStore, Store

MASKS_SURVEYED = 100  # per split
PAIRS_COMPARED = 8
MOST_CLASSES = 100_000
VOID, BLUR = 255, 32
IF_QUANTITIES = " If the labels are quantities, pass --task regression."


def canonical(name: str) -> str:
    """macOS spells accents in file names differently from everyone else."""
    return unicodedata.normalize("NFC", name)


def listed(items: Iterable[object], most: int = 6) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def settle_labels(found: Found, model_names: list[str] | None, classes: int | None) -> list[str]:
    """Renumbers the labels in place where the model names its classes. Returns a name per class."""
    classes = classes or (len(model_names) if model_names else None)
    classes = 2 if classes == 1 else classes  # one logit tells two classes apart
    names = found.class_names
    if names is None:
        count = _count_numbered(found, classes)
        return model_names if model_names and len(model_names) > 1 else [str(n) for n in range(count)]
    position = {canonical(name): number for number, name in enumerate(model_names or [])}
    unknown = [name for name in names if name not in position]
    if model_names and not unknown:
        renumbered = np.array([position[name] for name in names])
        for split in found.splits.values():
            split.labels = renumbered[split.labels]
        return model_names
    if model_names and len(unknown) < len(names):
        raise InputError(
            f"The model has no class named {listed(unknown)}; it has {listed(model_names)}. "
            "Rename or remove those in the data."
        )
    _check_classes_outside_train(found, names)
    if classes is not None and classes != len(names):
        tagged = any(re.search(r"[;|, ]", name) for name in names)
        other = " If an image can have several labels, pass --task multilabel." if tagged else ""
        raise _count_differs(classes, f"{len(names)} ({listed(names)})", other)
    if model_names:
        found.notes.append(f"The model names its classes differently; taking the order {listed(names)}.")
    elif all(map(str.isdecimal, names)) and names != sorted(names, key=int):
        found.notes.append(f"Classes are ordered as text, as torchvision does: {listed(names)}.")
    return names


def _check_classes_outside_train(found: Found, names: list[str]) -> None:
    """`Cat` in val beside `cat` in train would shift every later label."""
    spellings = Counter(name.casefold() for name in names)
    trained = found.splits.get("train")
    seen = set() if trained is None or trained.labels is None else set(np.unique(trained.labels).tolist())
    for number, name in enumerate(names):
        if spellings[name.casefold()] > 1 and number not in seen:
            twins = [other for other in names if other.casefold() == name.casefold()]
            raise InputError(f"The splits spell one class as {' and '.join(twins)}. Use one spelling.")
    if seen and (absent := [name for number, name in enumerate(names) if number not in seen]):
        found.notes.append(f"Counted as classes, though train has no image of them: {listed(absent)}.")


def _count_numbered(found: Found, classes: int | None) -> int:
    used = np.unique(np.concatenate([s.labels for s in found.splits.values() if s.labels is not None]))
    low, high = int(used[0]), int(used[-1])
    if low < 0 or high >= MOST_CLASSES:
        raise InputError(
            f"The labels run from {low} to {high}. Number the classes 0, 1, 2 and so on.{IF_QUANTITIES}"
        )
    if classes is None:
        return high + 1
    if low == 1 and high == classes:
        raise InputError(
            f"The labels run from 1 to {high}, but a model counts from 0. "
            f"Subtract 1 from each.{IF_QUANTITIES}"
        )
    if high >= classes or 1 < len(used) == high + 1 < classes:
        raise _count_differs(classes, f"{high + 1} (labels {low} to {high})", IF_QUANTITIES)
    return classes


def _count_differs(classes: int, in_data: str, other_cure: str) -> InputError:
    return InputError(
        f"The model tells {classes} classes apart, but the data has {in_data}. "
        f"Pass the --weights that were trained on these classes, or run `edgesel train` first.{other_cure}"
    )


def settle_masks(found: Found, model_names: list[str] | None, classes: int | None) -> list[str]:
    """Decides in place, from a sample, which mask values are classes and which are ignored."""
    counts = _survey(found)
    values = np.flatnonzero(counts).tolist()
    count = max(2, classes or len(model_names or []) or 1 + max(set(values) - {VOID}, default=0))
    table = np.append(np.arange(count), np.full(max(1, VOID + 2 - count), IGNORED))
    beyond = [value for value in values if value >= count]
    share = counts[count:].sum() / counts.sum()
    if count == 2 and values == [0, VOID]:
        table[VOID] = 1
        found.notes.append(f"The masks hold only 0 and {VOID}, so {VOID} is read as class 1.")
    elif count == 2 and _nearly_binary(counts):
        table[: VOID + 1] = np.arange(VOID + 1) > VOID / 2
        found.notes.append(
            f"The masks are nearly all 0 and {VOID}, so pixels from 128 up are read as class 1."
        )
    elif len(set(beyond) - {VOID}) > 1 or (share > 0.5 and beyond != [VOID]) or share == 1:
        raise InputError(
            f"The model tells {count} classes apart, but {share:.0%} of the masks' pixels hold "
            f"{listed(beyond)}. Number the classes 0 to {count - 1} and unlabelled pixels {VOID}, "
            "and save masks as PNG."
        )
    elif beyond:
        found.notes.append(f"Mask pixels of value {listed(beyond)} ({share:.1%}) count for no class.")
    for split in found.splits.values():
        split.mask_classes = table
    return model_names or [str(number) for number in range(count)]


def _nearly_binary(counts: np.ndarray) -> bool:
    """JPEG and antialiasing leave many values near white, where labels would have one or two."""
    dark, light = counts[:BLUR], counts[VOID + 1 - BLUR : VOID + 1]
    return bool(np.count_nonzero(light) > 2 and dark.sum() + light.sum() > 0.9 * counts.sum())


def _survey(found: Found) -> np.ndarray:
    """How many pixels hold each value. Test masks decide nothing while there are others."""
    counts = np.zeros(2**16, np.int64)
    for split in [s for name, s in found.splits.items() if name != "test"] or found.splits.values():
        assert split.masks is not None
        for row in split.rows[:: -(-len(split) // MASKS_SURVEYED)].tolist():
            values = pixels.mask_values(split.masks.open(row), split.masks.name(row))
            histogram = np.bincount(values.ravel())
            counts[: len(histogram)] += histogram
        if isinstance(split.images, FileStore):
            _refuse_misaligned(split.images, split.masks, split.rows[:: -(-len(split) // PAIRS_COMPARED)])
    return counts


def _refuse_misaligned(images: Store, masks: Store, rows: np.ndarray) -> None:
    for row in rows.tolist():
        image, mask = images.open(row), masks.open(row)
        if not math.isclose(image.width * mask.height, mask.width * image.height, rel_tol=0.02):
            raise InputError(
                f"{images.name(row)} is {image.height}x{image.width} when upright, but its mask is "
                f"{mask.height}x{mask.width}. Rotate and crop the two alike."
            )
