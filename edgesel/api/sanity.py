"""Checks that the original is being fed what it was trained on, before any time goes into pruning it."""

import numpy as np

from edgesel.api.task_choice import outputs_on
from edgesel.candidates.job import Job
from edgesel.candidates.outputs import as_scored
from edgesel.core.errors import InputError
from edgesel.data.dataset import Split
from edgesel.data.strata import in_turns, strata_of
from edgesel.recovery.teacher import sample_size

SAMPLE, MASKS_SAMPLE = 96, 32
GROWTH = (1, 4, 16)  # of the sample, for as long as the other channel order is ahead
NEAR_CHANCE = 0.2  # of the way from guessing to perfect
CLEARLY, AHEAD = 3.0, 0.5  # standard errors
LEAST_GAIN = 1.0  # points


def check_original(job: Job) -> None:
    if job.task.measure.agreement:
        return
    order = _every_class_first(job, job.data.val)
    count = sample_size(job.original, MASKS_SAMPLE if job.task.name in ("masks", "boxes") else SAMPLE)
    rows = _rows(job, job.data.val, order[:count])
    _refuse_other_channel_order(job, order, rows)
    if not job.task.metric:
        _refuse_near_chance(job, rows)


def _every_class_first(job: Job, split: Split) -> np.ndarray:
    random, everything = np.random.default_rng(0), np.arange(len(split))
    if job.task.name in ("masks", "regression"):
        return random.permutation(everything)
    return in_turns(strata_of(job.task.measure.contents(split.truth(everything, None))), random)


def _rows(job: Job, split: Split, indices: np.ndarray, swapped: bool = False) -> np.ndarray:
    how = job.original.card.preprocessing

    def reversed_channels(some: np.ndarray) -> tuple[np.ndarray, ...]:
        if how and job.data.from_pictures:
            return split.inputs(some, how.model_copy(update={"bgr": not how.bgr}))
        return (split.inputs(some, how)[0][:, ::-1].copy(),)

    output = outputs_on(job.original, split, indices, reversed_channels if swapped else None)[0]
    return job.task.measure.rows(
        as_scored(job.task.name, output.numpy(), split, indices, how), split.truth(indices, how)
    )


def _refuse_other_channel_order(job: Job, order: np.ndarray, rows: np.ndarray) -> None:
    how, measure, val = job.original.card.preprocessing, job.task.measure, job.data.val
    if not how or how.channels != 3 or measure.total(rows) > 100 - LEAST_GAIN:
        return
    for some in (order[: sample_size(job.original, times * len(rows))] for times in GROWTH):
        given = rows if len(some) == len(rows) else _rows(job, val, some)
        swapped = _rows(job, val, some, swapped=True)
        gain = measure.drop(swapped, given)
        if gain.measured > max(CLEARLY * gain.error, LEAST_GAIN):
            ours, other = ("BGR", "RGB") if how.bgr else ("RGB", "BGR")
            cure = (
                "Leave out --bgr." if how.bgr else "Pass --bgr, with --mean and --std in the model's order."
            )
            raise InputError(
                f"The original's {measure.name} is {measure.total(given):.1f} on {len(some)} val images as "
                f"{ours}, and {measure.total(swapped):.1f} as {other}, so it was trained on {other}. "
                + (cure if job.data.from_pictures else "Reverse the channels in the Dataset.")
            )
        if gain.measured <= max(AHEAD * gain.error, LEAST_GAIN) or len(some) == len(order):
            return


def _refuse_near_chance(job: Job, rows: np.ndarray) -> None:
    """Over classes, since always answering with the commonest is guessing too."""
    measure = job.task.measure

    def over_classes(rows: np.ndarray) -> float:
        return float(np.mean(measure.by_class(rows, rows)[0].before))

    def guessing(score: float, rows: np.ndarray) -> bool:
        chance = measure.chance(rows)
        return score < chance + min(NEAR_CHANCE * (100 - chance), 2 * chance)

    if not guessing(score := over_classes(rows), rows):
        return
    if not guessing(measure.total(rows), rows):  # val may have one image of a class, and a hard one
        train, how = job.data.train, job.original.card.preprocessing
        seen = _rows(job, train, train.readable(_every_class_first(job, train)[: len(rows)], how))
        if not guessing(over_classes(seen), seen):
            return
    order = ", ".join((job.data.class_names or [])[:4])
    raise InputError(
        f"The original's {measure.name}, as a mean over each {measure.part}, is {score:.0f}% on "
        f"{len(rows)} val images: about that of guessing. "
        f"Check that it has its trained --weights, that it expects {job.original.card.preprocessing} "
        f"(--size, --mean, --std, --bgr), and that its outputs are in this order: {order}, ... "
        "If the labels do not describe its outputs, pass --task outputs."
    )
