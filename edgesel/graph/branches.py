"""Residual branches: the parts of a network that can go whole, leaving their shortcut."""

from dataclasses import dataclass

from edgesel.graph.network import Network
from edgesel.graph.nodes import Graph, layer_name


@dataclass(frozen=True)
class Branch:
    name: str  # of its last layer
    join: str  # the addition
    result: str  # what the branch adds
    shortcut: str
    nodes: frozenset[str]  # all that goes with it


def find_branches(network: Network) -> list[Branch]:
    graph, examples, branches = network.graph, network.examples, dict[str, Branch]()
    computed = graph.by_name.keys()
    for join in graph.nodes:
        if join.kind != "add" or join.args["alpha"] != 1 or len(set(join.reads) & computed) != 2:
            continue
        if examples[join.reads[0]].shape != examples[join.reads[1]].shape:
            continue
        first, second = (graph.upstream([name]) for name in join.reads)
        sides = [
            [layer for layer in graph.layers if layer.name in own] for own in (first - second, second - first)
        ]
        longer = int(len(sides[1]) > len(sides[0]))
        # A shortcut is the identity, or at most one projection.
        if len(sides[1 - longer]) > 1 or len(sides[0]) == len(sides[1]):
            continue
        shortcut = join.reads[1 - longer]
        gone = frozenset(computed - graph.bypassing({join.name: shortcut}).by_name.keys())
        if (last := sides[longer][-1]).name in gone:
            branches.setdefault(
                layer_name(last), Branch(layer_name(last), join.name, join.reads[longer], shortcut, gone)
            )
    return list(branches.values())


def without(graph: Graph, branches: list[Branch]) -> Graph:
    graph = graph.bypassing({branch.join: branch.shortcut for branch in branches})
    # Dropping a block can leave one ReLU straight after another.
    rectified = {node.name for node in graph.nodes if node.kind == "relu"}
    return graph.bypassing(
        {name: source for name in rectified if (source := graph.by_name[name].source) in rectified}
    )
