"""From MODEL and DATA to a job, with every check that can fail in the first seconds."""

import inspect
import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgesel.api.opening import Model, ModelOptions, open_model
from edgesel.api.sanity import check_original
from edgesel.api.task_choice import choose_task
from edgesel.candidates.job import Job, Subject
from edgesel.core import progress
from edgesel.core.errors import InputError
from edgesel.core.preprocessing import ModelCard
from edgesel.core.task_names import TaskName
from edgesel.data.classes import listed
from edgesel.data.dataset import Data
from edgesel.data.reading import open_data
from edgesel.graph.capture import capture, eager_outputs
from edgesel.graph.ladders import dense_ladder
from edgesel.graph.masking import proven_channels
from edgesel.graph.network import EXAMPLE_BATCH
from edgesel.graph.output_layout import standardised
from edgesel.graph.resizing import at_size
from edgesel.graph.space import Space
from edgesel.measures.naming import fits, may_be_boxes, width_of
from edgesel.models.factories import find_object
from edgesel.models.sources import Source
from edgesel.onnx_io.importing.untrainable import FileNetwork

MEASURED_IMAGES = 200  # for their aspect
Metric = str | Callable[[Any, Any], float]


def _example(source: Source) -> tuple[list[Tensor], bool]:
    """A batch for the model, and whether that is one image."""
    if source.example_inputs:
        return [x[torch.arange(EXAMPLE_BATCH) % len(x)] for x in source.example_inputs], False
    parameters = inspect.signature(source.module.forward).parameters.values()
    count = max(
        1,
        sum(
            p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
            for p in parameters
        ),
    )
    shape = (EXAMPLE_BATCH, source.preprocessing.channels, *source.preprocessing.size)
    random = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=random) for _ in range(count)], count == 1


def _subject(
    source: Source,
    inputs: list[Tensor],
    card: ModelCard,
    device: torch.device | None = None,
    scored: int | None = None,
) -> Subject:
    """At its own input size. `scored` is the position of the output that data will judge."""
    if isinstance(file := source.module, FileNetwork):
        return Subject(
            source.name, file, Space(proven_channels(file.scoring(scored or 0, card))), source.notes
        )
    network = capture(source.module, inputs, card).to(device)
    channels = proven_channels(network if scored is None else standardised(network, scored))
    notes = [*source.notes]
    frozen = [
        group
        for group in channels.all_groups
        if group.frozen and group.frozen != "part of the model's output"
    ]
    if reasons := list(dict.fromkeys(str(group.frozen) for group in frozen if len(group) > 1)):
        notes.append(
            f"Some channels stay as they are ({'; '.join(reasons[:3])}). `edgesel inspect` lists them."
        )
    return Subject(source.name, source.module, Space(channels), notes)


def _space(
    subject: Subject, task: TaskName | None, keep_size: bool = False, image_sizes: np.ndarray | None = None
) -> Space:
    """Of outputs that shrink with the input, only masks and boxes are known to keep their meaning."""
    network, dense = subject.original, task in ("masks", "boxes")
    how = network.card.preprocessing
    if keep_size or not how or (network.has_dense_output and not dense):
        return Space(subject.channels)

    sizes = dense_ladder(network, image_sizes) if dense else None
    return Space(subject.channels, partial(at_size, network, subject.module), sizes)


def _data_for(outputs: list[Tensor], read: Callable[..., Data]) -> tuple[Data, int]:
    """The data, and the output that its labels describe: the first, or else the only other that fits."""
    fitting, readings = list[tuple[Data, int]](), list[Data | InputError]()
    for position, output in enumerate(outputs):
        try:
            data = read(classes=width_of(output.shape), may_detect=may_be_boxes(output.numpy()))
        except InputError as error:
            readings.append(error)
            continue
        readings.append(data)
        if data.kind != "unlabelled" and fits(data.kind, output.shape, data.class_names):
            fitting.append((data, position))
        if not position and (fitting or data.kind == "unlabelled"):
            return data, 0
    if len(fitting) > 1:
        raise InputError(
            f"The labels fit outputs {listed(at for _, at in fitting)} of the model, and not its first. "
            "Put the one that they describe first."
        )
    if not fitting:
        if isinstance(readings[0], InputError):
            raise readings[0]
        return readings[0], 0
    data, position = fitting[0]
    data.notes.append(
        f"The labels do not fit the model's first output, so output {position} is scored on them."
    )
    return data, position


