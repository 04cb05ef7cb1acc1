"""Refitting each layer in turn to give what it gave in the parent, from what it now reads.

Simpler activations and gates change every channel a little. Each layer can undo much of that in closed
form, where training would need minutes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgesel.graph.batch_norm import owns_its_weights, rescale
from edgesel.graph.channels import Channels
from edgesel.graph.network import Network, execute, like
from edgesel.graph.nodes import TRANSPOSED, Graph, Node, layer_name
from edgesel.graph.statistics import WIDEST_PATCH, patches_of, repairable

ROWS, HINGE_ROWS = 6000, 600
RIDGE, RIDGE_PER_UNKNOWN = 0.01, 0.3
HINGES = (-4.0, -1.5, -0.75, 0.0, 0.75, 1.5)  # deviations from a channel's mean
FIXED_HINGES = (-0.5, 0.0, 0.5)
SLOPES = (0.01, 2.0)


def _places(count: int, device: torch.device) -> Tensor:
    """The same for the parent and the child."""
    return torch.from_numpy(np.sort(np.random.default_rng(0).choice(count, min(count, ROWS), False))).to(
        device
    )


def _rows(layer: Node, values: Tensor) -> Tensor:
    table = (values if layer.kind == "linear" else values.movedim(1, -1)).flatten(0, -2)
    return table.index_select(0, _places(len(table), table.device))


def _sums(network: Network) -> dict[str, Node]:
    """By layer: the addition that it ends a branch with. Aiming at the sum also mends the shortcut."""
    graph, order = network.graph, {node.name: at for at, node in enumerate(network.graph.nodes)}
    return {
        layer.name: join
        for layer in graph.layers
        for join in graph.readers.get(layer.name, [])
        if len(graph.readers[layer.name]) == 1 and join.kind == "add" and join.args["alpha"] == 1
        if len(others := set(join.reads) - {layer.name}) == 1
        if order.get(other := others.pop(), len(order)) < order[layer.name]
        if network.examples[other].shape == network.examples[layer.name].shape
    }


@torch.no_grad()
def reconstructed(
    child: Network,
    parent: Network,
    channels: Channels,
    held: np.ndarray,
    keep: np.ndarray,
    inputs: Sequence[Tensor],
) -> Network:
    """Both take the same input. The parent has the channels in `held`, and the child those in `keep`."""
    graph, weights, sums = child.graph, child.weights, _sums(child)
    layers = {n.name: n for n in graph.layers if n.kind not in TRANSPOSED and owns_its_weights(graph, n)}
    aims = layers | {join.name: layers[name] for name, join in sums.items() if name in layers}
    shortcuts = {
        name: layer for layer in aims.values() if layer.name in sums for name in sums[layer.name].reads
    }
    wanted, added = dict[str, Tensor](), dict[str, Tensor]()

    def note(node: Node, args: dict[str, Any]) -> Any:
        result = execute(node, args)
        if layer := aims.get(node.name):
            tokens = channels.outputs[layer_name(layer)]
            stays = torch.from_numpy(np.flatnonzero(keep[tokens[held[tokens]]])).to(result.device)
            wanted[node.name] = _rows(layer, result).index_select(1, stays)
        return result

    def refit(node: Node, args: dict[str, Any]) -> Any:
        result = execute(node, args)
        if node.name in layers:
            target = wanted.pop(node.name)
            if join := sums.get(node.name):
                target = wanted.pop(join.name) - sum(added[name] for name in join.reads if name != node.name)
            if smooth := _replaced(node, graph, parent.graph):
                hinged = execute(smooth, smooth.args | {"self": target[:: len(target) // HINGE_ROWS + 1]})
            rows = _fit(weights, child, node, args["input"], result, target)
            if smooth:
                rescale(weights, node, *_hinge(rows[:: len(target) // HINGE_ROWS + 1], hinged))
            del result
            result = execute(node, args | {"weight": weights[node.reads[1]], "bias": weights[node.reads[2]]})
        if node.name in shortcuts:
            added[node.name] = _rows(shortcuts[node.name], result)
        return result

    parent.run(inputs, note)
    child.run(inputs, refit)
    return Network(graph, weights, child.card)


def _replaced(layer: Node, child: Graph, parent: Graph) -> Node | None:
    """The parent's activation after this layer, if the child has a ReLU in its place."""
    readers = child.readers.get(layer.name, [])
    if [node.kind for node in readers] != ["relu"] or layer.name in child.results:
        return None
    before = parent.by_name[readers[0].name]
    return before if before.kind != "relu" else None


def _fit(
    weights: dict[str, Tensor], network: Network, layer: Node, x: Tensor, result: Tensor, target: Tensor
) -> Tensor:
    """Changes the layer's weights, and returns the rows that it then gives."""
    (weight, bias), rows = (weights[name] for name in layer.reads[1:]), _rows(layer, result)
    errors = target - rows
    if not repairable(network, layer):  # a gain for each channel
        centred = rows - rows.mean(0)
        scale = 1 + (centred * errors).mean(0) / ((1 + RIDGE) * centred.square().mean(0) + 1e-8)
        rescale(weights, layer, scale, shift := target.mean(0) - scale * rows.mean(0))
        return rows * scale + shift
    wide = weight[0].numel() > WIDEST_PATCH and weight.shape[2:].numel() > 1
    known = rows if wide else _patch_rows(layer, x, weight, result)  # a wide layer only mixes its outputs
    mean = known.mean(0)
    known = known - mean
    moment = known.T @ known
    ridge, diagonal = RIDGE + RIDGE_PER_UNKNOWN * known.shape[1] / len(known), moment.diagonal()
    diagonal += ridge * diagonal + 1e-4 * diagonal.mean() + 1e-12
    change = torch.cholesky_solve(known.T @ errors, torch.linalg.cholesky(moment)).T
    shift = errors.mean(0) - change @ (mean - bias if wide else mean)
    step = torch.tensordot(change, weight, 1) if wide else change.reshape(weight.shape)
    weights[layer.reads[1]], weights[layer.reads[2]] = like(weight, weight + step), like(bias, bias + shift)
    return rows + errors.mean(0) + known @ change.T


def _patch_rows(layer: Node, x: Tensor, weight: Tensor, result: Tensor) -> Tensor:
    if layer.kind == "linear" or (weight.shape[2:].numel() == 1 and x.shape[2:] == result.shape[2:]):
        return _rows(layer, x)
    positions = torch.Size([len(result), *result.shape[2:]])
    places = torch.unravel_index(_places(positions.numel(), x.device), positions)
    return patches_of(layer, x, weight.shape[2:])[places].flatten(1)


def _hinge(rows: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """For each channel, the scale and shift after which a ReLU is nearest to `wanted`, but for a constant."""
    wanted, mean, deviation = wanted - wanted.mean(0), rows.mean(0), rows.std(0, correction=0)
    hinges = [mean + step * deviation for step in HINGES] + [0 * mean + at for at in FIXED_HINGES]
    fits = []
    for sign in (1, -1):  # SiLU and its like fall before they rise
        for hinge in hinges:
            bent = (sign * (rows - hinge)).relu_()
            bent -= bent.mean(0)
            together, spread = (bent * wanted).mean(0), bent.square().mean(0)
            slope = (together / (spread + 1e-12)).clamp(*SLOPES)
            fits.append(torch.stack([slope * (2 * together - slope * spread), sign * slope, hinge]))
    found = torch.stack(fits)
    _, scale, hinge = found.take_along_dim(found[:, :1].argmax(0, keepdim=True), 0)[0]
    return scale, -scale * hinge
