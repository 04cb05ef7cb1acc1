"""Choosing which channels to keep when every group loses the same share."""

from typing import Literal

import numpy as np

from edgesel.evolution.job import Subject
from edgesel.evolution.study import Study
from edgesel.graph.channels import Channels
from edgesel.ranking.magnitude import magnitudes

Method = Literal["klds", "saliency", "magnitude", "random"]
WITHOUT_DATA = ("magnitude", "random")


def widths_after(channels: Channels, share: float) -> list[int]:
    return [max(1, len(group) - int(share * len(group) + 0.5)) for group in channels.groups]


def choose_channels(
    subject: Subject, method: Method, share: float, study: Study | None, seed: int
) -> np.ndarray:
    """A mask over the tokens. `study` may be None for the methods that need no data."""
    channels, keep = subject.channels, subject.channels.everything()
    widths = widths_after(channels, share)
    if study and method in ("klds", "saliency"):
        return study.keeping(widths, method)
    random = np.random.default_rng(seed)
    scores = (
        random.random(channels.count) if method == "random" else magnitudes(subject.original, channels, keep)
    )
    for group, width in zip(channels.groups, widths, strict=True):
        keep[group.tokens[np.argsort(scores[group.tokens], kind="stable")[: len(group) - width]]] = False
    return keep
