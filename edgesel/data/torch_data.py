"""PyTorch Datasets and DataLoaders."""

import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils import data as torch_data
from torch.utils._pytree import tree_map_only

from edgesel.core.errors import EdgeselError, InputError, gist
from edgesel.core.preprocessing import Preprocessing
from edgesel.core.progress import status
from edgesel.data import pixels
from edgesel.data.classes import canonical
from edgesel.data.holdout import MOST_COMPARED
from edgesel.data.images import Found, ImageSplit
from edgesel.data.split_names import SPLIT_NAMES
from edgesel.data.stores import Store, digest
from edgesel.data.thumbnails import thumbnail
from edgesel.data.torch_targets import TargetSurvey

MAX_STREAMED_BYTES = 1_000_000_000  # an iterable cannot be read again by index, so it is held in memory
MAX_SCANNED_BYTES = 8_000_000_000  # labels and copies are found by reading each example once
FEWEST_SCANNED = 2000


def read_datasets(data: Any, seed: int, own_metric: bool) -> Found:
    given = data if isinstance(data, Mapping) else {"train": data}
    present = {SPLIT_NAMES.get(key) for key, source in given.items() if source is not None}
    found = Found({})
    surveys: dict[str, TargetSurvey] = {}
    for key, source in given.items():
        if (name := SPLIT_NAMES.get(key)) is None or name in found.splits:
            raise InputError(f"The data has a split called {key!r}. Use train, val and test, once each.")
        if source is None:
            continue
        divided = len(present) == 1 or (name == "train" and "val" not in present)
        try:
            surveys[name] = TargetSurvey(own_metric)
            found.splits[name] = _read_split(source, name, seed, surveys[name], found.notes, divided)
        except EdgeselError:
            raise
        except Exception as error:  # the user's own code runs here
            raise InputError(
                f"Cannot read the {name} data ({gist(error)}). Pass a path, or a Dataset or DataLoader "
                "whose items are x, (x, y) or ((x1, x2), y), with tensors or PIL images as x."
            ) from error
    found.from_pictures = not any(isinstance(split, TensorSplit) for split in found.splits.values())
    if fault := next((survey.fault for survey in surveys.values() if survey.fault), None):
        found.unread = f"{fault} Return a class, a vector of labels or numbers, or a mask."
    else:
        _attach_targets(found, surveys)
    return found


def _attach_targets(found: Found, surveys: dict[str, TargetSurvey]) -> None:
    names = {canonical(name) for s in surveys.values() for name in s.kept if isinstance(name, str)}
    number = {name: index for index, name in enumerate(sorted(names))}
    found.class_names, found.spelled = list(number) or None, bool(number)
    for name, survey in surveys.items():
        split = found.splits[name]
        if survey.form == "a mask":
            store = split.images
            assert isinstance(store, DatasetStore)
            split.masks = DatasetMasks(store.dataset, store.title, store.seed)
        elif survey.form == "a name":
            split.labels = np.array([number[canonical(text)] for text in survey.kept], np.int64)
        elif survey.kept:
            if names:
                raise InputError(f"The {name} split has numbers where another has names. Label them alike.")
            values = np.stack(survey.kept)
            found.floats |= values.dtype.kind == "f"
            if values.shape[1] == 1 and values.dtype.kind != "f":
                split.labels = values[:, 0].astype(np.int64)
            else:
                split.values = values


class DatasetStore(Store):
    thread_safe = False
    has_targets = True

    def __init__(self, dataset: Any, title: str, seed: int) -> None:
        super().__init__()
        self.dataset, self.title, self.seed = dataset, title, seed
        self.digests = np.zeros(len(dataset), np.int64)
        self.thumbnails: dict[int, np.ndarray] = {}  # made in the first reading, to spare a second one

    def __len__(self) -> int:
        return len(self.digests)

    def example(self, row: int) -> tuple[tuple[Any, ...], Any]:
        # Random augmentation must draw the same for an image, its mask and the original's cached outputs.
        with _seeded(self.seed + row):
            return _inputs_and_target(self.dataset[row])

    def open(self, row: int) -> Image.Image:
        return _picture(self.example(row)[0][0])

    def thumbnail(self, row: int) -> np.ndarray:
        return self.thumbnails.pop(row) if row in self.thumbnails else _thumbnail(self.example(row)[0][0])

    def name(self, row: int) -> str:
        return f"{self.title}[{row}]"

    def fingerprint(self, row: int, depth: int) -> int:
        return int(self.digests[row])

    def target(self, row: int) -> Any:
        return self.example(row)[1]

    def packed(self, rows: np.ndarray) -> DatasetStore:
        # A tensor that is a view would take all of its base along.
        examples = [tree_map_only(torch.Tensor, torch.clone, self.example(row)) for row in rows.tolist()]
        return type(self)(examples, self.title, self.seed)


