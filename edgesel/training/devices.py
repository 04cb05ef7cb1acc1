"""Where PyTorch computes, and how much fits there at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from edgesel.core import progress
from edgesel.core.errors import EdgeselError, InputError

BATCH_VALUES = 1_200_000  # of input; a batch's activations then stay in a CPU's cache
MOST_HALVINGS = 6
_halvings = 0  # for the whole process, since a GPU that was too small stays too small


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"--device {name} is unknown. Choose from auto, cpu and cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch sees no CUDA device. Pass --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds PyTorch, and puts the caller's random state back. Other GPUs' drivers are not touched."""
    on_gpu = device is not None and device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else [], device_type="cuda" if on_gpu else "cpu"):
        reseed(seed, device)
        yield


def reseed(seed: int, device: torch.device | None) -> None:
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "cuda":
        torch.cuda.manual_seed(seed)


def fitting(batch_size: int) -> int:
    """Halved for each time that the GPU has run out of memory. BatchNorm needs two examples."""
    return max(min(2, batch_size), batch_size >> _halvings)


def batch_size_at(values: int) -> int:
    """For inference, on inputs of this many values each."""
    return fitting(min(max(BATCH_VALUES // values, 2), 128))


def with_smaller_batches[Result](work: Callable[[], Result]) -> Result:
    """Repeats `work`, which sizes its batches with `fitting`, until it fits in the GPU's memory."""
    global _halvings
    while True:
        try:
            return work()
        except torch.OutOfMemoryError as error:
            if _halvings == MOST_HALVINGS:
                raise EdgeselError(
                    "The GPU runs out of memory even on the smallest batches. Free it, or pass --device cpu."
                ) from error
        _halvings += 1
        torch.cuda.empty_cache()  # only here, where the traceback no longer holds the failed batch
        progress.note("The GPU ran out of memory, so batches are now half the size.")
