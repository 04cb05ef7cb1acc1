"""What the model's outputs mean, given the data that came with it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgesel.core.errors import InputError
from edgesel.core.metrics import ClassAgreement, OutputAgreement, OwnMetric, class_scores, measure_for
from edgesel.data.dataset import Data, Split
from edgesel.evolution.job import Job, Subject
from edgesel.graph.network import Network
from edgesel.recovery.lessons import in_batches, on_device, sample_size
from edgesel.training.tasks import Classes, Regression, Task, spreads_of

SAMPLE, CHANCE_SAMPLE = 32, 96
NEAR_CHANCE = 0.2  # of the way from guessing to perfect


@torch.no_grad()
def _sample(network: Network, split: Split, count: int) -> tuple[np.ndarray, list[Tensor]]:
    indices = np.random.default_rng(0).permutation(len(split))[: sample_size(network, count)]
    batches = (split.inputs(some, network.card.preprocessing) for some in in_batches(indices, network))
    outputs = [network.run(on_device(inputs, network.device)) for inputs in batches]
    return indices, [torch.cat(parts).cpu() for parts in zip(*outputs, strict=True)]


def choose_task(subject: Subject, data: Data, metric: Callable[[Any, Any], float] | None) -> Task:
    network = subject.original
    if any(network.examples[name].shape[:1] != (2,) for name in network.graph.results):
        raise InputError(
            "Each of the model's outputs must have the batch as its first axis. Permute them at its end."
        )
    if not network.examples[network.graph.results[0]].is_floating_point():
        raise InputError("The model's first output is whole numbers. Leave out its argmax.")
    sample = _sample(network, data.train, SAMPLE)[1]
    if not all(output.isfinite().all() for output in sample):
        raise InputError(
            "The model's outputs are not finite on this data. Check its weights, --mean and --std."
        )
    shape = class_scores(sample[0].numpy()).shape
    names = data.class_names or []
    fits = len(shape) == {"classes": 2, "masks": 4}.get(data.kind) and (
        shape[1] == len(names) or (data.kind == "masks" and shape[1] > len(names))
    )
    own = metric and OwnMetric(
        metric, lambda outputs: network.arrange([torch.from_numpy(y) for y in outputs])
    )
    if fits:
        return Classes.fitted(own or measure_for(data.kind, shape[1]), sample, labelled=True)
    if data.kind != "unlabelled" and not own:
        raise InputError(
            f"The data has {len(names)} classes{' in masks' if data.kind == 'masks' else ''}, but the "
            f"model's first output is {'x'.join(map(str, sample[0].shape[1:]))} for each image. "
            "Use the data that it was trained on, or pass --metric."
        )
    if len(shape) == 2 and _declares_classes(subject, shape[1]):
        return Classes.fitted(own or ClassAgreement(), sample, labelled=False)
    spreads = spreads_of(sample)
    return Regression(own or OutputAgreement([spread.numpy() for spread in spreads]), True, False, spreads)


def _declares_classes(subject: Subject, count: int) -> bool:
    """A vector may as well be an embedding or coordinates, where agreeing on the largest proves nothing."""
    named = len(subject.original.card.class_names or ()) == count
    from_torchvision = type(subject.module).__module__.startswith("torchvision.models")
    return (
        named or getattr(subject.module, "num_classes", None) == count or (from_torchvision and count == 1000)
    )


def refuse_near_chance(job: Job) -> None:
    if job.data.kind == "unlabelled" or isinstance(job.task.measure, OwnMetric):
        return
    network, split = job.original, job.data.val
    indices, outputs = _sample(network, split, SAMPLE if job.task.local else CHANCE_SAMPLE)
    score = job.task.measure.score(
        [([y.numpy() for y in outputs], split.targets(indices, network.card.preprocessing))]
    ).value
    chance = 100 / class_scores(outputs[0].numpy()).shape[1] / (2 if job.task.local else 1)
    if score < chance + min(NEAR_CHANCE * (100 - chance), 2 * chance):
        order = ", ".join((job.data.class_names or [])[:4])
        raise InputError(
            f"The original's {job.task.measure.name} is {score:.0f}% on {len(indices)} val images, "
            "about that of guessing. "
            f"Check that it has its trained --weights, that it expects {network.card.preprocessing} "
            f"(--size, --mean, --std), and that its classes are in this order: {order}, ..."
        )
