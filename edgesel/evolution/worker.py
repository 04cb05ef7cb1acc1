"""What a Dask worker is sent, and what it does with it."""

import copy
import inspect
import pickle
import threading
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
import torch
from distributed import WorkerPlugin, get_worker

from edgesel.core.errors import InputError
from edgesel.data.dataset import Split
from edgesel.evolution.realising import Candidate, Kit
from edgesel.evolution.shipping import Shipping
from edgesel.evolution.space import Space
from edgesel.recovery.lessons import Lessons
from edgesel.training.memory import reusing_memory

MOST_TRAIN_BYTES, MOST_VAL_BYTES = 1_000_000_000, 2_000_000_000
WEIGHED = 16  # examples, to estimate the size of all
ONE_AT_A_TIME = threading.Lock()  # an order takes all of a worker's threads


def packed(value: Any) -> bytes:
    """As bytes, so that the scheduler passes it on without needing PyTorch."""
    return cloudpickle.dumps(value)


class Outfit(WorkerPlugin):
    """A kit with its images inside, so that workers need no shared disk."""

    def __init__(self, kit: Kit) -> None:
        lessons, examiner = kit.shipping.lessons, copy.copy(kit.examiner)
        if (size := len(examiner.split) * _bytes_each(examiner.split)) > MOST_VAL_BYTES:
            raise InputError(
                f"The val images take {size / 1e9:.1f} GB, and a cluster is sent at most "
                f"{MOST_VAL_BYTES / 1e9:.0f} GB. Shrink them, or leave out --scheduler."
            )
        others = list(map(copy.copy, examiner.further.examiners)) if examiner.further else []
        examiner.further = examiner.further and replace(examiner.further, examiners=others)
        for each in (examiner, *others):
            each.split = each.split.packed()
        some = np.unique(lessons.pool[: max(WEIGHED, MOST_TRAIN_BYTES // _bytes_each(lessons.split))])
        if metric := lessons.task.metric:
            with suppress(ValueError, TypeError):  # the user's file is on this machine only
                cloudpickle.register_pickle_by_value(inspect.getmodule(metric.function))
        train = lessons.split.subset(some).packed()
        self.parts = packed(
            (kit.space.channels, train, lessons.strata[some], examiner, kit.shipping.symmetric)
        )

    @cached_property
    def kit(self) -> Kit:
        channels, train, strata, examiner, symmetric = pickle.loads(vars(self).pop("parts"))
        seed = int(np.random.default_rng().integers(2**31))  # each worker draws its own views
        lessons = Lessons(channels.network, examiner.task, train, seed, strata)
        lessons.prepare(0)
        return Kit(Space(channels), Shipping(lessons, symmetric), examiner)


def _bytes_each(split: Split) -> int:
    some = np.linspace(0, len(split) - 1, WEIGHED).astype(int)
    return len(packed(split.subset(some).packed())) // WEIGHED


def fill(outfit: str, order: bytes) -> Candidate:
    worker: Any = get_worker()
    with ONE_AT_A_TIME, reusing_memory():
        torch.set_num_threads(worker.state.nthreads)  # Dask starts its workers with one
        return worker.plugins[outfit].kit.fill(pickle.loads(order))
