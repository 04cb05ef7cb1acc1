"""Training batches for a pruned model: views of the training images, each with the original's answer.

The original must see the same view as the student, or its answer is noise. It is also the slower of the
two, so views are remembered and used again, and new ones are made for only a share of the time.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from edgesel.core import clock, progress
from edgesel.core.preprocessing import Preprocessing
from edgesel.data.dataset import Split, UnreadableImage
from edgesel.data.strata import boosted, in_turns, repeats, strata_of
from edgesel.graph.network import Network
from edgesel.graph.nodes import Node
from edgesel.recovery.features import feature_head, run_with_features
from edgesel.training.augmentation import MIRRORED, UPENDED, moved, random_moves
from edgesel.training.devices import batch_size_at, with_smaller_batches
from edgesel.training.tasks import Classes, Task

TEACHER_SHARE = 0.2
LEAST_VIEWS, MOST_VIEWS, MOST_BYTES = 256, 400_000, 400_000_000
MOST_UNREADABLE = 20  # more than a few damaged files: the disk or the copy is at fault
SAMPLE_VALUES = 50_000_000
JUDGED_VALUES = 30_000_000  # of input; about 200 images at 224 px
FITTED_ERRORS = 0.5  # on train, as a share of those on val
MIRROR_AGREEMENT = 0.85  # below this, mirroring changes what the images show
UPEND_AGREEMENT = 0.97  # photos of things survive it fairly well, but only textures are really seen that way


@dataclass(frozen=True)
class Batch:
    inputs: Sequence[Tensor]
    taught: Sequence[Tensor]
    labels: Tensor | None
    features: Tensor | None = None  # the original's


class TeacherCache:
    def __init__(
        self, original: Network, task: Task, split: Split, seed: int, strata: np.ndarray | None = None
    ) -> None:
        """Images of rare `strata` are shown more often. By default those are the classes."""
        self.original, self.task, self.split = original, task, split
        self.random = np.random.default_rng(seed)
        everything = np.arange(len(split))
        if strata is None:
            known = task.uses_labels
            strata = (
                strata_of(task.measure.contents(split.truth(everything, None))) if known else 0 * everything
            )
        self.strata = strata
        self.pool = boosted(strata, self.random)  # a place is an index into this
        self.repeated = np.ones(len(self.pool), bool)
        self.repeated[np.unique(self.pool, return_index=True)[1]] = False
        shapes = [original.examples[name].shape[1:] for name in original.graph.results]
        self.head = feature_head(original, task)
        shapes += [original.examples[self.head.source].shape[1:2]] if self.head else []
        self.room = min(MOST_VIEWS, MOST_BYTES // (4 * sum(shape.numel() for shape in shapes)))
        if self.room < max(LEAST_VIEWS, min(2 * len(split), 4096)):
            self.room = 0  # too few answers would fit to be worth remembering
        self.answers = [torch.empty(self.room, *shape) for shape in shapes]
        self.moves = np.zeros((self.room, 3))
        self.made = 0  # view number n shows the image at place n, wrapping round
        self._credit = 0.0  # seconds that may still go to new views
        self.unreadable: list[str] = []
        self._parents = WeakKeyDictionary[Network, list[Tensor]]()  # each child is compared with its parent
        self.flips = self._harmless_flips()

    def arrays(self, places: np.ndarray, preprocessing: Preprocessing | None) -> tuple[np.ndarray, ...]:
        """An image that turns out to be damaged gives its places to another."""
        while True:
            indices = self.pool[places % len(self.pool)]
            try:
                return self.split.inputs(indices, preprocessing)
            except UnreadableImage as error:
                bad = np.isin(self.pool, [index for index in indices if self.split.name(index) == error.name])
                if not bad.any() or bad.all() or len(self.unreadable) >= MOST_UNREADABLE:
                    raise
                self.pool[bad] = self.pool[~bad][0]
                self.unreadable.append(error.name)
                progress.note(f"{error} The search goes on without it.")

    def inputs(self, places: np.ndarray, preprocessing: Preprocessing | None) -> list[Tensor]:
        return on_device(self.arrays(places, preprocessing), self.original.device)

    def strata_at(self, places: np.ndarray) -> np.ndarray:
        return self.strata[self.pool[places % len(self.pool)]]

    def rare_places(self, most: int) -> np.ndarray:
        """Of different rare images, from each rare stratum in turn."""
        places = np.flatnonzero(~self.repeated & (repeats(self.strata)[self.pool] > 1))
        return places[in_turns(self.strata_at(places), np.random.default_rng(0))[:most]]

    def prepare(self, seconds: float) -> None:
        """Answer each image once, or as many as fit in `seconds`."""
        deadline = clock.now() + seconds
        while self.made < min(self.room, len(self.pool)) and (
            self.made < LEAST_VIEWS or clock.now() < deadline
        ):
            self._fresh(batch_size_for(self.original))

    def has_more_to_learn(self, val_score: float) -> bool:
        """Whether the original errs on train nearly as on val, as one that was not fitted to it does."""
        views = np.arange(min(self.made, self.room, len(self.pool)))
        if not (isinstance(self.task, Classes) and self.task.is_plain_accuracy and len(views)):
            return False
        predicted = self.task.logits(self._recall(views)[1][0]).argmax(1).numpy()
        errors = np.mean(predicted != self.split.truth(self.pool[views], None))
        return bool(100 * errors > FITTED_ERRORS * (100 - val_score))

    def stream(self, preprocessing: Preprocessing | None, size: int) -> Iterator[Batch]:
        while True:
            began = clock.now()
            if min(self.made, self.room) < min(LEAST_VIEWS, len(self.pool)) or self._credit > 0:
                views, moves, taught = self._fresh(size)
                self._credit -= clock.now() - began
            else:
                views = self.random.integers(max(0, self.made - self.room), self.made, size)
                moves, taught = self._recall(views)
            yield self._batch(views, moves, taught, preprocessing)
            self._credit = min(self._credit + TEACHER_SHARE * (clock.now() - began), 1.0)

    def _batch(
        self, views: np.ndarray, moves: np.ndarray, taught: list[Tensor], preprocessing: Preprocessing | None
    ) -> Batch:
        device, inputs, labels = self.original.device, self._seen(views, moves, preprocessing), None
        taught = [answer.to(device) for answer in taught]
        if self.task.uses_labels:
            given = self.split.truth(self.pool[views % len(self.pool)], None)
            labels, changed = on_device([given, moves.any(1) & bool(preprocessing)], device)
            labels = self.task.still_true(labels, taught[0], changed)
        features = taught.pop() if self.head else None
        return Batch(inputs, taught, labels, features)

    def _recall(self, views: np.ndarray) -> tuple[np.ndarray, list[Tensor]]:
        return self.moves[views % self.room], [answer[views % self.room] for answer in self.answers]

    def _seen(
        self, views: np.ndarray, moves: np.ndarray, preprocessing: Preprocessing | None
    ) -> list[Tensor]:
        inputs = self.inputs(views, preprocessing)
        return (
            on_device([moved(inputs[0], moves)], inputs[0].device)
            if preprocessing and moves.any()
            else inputs
        )

    def _fresh(self, count: int) -> tuple[np.ndarray, np.ndarray, list[Tensor]]:
        views = np.arange(self.made, self.made + count)
        again = (views >= len(self.pool)) | self.repeated[views % len(self.pool)]
        moves = random_moves(count, self.flips, self.random) * again[:, None]
        taught = self._teach(self._seen(views, moves, self.original.card.preprocessing))
        if self.room:
            self.moves[views % self.room] = moves
            for remembered, answer in zip(self.answers, taught, strict=True):
                remembered[torch.from_numpy(views % self.room)] = answer.cpu()
        self.made += count
        return views, moves, taught

    @torch.no_grad()
    def _teach(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The original's outputs, and then any features."""
        return self._answer(self.original, inputs, self.head)

    def _answer(self, network: Network, inputs: Sequence[Tensor], head: Node | None = None) -> list[Tensor]:
        def parts() -> list[list[Tensor]]:
            slices = _slices(len(inputs[0]), batch_size_for(network))
            return [run_with_features(network, [x[some] for x in inputs], head) for some in slices]

        with self.task.autocast(network.device):
            return [torch.cat(pieces).float() for pieces in zip(*with_smaller_batches(parts), strict=True)]

    def _harmless_flips(self) -> int:
        if not self.original.card.preprocessing or not isinstance(self.task, Classes) or self.task.dense:
            return MIRRORED  # no label is used that the original's answer does not bear out
        (images,) = self.inputs(np.arange(min(len(self.pool), 64)), self.original.card.preprocessing)
        before, mirrored, upended = (
            self.task.logits(self._teach([x])[0]).argmax(1) for x in (images, images.flip(3), images.flip(2))
        )
        if (before == mirrored).float().mean() < MIRROR_AGREEMENT:
            return 0
        return MIRRORED | UPENDED * bool((before == upended).float().mean() >= UPEND_AGREEMENT)

    @torch.no_grad()
    def distances(self, parent: Network, children: Sequence[Network], count: int) -> list[float]:
        """From the parent, without labels: what the parent itself gets wrong would only add noise."""
        places = np.arange(sample_size(self.original, min(count, len(self.pool))))

        def outputs(network: Network) -> list[Tensor]:
            return self._answer(network, self.inputs(places, network.card.preprocessing))

        if parent not in self._parents or len(self._parents[parent][0]) < len(places):
            self._parents[parent] = outputs(parent)
        wanted = [each[: len(places)] for each in self._parents[parent]]
        return [self.task.distance(outputs(child), wanted, None) for child in children]

    def loss_of(self, network: Network, count: int) -> float:
        outputs, batch = self.compare(network, count)
        return self.task.distance(outputs, batch.taught, batch.labels)

    @torch.no_grad()
    def compare(self, network: Network, count: int) -> tuple[list[Tensor], Batch]:
        """Its answers to the same few views each time, with the original's."""
        first = max(0, self.made - self.room)
        views = (
            np.arange(first, min(first + count, self.made))
            if self.room and self.made
            else np.arange(sample_size(self.original, min(count, 16)))
        )
        if self.room and self.made:
            moves, taught = self._recall(views)
        else:
            moves, taught = (
                np.zeros((len(views), 3)),
                self._teach(self.inputs(views, self.original.card.preprocessing)),
            )
        batch = self._batch(views, moves, taught, network.card.preprocessing)
        return self._answer(network, batch.inputs), batch


