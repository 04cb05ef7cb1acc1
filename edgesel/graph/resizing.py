"""A captured network at another input size. Editing its graph takes a tenth of the time of a new capture."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from edgesel.core.errors import InputError
from edgesel.graph.capture import TOLERANCE, capture, eager_outputs
from edgesel.graph.network import EXAMPLE_BATCH, Network, exactly, mismatch
from edgesel.graph.nodes import Node
from edgesel.graph.output_layout import standardised

LARGEST_CONSTANT = 2**18  # values


def at_size(network: Network, module: nn.Module, size: tuple[int, int]) -> Network:
    """`network` was captured from `module`. It is captured again only if the edited graph differs from it."""
    images = torch.randn(EXAMPLE_BATCH, network.graph.inputs[0].shape[0], *size)
    expected = eager_outputs(module, [images])
    with suppress(InputError, RuntimeError, ValueError, IndexError), torch.no_grad(), exactly():
        edited = _edited(network, module, images)
        if mismatch(expected, eager_outputs(edited, [images.to(network.device)])) < TOLERANCE / 10:
            return edited
    found = capture(module, [images], network.card.at(size).model_copy(update={"outputs": None}))
    if places := network.card.outputs:
        found = standardised(found, places[0].position)
    return found.to(network.device)


def _edited(network: Network, module: nn.Module, images: Tensor) -> Network:
    """The module's steps at both sizes show what becomes of each shape and each constant."""
    size = images.shape[2], images.shape[3]
    pairs = list(zip(_results(module, network.noise()[0].cpu()), _results(module, images), strict=True))
    shapes = {old.shape: new.shape for old, new in pairs}

    def reshaped(node: Node) -> Node:
        if node.kind != "reshape" or not (new := shapes.get(network.examples[node.name].shape)):
            return node
        return node.having(
            shape=[-1 if old == -1 else n for old, n in zip(node.args["shape"], new, strict=True)]
        )

    def constant(weight: Tensor) -> Tensor:
        alike = (new for old, new in pairs if not old.is_meta and torch.equal(old, weight.cpu()))
        return weight if isinstance(weight, nn.Parameter) else next(alike, weight).to(weight.device)

    graph = replace(network.graph.taking(size), nodes=tuple(map(reshaped, network.graph.nodes)))
    weights = {name: constant(weight) for name, weight in network.weights.items()}
    return Network(graph, weights, network.card.at(size))


def _results(module: nn.Module, images: Tensor) -> list[Tensor]:
    """Of every step. The large ones keep only their shape."""
    found = []

    class Recording(TorchFunctionMode):
        def __torch_function__(
            self, step: Callable, types: Any, args: Sequence = (), kwargs: Any = None
        ) -> Any:
            result = step(*args, **kwargs or {})
            for each in result if isinstance(result, tuple | list) else [result]:
                if isinstance(each, Tensor):
                    found.append(each if each.numel() <= LARGEST_CONSTANT else each.to("meta"))
            return result

    with Recording():
        module(images.clone())
    return found
