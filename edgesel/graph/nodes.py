"""A network's graph as plain data: ATen operators whose arguments go by their schema's names."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import torch

from edgesel.core.errors import InputError

CONVOLUTIONS = frozenset({"conv1d", "conv2d", "conv3d"})
TRANSPOSED = frozenset({"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"})
LAYERS = CONVOLUTIONS | TRANSPOSED | {"linear"}
DROPOUTS = frozenset({"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"})
GETITEM = "getitem"


@dataclass(frozen=True)
class Ref:
    """A tensor: an input, a weight or a node's result."""

    name: str


@dataclass(frozen=True)
class Batch:
    """A size that is `times` the batch size."""

    times: int = 1


@dataclass(frozen=True)
class Node:
    name: str
    op: str  # "conv2d.default"
    args: dict[str, Any]

    @cached_property
    def kind(self) -> str:
        return self.op.partition(".")[0]

    @cached_property
    def reads(self) -> list[str]:
        return [leaf.name for leaf in leaves(self.args) if isinstance(leaf, Ref)]

    @property
    def source(self) -> str:
        """The tensor that it works on."""
        return self.reads[0]

    def having(self, **args: Any) -> Node:
        return replace(self, args=self.args | args)


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]  # without the batch
    dtype: torch.dtype


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: Any  # references, nested as the model nests its results

    @cached_property
    def results(self) -> list[str]:
        return [leaf.name for leaf in leaves(self.outputs) if isinstance(leaf, Ref)]

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        readers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in node.reads:
                readers.setdefault(name, []).append(node)
        return readers

    @cached_property
    def layers(self) -> list[Node]:
        """Convolutions and linear layers whose weights are stored, not computed."""
        given = {given.name for given in self.inputs} | self.by_name.keys()
        return [node for node in self.nodes if node.kind in LAYERS and not given & set(node.reads[1:])]

    def taking(self, size: tuple[int, int]) -> Graph:
        """The same nodes, on an image of another size."""
        (image,) = self.inputs
        return replace(self, inputs=(replace(image, shape=(image.shape[0], *size)),))

    def upstream(self, names: list[str]) -> set[str]:
        needed = set(names)
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(node.reads)
        return needed

    def bypassing(self, stand_ins: dict[str, str]) -> Graph:
        """Read another tensor in place of each named one, and drop what no longer counts."""

        def follow(leaf: Any) -> Any:
            while isinstance(leaf, Ref) and leaf.name in stand_ins:
                leaf = Ref(stand_ins[leaf.name])
            return leaf

        nodes = [replace(node, args=mapped(follow, node.args)) for node in self.nodes]
        graph = Graph(self.inputs, tuple(nodes), mapped(follow, self.outputs))
        needed = graph.upstream(graph.results)
        return replace(graph, nodes=tuple(node for node in nodes if node.name in needed))


def layer_name(node: Node) -> str:
    """After its bias, because weights may be tied or computed."""
    return node.args["bias"].name.removesuffix(".bias")


def leaves(nest: Any) -> Iterator[Any]:
    if isinstance(nest, dict | list | tuple):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from leaves(item)
    else:
        yield nest


def mapped(change: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: mapped(change, item) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        items = [mapped(change, item) for item in nest]
        if hasattr(nest, "_fields"):
            return type(nest)(*items)
        return items if isinstance(nest, list) else tuple(items)
    return change(nest)


@cache
def operator(op: str) -> Callable[..., Any]:
    """Only ATen operators that compute tensors from their arguments are allowed, so a graph runs no code."""
    if op == GETITEM:
        return lambda *, self, index: self[index]
    kind, _, overload = op.partition(".")
    found = getattr(getattr(torch.ops.aten, kind, None), overload, None)
    if isinstance(found, torch._ops.OpOverload) and kind != "from_file":
        schema = found._schema
        if schema.returns and not schema.is_mutable and all("Tensor" in str(r.type) for r in schema.returns):
            return found
    raise InputError(
        f"The operator {op} is not one that edgesel runs. Replace it with ordinary PyTorch operations."
    )
