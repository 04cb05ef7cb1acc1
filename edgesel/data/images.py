"""The split behind every reader: rows of a store, with their labels, masks or boxes."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from PIL import Image

from edgesel.core.boxes import CLASS, box_table
from edgesel.core.errors import InputError, gist
from edgesel.core.preprocessing import Preprocessing
from edgesel.core.progress import status
from edgesel.data import pixels
from edgesel.data.cache import CACHE
from edgesel.data.dataset import Split, UnreadableImage
from edgesel.data.stores import Store

DECODING_THREADS = min(4, os.cpu_count() or 1)
THREADS_FROM_PIXELS = 128 * 128  # smaller images spend their time in Python, where threads only queue
THUMBNAILS_AT_ONCE = 500


@dataclass(eq=False)
class ImageSplit(Split):
    images: Store
    rows: np.ndarray
    labels: np.ndarray | None = None
    masks: Store | None = None
    mask_classes: np.ndarray = field(default_factory=lambda: np.arange(256))  # by stored value
    values: np.ndarray | None = None
    handed: np.ndarray | None = None  # targets that only a user's metric sees
    boxes: list[np.ndarray] | None = None  # by row of the store, as rows of a table of boxes

    @classmethod
    def of(cls, images: Store, labels: np.ndarray | None = None, masks: Store | None = None) -> Self:
        return cls(images, np.arange(len(images)), labels, masks)

    @property
    def form(self) -> str | None:
        """What the examples come with, in a word."""
        if self.masks is not None:
            return "masks"
        if self.boxes is not None:
            return "boxes"
        return None if self.labels is None and self.values is None else "labels"

    @property
    def box_classes(self) -> list[int]:
        return (
            sorted({int(label) for row in self.rows for label in self.boxes[row][:, CLASS]})
            if self.boxes
            else []
        )

    def unlabelled(self) -> Self:
        """The same examples, whose targets are left to a user's metric."""
        values = None if self.images.has_targets else self.values
        handed = next((part for part in (self.labels, values, self.handed) if part is not None), None)
        return replace(self, labels=None, values=None, handed=handed, boxes=None)

    def __len__(self) -> int:
        return len(self.rows)

    def inputs(self, indices: np.ndarray, preprocessing: Preprocessing | None) -> tuple[np.ndarray, ...]:
        if preprocessing is None:
            raise InputError(
                "The data holds images, but the model does not take one image of a known size. "
                "In Python, pass a Dataset of ready tensors."
            )
        shape = pixels.shape_of(preprocessing)
        geometry = (self.images.key, shape, _framing(preprocessing), preprocessing.interpolation)

        def make(row: int) -> np.ndarray:
            try:
                source = self.images.source(row, shape, smooth=preprocessing.antialiased)
            except (InputError, OSError) as error:  # a Dataset opens its own files
                name = self.images.name(row)
                message = f"Cannot read {name} ({gist(error)}). Replace or remove it."
                raise UnreadableImage(
                    str(error) if isinstance(error, InputError) else message, name
                ) from error
            ready = pixels.prepare(source, preprocessing)
            if ready is not source:
                CACHE.put((geometry, row), ready)
            return ready

        rows = self.rows[indices].tolist()
        batch = np.empty((len(rows), *shape), np.uint8)
        for place, ready in enumerate(_gather(self.images, rows, geometry, make)):
            batch[place] = ready
        return (pixels.normalise(batch, preprocessing),)

    def source(self, index: int, preprocessing: Preprocessing) -> np.ndarray:
        """An image before it is resized, with its height and width first."""
        row, shape = int(self.rows[index]), pixels.shape_of(preprocessing)
        return self.images.source(row, shape, preprocessing.antialiased)

    def image_sizes(self, indices: np.ndarray) -> np.ndarray:
        return np.array([self.images.size(row) for row in self.rows[indices].tolist()])

    def from_sources(self, sources: list[np.ndarray], preprocessing: Preprocessing) -> np.ndarray:
        return pixels.normalise(
            np.stack([pixels.prepare(each, preprocessing) for each in sources]), preprocessing
        )

    def targets(self, indices: np.ndarray, preprocessing: Preprocessing | None) -> Any:
        if self.labels is not None:
            return self.labels[indices]
        if self.handed is not None:
            return self.handed[indices]
        if self.values is not None and not self.images.has_targets:
            return self.values[indices]
        rows, masks = self.rows[indices].tolist(), self.masks
        if self.boxes is not None:
            return box_table([self.boxes[row] for row in rows])
        if masks is None:
            return [self.images.target(row) for row in rows]
        geometry = (masks.key, preprocessing and (preprocessing.size, _framing(preprocessing)))

        def make(row: int) -> np.ndarray:
            values = pixels.mask_values(masks.open(row), masks.name(row))
            if preprocessing is not None:
                values = np.asarray(pixels.fit(Image.fromarray(values), preprocessing, "nearest"))
            CACHE.put((geometry, row), values)
            return values

        return self.mask_classes.take(np.stack(_gather(masks, rows, geometry, make)), mode="clip")

    def name(self, index: int) -> str:
        return self.images.name(int(self.rows[index]))

    def subset(self, indices: np.ndarray) -> Self:
        labels, values, handed = (
            None if part is None else part[indices] for part in (self.labels, self.values, self.handed)
        )
        return replace(self, rows=self.rows[indices], labels=labels, values=values, handed=handed)

    def packed(self) -> Self:
        images, masks = self.images.packed(self.rows), self.masks and self.masks.packed(self.rows)
        boxes = self.boxes and [self.boxes[row] for row in self.rows]
        return replace(self, images=images, masks=masks, boxes=boxes, rows=np.arange(len(self)))

    def thumbnails(self, indices: np.ndarray) -> np.ndarray:
        parts = []
        for start in range(0, len(indices), THUMBNAILS_AT_ONCE):
            status(f"looking for near-duplicates: {start:,} of {len(indices):,}")
            rows = self.rows[indices[start : start + THUMBNAILS_AT_ONCE]].tolist()
            parts.append(np.stack(_make_all(self.images, rows, self.images.thumbnail)))
        return np.concatenate(parts)

    def picture(self, index: int) -> Image.Image | None:
        return Image.fromarray(self.images.source(int(self.rows[index]))).convert("RGB")


