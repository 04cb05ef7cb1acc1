"""The accuracy of ONNX files on a target, from their metadata alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edgesel.core import progress
from edgesel.core.errors import InputError
from edgesel.core.metrics import Outputs, class_scores, measure_for
from edgesel.core.preprocessing import Preprocessing
from edgesel.data.dataset import Data
from edgesel.data.reading import open_data
from edgesel.targets.onnx_files import card_of
from edgesel.targets.target import Target

CHUNK_BYTES = 32_000_000  # of inputs sent at once


class FileScorer:
    def __init__(self, name: str, model: bytes, preprocessing: Preprocessing, data: Data) -> None:
        self.name, self.model, self.preprocessing, self.kind = name, model, preprocessing, data.kind
        self.split_name, self.split = ("val", data.val) if data.test is None else ("test", data.test)

    def _outputs(self, target: Target, indices: np.ndarray) -> tuple[Outputs, Any]:
        inputs = self.split.inputs(indices, self.preprocessing)
        outputs = target.run(
            self.model, [tuple(each[[row]] for each in inputs) for row in range(len(indices))]
        )
        return [np.concatenate([each[0] for each in outputs])], self.split.targets(
            indices, self.preprocessing
        )

    def score(self, target: Target) -> tuple[str, float]:
        """The measure's name and its value."""
        (first,), labels = self._outputs(target, np.arange(1))
        scores = class_scores(first)
        if scores.ndim != labels.ndim + 1:
            raise InputError(
                f"{self.name} gives outputs of shape {first.shape}, which do not fit this data's labels."
            )
        classes, (height, width) = scores.shape[1], self.preprocessing.size
        chunk = max(1, CHUNK_BYTES // max(first.nbytes, 4 * self.preprocessing.channels * height * width))

        def batches() -> Iterator[tuple[Outputs, Any]]:
            with progress.stage(f"Scoring {self.name}", len(self.split)) as advance:
                for indices in np.split(np.arange(len(self.split)), range(chunk, len(self.split), chunk)):
                    outputs, labels = self._outputs(target, indices)
                    if labels.max() >= classes:
                        raise InputError(
                            f"The data has more classes than the {classes} of {self.name}. Use its own data."
                        )
                    yield outputs, labels
                    advance(len(indices))

        measure = measure_for(self.kind, classes)
        return measure.name, measure.score(batches()).value


def file_scorers(models: dict[str, bytes], source: str | Path, seed: int) -> Iterator[FileScorer]:
    """Checks the metadata and the data, so that mistakes show before any timing."""
    opened: dict[tuple[str, ...], Data] = {}
    for name, model in models.items():
        card = card_of(model)
        if card.preprocessing is None:
            raise InputError(
                f"{name} does not say how to prepare images, so it cannot be scored. Leave out --data, "
                "or use a file from `edgesel export` (--pick original gives the unpruned model)."
            )
        order = tuple(card.class_names or ())
        if order not in opened:
            data = opened[order] = open_data(source, seed=seed, class_names=card.class_names)
            if data.kind == "unlabelled":
                raise InputError(
                    f"{source} has no labels to score against. Give labelled data, or no --data."
                )
            for note in data.notes:
                progress.note(note)
        yield FileScorer(name, model, card.preprocessing, opened[order])
