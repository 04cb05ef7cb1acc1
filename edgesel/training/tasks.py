"""How a model's outputs are compared with the original's: the loss to train on, and the measure to report."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from edgesel.core.task_names import TaskName
from edgesel.measures.measure import Measure
from edgesel.measures.outputs import OutputAgreement
from edgesel.measures.own_metric import OwnMetric
from edgesel.training.logits import are_probabilities, as_logits
from edgesel.training.supervised import mixed_precision

LABEL_SHARE = 0.5
SOFTENED_SPREAD = 1.5  # the deviation of the logits once divided by the temperature
MOST_PIXELS = 4096  # per image in a dense loss; neighbours say the same
NO_CLASS = -100


class Task(ABC):
    """What the first output means. Any others are held to the original's."""

    def __init__(
        self, name: TaskName, measure: Measure, sample: Sequence[Tensor], metric: OwnMetric | None
    ) -> None:
        self.name, self.metric = name, metric
        self.uses_labels = not measure.agreement and name not in ("masks", "boxes")
        agreements = [OutputAgreement.fitted(output.numpy()) for output in sample]
        self.spreads = [
            torch.from_numpy(a.spreads(y.numpy())) for a, y in zip(agreements, sample, strict=True)
        ]
        self.measures = [agreements[0] if isinstance(measure, OutputAgreement) else measure, *agreements[1:]]

    @property
    def measure(self) -> Measure:
        return self.measures[0]

    @property
    def has_classes(self) -> bool:
        """Whether single classes are held to a limit. Under a user's metric, only labelled ones are."""
        return self.name in ("classes", "multilabel", "masks", "boxes") and not (
            self.metric and self.measure.agreement
        )

    @property
    def is_plain_accuracy(self) -> bool:
        return self.name == "classes" and self.uses_labels and not self.metric

    @property
    def score_name(self) -> str:
        return (self.metric or self.measure).name

    def autocast(self, device: torch.device) -> torch.autocast:
        """Full precision, unless the task is known to bear less: bfloat16 moves a box by pixels."""
        return torch.autocast(device.type, enabled=False)

    def loss(
        self,
        outputs: Sequence[Tensor],
        taught: Sequence[Tensor],
        labels: Tensor | None = None,
        gain: Tensor | float = 1.0,
    ) -> Tensor:
        others = (F.mse_loss(self._scaled(outputs, at), self._scaled(taught, at)) for at in _floats(outputs))
        return self.first_loss(outputs[0], taught[0], labels, gain) + self.weight_of_others * sum(others)

    def jitter(self, outputs: Sequence[Tensor]) -> Tensor:
        """A random function of the outputs whose gradient's covariance is the curvature of `loss`."""
        others = sum(_jitter(self._scaled(outputs, at)) for at in _floats(outputs))
        return self.first_jitter(outputs[0]) + self.weight_of_others**0.5 * others

    def gain(self, outputs: Sequence[Tensor], taught: Sequence[Tensor]) -> Tensor | float:
        """The factor that makes the outputs as bold as the original's, where that changes no prediction."""
        return 1.0

    def distance(self, outputs: Sequence[Tensor], taught: Sequence[Tensor], labels: Tensor | None) -> float:
        """For comparing candidates: the loss, less any part of it that does not affect the measure."""
        return float(self.loss(outputs, taught, labels, self.gain(outputs, taught)).nan_to_num(1e9, 1e9))

    def _scaled(self, outputs: Sequence[Tensor], at: int) -> Tensor:
        return outputs[at].float() / self.spreads[at].to(outputs[at].device)

    @property
    def weight_of_others(self) -> float:
        return 1.0

    @abstractmethod
    def first_loss(
        self, output: Tensor, taught: Tensor, labels: Tensor | None, gain: Tensor | float
    ) -> Tensor: ...

    @abstractmethod
    def first_jitter(self, output: Tensor) -> Tensor: ...

    @abstractmethod
    def still_true(self, labels: Tensor, taught: Tensor, moved: Tensor) -> Tensor:
        """`labels`, blanked where moving the image may have changed them: a mirrored arrow points back."""


class OfLogits(Task):
    def __init__(
        self, name: TaskName, measure: Measure, sample: Sequence[Tensor], metric: OwnMetric | None
    ) -> None:
        super().__init__(name, measure, sample, metric)
        self.dense = sample[0].shape[2:].numel() > 1
        self.probabilities = self._are_probabilities(sample[0])
        self.temperature = max(1.0, float(self._boldness(sample[0])) / SOFTENED_SPREAD)

    @abstractmethod
    def _are_probabilities(self, output: Tensor) -> bool: ...

    @abstractmethod
    def _boldness(self, output: Tensor) -> Tensor: ...

    @property
    def weight_of_others(self) -> float:
        return self.temperature**2  # as the first output's loss is scaled

    def autocast(self, device: torch.device) -> torch.autocast:
        # bfloat16 would round a confident probability to 1.
        exact = self.probabilities or len(self.measures) > 1
        return super().autocast(device) if exact else mixed_precision(device)


