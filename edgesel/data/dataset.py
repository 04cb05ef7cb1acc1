"""What every reader returns: splits that hand out batches on demand."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from PIL import Image

from edgesel.core.errors import InputError
from edgesel.core.preprocessing import Preprocessing

IGNORED = -1  # the label of mask pixels that count for no class

Kind = Literal["classes", "multilabel", "regression", "masks", "boxes", "unlabelled"]


class UnreadableImage(InputError):
    """An example cannot be decoded. `name` is what `Split.name` calls it."""

    def __init__(self, message: str, name: str) -> None:
        super().__init__(message)
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:  # it crosses from workers
        return type(self), (str(self), self.name)


class Split(ABC):
    """Examples read by index. Nothing is decoded until it is asked for."""

    labels: np.ndarray | None = None  # int64, one class per example
    values: np.ndarray | None = None  # float32 (N, K): multi-hot labels or regression targets

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def inputs(self, indices: np.ndarray, preprocessing: Preprocessing | None) -> tuple[np.ndarray, ...]:
        """One fresh array per model input, batch first. Images are normalised float32 NCHW."""

    @abstractmethod
    def targets(self, indices: np.ndarray, preprocessing: Preprocessing | None) -> Any:
        """Labels (N,), values (N, K), masks (N, H, W), boxes, or a list: a Dataset's targets, or paths."""

    def truth(self, indices: np.ndarray, preprocessing: Preprocessing | None) -> np.ndarray:
        """Labels, values, masks or boxes, as one array."""
        return self.targets(indices, preprocessing) if self.values is None else self.values[indices]

    def image_sizes(self, indices: np.ndarray) -> np.ndarray:
        """(N, 2): widths and heights, before any resizing."""
        raise NotImplementedError

    @abstractmethod
    def name(self, index: int) -> str:
        """How a person finds this example."""

    @abstractmethod
    def subset(self, indices: np.ndarray) -> Split: ...

    def readable(self, indices: np.ndarray, preprocessing: Preprocessing | None) -> np.ndarray:
        """Those of `indices` that can be decoded. If none can, the error is raised."""
        kept, failure = [], None
        for index in indices:
            try:
                self.inputs(np.array([index]), preprocessing)
                kept.append(index)
            except UnreadableImage as error:
                failure = error
        if failure and not kept:
            raise failure
        return np.array(kept, int)

    def packed(self) -> Split:
        """The same examples in memory, for a process that cannot read this machine's disk."""
        return self

    def picture(self, index: int) -> Image.Image | None:
        """The example as a person would see it, or None where it is not an image."""
        return None


@dataclass(frozen=True)
class Data:
    train: Split
    val: Split
    test: Split | None
    kind: Kind
    class_names: list[str] | None = None
    # False for tensors that arrive ready for the model, whose normalisation edgesel cannot see.
    from_pictures: bool = True
    notes: list[str] = field(default_factory=list)  # what the user should know about the splits
