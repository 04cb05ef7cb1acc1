"""Training batches for a detector: zoomed and flipped views, with their labels and the original's answers.

Boxes cannot be compared cell by cell across input sizes, so the original answers at the student's size.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch

from edgesel.core import clock
from edgesel.core.boxes import CLASS, CORNERS, DIFFICULT, KIND
from edgesel.core.preprocessing import Preprocessing
from edgesel.data.dataset import Split
from edgesel.data.images import ImageSplit
from edgesel.data.warping import warped
from edgesel.graph.space import Space
from edgesel.measures.detections import detections
from edgesel.recovery.teacher import Batch, TeacherCache, on_device
from edgesel.training.tasks import Task

TEACHER_SHARE = 0.1  # of the time, where there are labels
ZOOM, SHIFT = 1.2, 0.1
GONE, PARTLY = 0.1, 0.3  # of a box's area that is still in view
MIRRORED_IMAGES, MIRROR_AGREEMENT = 16, 40  # each class's AP between the original's boxes, mirrored and not


def teacher_for(
    space: Space, task: Task, split: Split, seed: int, strata: np.ndarray | None = None
) -> TeacherCache:
    if task.name == "boxes":
        return DetectorTeacher(space, task, split, seed, strata)
    return TeacherCache(space.channels.network, task, split, seed, strata)


class DetectorTeacher(TeacherCache):
    """It remembers nothing: new views with labels alone teach more than old ones with answers."""

    split: ImageSplit

    def __init__(self, space: Space, task: Task, split: Split, seed: int, strata: np.ndarray | None) -> None:
        super().__init__(space.channels.network, task, split, seed, strata)
        self.space, self.room, self.answers = space, 0, []

    def stream(self, preprocessing: Preprocessing | None, size: int) -> Iterator[Batch]:
        assert preprocessing
        own = preprocessing == self.original.card.preprocessing
        original = self.original if own else self.space.at(preprocessing.size).network
        while True:
            inputs, labels = self._views(preprocessing, size)
            began, taught = clock.now(), []
            if labels is None or len(self.task.measures) > 1 or self._credit >= 0:
                with torch.no_grad():
                    taught = self._answer(original, inputs)
                self._credit -= clock.now() - began
            yield Batch(inputs, taught, labels)
            self._credit = min(self._credit + TEACHER_SHARE * (clock.now() - began), 1.0)

    def _views(
        self, preprocessing: Preprocessing, count: int
    ) -> tuple[list[torch.Tensor], torch.Tensor | None]:
        places, random, device = np.arange(self.made, self.made + count), self.random, self.original.device
        self.made += count
        self.arrays(places, preprocessing)  # replaces any damaged image
        indices = self.pool[places % len(self.pool)]
        zooms = ZOOM ** random.uniform(-1, 1, (count, 1)).repeat(2, 1)
        zooms[:, 0] *= random.choice([1, -1 if self._mirrors else 1], count)
        images, frames = warped(
            self.split, indices, preprocessing, zooms, random.uniform(-SHIFT, SHIFT, (count, 2))
        )
        inputs = on_device([images], device)
        if self.task.measure.agreement:
            return inputs, None
        labels = _in_view(self.split.truth(indices, None), frames, preprocessing)
        return inputs, torch.from_numpy(labels).to(device)

    @cached_property
    @torch.no_grad()
    def _mirrors(self) -> bool:
        """Not where a class depends on left and right, as a digit or a road sign does."""
        how, measure = self.original.card.preprocessing, self.task.measure
        assert how
        (images,), (height, width) = self.inputs(np.arange(MIRRORED_IMAGES), how), how.size
        plain, mirrored = (
            detections(self._teach([x])[0].cpu().numpy(), np.tile([0, 0, width, height], (len(x), 1)))
            for x in (images, images.flip(3))
        )
        mirrored[..., [0, 2]] = 1 - mirrored[..., [2, 0]]
        rows = measure.rows(mirrored, measure.decided(plain))
        return bool(measure.by_class(rows, rows)[0].after.min(initial=100) >= MIRROR_AGREEMENT)


def _in_view(labels: np.ndarray, frames: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """In the input's pixels, and cut at its edges."""
    frames = frames.reshape(-1, 1, 2, 2)
    origins, extents = frames[:, :, :1], frames[:, :, 1:] - frames[:, :, :1]
    whole = np.sort(origins + labels[..., CORNERS].reshape(len(labels), -1, 2, 2) * extents, 2)
    seen = whole.clip(0, np.array(preprocessing.size[::-1], np.float32))
    shares = np.ptp(seen, 2).prod(2) / np.ptp(whole, 2).prod(2).clip(1e-9)
    labels = labels.copy()
    labels[..., CORNERS] = seen.reshape(len(labels), -1, 4)
    labels[shares < PARTLY, KIND] = DIFFICULT
    labels[shares < GONE, CLASS] = -1
    return labels