class Classes(OfLogits):
    """Class scores on axis 1, for each image or each pixel."""

    def _scores(self, output: Tensor) -> Tensor:
        if not self.dense:
            return output.reshape(len(output), -1).float()
        step = max(1, round((output.shape[2:].numel() / MOST_PIXELS) ** 0.5))
        return output[..., ::step, ::step].float()

    def _are_probabilities(self, output: Tensor) -> bool:
        return are_probabilities(self._scores(output))

    def _boldness(self, output: Tensor) -> Tensor:
        return self.logits(output).std(1).mean()

    def logits(self, output: Tensor) -> Tensor:
        return as_logits(self._scores(output), self.probabilities)

    def first_loss(
        self, output: Tensor, taught: Tensor, labels: Tensor | None, gain: Tensor | float
    ) -> Tensor:
        if output.shape != taught.shape:  # a segmenter on a smaller input
            output = F.interpolate(output, taught.shape[2:], mode="bilinear")
        logits, target = self.logits(output) * gain, self.logits(taught)
        ours, theirs = (F.log_softmax(scores / self.temperature, 1) for scores in (logits, target))
        loss = (theirs.exp() * (theirs - ours)).sum(1).mean()
        if labels is not None:  # half as soft, or a few confident mistakes would decide it
            mistakes = F.cross_entropy(
                2 * logits / self.temperature, labels, ignore_index=NO_CLASS, reduction="none"
            )
            loss = loss + LABEL_SHARE * mistakes.mean()
        return loss * self.temperature**2

    def gain(self, outputs: Sequence[Tensor], taught: Sequence[Tensor]) -> Tensor:
        return self._boldness(taught[0]) / self._boldness(outputs[0]).clamp_min(1e-6)

    def first_jitter(self, output: Tensor) -> Tensor:
        logits = self.logits(output)
        soft = F.softmax(logits.detach() / self.temperature, 1)
        noise = soft.sqrt() * _signs(soft)
        return ((noise - soft * noise.sum(1, keepdim=True)) * logits).sum() / logits.shape[2:].numel() ** 0.5

    def still_true(self, labels: Tensor, taught: Tensor, moved: Tensor) -> Tensor:
        return labels.masked_fill(moved & (self.logits(taught).argmax(1) != labels), NO_CLASS)


class Labels(OfLogits):
    """A score for each label, each a yes or a no of its own."""

    def _are_probabilities(self, output: Tensor) -> bool:
        return bool(self.measure.threshold)

    def _boldness(self, output: Tensor) -> Tensor:
        return self.logits(output).abs().mean() / 2  # as for two classes whose scores are this far apart

    def logits(self, output: Tensor) -> Tensor:
        scores = output.reshape(len(output), -1).float()
        return scores.logit(1e-7) if self.probabilities else scores

    def first_loss(
        self, output: Tensor, taught: Tensor, labels: Tensor | None, gain: Tensor | float
    ) -> Tensor:
        ours, theirs = (self.logits(scores) / self.temperature for scores in (output, taught))
        soft = theirs.sigmoid()
        loss = _binary_entropy(ours, soft) - _binary_entropy(theirs, soft)
        if labels is not None:
            loss = loss + LABEL_SHARE * _binary_entropy(2 * ours, labels.nan_to_num()) * labels.isfinite()
        return loss.sum(1).mean() * self.temperature**2

    def first_jitter(self, output: Tensor) -> Tensor:
        logits = self.logits(output)
        soft = (logits.detach() / self.temperature).sigmoid()
        return ((soft * (1 - soft)).sqrt() * _signs(soft) * logits).sum()

    def still_true(self, labels: Tensor, taught: Tensor, moved: Tensor) -> Tensor:
        return labels.masked_fill(moved[:, None] & ((self.logits(taught) > 0) != (labels > 0)), torch.nan)


class Values(Task):
    """Any numbers, each channel in units of how much it varies from image to image."""

    def first_loss(
        self, output: Tensor, taught: Tensor, labels: Tensor | None, gain: Tensor | float
    ) -> Tensor:
        ours = self._scaled([output], 0)
        loss = F.mse_loss(ours, self._scaled([taught], 0))
        if labels is not None:
            wanted = self._scaled([labels.view_as(output)], 0)
            loss = loss + LABEL_SHARE * ((ours - wanted.nan_to_num()) * wanted.isfinite()).square().mean()
        return loss

    def first_jitter(self, output: Tensor) -> Tensor:
        return _jitter(self._scaled([output], 0))

    def still_true(self, labels: Tensor, taught: Tensor, moved: Tensor) -> Tensor:
        return labels.masked_fill(moved[:, None], torch.nan)  # it may be a position


def _floats(outputs: Sequence[Tensor]) -> list[int]:
    """The places of the outputs after the first that can be trained."""
    return [at for at in range(1, len(outputs)) if outputs[at].is_floating_point()]


def _binary_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def _jitter(output: Tensor) -> Tensor:
    """For a mean squared error."""
    return (output * _signs(output)).sum() * (2 * len(output) / output.numel()) ** 0.5


def _signs(like: Tensor) -> Tensor:
    return torch.randint_like(like, 2) * 2 - 1
