"""A detector's losses. Scores count as logits, and edges in units of their box, where there are objects.

They read only the output, (N, 4 + classes, boxes), so they suit any detector that has that layout.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from edgesel.core.boxes import CLASS, CORNERS, COUNTED, KIND
from edgesel.training.tasks import Task

EDGE_WEIGHT = 30  # a box that is off by 5% then costs about as much as a score that moves from 0.5 to 0.7
OVERLAP_WEIGHT, TEACHER_WEIGHT = 10, 2  # beside the labels' loss on scores
ASSIGNED = 10  # boxes that answer for each object
TINY = 1e-7


class Boxes(Task):
    labelled: list[int] | None = None  # the classes that the data has boxes of; it says nothing of the others

    def loss(
        self,
        outputs: Sequence[Tensor],
        taught: Sequence[Tensor],
        labels: Tensor | None = None,
        gain: Tensor | float = 1.0,
    ) -> Tensor:
        """`labels` are a table of boxes, in the input's pixels. With them, `taught` may be empty."""
        if labels is None:
            return super().loss(outputs, taught)
        return label_loss(outputs[0], labels, self.labelled) + (
            TEACHER_WEIGHT * super().loss(outputs, taught) if taught else 0
        )

    def first_loss(
        self, output: Tensor, taught: Tensor, labels: Tensor | None, gain: Tensor | float
    ) -> Tensor:
        return distillation_loss(output, taught)

    def first_jitter(self, output: Tensor) -> Tensor:
        scores = output[:, 4:].detach()
        weights = _objectness(scores)
        spread = torch.cat(
            [(2 * EDGE_WEIGHT * weights / 4).expand(-1, 4, -1), scores * (1 - scores)], 1
        ).sqrt()
        maps = torch.cat([_edges(output, output.detach()), _logits(output)], 1)
        noise = torch.randint_like(maps, 2) * 2 - 1
        return (maps * spread * noise).sum() / (weights.sum().clamp_min(1) / len(output)).sqrt()

    def still_true(self, labels: Tensor, taught: Tensor, moved: Tensor) -> Tensor:
        return labels  # boxes move with their image


def distillation_loss(output: Tensor, taught: Tensor) -> Tensor:
    soft, weights = taught[:, 4:], _objectness(taught[:, 4:])
    ours, theirs = (
        F.binary_cross_entropy_with_logits(_logits(y), soft, reduction="sum") for y in (output, taught)
    )
    # Squared for small errors; a box that is far off must not outweigh all the others.
    errors = 2 * F.huber_loss(_edges(output, taught), _edges(taught, taught), reduction="none", delta=0.05)
    return (ours - theirs + EDGE_WEIGHT * (weights * errors).mean(1).sum()) / weights.sum().clamp_min(1)


def label_loss(output: Tensor, labels: Tensor, labelled: list[int] | None = None) -> Tensor:
    """With task-aligned assignment (Feng et al., 2021): a score should be its box's overlap."""
    corners, wanted, overlap_loss = _corners(output).mT, torch.zeros_like(output[:, 4:]), output.new_zeros(())
    judged = torch.zeros_like(wanted)
    judged[:, labelled or slice(None)] = 1
    for image, objects in enumerate(
        labels
    ):  # one at a time, since padding to the fullest would multiply the work
        objects = objects[objects[:, CLASS] >= 0]
        if len(objects):
            boxes, owners, quality = _assigned(corners[image].detach(), output[image, 4:].detach(), objects)
            classes, counted = objects[owners, CLASS].long(), objects[owners, KIND] == COUNTED
            wanted[image, classes, boxes], judged[image, classes, boxes] = quality * counted, counted.float()
            misses = 1 - _overlap(corners[image, boxes], objects[owners, CORNERS])
            overlap_loss = overlap_loss + (quality * counted * misses).sum()
    scores_loss = F.binary_cross_entropy_with_logits(_logits(output), wanted, judged, reduction="sum")
    return (scores_loss + OVERLAP_WEIGHT * overlap_loss) / wanted.sum().clamp_min(1)


def _assigned(corners: Tensor, scores: Tensor, objects: Tensor) -> Sequence[Tensor]:
    """The boxes that answer for an object, that object, and the score that each should have."""
    overlaps = _overlap(corners[None], objects[:, None, CORNERS]).clamp_min(0)
    fitness = scores[objects[:, CLASS].long()].sqrt() * overlaps**6
    best = fitness.topk(min(ASSIGNED, len(corners)), 1).indices
    chosen = torch.zeros_like(overlaps).scatter_(1, best, overlaps.gather(1, best))
    nearest, owners = chosen.max(0)
    boxes = nearest.nonzero()[:, 0]
    owners = owners[boxes]
    fitness, overlaps = fitness[owners, boxes], overlaps[owners, boxes]
    fittest, closest = (
        objects.new_zeros(len(objects)).scatter_reduce_(0, owners, values, "amax")
        for values in (fitness, overlaps)
    )
    return boxes, owners, fitness * (closest / fittest.clamp_min(1e-30))[owners]


def _overlap(first: Tensor, second: Tensor) -> Tensor:
    """Distance IoU (Zheng et al., 2020), of corners on the last axis."""
    (low, high), (other_low, other_high) = (x.movedim(-1, 0).contiguous().chunk(2) for x in (first, second))
    shared = (high.minimum(other_high) - low.maximum(other_low)).clamp_min(0).prod(0)
    union = (high - low).prod(0) + (other_high - other_low).prod(0) - shared
    diagonal = (high.maximum(other_high) - low.minimum(other_low)).square().sum(0)
    offset = (low + high - other_low - other_high).square().sum(0) / 4
    return shared / union.clamp_min(TINY) - offset / (diagonal + TINY)


def _objectness(scores: Tensor) -> Tensor:
    return scores.amax(1, keepdim=True)


def _logits(output: Tensor) -> Tensor:
    scores = output[:, 4:]
    return (scores + TINY**2).log() - (1 - scores + TINY).log()


def _corners(output: Tensor) -> Tensor:
    centres, sides = output[:, :2], output[:, 2:4]
    return torch.cat([centres - sides / 2, centres + sides / 2], 1)


def _edges(output: Tensor, unit: Tensor) -> Tensor:
    return _corners(output) / unit[:, 2:4].clamp_min(1).repeat(1, 2, 1)
