"""Every ranked method behind one call."""

from typing import Literal

import numpy as np

from edgesel.graph.channels import Channels
from edgesel.graph.network import Network
from edgesel.graph.statistics import Statistics
from edgesel.ranking.costs import GroupCosts, places_of
from edgesel.ranking.klds import class_moments, relevance
from edgesel.ranking.magnitude import magnitudes
from edgesel.ranking.saliency import saliency_order

Criterion = Literal["saliency", "klds", "magnitude"]
CRITERIA: tuple[Criterion, ...] = ("saliency", "klds", "magnitude")
COMPETING: tuple[Criterion, ...] = ("saliency", "klds")  # under --rank auto


def pooled_by_token(
    tokens: np.ndarray, channels: Channels, keep: np.ndarray, statistics: Statistics
) -> np.ndarray | None:
    """(images, tokens): their mean activations where a layer last reads them."""
    for name, pooled in reversed(statistics.pooled.items()):
        layout = channels.layouts[name].tokens
        if (places := places_of(tokens, layout[keep[layout]])) is not None:
            return pooled.cpu().numpy()[:, places].mean(2)
    return None


def removal_orders(
    criterion: Criterion,
    network: Network,
    channels: Channels,
    keep: np.ndarray,
    statistics: Statistics,
    groups: list[GroupCosts],
    labels: np.ndarray,
) -> list[np.ndarray]:
    """Each group's places, the least useful first. `labels` are the classes of the statistics' images."""
    if criterion == "saliency":
        return [saliency_order(group) for group in groups]
    sizes, orders = magnitudes(network, channels, keep), []
    for group in groups:
        pooled = pooled_by_token(group.tokens, channels, keep, statistics) if criterion == "klds" else None
        scores = sizes[group.tokens] if pooled is None else relevance(*class_moments(pooled, labels))
        orders.append(np.argsort(scores, kind="stable"))
    return orders
