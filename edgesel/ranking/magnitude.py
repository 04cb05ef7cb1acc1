"""Channels by the size of the weights that make and read them. Needs no data."""

import numpy as np

from edgesel.graph.channels import Channels
from edgesel.graph.network import Network


def magnitudes(network: Network, channels: Channels, keep: np.ndarray) -> np.ndarray:
    """A score per token, in a network that has the channels in `keep`. Every layer has the same say."""
    scores, weights = np.zeros(channels.count), network.weights
    for name in dict.fromkeys(layer.reads[1] for layer in network.graph.layers):
        squares = weights[name].detach().square()
        for axis, tokens in channels.weight_tokens[name].items():
            sums = squares.movedim(axis, 0).flatten(1).sum(1).cpu().numpy()
            np.add.at(scores, tokens[keep[tokens]], sums / (sums.mean() + 1e-30))
    return scores
