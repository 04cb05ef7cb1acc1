"""Finding the images of rare classes, and dividing them between recovery and the check on it."""

from dataclasses import dataclass

import numpy as np

from edgesel.candidates.evaluator import Evaluator, Further
from edgesel.data.dataset import Split
from edgesel.data.images import ImageSplit
from edgesel.data.strata import strata_of, top_up
from edgesel.data.views import Views
from edgesel.measures.measure import class_name
from edgesel.runs.records import ScarceClass

MOST_MASKS = 2000
WITHHELD_OF_A_CLASS, WITHHELD_OF_ALL = 0.5, 0.1  # of the train images
# On 30 images, this cuts the chance of passing a model that is just over the limit from 18% to 2%.
MOST_VIEWS = 8


@dataclass(frozen=True)
class Division:
    train: Split  # what recovery may see
    strata: np.ndarray  # of those images
    further: Further | None = None
    scarce: tuple[ScarceClass, ...] = ()


def divide(
    val: Evaluator, unscored: Split, train: Split, enough: int, affordable: int, seed: int
) -> Division:
    """A class with fewer than `enough` images in `val` is also judged on others.

    Those are val images that were left `unscored`, then train images. Recovery never sees them: it would
    learn a few images by heart, and pass any check on them. The original answers `affordable` at most.
    """
    places, found = _surveyed(val, train, affordable, seed)
    strata = np.full(len(train), np.bincount(found).argmax())
    strata[places] = found
    if not val.task.has_classes:
        return Division(train, strata)

    contents, most = val.reference.contents, max(len(val.split) // 2, affordable // 3, 2 * enough)
    in_val = contents.sum(0) if contents.ndim == 2 else np.bincount(contents, minlength=found.max() + 1)

    def counted(some: np.ndarray) -> np.ndarray:
        return np.bincount(some, minlength=len(in_val))[: len(in_val)]

    spare_places, spare = _surveyed(val, unscored, affordable * bool(in_val.min() < enough), seed)
    added = top_up(spare, in_val, enough, 1, most, seed)
    judged = in_val + counted(spare[added])
    withheld = top_up(
        found, judged, enough, WITHHELD_OF_A_CLASS, min(most, int(WITHHELD_OF_ALL * len(train))), seed
    )
    withheld = withheld[np.isin(places[withheld], train.readable(places[withheld], val.card.preprocessing))]

    few = np.flatnonzero(np.append(in_val < enough, False)[strata_of(contents)])
    further = _further(val, few, unscored.subset(spare_places[added]), train.subset(places[withheld]), most)
    from_train, in_train = counted(found[withheld]), counted(found)
    scarce = tuple(
        ScarceClass(
            name=class_name(val.card.class_names, label, val.task.measure.part),
            val_images=judged[label],
            train_images=from_train[label],
        )
        for label in np.argsort(judged, kind="stable").tolist()
        if judged[label] < enough and judged[label] + in_train[label]
    )
    kept = np.setdiff1d(np.arange(len(train)), places[withheld])
    return Division(train.subset(kept), strata[kept], further, scarce)


def _surveyed(val: Evaluator, split: Split, affordable: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of the images whose stratum could be found in time, and those strata."""
    measure, places = val.task.measure, np.arange(len(split))
    if measure.agreement or val.task.name == "masks":
        most = affordable if measure.agreement else MOST_MASKS
        places = np.sort(np.random.default_rng(seed).permutation(places)[:most])
    if not len(places):
        return places, places
    if measure.agreement:
        places = split.readable(places, val.card.preprocessing)
        return places, strata_of(Evaluator(val.original, val.task, split.subset(places)).reference.contents)
    batches = np.array_split(places, 1 if val.task.uses_labels else len(places) // 64 + 1)
    contents = [measure.contents(split.truth(some, val.card.preprocessing)) for some in batches]
    return places, strata_of(np.concatenate(contents))


def _further(val: Evaluator, few: np.ndarray, spare: Split, withheld: Split, most: int) -> Further | None:
    """The `few` val images of those classes join the others, if there is time for several views of each."""
    can_move = (
        val.card.preprocessing
        and val.task.name not in ("masks", "boxes")
        and isinstance(val.split, ImageSplit)
    )
    times = int(
        np.clip(most // max(1, len(few) + len(spare) + len(withheld)), 1, MOST_VIEWS if can_move else 1)
    )
    few = few if times > 1 else few[:0]
    evaluators, weights, from_train = [], [np.ones(len(val.split))], [np.zeros(len(val.split), bool)]
    weights[0][few] = 0
    for split in filter(len, (val.split.subset(few), spare, withheld)):
        views = Views.of(split, times) if times > 1 and isinstance(split, ImageSplit) else split
        evaluators.append(Evaluator(val.original, val.task, views))
        rows = evaluators[-1].reference.rows[0]
        # A move can push a defect out of sight, so a view counts only if the original's answer stays.
        same = ~val.task.measure.changed(rows[::times].repeat(times, 0), rows).reshape(-1, times)
        weights.append((same / same.sum(1, keepdims=True)).ravel())
        from_train.append(np.full(len(views), split is withheld))
    return Further(evaluators, np.concatenate(weights), np.concatenate(from_train)) if evaluators else None
