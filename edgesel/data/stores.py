"""Where images lie: in files or in an array. A store hands them out by row."""

import hashlib
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgesel.core.errors import InputError
from edgesel.data import pixels
from edgesel.data.cache import CACHE
from edgesel.data.thumbnails import thumbnail

FINGERPRINT_DEPTHS = 3
HEADERS_CHECKED = 2000
LEAST_SIDE = 448  # photos shrink by a whole factor towards this, or twice the input, before they are resized
SMALL_PIXELS = 256 * 256
DRAFT_SIDE, DRAFT_GAIN = 48, 4  # a JPEG decodes this many times faster when it may shrink


def digest(*chunks: bytes) -> int:
    return int.from_bytes(hashlib.sha256(b"".join(chunks)).digest()[:8], signed=True)


class Store(ABC):
    thread_safe = True
    has_targets = False  # whether `target` gives more than the name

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

    @abstractmethod
    def packed(self, rows: np.ndarray) -> Store:
        """A store of only these rows, renumbered, that needs no disk."""

    @cached_property
    def typical_pixels(self) -> int:
        try:
            first = self.open(0)
        except InputError:  # named when that row is asked for
            return 0
        return first.width * first.height

    def size(self, row: int) -> tuple[int, int]:
        """Its width and height."""
        return self.open(row).size

    def target(self, row: int) -> Any:
        """What a user's metric gets for an example that has no label or mask."""
        return self.name(row)

    def source(self, row: int, wanted: tuple[int, ...] = (), smooth: bool = True) -> np.ndarray:
        """uint8 pixels, grey (H, W) or RGB (H, W, 3), at their own size unless that is far above `wanted`.

        Unless they have that very shape they are kept only in spare room, or they would push out the
        resized images. Shrinking averages pixels, so it is left out where the resizing is not `smooth`.
        """
        least_side = max(LEAST_SIDE, 2 * max(wanted, default=0)) if smooth else pixels.MAX_PIXELS
        source = CACHE.get((self.key, least_side, row))
        if source is None:
            image = pixels.eight_bit(self.open_above(row, least_side))
            source = np.asarray(image.reduce(max(1, min(image.size) // least_side)))
            if source.shape == wanted or CACHE.has_room():
                CACHE.put((self.key, least_side, row), source)
        return source

    def open_above(self, row: int, least_side: int) -> Image.Image:
        return self.open(row)

    def thumbnail(self, row: int) -> np.ndarray:
        if (
            self.typical_pixels <= SMALL_PIXELS
        ):  # decoded in full, since the cache then spares the next reader
            return thumbnail(self.source(row))
        return thumbnail(pixels.eight_bit(self.open_above(row, DRAFT_SIDE)))

    def thumbnail_cost(self, rows: np.ndarray) -> int:
        """The pixels that one of them takes to decode, on average."""
        return 0


class FileStore(Store):
    def __init__(self, root: Path, paths: Sequence[str], contents: Sequence[bytes] = ()) -> None:
        """`paths` are relative to `root`, or absolute. Given their `contents`, they are only names."""
        super().__init__()
        self.root, self.contents = os.path.abspath(root), contents
        self.paths = np.array([os.fsencode(path) for path in paths], dtype=np.bytes_)

    def __len__(self) -> int:
        return len(self.paths)

    def open(self, row: int) -> Image.Image:
        return self.open_above(row, 0)

    def open_above(self, row: int, least_side: int) -> Image.Image:
        return pixels.decode(
            self.name(row), self.contents[row] if self.contents else None, least_side=least_side
        )

    def size(self, row: int) -> tuple[int, int]:
        return pixels.upright_size(self.name(row), self.contents[row] if self.contents else None)

    def packed(self, rows: np.ndarray) -> FileStore:
        paths, contents = [self.name(row) for row in rows.tolist()], []
        for path in paths:
            with _reading(path):
                contents.append(Path(path).read_bytes())
        return FileStore(Path(self.root), paths, contents)

    def name(self, row: int) -> str:
        return os.path.join(self.root, os.fsdecode(self.paths[row]))

    def thumbnail_cost(self, rows: np.ndarray) -> int:
        images = [pixels.decode(self.name(row), header_only=True) for row in rows[:: len(rows) // 32 + 1]]
        costs = [i.width * i.height // (DRAFT_GAIN if i.format in ("JPEG", "MPO") else 1) for i in images]
        return sum(costs) // len(costs)

    def check_headers(self, rows: np.ndarray) -> None:
        """Finds most bad files in the first second, rather than minutes into a run."""
        for row in rows[:: len(rows) // HEADERS_CHECKED + 1].tolist():
            pixels.decode(self.name(row), header_only=True)

    def fingerprint(self, row: int, depth: int) -> int:
        """The size, then a hash of 4 kB from the middle, then a hash of the whole file."""
        path = self.name(row)
        with _reading(path):
            size = os.stat(path).st_size
            if depth == 0:
                return size
            with open(path, "rb", buffering=0) as file:
                if depth == 1:
                    file.seek(max(0, size // 2 - 2048))
                return digest(file.read(4096 if depth == 1 else -1))


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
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

    def packed(self, rows: np.ndarray) -> ArrayStore:
        return ArrayStore(self.array[rows], self.title)

    def fingerprint(self, row: int, depth: int) -> int:
        return digest(self.array[row].tobytes()) if depth == 0 else 0

    def source(self, row: int, wanted: tuple[int, ...] = (), smooth: bool = True) -> np.ndarray:
        return self.array[row]

    def thumbnail(self, row: int) -> np.ndarray:
        return thumbnail(self.array[row])