def sample_size(network: Network, wanted: int) -> int:
    """Fewer than wanted where the outputs are so large that they would fill the memory."""
    each = sum(network.examples[name][0].numel() for name in network.graph.results)
    return int(np.clip(SAMPLE_VALUES // each, 4, wanted))


def images_to_judge(network: Network) -> int:
    """Enough to rank channels or compare two networks, in a second or two."""
    images = JUDGED_VALUES // math.prod(network.graph.inputs[0].shape)
    # Each image of a dense output is thousands of examples.
    return int(np.clip(images // 2, 16, 768) if network.has_dense_output else np.clip(images, 64, 768))


def batch_size_for(network: Network) -> int:
    return batch_size_at(math.prod(network.graph.inputs[0].shape), network.device)


def in_batches(places: np.ndarray, network: Network) -> list[np.ndarray]:
    return [places[some] for some in _slices(len(places), batch_size_for(network))]


def _slices(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def on_device(arrays: Sequence[np.ndarray | Tensor], device: torch.device) -> list[Tensor]:
    """Images go channels-last, the layout that convolutions are fastest in."""
    tensors = map(torch.as_tensor, arrays)
    return [
        x.to(device, memory_format=torch.channels_last if x.ndim == 4 else torch.preserve_format)
        for x in tensors
    ]
