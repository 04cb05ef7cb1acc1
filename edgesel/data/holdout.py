"""Setting val images aside: the same share of every class, with near-duplicates all on one side."""

import numpy as np

from edgesel.core.errors import InputError
from edgesel.data.duplicates import cut_into_stretches, find_groups, in_company, members_of, sequences
from edgesel.data.images import ImageSplit

VAL_SHARE = 0.2
LARGEST_VAL = 5000
# What is compared is bounded by counts and not by the clock, so that a seed always gives the same split.
MOST_COMPARED, MOST_PIXELS_DECODED, FEWEST_COMPARED = 64_000, 1_000_000_000, 320
RUN = 8  # successive images in a sample, to show whether they are in the order of time
NOTABLE = 0.1  # of a sample


def hold_out(
    split: ImageSplit, classes: np.ndarray, seed: int, notes: list[str]
) -> tuple[ImageSplit, ImageSplit]:
    """Train and val."""
    classes = np.unique(classes, return_inverse=True)[1]
    rows, groups, note = _grouped(split, classes)
    split, classes = split.subset(rows), classes[rows]
    held = _held(classes, np.arange(len(rows)), seed)
    if not held.any():
        raise InputError(f"Too few images to set any aside for val: {len(split)}. Add more of each class.")
    if np.isin(groups[held], groups[~held]).any() and (whole := _held(classes, groups, seed)).any():
        held, alike = whole, in_company(groups)
        note = note or (
            f"{alike.sum():,} images are near-duplicates of others, as frames of a video are, such as "
            f"{split.name(int(alike.argmax()))}. Each of their {len(np.unique(groups[alike])):,} groups is "
            "wholly in train or in val. To decide this yourself, give a val split."
        )
    notes.append(
        f"There is no val split, so {held.sum():,} of {len(held):,} training images were set aside "
        f"(seed {seed}). The model may have seen them, which would flatter its val accuracy."
    )
    if note:
        notes.append(note)
    return split.subset(np.flatnonzero(~held)), split.subset(np.flatnonzero(held))


def _grouped(split: ImageSplit, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray, str | None]:
    """The images to use, the group of each, and a note if only a sample was compared."""
    everything = np.arange(len(split))
    affordable = MOST_PIXELS_DECODED // max(1, split.images.thumbnail_cost(split.rows))
    most = min(MOST_COMPARED, max(FEWEST_COMPARED, affordable))
    sample = everything if len(split) <= most else _sample(classes, most)
    groups = find_groups(split.thumbnails(sample), classes[sample])
    if len(sample) == len(split):
        return everything, groups, None
    sampled = f"Only {len(sample):,} of the {len(split):,} images were searched for near-duplicates"
    alike = in_company(groups)
    if alike.mean() < NOTABLE:
        return everything, everything, f"{sampled}, and few or none were found. For video, give a val split."
    successive = (np.diff(sample) == 1) & alike[1:]
    if 2 * np.count_nonzero(np.diff(groups)[successive]) >= successive.sum():
        return sample, groups, f"{sampled}. Many are, so the rest is left out. To use it, give a val split."
    groups = everything.copy()
    for frames in sequences(classes):
        cut_into_stretches(groups, frames, classes)
    return everything, groups, f"{sampled}. They are frames in order, so val is made of contiguous stretches."


def _sample(classes: np.ndarray, most: int) -> np.ndarray:
    """Evenly spread runs of each class. Rare classes are taken whole."""
    taken, groups = [], sorted(members_of(classes), key=len)
    for done, members in enumerate(groups):
        count = min(len(members), max(2, most // (len(groups) - done)))
        runs = np.array_split(np.arange(count), max(1, count // RUN))
        skipped = np.linspace(0, len(members) - count, len(runs)).astype(int)
        taken += [members[run + skip] for run, skip in zip(runs, skipped, strict=True)]
        most -= count
    return np.sort(np.concatenate(taken))


def _held(classes: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Whole groups, to make the same share of every class and leave each at least one training image."""
    count, sizes = len(classes), np.bincount(classes)
    share = min(VAL_SHARE, LARGEST_VAL / count)
    rank = np.argsort(np.random.default_rng(seed).permutation(count))
    _, firsts, groups, lengths = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    by_group, ends = np.argsort(groups, kind="stable"), np.cumsum(lengths)
    held, left = np.zeros(count, bool), sizes.copy()

    def take(group: int) -> bool:
        rows = by_group[ends[group] - lengths[group] : ends[group]]
        present, counts = np.unique(classes[rows], return_counts=True)
        if held[rows[0]] or (left[present] <= counts).any():
            return False
        held[rows] = True
        left[present] -= counts
        return True

    # Rare classes choose first: their groups may bring images of common ones along.
    for members in sorted(members_of(classes), key=len):
        label = classes[members[0]]
        kept = len(members) - max(1, round(share * len(members)))
        own, counts = np.unique(groups[members], return_counts=True)
        for at in np.argsort(rank[firsts[own]]):
            if left[label] <= kept:
                break
            if counts[at] <= 2 * (left[label] - kept):  # it brings the class nearer to its share
                take(own[at])
        for group in own[np.argsort(counts, kind="stable")] if left[label] == len(members) else ():
            if take(group):
                break
    return held