class DatasetMasks(DatasetStore):
    def open(self, row: int) -> Image.Image:
        mask = self.target(row)
        if isinstance(mask, Image.Image):
            return mask
        values = _array(mask).astype(np.int64).reshape(mask.shape[-2:])
        return Image.fromarray(np.where(values < 0, 255, values).astype(np.uint16))


class TensorSplit(ImageSplit):
    """Examples that arrive ready for the model. A smaller size is made from them as Pillow would."""

    images: DatasetStore

    def inputs(self, indices: np.ndarray, preprocessing: Preprocessing | None) -> tuple[np.ndarray, ...]:
        examples = [self.images.example(row)[0] for row in self.rows[indices].tolist()]
        batch = tuple(np.stack([_array(value) for value in values]) for values in zip(*examples, strict=True))
        if preprocessing is None or len(batch) > 1 or batch[0].shape[2:] == preprocessing.size:
            return batch
        return (_resized(batch[0], preprocessing),)

    def source(self, index: int, preprocessing: Preprocessing) -> np.ndarray:
        return self.inputs(np.array([index]), None)[0][0].transpose(1, 2, 0)

    def from_sources(self, sources: list[np.ndarray], preprocessing: Preprocessing) -> np.ndarray:
        return _resized(np.stack(sources).transpose(0, 3, 1, 2), preprocessing)

    def targets(self, indices: np.ndarray, preprocessing: Preprocessing | None) -> Any:
        return super().targets(indices, None)

    def picture(self, index: int) -> Image.Image | None:
        """The first input, stretched to 0-255, since its normalisation is unknown."""
        array = self.inputs(np.array([index]), None)[0][0].astype(np.float32)
        if array.ndim != 3 or len(array) not in (1, 3):
            return None
        stretched = (array - array.min()) * (255 / (np.ptp(array) or 1))
        channels = np.broadcast_to(stretched.round().astype(np.uint8), (3, *array.shape[1:]))
        return Image.fromarray(channels.transpose(1, 2, 0))


def _resized(images: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    return F.interpolate(
        torch.from_numpy(images), preprocessing.size, mode="bilinear", antialias=True
    ).numpy()


def _read_split(
    source: Any, name: str, seed: int, survey: TargetSurvey, notes: list[str], divided: bool
) -> ImageSplit:
    seed = digest(f"{name}{seed}".encode()) % 2**31  # per split, or a generated val would equal train
    dataset = _indexable(source)
    if dataset is None:
        with _seeded(seed):
            dataset = _collect(source, name, notes)
    store = DatasetStore(dataset, name, seed)
    if not len(store):
        return ImageSplit.of(store)
    inputs = store.example(0)[0]
    ready = len(inputs) > 1 or not _is_picture(inputs[0])
    rows = np.arange(len(store))
    most = max(FEWEST_SCANNED, MAX_SCANNED_BYTES // _size(inputs))
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))
        notes.append(f"Using a random {most:,} of the {len(store):,} {name} examples.")
    shapes = [_array(value).shape for value in inputs]
    for place, row in enumerate(rows.tolist()):
        if place % 1000 == 0:
            status(f"reading the {name} examples: {place:,} of {len(rows):,}")
        inputs, target = store.example(row)
        arrays = [_array(value) for value in inputs]
        if ready and [array.shape for array in arrays] != shapes:
            raise InputError(
                f"{store.name(row)} has shape {[array.shape for array in arrays]}, but the first example "
                f"has {shapes}. Resize them alike in the Dataset, or return PIL images."
            )
        store.digests[row] = digest(*(array.tobytes() for array in arrays))
        if divided and len(rows) <= MOST_COMPARED:
            store.thumbnails[row] = _thumbnail(inputs[0])
        survey.add(target, store.name(row))
    return (TensorSplit if ready else ImageSplit)(store, rows)


