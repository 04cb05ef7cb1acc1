"""Squeeze-and-excitation gates. A constant can stand in for one, and folds into the layers that read it."""

from edgesel.graph.batch_norm import owns_its_weights
from edgesel.graph.branches import Branch
from edgesel.graph.network import Network
from edgesel.graph.nodes import CONVOLUTIONS, layer_name


def find_gates(network: Network) -> list[Branch]:
    """Each as a branch that joins by multiplying, whose result is a factor for each channel."""
    graph, examples, gates = network.graph, network.examples, list[Branch]()
    computed = graph.by_name.keys()
    for join in graph.nodes:
        if join.kind != "mul" or len(set(join.reads) & computed) != 2 or join.name in graph.results:
            continue
        maps, factors = sorted(join.reads, key=list(computed).index)
        shape, readers = examples[maps].shape, graph.readers.get(join.name, [])
        if examples[factors].shape != (*shape[:2], *[1] * (len(shape) - 2)):
            continue
        if not all(n.kind in CONVOLUTIONS and n in graph.layers and n.args["groups"] == 1 for n in readers):
            continue
        gone = frozenset(computed - graph.bypassing({join.name: maps}).by_name.keys())
        layers = [layer for layer in graph.layers if layer.name in gone]
        if layers and all(owns_its_weights(graph, reader) for reader in readers):
            gates.append(Branch(layer_name(layers[-1]), join.name, factors, maps, gone))
    return gates
