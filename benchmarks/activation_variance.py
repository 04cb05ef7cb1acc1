"""The measure of the GA paper's Tables 5 and 6."""

import torch
import torch.nn.functional as F

from edgesel.data.dataset import Split
from edgesel.graph.network import Network
from edgesel.training.supervised import batches_of, labels_of


@torch.no_grad()
def first_layer_variance(network: Network, split: Split) -> list[float]:
    """For each class: the spatial variance of a map after ReLU, averaged over filters and images."""
    weight, bias = (network.weights[name] for name in network.graph.layers[0].reads[1:])
    batches = batches_of(split, network.card.preprocessing, network.device)
    variances = torch.cat(
        [F.conv2d(images, weight, bias).relu().var((2, 3)).mean(1) for (images,) in batches]
    )
    labels = labels_of(split)
    return (labels.bincount(variances) / labels.bincount()).tolist()
