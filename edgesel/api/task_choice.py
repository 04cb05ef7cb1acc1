"""What the model's outputs mean, given the data that came with it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgesel.candidates.job import Subject
from edgesel.core.errors import InputError
from edgesel.core.preprocessing import ModelCard
from edgesel.core.task_names import TaskName
from edgesel.data.dataset import Data, Split
from edgesel.data.images import ImageSplit
from edgesel.graph.network import Network
from edgesel.measures.measure import threshold_of
from edgesel.measures.naming import fits, may_be_boxes, measure_for, width_of
from edgesel.measures.own_metric import OwnMetric
from edgesel.recovery.teacher import in_batches, on_device, sample_size
from edgesel.training.detection import Boxes
from edgesel.training.logits import are_probabilities
from edgesel.training.tasks import Classes, Labels, Task, Values

TASKS: dict[TaskName, type[Task]] = {
    "classes": Classes,
    "masks": Classes,
    "boxes": Boxes,
    "multilabel": Labels,
    "regression": Values,
    "outputs": Values,
}
SAMPLE = 32
IMAGENET_CLASSES = 1000
LARGEST_SHARE = 2  # boxes no larger than this are not in pixels
CENTRED = 0.5  # the share of the scores' power in their mean, times their number; 1 if they are independent


@torch.no_grad()
def outputs_on(
    network: Network, split: Split, indices: np.ndarray, prepare: Callable[[Any], Any] | None = None
) -> list[Tensor]:
    prepare = prepare or (lambda some: split.inputs(some, network.card.preprocessing))
    outputs = [network.run(on_device(prepare(some), network.device)) for some in in_batches(indices, network)]
    return [torch.cat(parts).cpu() for parts in zip(*outputs, strict=True)]


def choose_task(
    subject: Subject, data: Data, asked: TaskName | None, metric: Callable[[Any, Any], float] | None
) -> Task:
    network = subject.original
    if not network.examples[network.graph.results[0]].is_floating_point():
        raise InputError("The model's first output is whole numbers. Leave out its argmax.")
    some = np.random.default_rng(0).permutation(len(data.train))[: sample_size(network, SAMPLE)]
    sample = outputs_on(network, data.train, data.train.readable(some, network.card.preprocessing))
    if not all(output.isfinite().all() for output in sample):
        raise InputError(
            "The model's outputs are not finite on this data. Check its weights, --mean and --std."
        )
    first, labelled = sample[0], data.kind != "unlabelled"
    if len(sample) > 1 and data.kind in ("multilabel", "regression") and not (asked or metric):
        _refuse_a_target_for_each_output(data)
    if data.kind == "unlabelled":
        name = asked or _known_task(subject, first)
        name = "outputs" if name == "boxes" and (metric or not data.from_pictures) and not asked else name
        if not fits(name, first.shape, None):
            raise InputError(
                f"--task {name} does not fit a first output of {_shape(first)}. Pass --task outputs."
            )
    elif fits(data.kind, first.shape, data.class_names or []):
        name = data.kind
    elif metric:
        name, labelled = "outputs", False
    else:
        what = {"masks": "classes in masks", "multilabel": "labels", "regression": "targets"}.get(
            data.kind, "classes"
        )
        raise InputError(
            f"The data has {len(data.class_names or [])} {what}, but the model's first output is "
            f"{_shape(first)}. Use the data that it was trained on, or pass --metric or --task outputs."
        )
    if name == "boxes":
        _check_detector(first, data, bool(metric))
    threshold = threshold_of(first.numpy()) if name in ("classes", "multilabel", "masks") else None
    measure = measure_for(name, labelled=labelled, width=width_of(first.shape), threshold=threshold)
    own = metric and OwnMetric(metric, lambda outputs: network.arrange(list(map(torch.from_numpy, outputs))))
    task = TASKS[name](name, measure, sample, own)
    if isinstance(task, Boxes) and isinstance(data.train, ImageSplit):
        task.labelled = data.train.box_classes
    return task


def _check_detector(output: Tensor, data: Data, own_metric: bool) -> None:
    if own_metric or not data.from_pictures:
        raise InputError(
            "--task boxes scores mAP on image files. With --metric or ready tensors, leave it out."
        )
    if not may_be_boxes(output.numpy()) or output[:, 2:4].max() <= LARGEST_SHARE:
        raise InputError(
            "The model's first output is not (N, 4 + classes, boxes), with each box's centre, width and "
            "height in pixels, then its scores from 0 to 1. Make it return that, or pass --metric."
        )


def _refuse_a_target_for_each_output(data: Data) -> None:
    if isinstance(data.train.targets(np.zeros(1, int), None)[0], tuple):
        raise InputError(
            "The Dataset gives several targets, and the model has several outputs. Return only the first "
            f"output's target, or pass --task {data.kind} if they all describe it, or --metric."
        )


def _shape(output: Tensor) -> str:
    return f"{'x'.join(map(str, output.shape[1:])) or 'one number'} for each image"


def _known_task(subject: Subject, output: Tensor) -> TaskName:
    """Agreeing on the largest score proves nothing of labels, an embedding or coordinates."""
    card, scores = getattr(subject.module, "card", None), output.reshape(len(output), -1)
    if isinstance(card, ModelCard) and card.task:
        return card.task
    if output.shape[2:].numel() > 1:
        return "outputs"
    names, width = subject.original.card.class_names or [], scores.shape[1]
    if width == 1:
        return "classes" if len(names) == 2 else "outputs"
    if are_probabilities(scores) or are_probabilities(scores.exp()):
        return "classes"
    # Training through a softmax never moves the sum of the scores, and training each by itself does.
    competing = width * scores.mean(1).square().mean() < CENTRED * scores.square().mean()
    by_edgesel = isinstance(card, ModelCard) and not card.file
    stock = type(subject.module).__module__.startswith(("torchvision.models", "timm.models"))
    if len(names) == width and (competing or by_edgesel or (stock and width >= IMAGENET_CLASSES)):
        return "classes"
    return "classes" if stock and width == IMAGENET_CLASSES else "outputs"
