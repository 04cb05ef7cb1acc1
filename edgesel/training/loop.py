"""The one training loop. Recovery, retraining and `train` differ only in their batches and losses."""

import math
from collections.abc import Callable, Iterable

import torch


def one_cycle(done: float, warm_up: float = 0.1) -> float:
    """The share of the peak learning rate to use when `done` (0 to 1) of the training has passed."""
    if done < warm_up:
        return 0.05 + 0.95 * done / warm_up
    return 0.5 + 0.5 * math.cos(math.pi * min(1.0, (done - warm_up) / (1 - warm_up)))


def descend[Batch](
    optimizer: torch.optim.Optimizer,
    batches: Iterable[tuple[float, Batch]],
    loss: Callable[[Batch], torch.Tensor],
) -> float:
    """Take one step per (share of the peak rate, batch), and return the mean loss."""
    peaks = [group.setdefault("peak_lr", group["lr"]) for group in optimizer.param_groups]
    total, steps = 0.0, 0
    for share, batch in batches:
        for group, peak in zip(optimizer.param_groups, peaks, strict=True):
            group["lr"] = peak * share
        optimizer.zero_grad()
        value = loss(batch)
        value.backward()
        optimizer.step()
        total, steps = total + value.item(), steps + 1
    return total / max(steps, 1)
