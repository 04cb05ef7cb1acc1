"""Everything that a search may choose for one model."""

import hashlib
import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from edgesel.core.errors import InputError
from edgesel.graph.channels import Channels
from edgesel.graph.network import Network
from edgesel.graph.nodes import Graph
from edgesel.graph.plan import Plan, Precision
from edgesel.graph.surgery import prune
from edgesel.graph.workload import Workload

Size = tuple[int, int] | None  # None is the original's
SMALLEST_SHARE, SMALLEST_SIDE = 1 / 7, 8
SPREAD, MOST_REFUSED = 8, 4
MOST_WIDTHS, FINEST_STEP = 32, 4


class Shape(BaseModel, frozen=True):
    """A candidate as latency sees it: how many channels each group has, but not which."""

    widths: tuple[int, ...]
    dropped: tuple[str, ...] = ()
    size: Size = None
    precision: Precision = "fp32"


class Space:
    def __init__(
        self, channels: Channels, recapture: Callable[[tuple[int, int]], Network] | None = None
    ) -> None:
        """Without `recapture`, the input size is fixed."""
        self.channels, self._recapture = channels, recapture
        self._at: dict[Size, Channels | None] = {None: channels}
        self._any_size = False  # whether a capture at another size has given the same nodes
        self._workloads: dict[Size, Workload] = {}
        self.whole = Shape(widths=tuple(len(group) for group in channels.groups))
        self.branches = [branch.name for branch in channels.branches]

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
        side = short = min(preprocessing.size)
        sides = []
        while short > max(SMALLEST_SIDE, side * SMALLEST_SHARE):
            step = 2 ** max(1, min((side // 16).bit_length() - 1, (short - 1).bit_length() - 4))
            sides.append(short := (short - 1) // step * step)
        height, width = preprocessing.size
        return [
            None,
            *((2 * round(height * short / side / 2), 2 * round(width * short / side / 2)) for short in sides),
        ]

    def sizes(self, start: Size = None, least_area: float = 0.0, most: int = 1000) -> list[Size]:
        """`start` and smaller sizes that the model accepts, spread down to a share of its area."""
        below = [size for size in self.ladder if self.area(size) < self.area(start)]
        near = below[:1] + [size for size in below[1:] if self.area(size) >= least_area * self.area(start)]
        places = np.unique(np.linspace(len(near), 0, min(most, len(near) + 1)).round().astype(int))
        found = (next(filter(self.accepts, near[place - 1 :: -1]), start) for place in places if place)
        return list(dict.fromkeys([start, *found]))

    def spread_of_sizes(self) -> list[Size]:
        """A few from the largest to the smallest, for timing probes: each may cost a capture."""
        return self.sizes(most=SPREAD)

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
                    self.adopt(size, original.taking(size))
                else:
                    found = self._note(size, self._recapture(size))
                    self._any_size = bool(found and found.network.graph.nodes == original.nodes)
            except torch.OutOfMemoryError:
                raise
            except InputError, RuntimeError:
                self._at[size] = None
            if list(self._at.values()).count(None) == len(self._at) - 1 >= MOST_REFUSED:
                self._recapture = None  # the model has one size written into it
        return self._at.get(size) is not None

    def adopt(self, size: Size, graph: Graph) -> None:
        """Learn a size from its graph, with no capture."""
        if size and size not in self._at:
            original = self.channels.network
            self._note(size, Network(graph, original.weights, original.card.at(size)))

    def _note(self, size: Size, network: Network) -> Channels | None:
        found = Channels(network, self.channels.distrusted)
        self._at[size] = found if _interchangeable(self.channels, found) else None
        network.store = self.channels.network.store  # one copy of the weights serves every size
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

    def build(
        self, plan: Plan, weights: dict[str, Tensor] | None = None, held: Plan | None = None
    ) -> Network:
        return prune(self.at(plan.size), plan, weights, held)

    def any_of(self, shape: Shape) -> Network:
        """A network of this shape, for timing: it keeps the first channels of each group."""
        keep = self.channels.everything()
        for group, width in zip(self.channels.groups, shape.widths, strict=True):
            keep[group.tokens[width:]] = False
        kept = self.channels.plan(keep).kept
        return self.build(Plan(kept=kept, dropped=list(shape.dropped), size=shape.size))

    def shape(self, plan: Plan) -> Shape:
        keep = self.channels.mask(plan)
        widths = tuple(int(keep[group.tokens].sum()) for group in self.channels.groups)
        return Shape(widths=widths, dropped=tuple(plan.dropped), size=plan.size, precision=plan.precision)


def _interchangeable(first: Channels, second: Channels) -> bool:
    """Whether plans and trained weights carry over from one capture to the other."""

    def outline(channels: Channels) -> tuple:
        network = channels.network
        return (
            [(name, weight.shape) for name, weight in network.weights.items()],
            [(layer.name, layer.reads[1:]) for layer in network.graph.layers],
            [
                (group.name, channels.outputs[group.layers[0]].tolist(), group.tokens.tolist())
                for group in channels.groups
            ],
            [branch.name for branch in channels.branches],
            [network.examples[name].shape for name in network.graph.results],
        )

    pairs = zip(first.network.weights.values(), second.network.weights.values(), strict=True)
    return outline(first) == outline(second) and all(
        isinstance(a, nn.Parameter) or torch.equal(a, b) for a, b in pairs
    )
