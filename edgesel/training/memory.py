"""Keeping freed memory for reuse while training on a CPU."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3
WHILE_TRAINING = {TRIM_THRESHOLD: 2**30, MMAP_THRESHOLD: 2**28}
AFTERWARDS = {TRIM_THRESHOLD: 2**26, MMAP_THRESHOLD: 2**25}  # where glibc's own tuning ends up
LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc returns each large activation to the system, and faulting it back in takes a third of a step."""
    _set(WHILE_TRAINING)
    try:
        yield
    finally:
        _set(AFTERWARDS)
        release_freed_memory()


def _set(options: dict[int, int]) -> None:
    if LIBC:
        for option, value in options.items():
            LIBC.mallopt(option, value)


def release_freed_memory() -> None:
    """Tensors of other sizes cannot reuse all of it, so it would add up over a search."""
    if LIBC:
        LIBC.malloc_trim(0)