@dataclass
class Found:
    """What a reader found, before the classes are settled and the splits completed."""

    splits: dict[str, ImageSplit]  # under train, val and test; data without splits is all train
    class_names: list[str] | None = None  # what the labels index; None where they are plain numbers
    notes: list[str] = field(default_factory=list)
    from_pictures: bool = True
    heads: list[str] | None = None  # of the columns of the values
    spelled: bool = False  # the labels were names, and their numbers mean nothing
    floats: bool = False  # a Dataset gave its targets as floats
    places: Callable[[int], str] | None = None  # where a row's label is written, if not with its image
    unread: str | None = None  # labels that are there and were not read: the cause and the cure

    def place(self, index: int) -> str:
        """Where to find an example's label, counting through the splits."""
        for split in self.splits.values():
            if index < len(split):
                break
            index -= len(split)
        return self.places(int(split.rows[index])) if self.places else split.name(index)


def _framing(preprocessing: Preprocessing) -> tuple:
    return (
        preprocessing.crop_pct,
        preprocessing.crop_mode,
        preprocessing.crop_rounds_down,
        pixels.padding(preprocessing),
    )


def _gather(
    store: Store, rows: list[int], geometry: tuple, make: Callable[[int], np.ndarray]
) -> list[np.ndarray]:
    arrays: list[Any] = [CACHE.get((geometry, row)) for row in rows]
    missing = [place for place, array in enumerate(arrays) if array is None]
    if not missing:
        return arrays
    made = _make_all(store, [rows[place] for place in missing], make)
    for place, array in zip(missing, made, strict=True):
        arrays[place] = array
    return arrays


def _make_all(store: Store, rows: list[int], make: Callable[[int], np.ndarray]) -> list[np.ndarray]:
    if store.thread_safe and len(rows) > 2 and store.typical_pixels >= THREADS_FROM_PIXELS:
        with ThreadPoolExecutor(DECODING_THREADS) as pool:
            return list(pool.map(make, rows))
    return [make(row) for row in rows]
