"""A convolution as two of low rank: a column of taps, then a row (Jaderberg et al., 2014)."""

from collections.abc import Collection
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


def split(graph: Graph, names: Collection[str], weights: dict[str, Tensor]) -> Graph:
    """Each named layer becomes two, if its first factor is among the weights."""
    ready = {name for name in names if f"{name}{FACTOR}.weight" in weights}
    nodes, chosen = list[Node](), {layer.name for layer in graph.layers if layer_name(layer) in ready}
    for node in graph.nodes:
        if node.name in chosen:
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
def joined(network: Network, names: Collection[str]) -> Network:
    """The same function, with each named layer whole again."""
    graph, weights, nodes = network.graph, network.weights, dict(network.graph.by_name)
    for second in (layer for layer in graph.layers if layer_name(layer) in names):
        first = graph.by_name[second.source]
        name = second.reads[1]
        weights[name] = like(weights[name], product(weights[first.reads[1]], weights[name]))
        both = {key: [first.args[key][0], second.args[key][1]] for key in ("stride", "padding", "dilation")}
        nodes[second.name] = second.having(input=first.args["input"], **both)
        del nodes[first.name]
    return Network(replace(graph, nodes=tuple(nodes.values())), weights, network.card) if names else network
