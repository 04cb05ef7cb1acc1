"""Folding BatchNorm into the layer before it, and putting it back for training."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from edgesel.graph.network import Network, like
from edgesel.graph.nodes import CONVOLUTIONS, TRANSPOSED, Graph, Node, Ref, layer_name, mapped

Moments = dict[str, tuple[Tensor, Tensor]]  # per node, the mean and variance of each output channel
EPSILON = 1e-5


def owns_its_weights(graph: Graph, layer: Node) -> bool:
    return all(len(graph.readers[name]) == 1 for name in layer.reads[1:])


def rescale(weights: dict[str, Tensor], layer: Node, scale: Tensor, shift: Tensor) -> None:
    """Change the weights so that the layer's output becomes `output * scale + shift`."""
    weight, bias = (weights[name] for name in layer.reads[1:])
    if layer.kind in TRANSPOSED:
        groups = layer.args["groups"]
        factors = scale.view(groups, 1, -1).expand(-1, len(weight) // groups, -1).reshape(weight.shape[:2])
    else:
        factors = scale[:, None]
    weights[layer.reads[1]] = like(weight, weight * factors.view(*factors.shape, *[1] * (weight.ndim - 2)))
    weights[layer.reads[2]] = like(bias, bias * scale + shift)


@torch.no_grad()
def folded(network: Network) -> Network:
    graph, weights, stand_ins = network.graph, network.weights, {}
    layers = {layer.name: layer for layer in graph.layers}
    for node in graph.nodes:
        layer = layers.get(node.source) if node.kind == "batch_norm" else None
        if not layer or node.args["running_mean"] is None or not owns_its_weights(graph, layer):
            continue
        if len(graph.readers[layer.name]) > 1 or layer.name in graph.results:
            continue
        if not weights.keys() >= set(node.reads[1:]):
            continue
        if layer.kind == "linear" and network.examples[layer.name].ndim != 2:
            continue
        value = {
            key: weights[ref.name]
            for key, ref in node.args.items()
            if isinstance(ref, Ref) and key != "input"
        }
        scale = value.get("weight", 1) / (value["running_var"] + node.args["eps"]).sqrt()
        rescale(weights, layer, scale, value.get("bias", 0) - value["running_mean"] * scale)
        stand_ins[node.name] = layer.name
    return Network(graph.bypassing(stand_ins), weights, network.card)


def by_image(network: Network) -> Network:
    """BatchNorm without running statistics, as it acts on a batch of one: each image normalises itself."""

    def alone(node: Node) -> Node:
        if node.kind != "batch_norm" or node.args["running_mean"] is not None:
            return node
        args = {key: value for key, value in node.args.items() if key != "training"}
        return replace(node, op="instance_norm.default", args=args | {"use_input_stats": True})

    graph = replace(network.graph, nodes=tuple(map(alone, network.graph.nodes)))
    return network if graph.nodes == network.graph.nodes else Network(graph, network.weights, network.card)


def normalisable(network: Network) -> list[Node]:
    """Hidden convolutions with enough positions for a small batch to give steady statistics."""
    graph = network.graph
    hidden = graph.upstream([layer.source for layer in graph.layers])
    return [
        layer
        for layer in graph.layers
        if layer.kind in CONVOLUTIONS
        and layer.name in hidden
        and owns_its_weights(graph, layer)
        and network.examples[layer.name].shape[2:].numel() > 1
    ]


@torch.no_grad()
def with_batch_norm(network: Network, moments: Moments) -> Network:
    """The same function in eval mode, with a BatchNorm after each layer in `moments`."""
    weights, nodes = network.weights, list[Node]()
    for node in network.graph.nodes:
        if node.name not in moments:
            nodes.append(node)
            continue
        mean, variance = moments[node.name]
        # Rows of unit length make one learning rate right for every channel.
        length = weights[node.reads[1]].flatten(1).norm(dim=1).clamp_min(1e-12)
        rescale(weights, node, 1 / length, torch.zeros_like(length))
        values = {
            "weight": nn.Parameter((variance + EPSILON * length**2).sqrt()),
            "bias": nn.Parameter(mean.clone()),
            "running_mean": mean / length,
            "running_var": variance / length**2,
        }
        refs = {key: Ref(f"{layer_name(node)}.batch_norm.{key}") for key in values}
        weights |= {refs[key].name: value for key, value in values.items()}
        settings = {"training": False, "momentum": 0.05, "eps": EPSILON, "cudnn_enabled": True}
        norm = Node(
            f"{node.name}.batch_norm", "batch_norm.default", {"input": Ref(node.name), **refs, **settings}
        )
        nodes += [node, norm]

    def after_norm(leaf: object) -> object:
        return Ref(f"{leaf.name}.batch_norm") if isinstance(leaf, Ref) and leaf.name in moments else leaf

    nodes = [
        n if n.name.endswith(".batch_norm") else replace(n, args=mapped(after_norm, n.args)) for n in nodes
    ]
    graph = Graph(network.graph.inputs, tuple(nodes), mapped(after_norm, network.graph.outputs))
    return Network(graph, weights, network.card)