def prepare_model(model: Model, options: ModelOptions, *, trained: bool = True) -> Subject:
    """`trained=False` is for jobs that need only its structure, so that they work offline."""
    source = open_model(model, options, trained)
    inputs, is_image = _example(source)
    card = ModelCard(
        preprocessing=source.preprocessing if is_image else None,
        class_names=source.class_names,
        task=source.own_card.task,
        file=source.own_card.file,
    )
    subject = _subject(source, inputs, card)
    return replace(subject, space=_space(subject, card.task))


def prepare_job(
    model: Model,
    data: Any,
    options: ModelOptions,
    *,
    seed: int,
    task: TaskName | None = None,
    metric: Metric | None = None,
    keep_size: bool = False,
    device: torch.device | None = None,
) -> Job:
    if isinstance(data, str | os.PathLike) and not Path(data).expanduser().exists():
        open_data(data)  # its error is quicker than loading the model
    measure = find_object(metric) if isinstance(metric, str) else metric
    if measure is not None and not callable(measure):
        raise InputError(
            "--metric must be a function, metric(outputs, targets). Name it as FILE.py:FUNCTION."
        )
    source = open_model(model, options)
    inputs, is_image = _example(source)
    is_path = isinstance(data, str | os.PathLike)
    if is_path and not is_image:
        raise InputError(f"{source.name} does not take one image, so it needs a Dataset, passed from Python.")
    outputs: list[Tensor] = []
    with nullcontext() if is_path else suppress(InputError):  # a Dataset's tensors may have another size
        outputs = eager_outputs(source.module, inputs)
    read = partial(
        open_data, data, seed=seed, class_names=source.class_names, task=task, own_metric=bool(measure)
    )
    splits, scored = _data_for(outputs, read) if outputs else (read(), 0)
    if not splits.from_pictures:
        inputs = [
            torch.from_numpy(x).contiguous() for x in splits.train.inputs(np.zeros(EXAMPLE_BATCH, int), None)
        ]
        is_image = (
            len(inputs) == 1
            and inputs[0].ndim == 4
            and inputs[0].is_floating_point()
            and inputs[0].shape[1] == source.preprocessing.channels
        )
        source.preprocessing = (
            source.preprocessing.at((inputs[0].shape[2], inputs[0].shape[3]))
            if is_image
            else source.preprocessing
        )
    card = ModelCard(
        preprocessing=source.preprocessing if is_image else None,
        guessed=not (splits.from_pictures or source.knows_normalisation),
        class_names=splits.class_names or source.class_names,
        file=source.own_card.file,
    )
    subject = _subject(source, inputs, card, device, scored)
    chosen = choose_task(subject, splits, task, measure)
    subject.original.card = subject.original.card.model_copy(
        update={"task": chosen.name, "threshold": chosen.measure.threshold}
    )
    sizes = None
    if chosen.name == "boxes" and source.preprocessing.pads:
        sizes = splits.train.image_sizes(np.linspace(0, len(splits.train) - 1, MEASURED_IMAGES).astype(int))
    space = _space(subject, None if measure else chosen.name, keep_size, sizes)
    job = Job(subject.name, subject.module, space, subject.notes + splits.notes, splits, chosen)
    if chosen.name == "outputs" and not (task or measure):
        job.notes.append(
            "There are no labels, so the outputs themselves are held to the limit. "
            "If only the predicted class matters, pass --task classes for a faster model."
        )
    for note in job.notes:
        progress.note(note)
    check_original(job)
    return job
