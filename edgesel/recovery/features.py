"""What a classifier's last layer reads, as a second thing for a pruned network to match.

A few class scores say little about an image, so their gradients are mostly noise, and only small steps
are safe. Hundreds of features steady them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from edgesel.graph.channels import Channels
from edgesel.graph.network import Call, Network, execute
from edgesel.graph.nodes import Node
from edgesel.graph.plan import Plan
from edgesel.training.tasks import OfLogits, Task

WEIGHT = 3.0  # of the squared error, as a share of the features' variance
MOST = 8192  # more would leave room to remember only a few views


def feature_head(original: Network, task: Task) -> Node | None:
    """The last layer, if the task is to classify whole images and that layer mixes channels."""
    if not isinstance(task, OfLogits) or original.has_dense_output or not original.graph.layers:
        return None
    head = original.graph.layers[-1]
    weight, read = (original.examples[name] for name in (head.reads[1], head.source))
    by_image = len(read) == len(original.examples[original.graph.inputs[0].name])
    mixes_channels = read.ndim == weight.ndim and weight.shape[1:].numel() == read.shape[1]
    return head if by_image and mixes_channels and read.shape[1] <= MOST else None


def kept_features(channels: Channels, head: Node, plan: Plan) -> np.ndarray:
    """Their places among the original's."""
    tokens = channels.weight_tokens.get(head.reads[1], {}).get(1)
    if tokens is None:
        return np.arange(channels.network.examples[head.source].shape[1])
    return np.flatnonzero(channels.mask(plan)[tokens])


def run_with_features(
    network: Network, inputs: Sequence[Tensor], head: Node | None, call: Call = execute
) -> list[Tensor]:
    """The outputs and then, given a head, its input's mean over any positions."""
    found = []

    def watch(node: Node, args: dict[str, Any]) -> Any:
        if head and node.name == head.name:
            found.append(args["input"].float().reshape(*args["input"].shape[:2], -1).mean(2))
        return call(node, args)

    return network.run(inputs, watch) + found


def feature_loss(ours: Tensor, theirs: Tensor) -> Tensor:
    return WEIGHT * (ours - theirs).square().mean() / theirs.var(0).mean().clamp_min(1e-12)
