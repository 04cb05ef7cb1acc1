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

from edgesel.candidates.builder import Builder, Candidate, Failure
from edgesel.candidates.converter import Converter
from edgesel.core.errors import InputError
from edgesel.data.dataset import Split
from edgesel.graph.space import Space
from edgesel.recovery.detector_teacher import teacher_for
from edgesel.training.memory import reusing_memory

MOST_TRAIN_BYTES, MOST_VAL_BYTES = 1_000_000_000, 2_000_000_000
WEIGHED = 16  # examples, to estimate the size of all
ONE_AT_A_TIME = threading.Lock()  # a request takes all of a worker's threads


def packed(value: Any) -> bytes:
    """As bytes, so that the scheduler passes it on without needing PyTorch."""
    return cloudpickle.dumps(value)


class WorkerState(WorkerPlugin):
    """A builder with its images inside, so that workers need no shared disk."""

    def __init__(self, builder: Builder) -> None:
        teacher, evaluator = builder.converter.teacher, copy.copy(builder.evaluator)
        if (size := len(evaluator.split) * _bytes_each(evaluator.split)) > MOST_VAL_BYTES:
            raise InputError(
                f"The val images take {size / 1e9:.1f} GB, and a cluster is sent at most "
                f"{MOST_VAL_BYTES / 1e9:.0f} GB. Shrink them, or leave out --scheduler."
            )
        others = list(map(copy.copy, evaluator.further.evaluators)) if evaluator.further else []
        evaluator.further = evaluator.further and replace(evaluator.further, evaluators=others)
        for each in (evaluator, *others):
            each.split = each.split.packed()
        some = np.unique(teacher.pool[: max(WEIGHED, MOST_TRAIN_BYTES // _bytes_each(teacher.split))])
        if metric := teacher.task.metric:
            with suppress(ValueError, TypeError):  # the user's file is on this machine only
                cloudpickle.register_pickle_by_value(inspect.getmodule(metric.function))
        train, space = teacher.split.subset(some).packed(), builder.space
        self.parts = packed(
            (
                space.channels,
                space.dense_sizes,
                train,
                teacher.strata[some],
                evaluator,
                builder.converter.symmetric,
            )
        )

    @cached_property
    def builder(self) -> Builder:
        channels, dense_sizes, train, strata, evaluator, symmetric = pickle.loads(vars(self).pop("parts"))
        seed = int(np.random.default_rng().integers(2**31))  # each worker draws its own views
        space = Space(channels, dense_sizes=dense_sizes)
        teacher = teacher_for(space, evaluator.task, train, seed, strata)
        teacher.prepare(0)
        return Builder(space, Converter(teacher, symmetric), evaluator)


def _bytes_each(split: Split) -> int:
    some = np.linspace(0, len(split) - 1, WEIGHED).astype(int)
    return len(packed(split.subset(some).packed())) // WEIGHED


def build(state: str, request: bytes) -> Candidate | Failure:
    worker: Any = get_worker()
    with ONE_AT_A_TIME, reusing_memory():
        torch.set_num_threads(worker.state.nthreads)  # Dask starts its workers with one
        return worker.plugins[state].builder.build(pickle.loads(request))
