"""Outputs as everything here reads them: each with the batch first, and the scored one before the others.

The card remembers the model's own layout, which an export and a loaded module give back.
"""

from dataclasses import replace

import torch

from edgesel.core.errors import InputError
from edgesel.core.preprocessing import OutputPlace
from edgesel.graph.network import Network
from edgesel.graph.nodes import Batch, Node, Ref, mapped


@torch.no_grad()
def standardised(network: Network, scored: int = 0) -> Network:
    """`scored` is a position among the model's own outputs."""
    graph, nodes, names, places = network.graph, list(network.graph.nodes), [], []
    earlier = network.card.outputs or [OutputPlace(position=at) for at in range(len(graph.results))]
    for name, place, other in zip(graph.results, earlier, network.run(network.noise(3)), strict=True):
        shape = network.examples[name].shape
        axes = [axis for axis, sizes in enumerate(zip(shape, other.shape, strict=True)) if sizes == (2, 3)]
        if not axes and shape != other.shape:
            raise InputError(
                f"Output {place.position} of the model mixes the images of a batch along one axis. "
                "Give the batch an axis of its own."
            )
        if axes[:1] != [0]:
            place = OutputPlace(position=place.position, batch_axis=axes[0] if axes else None)
            nodes.append(_batch_first(name, tuple(shape), place.batch_axis))
            name = nodes[-1].name
        names.append(name)
        places.append(place)
    order = sorted(range(len(places)), key=lambda at: (places[at].position != scored, places[at].position))
    places, remaining = [places[at] for at in order], (Ref(names[at]) for at in order)
    if places == list(earlier):
        return network
    outputs = mapped(lambda leaf: next(remaining) if isinstance(leaf, Ref) else leaf, graph.outputs)
    card = network.card.model_copy(update={"outputs": tuple(places)})
    return Network(replace(graph, nodes=tuple(nodes), outputs=outputs), network.weights, card)


def _batch_first(name: str, shape: tuple[int, ...], axis: int | None) -> Node:
    if axis is None:
        args = {"self": Ref(name), "size": [Batch(), *shape], "implicit": False}
        return Node(f"{name}.batch_first", "expand.default", args)
    order = [axis, *(other for other in range(len(shape)) if other != axis)]
    return Node(f"{name}.batch_first", "permute.default", {"self": Ref(name), "dims": order})
