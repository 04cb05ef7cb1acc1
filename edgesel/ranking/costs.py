"""What removing channels costs once their readers are repaired: about tr(F dW H dW')."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edgesel.graph.channels import Channels
from edgesel.graph.network import Network
from edgesel.graph.statistics import Statistics


@dataclass(frozen=True)
class Reader:
    """One layer's view of a group, with `block` adjacent columns per token."""

    effect: Tensor  # F^(1/2) W
    precision: Tensor  # the inverse of H
    block: int

    def columns(self, places: np.ndarray) -> Tensor:
        return torch.from_numpy((places[:, None] * self.block + np.arange(self.block)).ravel()).to(
            self.effect.device
        )

    def taking(self, places: np.ndarray) -> Reader:
        columns = self.columns(places)
        return Reader(self.effect[:, columns], self.precision[columns][:, columns], self.block)


@dataclass(frozen=True)
class GroupCosts:
    """A place is an index into `tokens`, the channels that the group still has."""

    tokens: np.ndarray
    readers: list[Reader]
    plain: np.ndarray  # per token, from readers that cannot be repaired

    def curve(self, order: np.ndarray) -> np.ndarray:
        """The cost of removing the first 0, 1, 2, ... places of `order`."""
        steps = self.plain[order].copy()
        for reader in (reader.taking(order) for reader in self.readers):
            factor = torch.linalg.cholesky_ex(reader.precision).L
            whitened = torch.linalg.solve_triangular(factor, reader.effect.T, upper=False)
            steps += whitened.square().reshape(len(order), -1).sum(1).nan_to_num(1e6, 1e6).cpu().numpy()
        return np.concatenate([[0], steps.cumsum()])


def places_of(tokens: np.ndarray, layout: np.ndarray) -> np.ndarray | None:
    """Where each token is in a layout, as (tokens, occurrences)."""
    order = np.argsort(layout, kind="stable")
    first, last = (np.searchsorted(layout, tokens, side, order) for side in ("left", "right"))  # type: ignore[call-overload]
    return order[first[:, None] + np.arange(last[0] - first[0])] if last[0] > first[0] else None


@torch.no_grad()
def group_costs(
    network: Network, channels: Channels, keep: np.ndarray, statistics: Statistics
) -> list[GroupCosts]:
    """For each of `channels.groups`, in a network that has the channels in `keep`."""
    groups = [
        GroupCosts(tokens := group.tokens[keep[group.tokens]], [], np.zeros(len(tokens)))
        for group in channels.groups
    ]
    weights = network.weights
    for name, seen in statistics.layers.items():
        weight_name = network.graph.by_name[name].reads[1]
        layout = channels.weight_tokens[weight_name].get(1, np.empty(0, int))
        found = [
            (group, places)
            for group in groups
            if (places := places_of(group.tokens, layout[keep[layout]])) is not None
        ]
        if found:
            weight = weights[weight_name]
            precision = torch.cholesky_inverse(torch.linalg.cholesky(seen.covariance))
            whole = Reader(seen.effect(weight), precision, len(precision) // weight.shape[1])
            for group, places in found:
                part = whole.taking(places.ravel())
                group.readers.append(Reader(part.effect, part.precision, part.block * places.shape[1]))
    for name, costs in statistics.channel_costs.items():
        layout = channels.layouts[name].tokens
        layout = layout[keep[layout]]
        totals = np.bincount(np.resize(layout, len(costs)), costs.cpu().numpy(), channels.count)
        for group in groups:
            group.plain[:] += totals[group.tokens]
    return groups


@torch.no_grad()
def branch_costs(network: Network, channels: Channels, statistics: Statistics) -> dict[str, float]:
    """For each branch that is still there: the cost of its last layer losing all its inputs."""
    costs, weights = {}, network.weights
    for name, seen in statistics.layers.items():
        weight_name = network.graph.by_name[name].reads[1]
        if any(branch.name == weight_name.removesuffix(".weight") for branch in channels.branches):
            effect = seen.effect(weights[weight_name])
            costs[weight_name.removesuffix(".weight")] = float((effect @ seen.covariance * effect).sum())
    return costs
