"""The accuracy of an ONNX file on a target, from its metadata alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edgesel.core import progress
from edgesel.core.errors import InputError
from edgesel.core.metrics import Outputs, class_scores, measure_for
from edgesel.data.dataset import Data
from edgesel.data.reading import open_data
from edgesel.targets.onnx_files import card_of
from edgesel.targets.target import Target

CHUNK_BYTES = 32_000_000  # of inputs or outputs in one request


class FileScorer:
    """Checks the file against the data when it is made, so that mistakes show before any timing.

    `opened` is shared between scorers, so that files with the same classes index the data once.
    """

    def __init__(
        self, name: str, model: bytes, target: Target, source: str | Path, seed: int, opened: dict[Any, Data]
    ) -> None:
        card = card_of(model)
        if card.preprocessing is None:
            raise InputError(
                f"{name} does not say how to prepare images, so it cannot be scored. Leave out --data, "
                "or use a file from `edgesel export` (--pick original gives the unpruned model)."
            )
        self.name, self.model, self.target, self.preprocessing = name, model, target, card.preprocessing
        blank = np.zeros((1, card.preprocessing.channels, *card.preprocessing.size), np.float32)
        scores = class_scores(target.run(model, [(blank,)])[0][0])
        classes = scores.shape[1]
        key = (classes, *(card.class_names or ()))
        if key not in opened:
            opened[key] = open_data(source, seed=seed, class_names=card.class_names, classes=classes)
            for note in opened[key].notes:
                progress.note(note)
        data, needed = opened[key], "classes" if scores.ndim == 2 else "masks"
        if data.kind != needed:
            raise InputError(
                f"{name} predicts {needed}, and {source} has none. Give data labelled with them."
            )
        self.split_name, self.split = ("val", data.val) if data.test is None else ("test", data.test)
        self.measure = measure_for(data.kind, classes)
        self.chunk = max(1, CHUNK_BYTES // max(blank.nbytes, scores.nbytes))

    def _batches(self) -> Iterator[tuple[Outputs, Any]]:
        count = len(self.split)
        with progress.stage(f"Scoring {self.name}", count) as advance:
            for indices in np.split(np.arange(count), range(self.chunk, count, self.chunk)):
                (images,) = self.split.inputs(indices, self.preprocessing)
                outputs = self.target.run(self.model, [(image[None],) for image in images])
                yield (
                    [np.concatenate([each[0] for each in outputs])],
                    self.split.targets(indices, self.preprocessing),
                )
                advance(len(indices))

    def score(self) -> float:
        return self.measure.score(self._batches()).value
