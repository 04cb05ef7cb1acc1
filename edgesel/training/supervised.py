"""Training a classifier on labels."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

from edgesel.core.preprocessing import Preprocessing
from edgesel.data.dataset import Data, Split
from edgesel.training.augmentation import Augmentation, augmented
from edgesel.training.depthwise import FastDepthwise
from edgesel.training.devices import fitting
from edgesel.training.epochs import History, Schedule, train_epochs
from edgesel.training.logits import are_probabilities, as_logits

FROM_SCRATCH = Schedule(epochs=40, learning_rate=3e-3, batch_size=32, patience=15, weight_decay=0.05)
FINE_TUNING = Schedule(epochs=5, learning_rate=1e-3, batch_size=16, patience=5, weight_decay=0.01)
WITHOUT_BATCH_NORM = Schedule(epochs=5, learning_rate=1e-4, batch_size=16, patience=5)  # once it is folded
PIXELS_PER_BATCH = 2**17  # when scoring; larger batches fall out of a CPU's cache


def fit(
    module: nn.Module,
    data: Data,
    preprocessing: Preprocessing | None,
    schedule: Schedule = FROM_SCRATCH,
    *,
    augmentation: Augmentation = "shift",
    checkpoint: Path | None = None,
    title: str = "Training",
) -> History:
    """Train `module` in place, on the device where it is. It ends with the weights that did best on val."""
    device = device_of(module)

    def loss(indices: np.ndarray, _: float) -> torch.Tensor:
        first, *others = inputs_of(data.train, indices, preprocessing, device)
        with mixed_precision(device), FastDepthwise():
            outputs = module(augmented(first, augmentation), *others)
        return F.cross_entropy(logits_of(outputs), labels_of(data.train)[indices].to(device))

    def score() -> float:
        return accuracy(module, data.val, preprocessing)

    with channels_last(module, data.val, preprocessing):
        return train_epochs(
            module, len(data.train), loss, score, schedule, title=title, checkpoint=checkpoint
        )


@torch.no_grad()
def accuracy(module: nn.Module, split: Split, preprocessing: Preprocessing | None) -> float:
    """In percent, and always in float32."""
    batches = batches_of(split, preprocessing, device_of(module))
    with channels_last(module, split, preprocessing):
        predicted = torch.cat([logits_of(module(*batch)).argmax(1) for batch in batches])
    return percent_correct(predicted, labels_of(split))


def percent_correct(predicted: torch.Tensor, labels: torch.Tensor) -> float:
    return 100 * int((predicted.cpu() == labels).sum()) / len(labels)


def batches_of(
    split: Split, preprocessing: Preprocessing | None, device: torch.device
) -> Iterator[list[torch.Tensor]]:
    size = fitting(max(4, PIXELS_PER_BATCH // int(np.prod(preprocessing.size))) if preprocessing else 32)
    for start in range(0, len(split), size):
        indices = np.arange(start, min(start + size, len(split)))
        yield inputs_of(split, indices, preprocessing, device)


def inputs_of(
    split: Split, indices: np.ndarray, preprocessing: Preprocessing | None, device: torch.device
) -> list[torch.Tensor]:
    # The readers leave images channels-last, which a model that calls `view` cannot take.
    tensors = map(torch.from_numpy, split.inputs(indices, preprocessing))
    return [tensor.clone(memory_format=torch.contiguous_format).to(device) for tensor in tensors]


def labels_of(split: Split) -> torch.Tensor:
    return torch.tensor(split.labels)


def logits_of(outputs: Any) -> torch.Tensor:
    """From the first output, since some models add auxiliary heads or uncertainties after it."""
    first = tree_leaves(outputs)[0]
    scores = first.float().reshape(len(first), -1)
    return as_logits(scores, are_probabilities(scores))


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


@contextmanager
def channels_last(module: nn.Module, split: Split, preprocessing: Preprocessing | None) -> Iterator[None]:
    """Hold the weights in the faster layout, unless the model cannot take it: `view` often cannot."""

    def arrange(layout: torch.memory_format) -> None:
        for weight in weights:
            weight.data = weight.data.clone(memory_format=layout)

    weights = [weight for weight in module.parameters() if weight.ndim == 4 and weight.stride(1) != 1]
    arrange(torch.channels_last)
    try:
        with torch.no_grad():
            module.eval()(*inputs_of(split, np.zeros(2, int), preprocessing, device_of(module)))
    except RuntimeError:
        arrange(torch.contiguous_format)
    try:
        yield
    finally:
        module.zero_grad()
        arrange(torch.contiguous_format)


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it, since it trains about twice as fast; emulated, it is far slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=native)
