"""The work in a network as a function of its widths, branches and ranks, for a whole population at once."""

import math
from typing import NamedTuple

import numpy as np

from edgesel.graph.channels import Channels
from edgesel.graph.nodes import CONVOLUTIONS, DROPOUTS, TRANSPOSED, Node, layer_name

LAYER_KINDS = ("first", "dense", "pointwise", "vector", "depthwise", "wide depthwise", "grouped")
OTHER_KINDS = ("add", "mul", "activation", "pool", "global pool", "norm", "movement")
FREE = DROPOUTS | {"reshape", "relu", "hardtanh"}  # fused into their neighbours
BLOCK = 16  # the widest vector of channels that any runtime's kernels take
FEW_POSITIONS = 8
CACHES = np.array([2e5, 1e6, 2e6, 4e6, 6e6])  # values, past which a cache may overflow
RANK_SHARE = 0.9  # of the rank at which two factors do as much arithmetic as their layer


class Sizes(NamedTuple):
    """Of each layer, or of one of its two factors. The last three count positions."""

    inputs: np.ndarray
    outputs: np.ndarray
    columns: np.ndarray  # the inputs that each output channel reads
    taps: np.ndarray
    positions: np.ndarray
    read: np.ndarray
    written: np.ndarray


class Workload:
    def __init__(self, channels: Channels) -> None:
        self.channels, network = channels, channels.network
        graph, examples = network.graph, network.examples
        self._owner = np.full(channels.count, -1)
        for index, group in enumerate(channels.groups):
            self._owner[group.tokens] = index
        self._whole = np.array([len(group) for group in channels.groups])
        others = [
            n
            for n in graph.nodes
            if n not in graph.layers and n.kind not in FREE and hasattr(examples[n.name], "shape")
        ]
        self.layers, self.others = graph.layers, others
        self.names = [layer_name(layer) for layer in self.layers]

        self._inputs = self._linear([self._tokens(layer.source, layer) for layer in self.layers])
        self._outputs = self._linear([channels.outputs[layer_name(layer)] for layer in self.layers])
        self._columns = self._linear([self._columns_of(layer) for layer in self.layers])
        self._elements = self._linear([self._elements_of(node) for node in others])
        whole_inputs, whole_outputs = (
            line[-1] + self._whole @ line[:-1] for line in (self._inputs, self._outputs)
        )
        self._taps = np.array([examples[layer.reads[1]].shape[2:].numel() for layer in self.layers])
        self._read = np.array([examples[layer.source][0].numel() for layer in self.layers]) / whole_inputs
        self._written = np.array([examples[layer.name][0].numel() for layer in self.layers]) / whole_outputs
        self._positions = np.where(
            [layer.kind in TRANSPOSED for layer in self.layers], self._read, self._written
        )
        self._rows, self._between = np.array([self._first_factor(layer) for layer in self.layers]).T
        self._volume = np.array([self._volume_of(node) for node in others])
        kinds = [
            self._layer_kind(layer, index, whole_inputs[index]) for index, layer in enumerate(self.layers)
        ]
        self._layer_kinds = np.array(kinds)[:, None] == np.array(LAYER_KINDS)
        second_kinds = ["dense" if kind == "first" else kind for kind in kinds]
        self._second_kinds = np.array(second_kinds)[:, None] == np.array(LAYER_KINDS)
        self._other_kinds = np.array([_other_kind(node) for node in others], str)[:, None] == np.array(
            OTHER_KINDS
        )
        parts = [*(branch.nodes for branch in channels.branches), *channels.activations.values()]
        parts += [gate.nodes for gate in channels.gates]
        self._layer_branches, self._other_branches = (
            np.array([[node.name in part for node in nodes] for part in parts], float).reshape(
                len(parts), len(nodes)
            )
            for nodes in (self.layers, others)
        )

    def _tokens(self, name: str, layer: Node) -> np.ndarray | int:
        axis = -1 if layer.kind == "linear" else 1
        layout, example = self.channels.layouts.get(name), self.channels.network.examples[name]
        return layout.tokens if layout and layout.axis == axis % example.ndim else example.shape[axis]

    def _columns_of(self, layer: Node) -> np.ndarray | int:
        """The inputs that each output channel reads."""
        if layer.kind in TRANSPOSED:
            return self._tokens(layer.source, layer)
        weight = layer.reads[1]
        return self.channels.weight_tokens[weight].get(1, self.channels.network.examples[weight].shape[1])

    def _first_factor(self, layer: Node) -> tuple[int, int]:
        """Its taps, and the positions that it writes."""
        examples = self.channels.network.examples
        if layer.kind != "conv2d":
            return 1, 1
        return examples[layer.reads[1]].shape[2], examples[layer.name].shape[2] * examples[
            layer.source
        ].shape[3]

    def _larger_side(self, node: Node) -> str:
        examples = self.channels.network.examples
        sides = [name for name in (node.name, *node.reads[:1]) if hasattr(examples[name], "shape")]
        return (
            node.name
            if node.kind in ("slice", "select")
            else max(sides, key=lambda name: examples[name].numel())
        )

    def _elements_of(self, node: Node) -> np.ndarray | int:
        layout = self.channels.layouts.get(self._larger_side(node))
        return layout.tokens if layout else 1

    def _volume_of(self, node: Node) -> float:
        tokens = self._elements_of(node)
        return self.channels.network.examples[self._larger_side(node)].numel() / 2 / np.size(tokens)

    def _linear(self, counts: list[np.ndarray | int]) -> np.ndarray:
        """Each count as a linear function of the widths: a row per group, then a row of constants."""
        lines = np.zeros((len(self._whole) + 1, len(counts)))
        for column, tokens in enumerate(counts):
            if isinstance(tokens, int):
                lines[-1, column] = tokens
            else:
                np.add.at(lines[:, column], self._owner[tokens], 1)
        lines[:-1] /= self._whole[:, None]
        return lines

    def _layer_kind(self, layer: Node, index: int, inputs: float) -> str:
        if layer.kind in CONVOLUTIONS and layer.args["groups"] > 1:
            depthwise = math.isclose(layer.args["groups"], inputs)
            return "grouped" if not depthwise else "depthwise" if self._taps[index] <= 9 else "wide depthwise"
        if self._written[index] == 1:
            return "vector"
        return "first" if inputs < 4 else "dense" if self._taps[index] > 1 else "pointwise"

    def present(self, dropped: np.ndarray) -> np.ndarray:
        """(candidates, layers), from a flag for each branch, block of activations and gate."""
        return dropped @ self._layer_branches == 0

    def _whole_sizes(self, widths: np.ndarray) -> Sizes:
        lines = self._inputs, self._outputs, self._columns
        inputs, outputs, columns = (np.rint(widths @ line[:-1] + line[-1]) for line in lines)
        return Sizes(inputs, outputs, columns, self._taps, self._positions, self._read, self._written)

    def _factor_sizes(self, whole: Sizes, ranks: np.ndarray) -> tuple[Sizes, Sizes]:
        between = self._between
        first = whole._replace(outputs=ranks, taps=self._rows, positions=between, written=between)
        return first, whole._replace(inputs=ranks, columns=ranks, taps=whole.taps / self._rows, read=between)

    def most_rank(self, widths: np.ndarray) -> np.ndarray:
        """(candidates, layers): the highest that saves something."""
        whole = self._whole_sizes(widths)
        factors = self._factor_sizes(whole, np.ones(1))
        return np.floor(RANK_SHARE * _products(whole) / sum(map(_products, factors)))

    def _parts(
        self, widths: np.ndarray, dropped: np.ndarray, ranks: np.ndarray
    ) -> list[tuple[Sizes, np.ndarray, np.ndarray]]:
        """Whole layers, first factors and second factors: their sizes, where they exist, and their kinds."""
        whole, present = self._whole_sizes(widths), self.present(dropped)
        parts = [(whole, present & (ranks == 0), self._layer_kinds)]
        if ranks.any():
            (first, second), split = self._factor_sizes(whole, ranks), present & (ranks > 0)
            parts += [(first, split, self._layer_kinds), (second, split, self._second_kinds)]
        return parts

    def parameters(self, widths: np.ndarray, dropped: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        parts = self._parts(widths, dropped, ranks)
        weights = sum(exists * s.outputs * s.columns * s.taps for s, exists, _ in parts)
        return (weights + self.present(dropped) * parts[0][0].outputs).sum(1)

    def layer_times(
        self, widths: np.ndarray, dropped: np.ndarray, ranks: np.ndarray, coefficients: np.ndarray
    ) -> np.ndarray:
        times = np.zeros(len(self.layers))
        for sizes, exists, kinds in self._parts(widths, dropped, ranks):
            terms = _terms(sizes)[0] * exists
            prices = coefficients[: len(terms) * len(LAYER_KINDS)].reshape(len(terms), -1)
            times += (terms * (prices @ kinds.T)).sum(0)
        return times

    def features(self, widths: np.ndarray, dropped: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """(candidates, features): the terms summed over each kind of node, and a constant."""
        parts = self._parts(widths, dropped, ranks)
        layers = np.sum([_terms(s) * exists[:, None] @ kinds.astype(float) for s, exists, kinds in parts], 0)
        present = dropped @ self._other_branches == 0
        elements = present * (widths @ self._elements[:-1] + self._elements[-1]) * self._volume
        others = [elements @ self._other_kinds, present @ self._other_kinds.astype(float)]
        # On a tiny map most taps only ever meet padding, and their weights are never fetched.
        fetched = np.sum(
            [
                exists * s.outputs * s.columns * np.minimum(s.taps, s.read * s.written)
                for s, exists, _ in parts
            ],
            (0, 2),
        )
        spilled = np.maximum(fetched[:, None] - CACHES, 0)
        return np.hstack([layers.reshape(len(widths), -1), *others, spilled, np.ones((len(widths), 1))])


def _products(sizes: Sizes) -> np.ndarray:
    return sizes.taps * sizes.positions * sizes.columns * sizes.outputs


def _terms(sizes: Sizes) -> np.ndarray:
    """(candidates, terms, layers): the quantities that a layer's time is a weighted sum of."""
    inputs, outputs, columns, taps, positions, read, written = sizes
    padded_outputs = np.ceil(outputs / BLOCK) * BLOCK
    padded_columns = np.where(columns < BLOCK, columns, np.ceil(columns / BLOCK) * BLOCK)
    work = taps * positions
    padded_weights = taps * padded_columns * padded_outputs
    terms = [
        _products(sizes),
        work * padded_columns * padded_outputs,
        _products(sizes) * (outputs != padded_outputs),  # slower kernels take over
        work * columns * (padded_outputs < 4 * BLOCK),  # too few outputs to reuse each input well
        written * padded_outputs,
        read * inputs,
        taps * columns * outputs,
        work * padded_columns * np.ceil(outputs / (4 * BLOCK)),  # kernels take four vectors at a pass
        padded_weights * np.sqrt(positions),  # the ends of each row go one position at a time
        padded_weights * (positions < FEW_POSITIONS),
        work * columns * padded_outputs * (columns < BLOCK),  # these stay in the plain layout
        np.maximum(written * padded_outputs + read * inputs - CACHES[0], 0),
        np.ones_like(outputs),
    ]
    return np.stack(terms, 1)


def _other_kind(node: Node) -> str:
    if node.kind in ("add", "mul"):
        return node.kind
    if node.kind in ("mean", "sum") or node.kind.startswith("adaptive"):
        return "global pool"
    if "pool" in node.kind or "norm" in node.kind:
        return "pool" if "pool" in node.kind else "norm"
    return (
        "movement"
        if node.kind in ("cat", "slice", "select", "permute", "pad", "expand") or "upsample" in node.kind
        else "activation"
    )
