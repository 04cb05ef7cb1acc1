"""Scoring ONNX models on one split, against the original. Each runs as it ships: one image at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
import onnx
import torch

from edgesel.candidates.outputs import as_scored
from edgesel.core.breakdown import Breakdown, Part
from edgesel.data.dataset import Split
from edgesel.data.strata import repeats, strata_of
from edgesel.measures.measure import Drop
from edgesel.measures.own_metric import Outputs
from edgesel.measures.summary import Pooled, summarise
from edgesel.onnx_io.files import card_in, with_batch_of_one
from edgesel.onnx_io.running import Runtime
from edgesel.training.devices import batch_size_at
from edgesel.training.tasks import Task

REMEMBERED_BYTES = 250_000_000  # of the original's outputs
AGREEMENT_SHARE, LOSS_PER_POINT = 0.25, 0.02


@dataclass(frozen=True)
class Evaluation:
    score: float
    rows: np.ndarray  # what each image contributed to the first output's measure
    drop: Drop
    breakdown: Breakdown
    loss: float  # the training loss, which is far less noisy than the score


@dataclass(frozen=True)
class Answers:
    rows: list[np.ndarray]  # for each output
    outputs: list[Outputs]  # for each of the first batches: as many as fit, or all for a user's metric
    contents: np.ndarray


@dataclass(frozen=True)
class Further:
    """More evidence on classes that have few images in a split. The arrays cover the split, then these."""

    evaluators: list[Evaluator]
    weights: np.ndarray
    from_train: np.ndarray


class Evaluator:
    def __init__(self, original: onnx.ModelProto, task: Task, split: Split) -> None:
        self.task, self.split, self.original, self.card = task, split, original, card_in(original)
        size = batch_size_at(split.inputs(np.zeros(1, int), self.card.preprocessing)[0].size)
        self.batches = np.split(np.arange(len(split)), range(size, len(split), size))
        self.reference = self._answers(original)
        self.further: Further | None = None

    def _outputs(self, model: onnx.ModelProto, start: int = 0) -> Iterator[Outputs]:
        preprocessing, runtime = (
            card_in(model).preprocessing,
            Runtime(onnx.load_from_string(with_batch_of_one(model))),
        )
        batches = self.batches[start:]
        outputs = runtime.map(self.split.inputs(indices, preprocessing) for indices in batches)
        for (first, *others), indices in zip(outputs, batches, strict=True):
            yield [as_scored(self.task.name, first, self.split, indices, preprocessing), *others]

    def _answers(self, model: onnx.ModelProto) -> Answers:
        measures, rows, kept, contents, size = self.task.measures, [], [], [], 0
        originals: Iterator[Outputs | None] = repeat(None)
        if model is not self.original and any(measure.agreement for measure in measures):
            originals = chain(
                self.reference.outputs, self._outputs(self.original, len(self.reference.outputs))
            )
        for indices, ours, theirs in zip(self.batches, self._outputs(model), originals, strict=False):
            targets = [
                measure.decided(output)
                if measure.agreement
                else self.split.truth(indices, self.card.preprocessing)
                for measure, output in zip(measures, theirs or ours, strict=True)
            ]
            rows.append([measure.rows(*pair) for measure, *pair in zip(measures, ours, targets, strict=True)])
            if model is self.original:
                contents.append(measures[0].contents(targets[0]))
            if size < REMEMBERED_BYTES or self.task.metric:
                kept.append(ours)
            size += sum(output.nbytes for output in ours)
        return Answers(_joined(rows), kept, np.concatenate(contents) if contents else np.empty(0))

    def evaluate(self, model: onnx.ModelProto) -> Evaluation:
        before, after = self.reference, self._answers_of(model)
        measure, metric, pair = self.task.measure, self.task.metric, (before.rows[0], after.rows[0])
        score, drop = measure.total(pair[1]), measure.drop(*pair)
        if metric:
            theirs, ours, targets = _joined(before.outputs), _joined(after.outputs), self._targets()
            metric.study(theirs, targets)
            score = metric(ours, targets)
            drop = Drop(0, 0, 0) if after is before else metric.drop(theirs, ours, targets, score)
        breakdown = self._classes(model, pair).model_copy(update={"worst_output": self._worst_output(after)})
        loss = (
            self._box_distance(after.outputs, drop)
            if self.task.name == "boxes"
            else self._distance(after.outputs)
        )
        return Evaluation(score, pair[1], drop, breakdown, loss)

    def _answers_of(self, model: onnx.ModelProto) -> Answers:
        return self.reference if model is self.original else self._answers(model)

    def _targets(self) -> Any:
        parts = [self.split.targets(indices, self.card.preprocessing) for indices in self.batches]
        return list(chain(*parts)) if isinstance(parts[0], list) else np.concatenate(parts)

    def _classes(self, model: onnx.ModelProto, pair: tuple[np.ndarray, np.ndarray]) -> Breakdown:
        task = self.task
        if task.metric and not task.has_classes:
            return Breakdown()
        pooled = None
        if further := self.further:
            more = [(each.reference.rows[0], each._answers_of(model).rows[0]) for each in further.evaluators]
            before, after = _joined([pair, *more])
            pooled = Pooled(before, after, further.weights, further.from_train)
        breakdown = summarise(task.measure, self.card.class_names, pair, pooled)
        # How the classes add up is what a user's metric is there to say.
        return breakdown.model_copy(update={"cautious_class_mean_drop": None} if task.metric else {})

    def _worst_output(self, answers: Answers) -> Part | None:
        covered, parts = self.task.metric.reads if self.task.metric else {0}, []
        for at, (measure, output) in enumerate(
            zip(self.task.measures, self.original.graph.output, strict=True)
        ):
            if at not in covered:
                drop = measure.drop(self.reference.rows[at], answers.rows[at])
                after = measure.total(answers.rows[at])
                parts.append(
                    Part(
                        name=output.name,
                        measure=measure.name,
                        images=len(self.split),
                        before=after + drop.measured,
                        after=after,
                        drop=drop.measured,
                        cautious_drop=max(drop.measured, drop.cautious),
                    )
                )
        return max(parts, key=lambda part: part.cautious_drop, default=None)

    def _box_distance(self, outputs: list[Outputs], drop: Drop) -> float:
        """The training loss needs equal input sizes. Agreement with the original steadies the drop."""
        measure, ours, theirs = self.task.measure, _joined(outputs)[0], _joined(self.reference.outputs)[0]
        disagreement = 100 - measure.total(measure.rows(ours, measure.decided(theirs)))
        return LOSS_PER_POINT * max(AGREEMENT_SHARE * disagreement + drop.measured, 0)

    def _distance(self, outputs: list[Outputs]) -> float:
        """Rare images count as often as recovery sees them."""
        count = min(len(outputs), len(self.reference.outputs))  # more of smaller masks are remembered
        ours, theirs = _joined(outputs[:count]), _joined(self.reference.outputs[:count])
        indices = np.repeat(
            np.arange(len(ours[0])), repeats(strata_of(self.reference.contents))[: len(ours[0])]
        )
        labels = torch.from_numpy(self.split.truth(indices, None)) if self.task.uses_labels else None
        return self.task.distance(
            [torch.from_numpy(y[indices]) for y in ours],
            [torch.from_numpy(y[indices]) for y in theirs],
            labels,
        )


def _joined(batches: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]
