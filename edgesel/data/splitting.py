"""Completing the splits: a val split where there is none, and no image on two sides."""

import numpy as np

from edgesel.core.errors import InputError
from edgesel.data.images import ImageSplit
from edgesel.data.stores import FINGERPRINT_DEPTHS

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
VAL_SHARE = 0.2
LARGEST_VAL = 5000


def complete_splits(given: dict[str, ImageSplit], seed: int, notes: list[str]) -> dict[str, ImageSplit]:
    splits = dict(given)
    if "train" not in splits:
        stand_in = "val" if "val" in splits else "test"
        splits["train"] = splits.pop(stand_in)
        notes.append(f"There is no train split, so {stand_in} is divided into train and val.")
    if "val" not in splits:
        held = _held_out(splits["train"], seed)
        splits["val"], splits["train"] = (splits["train"].subset(np.flatnonzero(m)) for m in (held, ~held))
        notes.append(
            f"There is no val split, so {held.sum():,} of {len(held):,} training images were set aside "
            f"(seed {seed}). The model may have seen them, which would flatter its val accuracy."
        )
    order = [name for name in ("train", "val", "test") if name in splits]
    for name, copied in zip(order, _copies_of_later([splits[name] for name in order]), strict=True):
        if copied.all():
            raise InputError(
                f"Every {name} image is also in {' or '.join(order[order.index(name) + 1 :])}. "
                "Give each split its own images, or pass one set and let edgesel divide it."
            )
        if copied.any():
            notes.append(
                f"Left out {copied.sum():,} of the {name} images, which another split holds too, "
                f"such as {splits[name].name(int(copied.argmax()))}."
            )
            splits[name] = splits[name].subset(np.flatnonzero(~copied))
    return splits


def _held_out(split: ImageSplit, seed: int) -> np.ndarray:
    """The same share of every class, leaving each at least one training image."""
    labels = np.zeros(len(split), np.int64) if split.labels is None else split.labels
    share = min(VAL_SHARE, LARGEST_VAL / len(split))
    shuffled = np.random.default_rng(seed).permutation(len(split))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    held = np.zeros(len(split), bool)
    for members in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
        held[members[: min(len(members) - 1, max(1, round(share * len(members))))]] = True
    if not held.any():
        raise InputError(f"Too few images to set any aside for val: {len(split)}. Add more of each class.")
    return held


def _copies_of_later(splits: list[ImageSplit]) -> list[np.ndarray]:
    """For each split, which of its images a later split holds too."""
    lengths = [len(split) for split in splits]
    owner = np.repeat(np.arange(len(splits)), lengths)
    rows = np.concatenate([split.rows for split in splits])
    suspects, group = np.arange(len(rows)), np.zeros(len(rows), np.int64)
    copied = np.zeros(len(rows), bool)
    for depth in range(FINGERPRINT_DEPTHS):
        prints = (splits[owner[at]].images.fingerprint(int(rows[at]), depth) for at in suspects)
        alike = np.unique(np.fromiter(prints, np.int64, len(suspects)), return_inverse=True)[1]
        group = np.unique(group * len(rows) + alike, return_inverse=True)[1]
        first, last = np.full(len(rows), len(splits)), np.zeros(len(rows), np.int64)
        np.minimum.at(first, group, owner[suspects])
        np.maximum.at(last, group, owner[suspects])
        shared = first[group] < last[group]
        suspects, group = suspects[shared], group[shared]
    copied[suspects] = owner[suspects] < last[group]
    return np.split(copied, np.cumsum(lengths)[:-1])
