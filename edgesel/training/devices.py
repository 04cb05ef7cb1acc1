"""Where PyTorch computes, and how much fits there at once."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from edgesel.core import progress
from edgesel.core.errors import EdgeselError, InputError

BATCH_VALUES = 1_200_000  # of input; a batch's activations then stay in a CPU's cache
GPU_BATCH_VALUES = 10_000_000  # 66 images of 224x224: a GPU idles on fewer
MOST_HALVINGS = 6
_halvings = 0  # for the whole process, since a GPU that was too small stays too small


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"--device {name} is unknown. Choose from auto, cpu and cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch sees no CUDA device. Pass --device cpu.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    if not (fault := _too_old()):
        return torch.device("cuda")
    if name == "cuda":
        raise InputError(f"{fault} Install a PyTorch that was built for it, or pass --device cpu.")
    progress.note(f"{fault} The CPU is used instead.")
    return torch.device("cpu")


def _too_old() -> str | None:
    """PyTorch counts such a GPU as available, and then fails at its first kernel."""
    built = re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor >= (oldest := min(map(int, built), default=0)):
        return None
    return f"The GPU is sm_{major}{minor}, and this PyTorch has kernels only from sm_{oldest}."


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


def batch_size_at(values: int, device: torch.device | None = None) -> int:
    """For inference, on inputs of this many values each."""
    room, most = (GPU_BATCH_VALUES, 512) if device and device.type == "cuda" else (BATCH_VALUES, 128)
    return fitting(min(max(room // values, 2), most))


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
