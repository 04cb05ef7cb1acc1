"""Assembling a graph node by node, computing ahead of time whatever does not depend on the inputs."""

from typing import Any

import torch
from torch import Tensor, nn

from edgesel.graph.network import EXAMPLE_BATCH
from edgesel.graph.nodes import GETITEM, Batch, Node, Ref, leaves, mapped, operator

Shape = list[int | Batch]


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.weights: dict[str, Tensor] = {}
        self.stem = ""  # new tensors are named after the captured node that they come from
        self._names: set[str] = set()
        self._biases: dict[tuple[str, int], Ref] = {}
        self._per_example: dict[str, Shape] = {}  # constants that are repeated along the batch

    def _name(self) -> str:
        name = self.stem
        while name in self._names or name in self.weights:
            name += "_"
        self._names.add(name)
        return name

    def constant(self, value: Tensor, trainable: bool = False) -> Ref:
        name = self._name()
        trainable = trainable and value.is_floating_point()
        self.weights[name] = nn.Parameter(value.detach()) if trainable else value.detach()
        return Ref(name)

    def zero_bias(self, weight: Ref, channels: int) -> Ref:
        """For a layer with none. Another layer may have the same weight, and a bias of its own."""
        if (weight.name, channels) not in self._biases:
            layer = weight.name.removesuffix(".weight")
            while f"{layer}.bias" in self.weights:
                layer += "_"
            self.weights[f"{layer}.bias"] = nn.Parameter(self.weights[weight.name].new_zeros(channels))
            self._biases[weight.name, channels] = Ref(f"{layer}.bias")
        return self._biases[weight.name, channels]

    def is_constant(self, value: Any) -> bool:
        return isinstance(value, Ref) and value.name in self.weights and value.name not in self._per_example

    def emit(self, op: str, /, **args: Any) -> Ref:
        """Add a node; arguments left out take the schema's defaults."""
        if op != GETITEM:
            schema = operator(op)._schema  # type: ignore[attr-defined]
            args = {
                argument.name: args.get(argument.name, argument.default_value)
                for argument in schema.arguments
            }
        args = mapped(self.spread, args)
        self.nodes.append(Node(self._name(), op, args))
        return Ref(self.nodes[-1].name)

    def spread(self, leaf: Any) -> Any:
        """A constant with a batch axis is stored once, and expanded afresh for each reader."""
        if not isinstance(leaf, Ref) or leaf.name not in self._per_example:
            return leaf
        value = self.weights[leaf.name]
        single = self.constant(value[:1], isinstance(value, nn.Parameter))
        return self.emit("expand.default", self=single, size=self._per_example[leaf.name])

    def precompute(self, op: str, args: dict[str, Any], shape: Shape | None) -> Ref | list[Ref] | None:
        """The result as a constant, if every input is one. `shape` is None for a list of results."""
        names = [leaf.name for leaf in leaves(args) if isinstance(leaf, Ref)]
        if not all(name in self.weights for name in names):
            return None
        if torch.Tag.nondeterministic_seeded in operator(op).tags and args.get("train", True):  # type: ignore[attr-defined]
            return None
        if shape is None and self._per_example.keys() & set(names):
            return None

        def resolve(leaf: Any) -> Any:
            if isinstance(leaf, Ref):
                return self.weights[leaf.name]
            return leaf.times * EXAMPLE_BATCH if isinstance(leaf, Batch) else leaf

        with torch.no_grad():
            value = operator(op)(**mapped(resolve, args))
        trainable = any(isinstance(self.weights[name], nn.Parameter) for name in names)
        if shape is None:
            return [self.constant(part, trainable) for part in value]
        batched = [axis for axis, size in enumerate(shape) if isinstance(size, Batch)]
        if batched and (batched != [0] or not torch.equal(value, value[:1].expand_as(value))):
            return None
        result = self.constant(value, trainable)
        if batched:
            self._per_example[result.name] = shape
        return result
