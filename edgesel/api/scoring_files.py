"""The accuracy of an ONNX file on a target, from its metadata alone."""

from pathlib import Path
from typing import Any

import numpy as np

from edgesel.candidates.outputs import as_scored
from edgesel.core import progress
from edgesel.core.errors import InputError
from edgesel.core.preprocessing import OutputPlace
from edgesel.core.task_names import TaskName
from edgesel.data.dataset import Data
from edgesel.data.pixels import denormalise
from edgesel.data.reading import open_data
from edgesel.measures.naming import fits, may_be_boxes, measure_for, width_of
from edgesel.measures.outputs import OutputAgreement
from edgesel.targets.onnx_files import card_of
from edgesel.targets.target import Target

CHUNK_BYTES = 32_000_000  # of inputs or outputs in one request


class FileScorer:
    """Checks the file against the data when it is made, so that mistakes show before any timing.

    `opened` is shared between scorers, so that files with the same classes index the data once.
    """

    def __init__(
        self,
        name: str,
        model: bytes,
        target: Target,
        source: str | Path,
        task: TaskName | None,
        seed: int,
        opened: dict[Any, Data],
    ) -> None:
        card = card_of(model)
        if card.preprocessing is None:
            raise InputError(
                f"{name} does not say how to prepare images, so it cannot be scored. Leave out --data, "
                "or use a file from `edgesel export` (--pick original gives the unpruned model)."
            )
        self.name, self.model, self.target, self.preprocessing = name, model, target, card.preprocessing
        blank = np.zeros((1, card.preprocessing.channels, *card.preprocessing.size), np.float32)
        self.place = card.outputs[0] if card.outputs else OutputPlace(position=0)
        self.channels_last, self.form = bool(card.file and card.file.channels_last), card.input
        output = self._run(blank)
        width, reading = width_of(output.shape), task or (None if card.task == "outputs" else card.task)
        key = (width, reading, *(card.class_names or ()))
        if key not in opened:
            opened[key] = open_data(
                source,
                seed=seed,
                class_names=card.class_names,
                classes=width,
                task=reading,
                may_detect=may_be_boxes(output),
            )
            for note in opened[key].notes:
                progress.note(note)
        data = opened[key]
        if data.kind == "unlabelled" and not task:
            raise InputError(
                f"{source} has no labels to score {name} on. Give labelled data, "
                "or pass --task to compare each file with the first."
            )
        labelled = data.kind != "unlabelled"
        kind: TaskName = (task or "outputs") if data.kind == "unlabelled" else data.kind
        if not fits(kind, output.shape, data.class_names if labelled else None):
            raise InputError(f"{name} does not predict {kind}. Give data that is labelled with what it does.")
        self.split_name, self.split = ("val", data.val) if data.test is None else ("test", data.test)
        self.measure = measure_for(kind, labelled=labelled, width=width, threshold=card.threshold)
        self.kind, self.scored_at = kind, card.scored_at
        self.shape = output.shape[:2] if kind in ("masks", "boxes") else output.shape
        self.chunk = max(1, CHUNK_BYTES // max(blank.nbytes, output.nbytes))

    def as_frame(self, size: tuple[int, int]) -> np.ndarray | None:
        """The first image, stretched to that width and height, in BGR."""
        picture = self.split.picture(0)
        return None if picture is None else np.asarray(picture.resize(size))[..., ::-1]

    def _output(self, indices: np.ndarray) -> np.ndarray:
        (images,) = self.split.inputs(indices, self.preprocessing)
        return as_scored(self.kind, self._run(images), self.split, indices, self.preprocessing)

    def _run(self, images: np.ndarray) -> np.ndarray:
        if self.form != "float":
            images = denormalise(images, self.preprocessing, bgr=self.form == "bgr")
        elif self.channels_last:
            images = np.moveaxis(images, 1, 3)
        answers = self.target.run(self.model, [(np.ascontiguousarray(x[None]),) for x in images])
        output = np.concatenate(
            [np.moveaxis(each[self.place.position], self.place.batch_axis or 0, 0) for each in answers]
        )
        return np.moveaxis(output, 3, 1) if self.channels_last and output.ndim == 4 else output

    def score(self, first: FileScorer) -> float:
        """Without labels, against the `first` file's answers."""
        count, measure, rows = len(self.split), self.measure, []
        if measure.agreement and self.shape != first.shape:
            raise InputError(
                f"{self.name} and {first.name} have outputs of different shapes. Give labelled data."
            )
        if isinstance(measure, OutputAgreement):
            measure = OutputAgreement.fitted(
                first._output(np.random.default_rng(0).permutation(count)[: self.chunk])
            )
        with progress.stage(f"Scoring {self.name}", count) as advance:
            for indices in np.split(np.arange(count), range(self.chunk, count, self.chunk)):
                if measure.agreement:
                    targets = measure.decided(first._output(indices))
                else:
                    targets = self.split.truth(indices, self.scored_at)
                rows.append(measure.rows(self._output(indices), targets))
                advance(len(indices))
        return measure.total(np.concatenate(rows))
