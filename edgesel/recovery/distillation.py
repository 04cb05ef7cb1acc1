"""Training a pruned network to answer as the original does."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from edgesel.core import progress
from edgesel.graph.batch_norm import folded, normalisable, with_batch_norm
from edgesel.graph.network import Network
from edgesel.recovery.lessons import Lesson, Lessons, batch_size_for
from edgesel.recovery.repair import output_moments
from edgesel.training.depthwise import FastDepthwise
from edgesel.training.loop import descend, one_cycle
from edgesel.training.muon import Muon

BATCH_SIZE, DENSE_BATCH_SIZE = 32, 4  # a dense output is thousands of examples an image
ADAM_RATE = 0.3  # of the matrices' rate, for biases and gains
LIGHT_RATE = 3e-4


@dataclass(frozen=True)
class Recipe:
    """A light cut wants small steps on the folded network; a deep one, BatchNorm and large steps."""

    rate: float  # each step's size, as a share of the weights'
    batch_norm: bool


RECIPES = (
    Recipe(1e-4, False),
    Recipe(LIGHT_RATE, False),
    Recipe(1.2e-3, False),
    Recipe(4e-3, True),
    Recipe(1.2e-2, True),
)


def distil(network: Network, lessons: Lessons, recipe: Recipe, done: Callable[[int], float]) -> Network:
    """A trained copy. `done(images seen)` says what share of the training has passed."""
    preprocessing, task = network.card.preprocessing, lessons.task
    sample = lessons.inputs(np.arange(2 * batch_size_for(network)), preprocessing)
    student = with_batch_norm(network, output_moments(network, sample) if recipe.batch_norm else {})
    for weight in student.parameters():
        weight.data = weight.data.to(memory_format=torch.channels_last) if weight.ndim == 4 else weight.data
    dense = any(network.examples[name].shape[2:].numel() > 1 for name in network.graph.results)
    size = DENSE_BATCH_SIZE if dense else BATCH_SIZE

    def batches() -> Iterator[tuple[float, Lesson]]:
        for step, lesson in enumerate(lessons.stream(preprocessing, size)):
            if (share := done(step * size)) >= 1:
                return
            yield one_cycle(share), lesson

    def loss(lesson: Lesson) -> torch.Tensor:
        with FastDepthwise(), task.autocast(network.device):
            outputs = student.run(lesson.inputs)
        return task.loss(outputs, lesson.taught, lesson.labels)

    student.train(recipe.batch_norm)
    with torch.enable_grad():
        descend(_optimizer(network, student, recipe.rate, lessons), batches(), loss)
    return folded(student.eval())


def _optimizer(network: Network, student: Network, rate: float, lessons: Lessons) -> Muon:
    weights = {name: weight for name, weight in student.weights.items() if weight.requires_grad}
    matrices = {
        layer.reads[1] for layer in normalisable(network) if layer.args["groups"] == 1
    } & weights.keys()
    groups: list[dict] = [
        {"params": [weight for weight in weights.values() if weight.ndim < 2], "lr": ADAM_RATE * rate}
    ]
    groups += [
        {"params": [weight], "lr": rate * float(weight.detach().square().mean().sqrt())}
        for name, weight in weights.items()
        if weight.ndim > 1 and name not in matrices
    ]
    with lessons.task.autocast(network.device):
        half = torch.is_autocast_enabled(network.device.type)
    return Muon(
        [weights[name] for name in sorted(matrices)], groups, rate, torch.bfloat16 if half else torch.float32
    )


def distil_for_seconds(network: Network, lessons: Lessons, recipe: Recipe, seconds: float) -> Network:
    began = time.monotonic()
    return distil(network, lessons, recipe, lambda _: (time.monotonic() - began) / seconds)


def distil_for_epochs(network: Network, lessons: Lessons, epochs: int) -> Network:
    images = epochs * len(lessons.pool)
    with progress.stage("Retraining", images) as advance:

        def done(seen: int) -> float:
            advance(seen - reported[0])
            reported[0] = seen
            return seen / images

        reported = [0]
        return distil(network, lessons, Recipe(LIGHT_RATE, False), done)
