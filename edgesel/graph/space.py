"""Everything that a search may choose for one model."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Literal, get_args

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from edgesel.core.errors import InputError
from edgesel.graph.channels import Channels
from edgesel.graph.factors import factor_weights, factorable, split
from edgesel.graph.ladders import plain_ladder
from edgesel.graph.network import Network
from edgesel.graph.nodes import Graph, layer_name
from edgesel.graph.plan import Plan, Precision
from edgesel.graph.surgery import prune
from edgesel.graph.workload import Workload

Size = tuple[int, int] | None  # None is the original's
PartKind = Literal["dropped", "rectified", "ungated"]  # the fields that list them in a plan or a shape
SPREAD, DENSE_SPREAD, MOST_REFUSED = 8, 3, 4
MOST_WIDTHS, FINEST_STEP = 32, 4


class Shape(BaseModel, frozen=True):
    """A candidate as latency sees it: how many channels each group has, but not which."""

    widths: tuple[int, ...]
    dropped: tuple[str, ...] = ()
    rectified: tuple[str, ...] = ()
    ungated: tuple[str, ...] = ()
    ranks: tuple[tuple[str, int], ...] = ()
    size: Size = None
    precision: Precision = "fp32"


@dataclass(frozen=True)
class Capture:
    """What differs in the original at another size."""

    graph: Graph
    constants: dict[str, Tensor]  # such as the centres of a detector's cells


class Space:
    def __init__(
        self,
        channels: Channels,
        recapture: Callable[[tuple[int, int]], Network] | None = None,
        dense_sizes: Sequence[tuple[int, int]] | None = None,
    ) -> None:
        """Without `recapture`, the input size is fixed. At `dense_sizes`, the first output shrinks too."""
        self.channels, self._recapture, self.dense_sizes = channels, recapture, dense_sizes
        self._at: dict[Size, Channels | None] = {None: channels}
        self._sized = set[str]()  # the constants that depend on the size
        self._any_size = False  # whether a capture at another size has given the same nodes
        self._workloads: dict[Size, Workload] = {}
        self.whole = Shape(widths=tuple(len(group) for group in channels.groups))
        self.branches = [branch.name for branch in channels.branches]

    @cached_property
    def parts(self) -> list[tuple[PartKind, str]]:
        """All that can go whole, in the order of a workload's flags."""
        channels = self.channels
        names = self.branches, list(channels.activations), [gate.name for gate in channels.gates]
        return [(kind, name) for kind, own in zip(get_args(PartKind), names, strict=True) for name in own]

    def without(self, flags: Iterable[bool]) -> dict[str, Any]:
        """A shape's fields, from a flag for each part."""
        gone = list(compress(self.parts, flags))
        return {kind: tuple(name for own, name in gone if own == kind) for kind in get_args(PartKind)}

    @cached_property
    def signature(self) -> str:
        """The same for every model with this structure, whatever its weights."""
        network = self.channels.network
        shapes = [tuple(network.examples[layer.name].shape) for layer in network.graph.layers]
        return hashlib.sha256(repr((shapes, self.whole.widths, self.branches)).encode()).hexdigest()[:16]

    @cached_property
    def ladder(self) -> list[Size]:
        """Every size that may be tried, largest first. The model need not accept them all."""
        preprocessing = self.channels.network.card.preprocessing
        if not self._recapture or not preprocessing:
            return [None]
        return [None, *(plain_ladder(preprocessing.size) if self.dense_sizes is None else self.dense_sizes)]

    def sizes(self, start: Size = None, least_area: float = 0.0, most: int = 1000) -> list[Size]:
        """`start` and smaller sizes that the model accepts, spread down to a share of its area."""
        below = [size for size in self.ladder if self.area(size) < self.area(start)]
        near = below[:1] + [size for size in below[1:] if self.area(size) >= least_area * self.area(start)]
        places = np.unique(np.linspace(len(near), 0, min(most, len(near) + 1)).round().astype(int))
        found = (next(filter(self.accepts, near[place - 1 :: -1]), start) for place in places if place)
        return list(dict.fromkeys([start, *found]))

    def spread_of_sizes(self) -> list[Size]:
        """A few from the largest to the smallest, for timing probes: each may cost a capture."""
        return self.sizes(most=SPREAD if self.dense_sizes is None else DENSE_SPREAD)

    def area(self, size: Size) -> float:
        """As a share of the original's."""
        preprocessing = self.channels.network.card.preprocessing
        return float(np.prod(size) / np.prod(preprocessing.size)) if size and preprocessing else 1.0

    def shrinkage(self, size: Size) -> float:
        """On a log scale, like a saving in time, which it roughly equals."""
        return -math.log(self.area(size))

    def accepts(self, size: Size) -> bool:
        if size not in self._at and size and self._recapture:
            original = self.channels.network.graph
            try:
                if self._any_size:
                    self.adopt(size, Capture(original.taking(size), {}))
                else:
                    found = self._note(size, self._recapture(size))
                    self._any_size = bool(
                        found and not self._sized and found.network.graph.nodes == original.nodes
                    )
            except torch.OutOfMemoryError:
                raise
            except InputError, RuntimeError:
                self._at[size] = None
            if list(self._at.values()).count(None) == len(self._at) - 1 >= MOST_REFUSED:
                self._recapture = None  # the model has one size written into it
        return self._at.get(size) is not None

    def captured(self, size: Size) -> Capture:
        network = self.at(size).network
        return Capture(network.graph, {name: network.weights[name] for name in self._sized})

    def adopt(self, size: Size, capture: Capture) -> None:
        """Learn a size that was captured elsewhere."""
        if size and size not in self._at:
            original = self.channels.network
            self._note(
                size, Network(capture.graph, original.weights | capture.constants, original.card.at(size))
            )

    def _note(self, size: Size, network: Network) -> Channels | None:
        found, original = Channels(network, self.channels.distrusted), self.channels.network
        dense, self._at[size] = self.dense_sizes is not None, None
        if _outline(found, dense) == _outline(self.channels, dense):
            ours, theirs = network.weights, original.weights
            constants = (name for name, weight in ours.items() if not isinstance(weight, nn.Parameter))
            sized = {name for name in constants if not torch.equal(ours[name], theirs[name])}
            if dense or not sized:
                self._at[size], self._sized = found, self._sized | sized
                network.share({name: theirs[name] for name in ours.keys() - sized})
        return self._at[size]

    def at(self, size: Size) -> Channels:
        found = self._at[size] if self.accepts(size) else None
        if found is None:
            raise InputError(f"The model does not accept inputs of {size}. Pass --keep-size.")
        return found

    def workload(self, size: Size) -> Workload:
        if size not in self._workloads:
            self._workloads[size] = Workload(self.at(size))
        return self._workloads[size]

    def widths(self, step: int) -> list[np.ndarray]:
        """Each group's choices, ascending: those that put its layers on the target's steps, and all of it."""
        choices = []
        for group in self.channels.groups:
            repeats = int((self.channels.outputs[group.layers[0]] == group.tokens[0]).sum())
            own = step if len(group) * repeats > step else FINEST_STEP  # or a narrow group could never shrink
            stride = own // np.gcd(own, repeats)
            stride *= max(1, len(group) // stride // MOST_WIDTHS)
            choices.append(np.array([*range(stride, len(group), stride), len(group)]))
        return choices

    def ranks(self, step: int) -> dict[str, np.ndarray]:
        """Each layer's choices, ascending. The last is too high to save anything."""
        work, choices = self.workload(None), {}
        limits = dict(zip(work.names, work.most_rank(np.array([self.whole.widths]))[0], strict=True))
        for name in map(layer_name, factorable(self.channels.network)):
            stride = step if limits[name] > 2 * step else max(step // 2, FINEST_STEP)
            stride *= max(1, int(limits[name]) // stride // MOST_WIDTHS)
            choices[name] = np.arange(stride, int(limits[name]) + stride + 1, stride)
        return choices

    def build(
        self, plan: Plan, weights: dict[str, Tensor] | None = None, held: Plan | None = None
    ) -> Network:
        constants = self.captured(plan.size).constants
        return prune(self.at(plan.size), plan, weights and weights | constants, held)

    def any_of(self, shape: Shape) -> Network:
        """A network of this shape, for timing: it keeps the first channels of each group."""
        keep = self.channels.everything()
        for group, width in zip(self.channels.groups, shape.widths, strict=True):
            keep[group.tokens[width:]] = False
        kept = self.channels.plan(keep).kept
        network = self.build(Plan(kept=kept, **shape.model_dump(include={"size", *get_args(PartKind)})))
        weights, ranks = network.weights, dict(shape.ranks)
        for layer in network.graph.layers:
            if rank := ranks.get(layer_name(layer)):
                outputs, inputs, height, width = (weight := weights[layer.reads[1]]).shape
                factors = (rank, inputs, height, 1), (outputs, rank, 1, width)
                weights |= factor_weights(layer, weight, *(weight.new_full(s, 1 / rank) for s in factors))
        return Network(split(network.graph, ranks, weights), weights, network.card) if ranks else network

    def shape(self, plan: Plan) -> Shape:
        keep = self.channels.mask(plan)
        widths = tuple(int(keep[group.tokens].sum()) for group in self.channels.groups)
        return Shape(
            widths=widths,
            dropped=tuple(plan.dropped),
            rectified=tuple(plan.rectified),
            ungated=tuple(plan.ungated),
            ranks=tuple(plan.ranks.items()),
            size=plan.size,
            precision=plan.precision,
        )


def _outline(channels: Channels, dense: bool) -> tuple:
    """What must be equal for plans and trained weights to carry over from one capture to another."""
    network = channels.network
    first, *others = (network.examples[name].shape for name in network.graph.results)
    return (
        [
            (name, weight.shape if isinstance(weight, nn.Parameter) else None)
            for name, weight in network.weights.items()
        ],
        [(layer.name, layer.reads[1:]) for layer in network.graph.layers],
        [
            (group.name, channels.outputs[group.layers[0]].tolist(), group.tokens.tolist())
            for group in channels.groups
        ],
        [branch.name for branch in channels.branches],
        [first[:2] if dense else first, *others],
    )
