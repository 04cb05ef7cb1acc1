"""Following channels through a graph. Each channel is a token; tokens that must go together are tied."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from edgesel.graph.network import Network
from edgesel.graph.nodes import Node


@dataclass(frozen=True)
class Layout:
    """Where a tensor's channels are: the token at each index of one axis."""

    axis: int
    tokens: np.ndarray


class Tracer:
    def __init__(self, network: Network) -> None:
        self.graph, self.examples, self.weights = network.graph, network.examples, set(network.names)
        self.layouts: dict[str, Layout] = {}
        self.weight_tokens: dict[str, dict[int, np.ndarray]] = {}
        self.frozen: list[tuple[np.ndarray, str]] = []
        self.count = 0
        self.node: Node  # the one whose rule is running
        self._ties = [np.empty((2, 0), int)]
        self._claims: set[tuple[str, str, int]] = set()

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.examples[name].shape)

    def fresh(self, count: int) -> np.ndarray:
        self.count += count
        return np.arange(self.count - count, self.count)

    def tie(self, first: np.ndarray, *others: np.ndarray) -> np.ndarray:
        self._ties += [np.stack(np.broadcast_arrays(first, other)).reshape(2, -1) for other in others]
        return first

    def freeze(self, name: str, reason: str) -> None:
        if name in self.layouts:
            self.frozen.append((self.layouts[name].tokens, reason))

    def refuse(self, why: str) -> None:
        """Freeze everything that the current node reads."""
        for name in self.node.reads:
            self.freeze(name, f"{self.node.kind} {why}")

    def along(self, name: str, axis: int, reader: Node | None = None) -> np.ndarray:
        """The tokens on one axis of a tensor. If the tensor cannot shrink there, they are frozen ones."""
        shape = self.shape(name)
        axis %= len(shape)
        if name in self.weights:
            self._claims.add(((reader or self.node).name, name, axis))
            axes = self.weight_tokens.setdefault(name, {})
            if axis not in axes:
                axes[axis] = self.fresh(shape[axis])
            return axes[axis]
        layout, maker = self.layouts.get(name), self.graph.by_name.get(name)
        if layout and layout.axis == axis:
            return layout.tokens
        if maker and maker.kind == "expand" and not layout and (layout := self._expanded(maker, axis)):
            self.layouts[name] = layout
            return layout.tokens
        self.freeze(name, f"{self.node.kind} works along another axis")
        tokens = self.fresh(shape[axis])
        self.frozen.append(
            (tokens, f"tied to a fixed size at {self.node.kind}" if maker else "tied to the model's input")
        )
        return tokens

    def _expanded(self, node: Node, axis: int) -> Layout | None:
        """A class token or a broadcast gate takes whatever width its one reader has."""
        before, after = self.shape(node.source), self.shape(node.name)
        if len(self.graph.readers[node.name]) > 1 or len(before) != len(after):
            return None
        if before[axis] == 1:
            return Layout(axis, self.fresh(after[axis]))
        return Layout(axis, self.along(node.source, axis, node)) if node.source in self.weights else None

    def roots(self) -> np.ndarray:
        """For each token, one number that it shares with all tokens tied to it."""
        results = [self.layouts[name].tokens for name in self.graph.results if name in self.layouts]
        self.frozen[:0] = [
            (tokens, "part of the model's output") for tokens in results
        ]  # the first reason wins
        for name, axes in self.weight_tokens.items():
            for axis, tokens in axes.items():
                unclaimed = any(
                    (reader.name, name, axis) not in self._claims for reader in self.graph.readers[name]
                )
                if unclaimed or name in self.graph.results:
                    self.frozen.append((tokens, f"{name} is also used at its full size"))
        ties = np.concatenate(self._ties, 1)
        links = coo_array((np.ones(ties.shape[1], bool), tuple(ties)), shape=(self.count, self.count))
        return connected_components(links, directed=False)[1] if self.count else np.empty(0, int)
