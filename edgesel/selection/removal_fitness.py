"""The GA's fitness: how a network scores on val once some of its filters are deleted."""

from functools import cache, lru_cache

import numpy as np
import onnx

from edgesel.candidates.evaluator import Evaluator
from edgesel.candidates.job import Job
from edgesel.graph.channels import Channels
from edgesel.onnx_io.running import Runtime
from edgesel.onnx_io.writing import write_onnx
from edgesel.selection.filter_ga import Fitness, Removal
from edgesel.selection.racing import Race

BATCH = 32  # divides every lap of a race
READY_BYTES = 400_000_000  # of the first val images, which every candidate sees


def kept_after(removal: Removal, channels: Channels) -> np.ndarray:
    keep = channels.everything()
    for group, places in zip(channels.groups, removal, strict=True):
        keep[group.tokens[list(places)]] = False
    return keep


def fitness_on_val(job: Job, seed: int) -> Fitness:
    """Candidates are sliced and run in onnxruntime. They race on accuracy; other measures need all of val."""
    val, measure, preprocessing = job.data.val, job.task.measure, job.original.card.preprocessing

    def model_without(removal: Removal) -> onnx.ModelProto:
        return write_onnx(job.space.build(job.channels.plan(kept_after(removal, job.channels))))

    if not job.task.is_plain_accuracy:
        evaluator = Evaluator(write_onnx(job.original), job.task, val)
        score = cache(lambda removal: evaluator.evaluate(model_without(removal)).score)
        return lambda removals: [score(removal) for removal in removals]

    order, ready = np.random.default_rng(seed).permutation(len(val)), dict[int, list[np.ndarray]]()
    runtime = lru_cache(1)(lambda removal: Runtime(model_without(removal)))

    def inputs(start: int) -> list[np.ndarray]:
        if start in ready:
            return ready[start]
        arrays = [np.ascontiguousarray(x) for x in val.inputs(order[start : start + BATCH], preprocessing)]
        if start // BATCH * sum(x.nbytes for x in arrays) < READY_BYTES:
            ready[start] = arrays
        return arrays

    def correct(removal: Removal, part: slice) -> np.ndarray:
        outputs = runtime(removal).map(map(inputs, range(len(val))[part][::BATCH]))
        scores = np.concatenate([first for first, *_ in outputs])
        return 100 * measure.rows(scores, val.targets(order[part], preprocessing))[:, 0].astype(float)

    return Race(correct, len(val))
