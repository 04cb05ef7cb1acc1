"""A convolution as two of low rank: a column of taps, then a row (Jaderberg et al., 2014)."""

from dataclasses import replace

import torch
from torch import Tensor

from edgesel.graph.batch_norm import normalisable
from edgesel.graph.network import Network, like
from edgesel.graph.nodes import Graph, Node, Ref, layer_name

FACTOR = ".factor"  # after the layer's name, for the first of the two
LONGEST = 2048  # side of the matrix to decompose, which costs its cube


def factorable(network: Network) -> list[Node]:
    def suits(layer: Node) -> bool:
        outputs, inputs, height, width = network.examples[layer.reads[1]].shape
        return min(height, width) > 1 and max(inputs * height, outputs * width) <= LONGEST

    dense = (n for n in normalisable(network) if n.kind == "conv2d" and n.args["groups"] == 1)
    return list(filter(suits, dense))


def is_factor(layer: Node) -> bool:
    return layer_name(layer).endswith(FACTOR)


def factor_weights(layer: Node, weight: Tensor, first: Tensor, second: Tensor) -> dict[str, Tensor]:
    """The first has no bias to train, or the second's padding would no longer stand for the layer's."""
    name = layer_name(layer) + FACTOR
    return {
        f"{name}.weight": like(weight, first),
        f"{name}.bias": first.new_zeros(len(first)),
        layer.reads[1]: like(weight, second),
    }


def split(graph: Graph, weights: dict[str, Tensor]) -> Graph:
    """Each layer whose first factor is among the weights becomes two."""
    nodes = list[Node]()
    for node in graph.nodes:
        if node.kind == "conv2d" and node in graph.layers and f"{layer_name(node)}{FACTOR}.weight" in weights:
            name, neutral = layer_name(node) + FACTOR, {"stride": 1, "padding": 0, "dilation": 1}
            down = {key: [node.args[key][0], value] for key, value in neutral.items()}
            across = {key: [value, node.args[key][-1]] for key, value in neutral.items()}
            first = node.having(weight=Ref(f"{name}.weight"), bias=Ref(f"{name}.bias"), **down)
            nodes.append(replace(first, name=node.name + FACTOR))
            node = node.having(input=Ref(node.name + FACTOR), **across)
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def product(first: Tensor, second: Tensor) -> Tensor:
    return torch.einsum("riy,orx->oiyx", first[..., 0], second[:, :, 0]).contiguous()


@torch.no_grad()
def joined(network: Network) -> Network:
    """The same function, with the layers that the original has."""
    graph, weights, nodes = network.graph, network.weights, dict(network.graph.by_name)
    for first in filter(is_factor, graph.layers):
        (second,) = graph.readers[first.name]
        name = second.reads[1]
        weights[name] = like(weights[name], product(weights[first.reads[1]], weights[name]))
        both = {key: [first.args[key][0], second.args[key][1]] for key in ("stride", "padding", "dilation")}
        nodes[second.name] = second.having(input=first.args["input"], **both)
        del nodes[first.name]
    if len(nodes) == len(graph.nodes):
        return network
    return Network(replace(graph, nodes=tuple(nodes.values())), weights, network.card)
