"""Class scores as logits, whether or not the model ends in a softmax or a sigmoid."""

import torch
from torch import Tensor


def are_probabilities(scores: Tensor) -> bool:
    """`scores` has the classes on axis 1, or one score for two classes."""
    bounded = bool(scores.min() >= 0 and scores.max() <= 1)
    return bounded and (scores.shape[1] == 1 or bool((scores.sum(1) - 1).abs().max() < 0.02))


def as_logits(scores: Tensor, probabilities: bool) -> Tensor:
    if scores.shape[1] == 1:
        scores = torch.cat([1 - scores if probabilities else torch.zeros_like(scores), scores], 1)
    return (scores + 1e-12).log() if probabilities else scores
