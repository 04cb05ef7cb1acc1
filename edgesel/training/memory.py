"""Keeping freed memory for reuse while training on a CPU."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3
WHILE_TRAINING = {TRIM_THRESHOLD: 2**30, MMAP_THRESHOLD: 2**28}
AFTERWARDS = {TRIM_THRESHOLD: 2**26, MMAP_THRESHOLD: 2**25}  # where glibc's own tuning ends up


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc returns each large activation to the system, and faulting it back in takes a third of a step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option, value in WHILE_TRAINING.items():
        libc.mallopt(option, value)
    try:
        yield
    finally:
        for option, value in AFTERWARDS.items():
            libc.mallopt(option, value)
        release_freed_memory()


def release_freed_memory() -> None:
    """Tensors of other sizes cannot reuse all of it, so it would add up over a search."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
