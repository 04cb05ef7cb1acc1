"""Training a pruned network to answer as the original does."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from edgesel.core import clock, progress
from edgesel.graph.batch_norm import folded, normalisable, with_batch_norm
from edgesel.graph.network import EXAMPLE_BATCH, Network
from edgesel.graph.nodes import leaves
from edgesel.graph.plan import Grids
from edgesel.recovery.confidence import as_confident, scalable_head
from edgesel.recovery.features import feature_loss, run_with_features
from edgesel.recovery.repair import output_moments
from edgesel.recovery.rounding import rounding
from edgesel.recovery.teacher import Batch, TeacherCache, batch_size_for
from edgesel.training.depthwise import FastDepthwise
from edgesel.training.devices import fitting, with_smaller_batches
from edgesel.training.loop import descend, one_cycle
from edgesel.training.muon import Muon

BATCH_SIZE, DENSE_BATCH_SIZE = 32, 4  # a dense output is thousands of examples an image
LEAST_BATCH_SIZE, WANTED_STEPS = 8, 80  # where time is short, more steps mend more than steadier ones
BATCH_ACTIVATIONS = 280_000_000  # values that a step keeps for its gradients: about a gigabyte
VECTOR_SIZE = 0.3  # of biases and gains, which often start at zero
TEMPERING = (0.02, 3.0)
LIGHT_RATE, HIGHEST_FOLDED_RATE = 3e-4, 2.5e-3


@dataclass(frozen=True)
class Recipe:
    """A light cut wants small steps on the folded network; a deep one, BatchNorm and large steps."""

    rate: float  # each step's size, as a share of the weights'
    batch_norm: bool
    rate_with_features: float | None = None  # None where the network is to find features of its own


RECIPES = (
    Recipe(1e-4, False, 4e-4),
    Recipe(LIGHT_RATE, False, 1e-3),
    Recipe(1.2e-3, False, 1.8e-3),
    Recipe(4e-3, True),
    Recipe(1.2e-2, True),
)


def distil(
    network: Network,
    teacher: TeacherCache,
    recipe: Recipe,
    done: Callable[[int], float],
    features: np.ndarray | None = None,
    grids: Grids | None = None,
) -> Network:
    """A trained copy. `done(images seen)` says what share of the training has passed.

    `features` are the places of the network's among the original's, if it is to match those too.
    With `grids`, its results are rounded as they will be in INT8.
    """
    if teacher.task.name == "boxes":  # its batches are too small for BatchNorm to pay
        recipe = Recipe(min(recipe.rate, HIGHEST_FOLDED_RATE), False)
    has_head = teacher.head and teacher.head.name in network.graph.by_name  # it may end a dropped branch
    if features is not None and has_head and recipe.rate_with_features:
        recipe = Recipe(recipe.rate_with_features, recipe.batch_norm)
    else:
        features = None
    return with_smaller_batches(lambda: _distilled(network, teacher, recipe, done, features, grids or {}))


def _distilled(
    network: Network,
    teacher: TeacherCache,
    recipe: Recipe,
    done: Callable[[int], float],
    features: np.ndarray | None,
    grids: Grids,
) -> Network:
    head = None if features is None else teacher.head
    preprocessing, task = network.card.preprocessing, teacher.task
    sample = teacher.inputs(np.arange(2 * batch_size_for(network)), preprocessing)
    student = with_batch_norm(network, output_moments(network, sample) if recipe.batch_norm else {})
    for weight in student.parameters():
        weight.data = weight.data.to(memory_format=torch.channels_last) if weight.ndim == 4 else weight.data
    if head:  # depthwise gradients take a quarter of a step, and recovery does as well without
        for layer in student.graph.layers:
            if layer.args.get("groups", 1) > 1 == student.weights[layer.reads[1]].shape[1]:
                student.weights[layer.reads[1]].requires_grad_(False)
    most = _batch_size(network)
    least = min(LEAST_BATCH_SIZE, most) if head else most  # without features, few images are too noisy
    scale_is_free, call = bool(scalable_head(network, task)), rounding(grids)

    def loss(batch: Batch) -> Tensor:
        with FastDepthwise(), task.autocast(network.device):
            outputs = run_with_features(student, batch.inputs, head, call)
        added: Tensor | float = 0.0
        if head and batch.features is not None:
            added = feature_loss(outputs.pop(), batch.features[:, features])
        gain = task.gain(outputs, batch.taught) if scale_is_free else 1.0
        return task.loss(outputs, batch.taught, batch.labels, gain) + task.weight_of_others * added

    student.train(recipe.batch_norm)
    with torch.enable_grad():
        sizes: dict[Tensor, float] = {w: _typical_size(w) for w in student.parameters() if w.requires_grad}
        if not recipe.batch_norm:
            sizes = _tempered(sizes, loss(next(teacher.stream(preprocessing, least))))
        rates = {weight: recipe.rate * size for weight, size in sizes.items()}
        dense = [
            student.weights[layer.reads[1]] for layer in normalisable(network) if layer.args["groups"] == 1
        ]
        matrices = {weight: rates.pop(weight) for weight in dense if weight in rates}
        with task.autocast(network.device):
            half = torch.is_autocast_enabled(network.device.type)
        batches = _batches(partial(teacher.stream, preprocessing), least, most, done)
        descend(Muon(matrices, rates, torch.bfloat16 if half else torch.float32), batches, loss)
    return as_confident(folded(student.eval()), teacher)


def _batches(
    stream: Callable[[int], Iterator[Batch]], size: int, most: int, done: Callable[[int], float]
) -> Iterator[tuple[float, Batch]]:
    """Each with its share of the peak rate. Their size doubles while the pace allows enough steps."""
    batches, seen = stream(size), 0
    while (share := done(seen)) < 1:
        if size < most and seen > share * WANTED_STEPS * 2 * size:
            batches = stream(size := min(2 * size, most))
        yield one_cycle(share), next(batches)
        seen += size


def _batch_size(network: Network) -> int:
    if network.has_dense_output:
        return fitting(DENSE_BATCH_SIZE)
    results = leaves([network.examples[node.name] for node in network.graph.nodes])
    each = sum(result.numel() for result in results if isinstance(result, Tensor)) // EXAMPLE_BATCH
    return fitting(int(np.clip(BATCH_ACTIVATIONS // each, BATCH_SIZE // 2, BATCH_SIZE)))


def _typical_size(weight: Tensor) -> float:
    return float(weight.detach().square().mean().sqrt()) + 1e-8 if weight.ndim > 1 else VECTOR_SIZE


def _tempered(sizes: dict[Tensor, float], loss: Tensor) -> dict[Tensor, float]:
    """Shorter steps where the loss is more sensitive. In a MobileNetV3, layers differ over a hundredfold."""
    gradients = torch.autograd.grad(loss, list(sizes), materialize_grads=True)
    effects = np.array(
        [float(gradient.norm()) * size for gradient, size in zip(gradients, sizes.values(), strict=True)]
    )
    usual = np.median(effects[[weight.ndim > 1 for weight in sizes]])
    shares = np.clip(np.nan_to_num((usual + 1e-30) / (effects + 1e-30), nan=1), *TEMPERING)
    return {weight: size * float(share) for (weight, size), share in zip(sizes.items(), shares, strict=True)}


def distil_for_seconds(
    network: Network,
    teacher: TeacherCache,
    recipe: Recipe,
    seconds: float,
    features: np.ndarray | None,
    grids: Grids,
) -> Network:
    began = clock.now()
    return distil(network, teacher, recipe, lambda _: (clock.now() - began) / seconds, features, grids)


def distil_for_epochs(network: Network, teacher: TeacherCache, epochs: int) -> Network:
    images = epochs * len(teacher.split)
    with progress.stage("Retraining", images) as advance:

        def done(seen: int) -> float:
            advance(seen - reported[0])
            reported[0] = seen
            return seen / images

        reported = [0]
        return distil(network, teacher, Recipe(LIGHT_RATE, False), done)
