"""The factors that lose least: an SVD in the metric of a layer's inputs and of its effect on the loss."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edgesel.graph.channels import Channels
from edgesel.graph.factors import factor_weights, product, split
from edgesel.graph.network import Network, like
from edgesel.graph.nodes import layer_name
from edgesel.graph.statistics import LayerStatistics, Statistics

USUAL_RANGE = 4.0  # deviations from a channel's mean


@dataclass(frozen=True)
class Metric:
    """For a weight as a matrix of (outputs x kernel columns, inputs x kernel rows)."""

    left: Tensor  # an upper triangular root
    covariance: Tensor
    mean: Tensor  # (inputs, kernel rows, kernel columns)

    @classmethod
    def of(cls, seen: LayerStatistics, kernel: torch.Size, outputs: Tensor, inputs: Tensor) -> Metric:
        """`outputs` and `inputs` flag the channels that are left of those that were seen."""
        if len(seen.taps) > 1:
            taps = (seen.taps.T @ seen.taps).view(*kernel, *kernel)
            down, across = (torch.einsum(rule, taps) for rule in ("axbx->ab", "yayb->ab"))
            covariance = _kron(seen.covariance[inputs][:, inputs], down / kernel[1])
        else:
            patches = seen.covariance.view(len(inputs), *kernel, len(inputs), *kernel)
            patches = patches[inputs][:, :, :, inputs]
            covariance = torch.einsum("iaxjbx->iajb", patches).flatten(2).flatten(0, 1) / kernel[1]
            across = torch.einsum("iyaiyb->ab", patches)
        effects = seen.sensitivity[:, outputs]
        roots = (torch.linalg.cholesky(m).T for m in (effects.T @ effects, across / across.diagonal().mean()))
        return cls(_kron(*roots), covariance, seen.mean.view(len(inputs), *kernel)[inputs])

    def weighted(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The weight in this metric, and a matrix whose eigenvalues are what each rank is worth."""
        matrix = self.left @ weight.movedim(3, 1).flatten(2).flatten(0, 1)
        return matrix, matrix @ self.covariance @ matrix.T


def _kron(first: Tensor, second: Tensor) -> Tensor:
    return torch.kron(first.contiguous(), second.contiguous())


@torch.no_grad()
def rank_costs(weight: Tensor, seen: LayerStatistics) -> np.ndarray:
    """The loss that rank 0, 1, 2, ... would add."""
    outputs, inputs = (weight.new_ones(count, dtype=torch.bool) for count in weight.shape[:2])
    worth = torch.linalg.eigvalsh(Metric.of(seen, weight.shape[2:], outputs, inputs).weighted(weight)[1])
    return np.pad(worth.clamp_min(0).cumsum(0).flip(0).cpu().numpy(), (0, 1))


def _factors(weight: Tensor, metric: Metric, rank: int) -> tuple[Tensor, Tensor]:
    (outputs, inputs, height, width), (matrix, gram) = weight.shape, metric.weighted(weight)
    worth, directions = (x[..., -rank:] for x in torch.linalg.eigh(gram))
    first, second = directions.T @ matrix, torch.linalg.solve_triangular(metric.left, directions, upper=True)
    # INT8 rounds all that passes between the two on one grid, and each row of the second on another.
    ranges = USUAL_RANGE * worth.clamp_min(0).sqrt() + (first @ metric.mean.mean(2).flatten()).abs()
    scale = (second.norm(dim=0) / ranges.clamp_min(1e-6 * ranges.max() + 1e-30)).sqrt()
    scale *= ((second / scale).norm() / (first * scale[:, None]).norm().clamp_min(1e-30)).sqrt()
    first, second = first * scale[:, None], second / scale
    return first.view(rank, inputs, height, 1), second.reshape(outputs, width, 1, rank).transpose(1, 3)


@torch.no_grad()
def factorised(
    network: Network,
    ranks: dict[str, int],
    channels: Channels,
    held: np.ndarray,
    keep: np.ndarray,
    statistics: Statistics,
) -> Network:
    """`network` has the channels in `keep`, and the statistics are of its parent, which has `held`."""
    weights = network.weights
    for layer in network.graph.layers:
        if rank := ranks.get(layer_name(layer)):
            weight, bias = (weights[name] for name in layer.reads[1:])
            stays = [weight.new_ones(count, dtype=torch.bool) for count in weight.shape[:2]]
            for axis, tokens in channels.weight_tokens[layer.reads[1]].items():
                stays[axis] = torch.from_numpy(keep[tokens[held[tokens]]]).to(weight.device)
            metric = Metric.of(statistics.layers[layer.name], weight.shape[2:], *stays)
            first, second = _factors(weight, metric, rank)
            lost = (weight - product(first, second)).flatten(1) @ metric.mean.flatten()
            weights[layer.reads[2]] = like(bias, bias + lost)
            weights |= factor_weights(layer, weight, first, second.contiguous())
    return Network(split(network.graph, ranks, weights), weights, network.card) if ranks else network
