"""One pass over a sample of images: what each layer reads, and how much the outputs depend on it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edgesel.graph.batch_norm import owns_its_weights
from edgesel.graph.channels import Channels
from edgesel.graph.network import Network, execute
from edgesel.graph.nodes import CONVOLUTIONS, LAYERS, Node

WIDEST = 4700  # channels; a covariance costs its square to keep and its cube to use
WIDEST_PATCH = 1200
LEAST_SAMPLES, SAMPLES_PER_INPUT = 4096, 2.5


@dataclass(frozen=True)
class LayerStatistics:
    """A wide convolution's covariance is kept as one over channels times one over the kernel's taps."""

    mean: Tensor  # of the input patches, channel by channel
    covariance: Tensor  # over columns, pulled towards its diagonal as far as the sample's size requires
    taps: Tensor  # a square root of the covariance over taps; 1 by 1 where each tap is its own column
    sensitivity: Tensor  # a square root of the output gradient's covariance, summed over positions

    def as_rows(self, weight: Tensor) -> Tensor:
        """(outputs, taps, columns)"""
        return weight.reshape(len(weight), len(self.covariance), -1).mT

    def effect(self, weight: Tensor) -> Tensor:
        """A matrix whose product with a change in the columns has the change in loss as its square."""
        rows = self.taps @ self.as_rows(self.sensitivity @ weight.flatten(1))
        return rows.flatten(0, 1)


@dataclass
class Statistics:
    layers: dict[str, LayerStatistics] = field(default_factory=dict)
    # By tensor, for readers that cannot be repaired: what silencing each channel would cost.
    channel_costs: dict[str, Tensor] = field(default_factory=dict)
    pooled: dict[str, Tensor] = field(default_factory=dict)  # by tensor: (images, channels)
    # By tensor: what a ReLU in place of an activation would cost, or its mean in place of a gate.
    simpler_costs: dict[str, float] = field(default_factory=dict)
    gate_means: dict[str, Tensor] = field(default_factory=dict)


class Table:
    """Rows from each batch, in one allocation. Small ones between the activations would fragment the heap."""

    def __init__(self, batches: int) -> None:
        self.batches, self.count = batches, 0

    def append(self, rows: Tensor) -> None:
        if not self.count:  # no later batch is larger
            self.room = rows.new_empty(self.batches * len(rows), *rows.shape[1:])
        self.room[self.count : self.count + len(rows)] = rows
        self.count += len(rows)

    @property
    def rows(self) -> Tensor:
        return self.room[: self.count]


def repairable(network: Network, layer: Node) -> bool:
    dense = layer.kind == "linear" or (layer.kind in CONVOLUTIONS and layer.args["groups"] == 1)
    narrow = max(network.weights[layer.reads[1]].shape[:2]) <= WIDEST
    return dense and narrow and owns_its_weights(network.graph, layer)


def patches_of(layer: Node, x: Tensor, kernel: Sequence[int]) -> Tensor:
    """A view of the input as (images, *positions, channels, *kernel)."""
    if layer.kind == "linear":
        return x.reshape(len(x), -1, x.shape[-1])
    if any(layer.args["padding"]):
        x = F.pad(x, [side for side in reversed(layer.args["padding"]) for _ in range(2)])
    for axis, (size, stride, gap) in enumerate(
        zip(kernel, layer.args["stride"], layer.args["dilation"], strict=True)
    ):
        x = x.unfold(2 + axis, (size - 1) * gap + 1, stride)[..., ::gap]
    return x.movedim(1, 1 + len(kernel))


def _sample(table: Tensor, leading: int, count: int) -> Tensor:
    """Up to `count` random rows, where the first `leading` axes number the rows."""
    chosen = torch.randperm(table.shape[:leading].numel(), device=table.device)[:count]
    return table[torch.unravel_index(chosen, table.shape[:leading])].flatten(1).float()


@torch.enable_grad()
def gather(
    network: Network,
    channels: Channels,
    batches: Iterable[Sequence[Tensor]],
    images: int,
    jitter: Callable[[list[Tensor]], Tensor],
) -> Statistics:
    """`network` is the original or a pruned descendant, and `batches` hold `images` images in all."""
    graph, weights = network.graph, network.weights
    dense = {layer.name: layer for layer in graph.layers if repairable(network, layer)}
    others = [node for node in graph.nodes if node.kind in LAYERS | {"matmul"} and node.name not in dense]
    # A depthwise layer passes its channels on, so their cost shows further down.
    others = [
        node
        for node in others
        if node.kind == "matmul" or weights.get(node.reads[1], torch.empty(0, 0)).shape[1] != 1
    ]
    plain = {name for node in others for name in node.reads if name in channels.layouts}
    read = plain | {layer.source for layer in dense.values() if layer.source in channels.layouts}
    inputs: Sequence[Tensor]  # the batch in hand
    rows = defaultdict[tuple[str, str], Table](lambda: Table(math.ceil(images / len(inputs[0]))))
    watched: dict[str, Tensor] = {}
    changes: dict[str, Tensor] = {}
    smooth, gates = set().union(*channels.activations.values()), {gate.result for gate in channels.gates}

    def quota(width: int, taps: int = 1) -> int:
        return math.ceil(
            max(LEAST_SAMPLES, SAMPLES_PER_INPUT * width / taps) / taps**0.5 * len(inputs[0]) / images
        )

    def by_channel(name: str, tensor: Tensor) -> Tensor:
        return tensor.detach().movedim(channels.layouts[name].axis, -1)

    def watch(node: Node, args: dict[str, Any]) -> Any:
        if node.name in dense:
            patches = patches_of(node, args["input"].detach(), args["weight"].shape[2:])
            leading = patches.ndim - args["weight"].ndim + 1
            rows["patches", node.name].append(
                _sample(patches, leading, quota(args["weight"][0].numel(), _taps(args["weight"])))
            )
        for key in {"weight", "bias"} & args.keys() if node.kind in LAYERS else ():
            args[key] = None if args[key] is None else args[key].detach()
        result = execute(node, args)
        if node.name in gates:
            rows["gate", node.name].append(result.detach().flatten(1).float())
            changes[node.name] = _centred(result.detach(), 1)
        elif node.name in smooth and node.kind != "relu":
            axis = -1 if graph.by_name[node.source].kind == "linear" else 1
            changes[node.name] = _centred(args["self"].detach().relu() - result.detach(), axis)
        if node.name in dense or node.name in plain or node.name in changes:
            watched[node.name] = result if result.requires_grad else result.requires_grad_()
        if node.name in read and result.shape[0] % len(inputs[0]) == 0 and channels.layouts[node.name].axis:
            values = by_channel(node.name, result)
            rows["pooled", node.name].append(
                values.reshape(len(inputs[0]), -1, values.shape[-1]).mean(1).float()
            )
        return result

    for inputs in batches:
        outputs = network.run(inputs, watch)
        gradients = (
            torch.autograd.grad(jitter(outputs), list(watched.values()), materialize_grads=True)
            if watched
            else ()
        )
        for (name, value), gradient in zip(watched.items(), gradients, strict=True):
            if name in dense:
                table = gradient if dense[name].kind == "linear" else gradient.movedim(1, -1)
                positions = table.shape[:-1].numel() / len(inputs[0])
                rows["gradients", name].append(
                    _sample(table, table.ndim - 1, quota(table.shape[-1])) * positions**0.5
                )
            if name in changes:
                effects = (changes[name] * gradient).sum(1).float()
                rows["simpler", name].append(effects.square().sum()[None] / (2 * images))
            if name in plain:
                value, gradient = (by_channel(name, x).flatten(0, -2).float() for x in (value, gradient))
                rows["costs", name].append((value * gradient).square().sum(0, keepdim=True) / (2 * images))
        watched.clear()  # or two batches' activations would be held at once
        changes.clear()
        del outputs, gradients
    return Statistics(
        {
            name: _summarise(
                rows.pop(("patches", name)).rows,
                rows.pop(("gradients", name)).rows,
                _taps(weights[dense[name].reads[1]]),
            )
            for name in dense
        },
        {name: table.rows.sum(0) for (kind, name), table in rows.items() if kind == "costs"},
        {name: table.rows for (kind, name), table in rows.items() if kind == "pooled"},
        {name: float(table.rows.sum()) for (kind, name), table in rows.items() if kind == "simpler"},
        {name: table.rows.mean(0) for (kind, name), table in rows.items() if kind == "gate"},
    )


def _centred(change: Tensor, axis: int) -> Tensor:
    """Repair restores each channel's mean."""
    return change - change.mean([at for at in range(change.ndim) if at != axis % change.ndim], keepdim=True)


def _taps(weight: Tensor) -> int:
    return weight.shape[2:].numel() if weight[0].numel() > WIDEST_PATCH else 1


def _summarise(patches: Tensor, gradients: Tensor, taps: int) -> LayerStatistics:
    with torch.autocast(patches.device.type, enabled=False):
        mean = patches.mean(0)
        table = patches.sub_(mean).view(len(patches), -1, taps)
        columns = table.mT.flatten(0, 1)
        covariance = _second_moment(columns, 0.002 + 0.05 * columns.shape[1] / len(patches))
        across = _second_moment(table.flatten(0, 1), 0.01)
        roots = (
            torch.linalg.cholesky(m).T
            for m in (across / across.diagonal().mean(), _second_moment(gradients, 0.01) / 2)
        )
        return LayerStatistics(mean, covariance, *roots)


def _second_moment(rows: Tensor, shrinkage: float) -> Tensor:
    moment = rows.T @ rows / len(rows)
    diagonal = moment.diagonal()
    diagonal += shrinkage * diagonal + 1e-4 * diagonal.mean() + 1e-20
    return moment