def _indexable(source: Any) -> Any:
    """The map-style Dataset that gives the same examples as `source`, if there is one."""
    if not isinstance(source, torch_data.DataLoader):
        if isinstance(source, str | bytes):
            raise TypeError("a dict of splits cannot hold paths")
        by_index = hasattr(source, "__getitem__") and hasattr(source, "__len__")
        return source if by_index and not isinstance(source, torch_data.IterableDataset) else None
    plain_batches = type(source.batch_sampler) is torch_data.BatchSampler
    if not plain_batches or source.collate_fn is not torch_data.default_collate:
        return None
    sampler = getattr(source.batch_sampler, "sampler", None)
    if isinstance(sampler, torch_data.SubsetRandomSampler):
        return torch_data.Subset(source.dataset, [int(index) for index in sampler.indices])
    whole = isinstance(sampler, torch_data.SequentialSampler | torch_data.RandomSampler)
    return _indexable(source.dataset) if whole else None


def _collect(source: Iterable[Any], name: str, notes: list[str]) -> list[Any]:
    batched = isinstance(source, torch_data.DataLoader) and source.batch_sampler is not None
    stacked = getattr(source, "collate_fn", None) is torch_data.default_collate
    examples, size = [], 0
    for item in source:
        inputs, target = _inputs_and_target(item)
        for example in _unbatch(item, stacked) if batched else [(inputs, target)]:
            examples.append(example)
            size += _size(example[0]) + 1000
        if size > MAX_STREAMED_BYTES:
            notes.append(f"Using the first {len(examples):,} {name} examples of the stream.")
            break
    return examples


def _unbatch(batch: Any, stacked: bool) -> list[tuple[tuple[Any, ...], Any]]:
    inputs, targets = _inputs_and_target(batch)
    # A detector's collate function keeps a list of images, where others stack them.
    listed = isinstance(targets, list | tuple) and len(targets) == len(inputs) and np.ndim(inputs[0]) == 3
    examples = [(image,) for image in inputs] if listed else list(zip(*inputs, strict=True))
    if targets is None:
        targets = [None] * len(examples)
    elif isinstance(targets, Mapping):
        targets = [{key: values[at] for key, values in targets.items()} for at in range(len(examples))]
    elif isinstance(targets, list | tuple) and (
        len(batch) > 2 or len(targets) != len(examples) or (stacked and isinstance(targets[0], torch.Tensor))
    ):
        targets = list(zip(*targets, strict=True))  # one batch for each part of the target
    return list(zip(examples, targets, strict=True))


def _inputs_and_target(item: Any) -> tuple[tuple[Any, ...], Any]:
    if isinstance(item, Mapping):
        raise TypeError(f"an item is a dict of {', '.join(map(str, item))}")
    inputs, *rest = item if isinstance(item, tuple | list) else (item,)
    target = rest[0] if len(rest) == 1 else tuple(rest) or None
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), target


def _array(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.is_floating_point() else value).numpy(force=True)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"an input is a {type(value).__name__}")
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


def _size(inputs: tuple[Any, ...]) -> int:
    return max(1, sum(_array(value).nbytes for value in inputs))


def _picture(value: Any) -> Image.Image:
    if isinstance(value, Image.Image):
        return value
    array = _array(value)
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    return Image.fromarray(array.squeeze())


def _thumbnail(value: Any) -> np.ndarray:
    if _is_picture(value):
        return thumbnail(pixels.eight_bit(_picture(value)))
    array = np.atleast_2d(_array(value))
    return thumbnail(array.reshape(-1, *array.shape[-2:]).mean(0, dtype=np.float32))


def _is_picture(value: Any) -> bool:
    return isinstance(value, Image.Image) or (_array(value).dtype == np.uint8 and value.ndim in (2, 3))


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
