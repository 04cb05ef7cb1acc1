"""Where PyTorch computes."""

import torch

from edgesel.core.errors import InputError


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"--device {name} is unknown. Choose from auto, cpu and cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch sees no CUDA device. Pass --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
