"""One bounded store of decoded pixels for the whole process, so that memory does not grow with the data."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

import numpy as np

LEAST_CHARGE = 20_000  # bytes; tiny images are quick to read again, and need not fill the memory by number


class PixelCache:
    """Forgets the least recently used arrays beyond `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._arrays: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> np.ndarray | None:
        with self._lock:
            array = self._arrays.get(key)
            if array is not None:
                self._arrays.move_to_end(key)
            return array

    def has_room(self) -> bool:
        """Whether to keep what only may be needed again. The last third is for what surely will."""
        return self.size < self.limit * 2 / 3

    def put(self, key: Hashable, array: np.ndarray) -> None:
        with self._lock:
            if key not in self._arrays:
                self._arrays[key] = array
                self.size += max(array.nbytes, LEAST_CHARGE)
            while self.size > self.limit:
                self.size -= max(self._arrays.popitem(last=False)[1].nbytes, LEAST_CHARGE)


CACHE = PixelCache(limit=1_200_000_000)
