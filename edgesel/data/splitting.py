"""Completing the splits: a val split where there is none, and no image on two sides."""

import numpy as np

from edgesel.core.boxes import CLASS
from edgesel.core.errors import InputError
from edgesel.data.dataset import Kind
from edgesel.data.holdout import hold_out
from edgesel.data.images import ImageSplit
from edgesel.data.stores import FINGERPRINT_DEPTHS
from edgesel.data.strata import strata_of


def complete_splits(
    given: dict[str, ImageSplit], kind: Kind, seed: int, notes: list[str]
) -> dict[str, ImageSplit]:
    splits = dict(given)
    if "train" not in splits:
        stand_in = "val" if "val" in splits else "test"
        splits["train"] = splits.pop(stand_in)
        notes.append(f"There is no train split, so {stand_in} is divided into train and val.")
    if "val" not in splits:
        whole = splits["train"]
        splits["train"], splits["val"] = hold_out(whole, _strata(whole, kind), seed, notes)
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


def _strata(split: ImageSplit, kind: Kind) -> np.ndarray:
    if kind == "multilabel" and split.values is not None:
        return strata_of(split.values > 0)
    if kind == "boxes" and split.boxes is not None:
        present = [split.boxes[row][:, CLASS].astype(int) for row in split.rows]
        counts = np.bincount(np.concatenate(present))
        return np.array([own[counts[own].argmin()] if len(own) else len(counts) for own in present])
    return np.zeros(len(split), np.int64) if split.labels is None else split.labels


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
