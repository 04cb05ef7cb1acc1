"""Merging convolutions that have nothing between them. Dropping residual blocks leaves many such pairs."""

import torch

from edgesel.graph.batch_norm import owns_its_weights
from edgesel.graph.network import Network, like
from edgesel.graph.nodes import CONVOLUTIONS, Graph, Node


def _dense(graph: Graph, node: Node) -> bool:
    return node.kind in CONVOLUTIONS and node.args["groups"] == 1 and owns_its_weights(graph, node)


@torch.no_grad()
def merged(network: Network) -> Network:
    """The same function. A 1x1 convolution joins the one before it, wherever that adds no weights."""
    graph, weights, stand_ins = network.graph, network.weights, dict[str, str]()
    layers = {layer.name: layer for layer in graph.layers if _dense(graph, layer)}
    for second in layers.values():
        first, after = layers.get(stand_ins.get(second.source, second.source)), weights[second.reads[1]]
        if not first or len(graph.readers[second.source]) > 1 or second.source in graph.results:
            continue
        if after.shape[2:].numel() > 1 or set(second.args["stride"]) != {1} or any(second.args["padding"]):
            continue
        (before, bias), mixing = (weights[name] for name in first.reads[1:]), after.flatten(1)
        if len(after) * before[0].numel() <= before.numel() + after.numel():
            weights[first.reads[1]] = like(before, torch.tensordot(mixing, before, 1))
            weights[first.reads[2]] = like(bias, mixing @ bias + weights[second.reads[2]])
            stand_ins[second.name] = first.name
    return Network(graph.bypassing(stand_ins), weights, network.card) if stand_ins else network
