"""Forward selection in an ordinary network, where the classifier that judges the channels is the network."""

import math
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgesel.candidates.job import Job
from edgesel.graph.channels import Channels
from edgesel.graph.network import Call, execute
from edgesel.graph.nodes import LAYERS, Node
from edgesel.recovery.teacher import on_device
from edgesel.selection.forward_selection import forward_order
from edgesel.training.depthwise import FastDepthwise

MOST_STEPS = 24  # per group; a wider one gains several channels a step
VALUES_PER_STEP = 400_000  # of input
FEWEST_IMAGES, MOST_IMAGES = 16, 256  # per step
BATCHES = 8  # of val, taken in turn


def gating(channels: Channels, gates: Tensor) -> Call:
    """Scale each channel by its token's gate wherever a layer reads it."""

    def call(node: Node, args: dict[str, Any]) -> Any:
        if node.kind in LAYERS and (layout := channels.layouts.get(node.source)):
            trailing = [1] * (args["input"].ndim - layout.axis - 1)
            args["input"] = args["input"] * gates[layout.tokens].view(-1, *trailing)
        return execute(node, args)

    return call


def forward_removals(job: Job, counts: list[int], seed: int) -> list[list[int]]:
    """The channels that each group is left without, when it is emptied and filled again to its new size.

    Running the network once per candidate would take hours. The gradient at a closed gate estimates what
    opening it would gain, so one backward pass tries every candidate.
    """
    network, val = job.original, job.data.val
    size = min(max(VALUES_PER_STEP // math.prod(network.graph.inputs[0].shape), FEWEST_IMAGES), MOST_IMAGES)
    drawn = np.resize(np.random.default_rng(seed).permutation(len(val)), (BATCHES, min(size, len(val))))
    turns, gates = cycle(range(BATCHES)), torch.ones(job.channels.count, device=network.device)

    @cache
    @torch.no_grad()
    def batch(turn: int) -> tuple[list[Tensor], list[Tensor]]:
        inputs = on_device(val.inputs(drawn[turn], network.card.preprocessing), network.device)
        return inputs, network.run(inputs)

    def left_out(tokens: np.ndarray, count: int) -> list[int]:
        def gains(chosen: list[int], candidates: list[int]) -> np.ndarray:
            gates[tokens[chosen]], gates[tokens[candidates]] = 1, 0
            (inputs, taught), tried = batch(next(turns)), gates.clone().requires_grad_()
            with FastDepthwise():
                loss = job.task.loss(network.run(inputs, gating(job.channels, tried)), taught)
            slopes = torch.autograd.grad(loss, tried, materialize_grads=True)[0]
            return -slopes[tokens[candidates]].cpu().numpy()

        kept = len(tokens) - count
        rest = forward_order(len(tokens), gains, kept, MOST_STEPS)[kept:]
        gates[tokens] = 1
        gates[tokens[rest]] = 0
        return rest

    groups = zip(job.channels.groups, counts, strict=True)
    return [left_out(group.tokens, count) if count else [] for group, count in groups]
