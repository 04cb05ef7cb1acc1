"""Making up for a cut without training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgesel.graph.batch_norm import Moments, normalisable, rescale
from edgesel.graph.branches import Branch
from edgesel.graph.channels import Channels
from edgesel.graph.factors import is_factor
from edgesel.graph.network import Network, execute, like
from edgesel.graph.nodes import Graph, Node, layer_name
from edgesel.graph.statistics import Statistics

MOST_GAIN = 4.0  # a channel that the cut has all but silenced is not worth amplifying further


@torch.no_grad()
def least_squares(
    network: Network, channels: Channels, held: np.ndarray, keep: np.ndarray, statistics: Statistics
) -> dict[str, Tensor]:
    """Weights, not yet sliced, in which each layer predicts the inputs it will lose from those it keeps."""
    weights = network.weights
    for name, seen in statistics.layers.items():
        weight_name, bias_name = network.graph.by_name[name].reads[1:]
        tokens, weight = channels.weight_tokens[weight_name].get(1), weights[weight_name]
        if tokens is None or (stays := keep[tokens[held[tokens]]]).all():
            continue
        kept = torch.from_numpy(stays.repeat(len(seen.covariance) // len(stays))).to(weight.device)
        rows, old = seen.covariance[kept], seen.as_rows(weight)
        prediction = torch.cholesky_solve(rows[:, ~kept], torch.linalg.cholesky(rows[:, kept]))
        new = torch.zeros_like(old)
        new[..., kept] = old[..., kept] + old[..., ~kept] @ prediction.T
        weights[weight_name] = like(weight, new.mT.reshape(weight.shape))
        weights[bias_name] = like(
            weights[bias_name], weights[bias_name] + (old - new).mT.flatten(1) @ seen.mean
        )
    return weights


@torch.no_grad()
def with_constant_gates(
    weights: dict[str, Tensor], graph: Graph, gates: Sequence[Branch], statistics: Statistics
) -> dict[str, Tensor]:
    """Each gate's mean goes into the layers that read it. Gates that the graph has lost are passed over."""
    weights = dict(weights)
    for gate in gates:
        for reader in graph.readers.get(gate.join, []):
            weight = weights[reader.reads[1]]
            factors = statistics.gate_means[gate.result].view(-1, *[1] * (weight.ndim - 2))
            weights[reader.reads[1]] = like(weight, weight * factors)
    return weights


def _moments(output: Tensor) -> tuple[Tensor, Tensor]:
    rows = output.movedim(1, -1).flatten(0, -2)
    mean = rows.mean(0)
    return mean, (rows - mean).square_().mean(0)


@torch.no_grad()
def output_moments(network: Network, inputs: Sequence[Tensor]) -> Moments:
    wanted, found = {layer.name for layer in normalisable(network) if not is_factor(layer)}, Moments()

    def watch(node: Node, args: dict[str, Any]) -> Any:
        result = execute(node, args)
        if node.name in wanted:
            found[node.name] = _moments(result)
        return result

    network.run(inputs, watch)
    return found


@torch.no_grad()
def renormalised(
    network: Network,
    channels: Channels,
    held: np.ndarray,
    keep: np.ndarray,
    before: Moments,
    inputs: Sequence[Tensor],
) -> Network:
    """Give each channel the mean and variance that it had before the cut, as BatchNorm would have."""
    weights = network.weights

    def correct(node: Node, args: dict[str, Any]) -> Any:
        result = execute(node, args)
        if node.name not in before:
            return result
        tokens = channels.outputs[layer_name(node)]
        stays = torch.from_numpy(keep[tokens[held[tokens]]]).to(result.device)
        (mean, variance), (old_mean, old_variance) = _moments(result), (x[stays] for x in before[node.name])
        scale = ((old_variance + 1e-10) / (variance + 1e-10)).sqrt().clamp(1 / MOST_GAIN, MOST_GAIN)
        rescale(weights, node, scale, shift := old_mean - mean * scale)
        per_channel = (-1, *[1] * (result.ndim - 2))
        return result.mul_(scale.view(per_channel)).add_(shift.view(per_channel))

    network.run(inputs, correct)
    return Network(network.graph, weights, network.card)
