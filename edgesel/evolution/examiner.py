"""Scoring ONNX models on one split, against the original."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch

from edgesel.core.metrics import Drop, Outputs, Score
from edgesel.data.dataset import Split
from edgesel.onnx_io.files import card_in
from edgesel.onnx_io.running import Runtime
from edgesel.training.devices import batch_size_at
from edgesel.training.tasks import Task

REMEMBERED_BYTES = 250_000_000  # of the original's outputs


@dataclass(frozen=True)
class Verdict:
    score: Score
    drop: Drop
    loss: float  # the training loss, which is far less noisy than the score


class Examiner:
    def __init__(self, original: onnx.ModelProto, task: Task, split: Split) -> None:
        self.task, self.split, self.original = task, split, original
        first = split.inputs(np.zeros(1, int), card_in(original).preprocessing)
        size = batch_size_at(first[0].size)
        self.batches = np.split(np.arange(len(split)), range(size, len(split), size))
        self.answers: list[Outputs] = []
        self.reference = task.measure.score(self._remembering())

    def _outputs(self, model: onnx.ModelProto, start: int = 0) -> Iterator[list[np.ndarray]]:
        preprocessing = card_in(model).preprocessing
        yield from Runtime(model).map(
            self.split.inputs(indices, preprocessing) for indices in self.batches[start:]
        )

    def _targets(self, indices: np.ndarray, answer: Outputs | None) -> Any:
        if self.task.measure.needs_original:
            return answer
        return self.split.targets(indices, card_in(self.original).preprocessing)

    def _remembering(self) -> Iterator[tuple[Outputs, Any]]:
        held = 0
        for indices, outputs in zip(self.batches, self._outputs(self.original), strict=True):
            if held < REMEMBERED_BYTES:
                self.answers.append(outputs)
            held += sum(output.nbytes for output in outputs)
            yield outputs, self._targets(indices, outputs)

    def _distance(self, outputs: list[Outputs]) -> float:
        ours, theirs = (
            [torch.from_numpy(np.concatenate(parts)) for parts in zip(*each, strict=True)]
            for each in (outputs, self.answers)
        )
        labelled = self.task.uses_labels and self.split.labels is not None
        return self.task.distance(
            ours, theirs, torch.tensor(self.split.labels)[: len(ours[0])] if labelled else None
        )

    def verdict(self, model: onnx.ModelProto) -> Verdict:
        forgotten, kept = self._outputs(self.original, len(self.answers)), len(self.answers)
        seen: list[Outputs] = []

        def scored() -> Iterator[tuple[Outputs, Any]]:
            for number, (indices, ours) in enumerate(zip(self.batches, self._outputs(model), strict=True)):
                if number < kept:
                    seen.append(ours)
                again = number >= kept and self.task.measure.needs_original
                yield (
                    ours,
                    self._targets(
                        indices, self.answers[number] if number < kept else next(forgotten) if again else None
                    ),
                )

        if model is self.original:
            score, seen = self.reference, self.answers
        else:
            score = self.task.measure.score(scored())
        return Verdict(score, self.task.measure.drop(self.reference, score), self._distance(seen))
