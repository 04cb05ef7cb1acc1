"""Smooth activations, which a ReLU can replace. A runtime fuses a ReLU into the layer before it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from edgesel.graph.nodes import Graph, Node, Ref, layer_name

SMOOTH = {"silu", "hardswish", "gelu", "mish"}
MOST_BLOCKS = 16


def activation_blocks(graph: Graph, spared: Collection[str]) -> dict[str, frozenset[str]]:
    """Runs of those that follow a layer, each named after its first layer."""
    layers = {layer.name: layer for layer in graph.layers}
    nodes = [node for node in graph.nodes if node.kind in SMOOTH and node.source in layers]
    runs = np.array_split(np.arange(len(nodes)), MOST_BLOCKS)
    return {
        layer_name(layers[nodes[run[0]].source]): frozenset(nodes[at].name for at in run).difference(spared)
        for run in runs
        if len(run)
    }


def with_relu(graph: Graph, names: Collection[str]) -> Graph:
    nodes = (
        Node(n.name, "relu.default", {"self": Ref(n.source)}) if n.name in names else n for n in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))
