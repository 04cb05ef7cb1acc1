"""Drawing images so that rare classes are seen. Each image has one stratum, a number from 0."""

import numpy as np

RARE = 0.5  # of an even share
BOOST = 0.75  # the power of its shortfall that a rare stratum is repeated by; at 1, a few images would rule
UNUSUAL = 4.0  # robust deviations


def strata_of(contents: np.ndarray) -> np.ndarray:
    """An image's class; the rarest that it has a flag for; or whether its numbers are unusual."""
    if contents.ndim == 1:
        return contents
    if contents.dtype == bool:
        rarest = np.where(contents, contents.sum(0), len(contents) + 1).argmin(1)
        return np.where(contents.any(1), rarest, contents.shape[1])
    offsets = np.abs(contents - np.median(contents, 0))
    distances = np.linalg.norm(offsets / (offsets.mean(0) + 1e-30), axis=1)
    usual = np.median(distances)
    return (distances > usual + UNUSUAL * 1.48 * np.median(np.abs(distances - usual))).astype(int)


def ranks_within(strata: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each image's place in a shuffle of its own stratum."""
    order = np.lexsort([random.random(len(strata)), strata])
    ranks = np.empty(len(strata), int)
    ranks[order] = np.arange(len(strata)) - np.searchsorted(strata[order], strata[order])
    return ranks


def in_turns(strata: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Every image once: one of each stratum, then a second of each, and so on."""
    return np.argsort(ranks_within(strata, random) + random.random(len(strata)))


def repeats(strata: np.ndarray) -> np.ndarray:
    """For each image; above 1 if it is rare."""
    counts = np.bincount(strata)
    shortfall = len(strata) / np.count_nonzero(counts) / counts[strata]
    return np.where(shortfall > 1 / RARE, np.rint(shortfall**BOOST), 1).astype(int)


def boosted(strata: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Every image, and rare ones several times, shuffled so that any stretch holds the same shares."""
    times, counts = repeats(strata), np.bincount(strata)[strata]
    images = np.repeat(np.arange(len(strata)), times)
    lap = np.arange(len(images)) - (np.cumsum(times) - times)[images]
    places = lap * counts[images] + ranks_within(strata, random)[images] + random.random(len(images))
    return images[np.argsort(places / (times * counts)[images])]


def top_up(
    strata: np.ndarray, has: np.ndarray, enough: int, share: float, most: int, seed: int
) -> np.ndarray:
    """Images that bring each class towards `enough`, from the count that it `has`. The neediest come first.

    No class gives more than `share` of its images.
    """
    ranks = ranks_within(strata, np.random.default_rng(seed))
    reached = np.append(has, enough)[strata.clip(max=len(has))] + ranks
    wanted = np.flatnonzero((reached < enough) & (ranks + 1 <= share * np.bincount(strata)[strata]))
    return np.sort(wanted[np.argsort(reached[wanted], kind="stable")[:most]])
