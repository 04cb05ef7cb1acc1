"""A graph and its weights, as a module that runs without the source it was captured from."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from edgesel.core.errors import InputError
from edgesel.core.preprocessing import ModelCard
from edgesel.graph.nodes import DROPOUTS, Batch, Graph, Node, Ref, mapped, operator

Call = Callable[[Node, dict[str, Any]], Any]
EXAMPLE_BATCH = 2  # at 1, the batch cannot be told from other axes of length 1


def execute(node: Node, args: dict[str, Any]) -> Any:
    return operator(node.op)(**args)


def _key(name: str) -> str:
    """A module's attributes may hold no dot, and a bare name such as "to" would hide a method."""
    return name.replace(".", "/") if "." in name else f"/{name}"


class Network(nn.Module):
    """Weights given as parameters are trainable; the others become buffers."""

    def __init__(self, graph: Graph, weights: dict[str, Tensor], card: ModelCard) -> None:
        super().__init__()
        self.graph, self.card = graph, card
        self.store = nn.Module()
        self.names = [name for name in weights if name in graph.readers or name in graph.results]
        for name in self.names:
            value, key = weights[name].detach().clone(), _key(name)
            if isinstance(weights[name], nn.Parameter):
                self.store.register_parameter(key, nn.Parameter(value))
            else:
                self.store.register_buffer(key, value)
        last_reader = {name: readers[-1].name for name, readers in graph.readers.items()}
        self.spent = {
            node.name: {name for name in node.reads if last_reader[name] == node.name} - set(graph.results)
            for node in graph.nodes
        }
        self.eval()

    @property
    def weights(self) -> dict[str, Tensor]:
        return {name: getattr(self.store, _key(name)) for name in self.names}

    def share(self, weights: dict[str, Tensor]) -> None:
        """Hold these very tensors, in place of its copies."""
        for name, weight in weights.items():
            setattr(self.store, _key(name), weight)

    @property
    def size(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    @property
    def has_dense_output(self) -> bool:
        return any(self.examples[name].shape[2:].numel() > 1 for name in self.graph.results)

    @property
    def device(self) -> torch.device:
        return next((weight.device for weight in self.weights.values()), torch.device("cpu"))

    @property
    def example_inputs(self) -> tuple[Tensor, ...] | None:
        """Only for inputs that are not one image, as with users' own models."""
        return None if self.card.preprocessing else self.noise()

    def noise(self, batch: int = EXAMPLE_BATCH) -> tuple[Tensor, ...]:
        random = torch.Generator().manual_seed(0)
        draws = [(given, torch.randn(batch, *given.shape, generator=random)) for given in self.graph.inputs]
        return tuple(
            (draw if given.dtype.is_floating_point else draw > 0).to(self.device, given.dtype)
            for given, draw in draws
        )

    @cached_property
    def examples(self) -> dict[str, Any]:
        """Every tensor's shape and type at the example batch, as tensors with no data."""

        def hollow(value: Any) -> Any:
            return mapped(lambda tensor: torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"), value)

        def note(node: Node, args: dict[str, Any]) -> Any:
            found[node.name] = hollow(result := execute(node, args))
            return result

        inputs = self.noise()
        found = hollow(
            self.weights | {given.name: x for given, x in zip(self.graph.inputs, inputs, strict=True)}
        )
        training = self.training
        with torch.no_grad():
            self.eval().run(inputs, note)  # in train mode, BatchNorm would learn the noise
        self.train(training)
        return found

    def run(self, inputs: Sequence[Tensor], call: Call = execute) -> list[Tensor]:
        """The outputs as a flat list. `call` stands in for each operator, to watch or alter it."""
        values = self.weights | {given.name: x for given, x in zip(self.graph.inputs, inputs, strict=True)}

        def resolve(leaf: Any) -> Any:
            if isinstance(leaf, Ref):
                return values[leaf.name]
            return leaf.times * inputs[0].shape[0] if isinstance(leaf, Batch) else leaf

        for node in self.graph.nodes:
            args = mapped(resolve, node.args)
            if node.kind in DROPOUTS:
                args["train"] = self.training
            elif node.kind == "batch_norm" and args["running_mean"] is not None:
                args["training"] = self.training
            elif "device" in args:
                args["device"] = inputs[0].device
            values[node.name] = call(node, args)
            for name in self.spent[node.name]:
                del values[name]
        return [values[name] for name in self.graph.results]

    def arrange(self, outputs: Sequence[Any]) -> Any:
        """Order, turn and nest flat outputs as the original model did."""
        if places := self.card.outputs:
            restored = {
                place.position: y[0] if place.batch_axis is None else y.movedim(0, place.batch_axis)
                for y, place in zip(outputs, places, strict=True)
            }
            outputs = [restored[position] for position in range(len(places))]
        remaining = iter(outputs)
        return mapped(lambda leaf: next(remaining) if isinstance(leaf, Ref) else leaf, self.graph.outputs)

    def forward(self, *inputs: Tensor) -> Any:
        given, wanted = [tuple(x.shape[1:]) for x in inputs], [x.shape for x in self.graph.inputs]
        if given != wanted:  # sizes are written into the graph, so another could be silently wrong
            raise InputError(
                f"This network takes batches of {', '.join(map(str, wanted))}, not of "
                f"{', '.join(map(str, given))}. Resize the inputs, or prune the original again with --size."
            )
        return self.arrange(self.run(inputs))


def exactly() -> AbstractContextManager:
    """For comparisons: cuDNN rounds to TF32 by default, which errs about as much as they tolerate."""
    return torch.backends.cudnn.flags(enabled=False)


def like(old: Tensor, new: Tensor) -> Tensor:
    """`new`, trainable if `old` was."""
    return nn.Parameter(new.detach()) if isinstance(old, nn.Parameter) else new.detach()


def mismatch(expected: Sequence[Any], actual: Sequence[Any], slack: float = 0.0) -> float:
    """The largest difference between two lists of outputs, as a share of each output's largest value."""
    worst = 0.0
    for first, second in zip(expected, actual, strict=True):
        first, second = (torch.as_tensor(value).detach().cpu().double() for value in (first, second))
        finite = first.isfinite()
        if not torch.equal(finite, second.isfinite()):  # also where the shapes differ
            return float("inf")
        if finite.any():
            error, largest = (first - second)[finite].abs().max(), first[finite].abs().max()
            worst = max(worst, float((error - slack) / largest.clamp_min(1e-12)))
    return worst
