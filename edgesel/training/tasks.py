"""How a model's outputs are compared with the original's: the loss to train on, and the measure to report."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from edgesel.core.metrics import Measure
from edgesel.training.logits import are_probabilities, as_logits
from edgesel.training.supervised import mixed_precision

LABEL_SHARE = 0.5
SOFTENED_SPREAD = 1.5  # the deviation of the logits once divided by the temperature
QUIETEST = 0.1
MOST_PIXELS = 4096  # per image in a dense loss; neighbours say the same


@dataclass
class Task(ABC):
    measure: Measure
    local: bool  # whether outputs move when the image does, so that the original must see each view
    uses_labels: bool

    def autocast(self, device: torch.device) -> torch.autocast:
        """Full precision, unless the task is known to bear less: bfloat16 moves a box by pixels."""
        return torch.autocast(device.type, enabled=False)

    @abstractmethod
    def loss(
        self,
        outputs: Sequence[Tensor],
        taught: Sequence[Tensor],
        labels: Tensor | None = None,
        gain: Tensor | float = 1.0,
    ) -> Tensor: ...

    def gain(self, outputs: Sequence[Tensor], taught: Sequence[Tensor]) -> Tensor | float:
        """The factor that makes the outputs as bold as the original's, where that changes no prediction."""
        return 1.0

    def distance(self, outputs: Sequence[Tensor], taught: Sequence[Tensor], labels: Tensor | None) -> float:
        """For comparing candidates: the loss, less any part of it that does not affect the measure."""
        return float(self.loss(outputs, taught, labels, self.gain(outputs, taught)).nan_to_num(1e9, 1e9))

    @abstractmethod
    def jitter(self, outputs: Sequence[Tensor]) -> Tensor:
        """A random function of the outputs whose gradient's covariance is the curvature of `loss`."""


@dataclass
class Classes(Task):
    """Class scores on axis 1 of the first output, for each image or each pixel."""

    temperature: float = 1.0
    probabilities: bool = False

    @classmethod
    def fitted(cls, measure: Measure, sample: Sequence[Tensor], labelled: bool) -> Self:
        dense = sample[0].shape[2:].numel() > 1
        task = cls(measure, dense, labelled and not dense)
        task.probabilities = are_probabilities(task._scores(sample))
        task.temperature = max(1.0, float(task.logits(sample).std(1).mean()) / SOFTENED_SPREAD)
        return task

    def autocast(self, device: torch.device) -> torch.autocast:
        # bfloat16 would round a confident probability to 1.
        return super().autocast(device) if self.probabilities else mixed_precision(device)

    def _scores(self, outputs: Sequence[Tensor]) -> Tensor:
        scores = outputs[0]
        if not self.local:
            return scores.reshape(len(scores), -1).float()
        step = max(1, round((scores.shape[2:].numel() / MOST_PIXELS) ** 0.5))
        return scores[..., ::step, ::step].float()

    def logits(self, outputs: Sequence[Tensor]) -> Tensor:
        return as_logits(self._scores(outputs), self.probabilities)

    def loss(
        self,
        outputs: Sequence[Tensor],
        taught: Sequence[Tensor],
        labels: Tensor | None = None,
        gain: Tensor | float = 1.0,
    ) -> Tensor:
        logits, target = self.logits(outputs) * gain, self.logits(taught)
        ours, theirs = (F.log_softmax(scores / self.temperature, 1) for scores in (logits, target))
        loss = (theirs.exp() * (theirs - ours)).sum(1).mean() * self.temperature**2
        if labels is not None:  # half as soft, or a few confident mistakes would decide it
            mistakes = F.cross_entropy(2 * logits / self.temperature, labels)
            loss = loss + LABEL_SHARE * mistakes * self.temperature**2
        for extra, wanted in zip(outputs[1:], taught[1:], strict=True):
            if extra.is_floating_point():
                loss = loss + ((extra.float() - wanted) / _variation(wanted)).square().mean()
        return loss

    def gain(self, outputs: Sequence[Tensor], taught: Sequence[Tensor]) -> Tensor:
        ours, theirs = (self.logits(scores).std(1).mean() for scores in (outputs, taught))
        return theirs / ours.clamp_min(1e-6)

    def jitter(self, outputs: Sequence[Tensor]) -> Tensor:
        logits = self.logits(outputs)
        soft = F.softmax(logits.detach() / self.temperature, 1)
        noise = soft.sqrt() * _signs(soft)
        first = ((noise - soft * noise.sum(1, keepdim=True)) * logits).sum() / logits.shape[2:].numel() ** 0.5
        return first + sum(_jitter(y.float() / _variation(y)) for y in outputs[1:] if y.is_floating_point())


@dataclass
class Regression(Task):
    """Any outputs, each channel in units of how much it varies from image to image."""

    spreads: Sequence[Tensor]

    def scaled(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return [
            output.float() / spread.to(output.device)
            for output, spread in zip(outputs, self.spreads, strict=True)
        ]

    def loss(
        self,
        outputs: Sequence[Tensor],
        taught: Sequence[Tensor],
        labels: Tensor | None = None,
        gain: Tensor | float = 1.0,
    ) -> Tensor:
        return torch.stack(list(map(F.mse_loss, self.scaled(outputs), self.scaled(taught)))).mean()

    def jitter(self, outputs: Sequence[Tensor]) -> Tensor:
        return torch.stack([_jitter(y) for y in self.scaled(outputs)]).sum()


def spreads_of(sample: Sequence[Tensor]) -> list[Tensor]:
    """Per channel, because a detector's boxes are in pixels and its scores below 1."""
    spreads = []
    for output in sample:
        variance = output.float().var(0, keepdim=True)
        if output.ndim > 2:
            channels = 2 if output.ndim == 3 and output.shape[2] < output.shape[1] else 1
            variance = variance.mean([axis for axis in range(output.ndim) if axis != channels], keepdim=True)
        # A channel that was silent in the sample would turn its first firing into endless disagreement.
        floor = QUIETEST * torch.maximum(variance.sqrt().quantile(0.25), QUIETEST * variance.sqrt().mean())
        spreads.append(torch.maximum(variance.sqrt(), floor).clamp_min(1e-8).cpu())
    return spreads


def _variation(output: Tensor) -> Tensor:
    return output.detach().float().square().mean().sqrt().clamp_min(1e-6)


def _jitter(output: Tensor) -> Tensor:
    """For a mean squared error."""
    return (output * _signs(output)).sum() * (2 * len(output) / output.numel()) ** 0.5


def _signs(like: Tensor) -> Tensor:
    return torch.randint_like(like, 2) * 2 - 1
