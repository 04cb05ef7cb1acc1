"""Where images lie: in files or in an array. A store hands them out by row."""

import hashlib
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgesel.core.errors import InputError
from edgesel.data import pixels
from edgesel.data.cache import CACHE

FINGERPRINT_DEPTHS = 3
HEADERS_CHECKED = 2000


def digest(*chunks: bytes) -> int:
    return int.from_bytes(hashlib.sha256(b"".join(chunks)).digest()[:8], signed=True)


class Store(ABC):
    thread_safe = True

    def __init__(self) -> None:
        self.key = uuid.uuid4().hex  # names this store in the cache, in any process

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def open(self, row: int) -> Image.Image: ...

    @abstractmethod
    def name(self, row: int) -> str: ...

    @abstractmethod
    def fingerprint(self, row: int, depth: int) -> int:
        """Equal for identical images at every depth. Deeper ones cost more, and together they are proof."""

    @cached_property
    def typical_pixels(self) -> int:
        first = self.open(0)
        return first.width * first.height

    def target(self, row: int) -> Any:
        """What a user's metric gets for an example that has no label or mask."""
        return self.name(row)

    def source(self, row: int, wanted: tuple[int, ...] = ()) -> np.ndarray:
        """uint8 pixels at their own size, grey (H, W) or RGB (H, W, 3). Unless they already have the
        `wanted` shape, they are kept only in spare room: photos would push out the resized images."""
        source = CACHE.get((self.key, row))
        if source is None:
            source = np.asarray(pixels.eight_bit(self.open(row)))
            if source.shape == wanted or CACHE.has_room():
                CACHE.put((self.key, row), source)
        return source


class FileStore(Store):
    def __init__(self, root: Path, paths: Sequence[str]) -> None:
        """`paths` are relative to `root`, or absolute."""
        super().__init__()
        self.root = os.path.abspath(root)
        self.paths = np.array([os.fsencode(path) for path in paths], dtype=np.bytes_)

    def __len__(self) -> int:
        return len(self.paths)

    def open(self, row: int) -> Image.Image:
        return pixels.decode(self.name(row))

    def name(self, row: int) -> str:
        return os.path.join(self.root, os.fsdecode(self.paths[row]))

    def check_headers(self, rows: np.ndarray) -> None:
        """Finds most bad files in the first second, rather than minutes into a run."""
        for row in rows[:: len(rows) // HEADERS_CHECKED + 1].tolist():
            pixels.decode(self.name(row), header_only=True)

    def fingerprint(self, row: int, depth: int) -> int:
        """The size, then a hash of 4 kB from the middle, then a hash of the whole file."""
        path = self.name(row)
        try:
            size = os.stat(path).st_size
            if depth == 0:
                return size
            with open(path, "rb", buffering=0) as file:
                if depth == 1:
                    file.seek(max(0, size // 2 - 2048))
                return digest(file.read(4096 if depth == 1 else -1))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Replace or remove it.") from error


class ArrayStore(Store):
    def __init__(self, array: np.ndarray, title: str) -> None:
        """`array` is (N, H, W) or (N, H, W, 3)."""
        super().__init__()
        self.array = np.ascontiguousarray(array)
        self.title = title

    def __len__(self) -> int:
        return len(self.array)

    def open(self, row: int) -> Image.Image:
        return Image.fromarray(self.array[row])

    def name(self, row: int) -> str:
        return f"{self.title}[{row}]"

    def fingerprint(self, row: int, depth: int) -> int:
        return digest(self.array[row].tobytes()) if depth == 0 else 0

    def source(self, row: int, wanted: tuple[int, ...] = ()) -> np.ndarray:
        return self.array[row]
