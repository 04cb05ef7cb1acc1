"""Carrying out a plan: smaller tensors, and the sizes written into the graph changed to match."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from edgesel.core.errors import InputError
from edgesel.graph.activations import with_relu
from edgesel.graph.branches import without
from edgesel.graph.channels import Channels
from edgesel.graph.factors import split
from edgesel.graph.network import Network, like
from edgesel.graph.nodes import CONVOLUTIONS, TRANSPOSED, Graph, Node, Ref
from edgesel.graph.plan import Plan
from edgesel.graph.rules import removes_whole_groups


@torch.no_grad()
def prune(
    channels: Channels, plan: Plan, weights: dict[str, Tensor] | None = None, held: Plan | None = None
) -> Network:
    """A new network. It takes the original's weights, or `weights` that the plan `held` has already cut.

    The plan's ranks need data, so layers become factors only where `weights` has them.
    """
    keep, before = channels.mask(plan), channels.mask(held or Plan())
    weights = dict(weights or channels.network.weights)
    for name in weights.keys() & channels.weight_tokens.keys():
        for axis, tokens in channels.weight_tokens[name].items():
            stays = keep[tokens[before[tokens]]]
            if not stays.all():
                index = torch.from_numpy(np.flatnonzero(stays)).to(weights[name].device)
                weights[name] = like(weights[name], weights[name].index_select(axis, index))
    graph = channels.network.graph
    graph = replace(graph, nodes=tuple(_resized(node, channels, keep) for node in graph.nodes))
    dropped = [branch for branch in channels.branches if branch.name in plan.dropped] if plan.dropped else []
    if unknown := set(plan.dropped) - {branch.name for branch in dropped}:
        raise InputError(f"The plan drops {min(unknown)}, which ends no residual branch of this model.")
    dropped += [gate for gate in channels.gates if gate.name in plan.ungated] if plan.ungated else []
    graph = with_relu(graph, {node for block in plan.rectified for node in channels.activations[block]})
    graph, card = split(without(graph, dropped), plan.ranks, weights), channels.network.card
    if plan.frame:
        graph, card = _framed(graph, plan.frame), card.at(plan.frame)
    return Network(graph, weights, card)


def _framed(graph: Graph, frame: tuple[int, int]) -> Graph:
    """The cut is part of the graph, so whoever runs the model prepares images as for any other."""
    (image,) = graph.inputs
    down, across = (inner - outer for inner, outer in zip(image.shape[1:], frame, strict=True))
    margins = [across - across // 2, across // 2, down - down // 2, down // 2]
    args = {"self": Ref(image.name), "pad": margins, "mode": "constant", "value": None}
    window = Node(f"{image.name}.window", "pad.default", args)
    graph = graph.bypassing({image.name: window.name})
    return replace(graph.taking(frame), nodes=(window, *graph.nodes))


def _resized(node: Node, channels: Channels, keep: np.ndarray) -> Node:
    if node.kind == "slice":
        return _moved_slice(node, channels, keep)
    layout = channels.layouts.get(node.name)
    if not layout:
        return node
    axis, stays, args = layout.axis, keep[layout.tokens], node.args
    width, from_end = int(stays.sum()), axis - channels.network.examples[node.name].ndim

    def with_width(sizes: list) -> list:
        sizes = list(sizes)
        if from_end >= -len(sizes) and sizes[from_end] != -1:
            sizes[from_end] = width
        return sizes

    if node.kind in CONVOLUTIONS | TRANSPOSED:
        groups, columns = args["groups"], channels.network.examples[node.reads[1]].shape[1]
        if removes_whole_groups(groups * columns, groups):
            return node.having(groups=groups * width // len(stays))
    elif node.kind == "group_norm" and removes_whole_groups(len(stays), args["num_groups"]):
        return node.having(num_groups=args["num_groups"] * width // len(stays))
    elif key := next((key for key in ("shape", "size", "normalized_shape") if key in args), None):
        return node.having(**{key: with_width(args[key])})
    elif node.kind == "pad" and (place := -2 * from_end - 2) < len(args["pad"]):
        pad = list(args["pad"])
        pad[place : place + 2] = (
            int(stays[: pad[place]].sum()),
            int(stays[len(stays) - pad[place + 1] :].sum()),
        )
        return node.having(pad=pad)
    return node


def _moved_slice(node: Node, channels: Channels, keep: np.ndarray) -> Node:
    """Even a slice that loses nothing moves when channels before it go."""
    layout = channels.layouts.get(node.source)
    if not layout or layout.axis != node.args["dim"]:
        return node
    stays, (start, end, step) = keep[layout.tokens], (node.args[key] for key in ("start", "end", "step"))
    first = int(stays[: start - start % step].sum()) + start % step
    return node.having(start=first, end=first + (int(stays[start:end:step].sum()) - 1) * step + 1)


def window_of(network: Network) -> tuple[int, int] | None:
    """The part of the image that it reads, if it begins by cutting one out."""
    readers = network.graph.readers.get(network.graph.inputs[0].name, [])
    if network.card.preprocessing and [node.kind for node in readers] == ["pad"]:
        height, width = network.examples[readers[0].name].shape[2:]
        return (height, width) if min(readers[0].args["pad"]) < 0 else None
    return None
