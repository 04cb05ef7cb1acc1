"""A network in one safetensors file, with its graph as JSON in the header. Loading runs no code."""

import json
from collections import namedtuple
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from edgesel.core.errors import InputError, gist
from edgesel.core.preprocessing import METADATA_KEY, ModelCard
from edgesel.graph.network import Network
from edgesel.graph.nodes import Batch, Graph, Input, Node, Ref, operator

VERSION = 1
GRAPH_KEY = "edgesel.graph"


def to_bytes(network: Network) -> bytes:
    weights = network.weights
    graph = {
        "version": VERSION,
        "inputs": [_encode(asdict(given)) for given in network.graph.inputs],
        "nodes": [[node.name, node.op, _encode(node.args)] for node in network.graph.nodes],
        "outputs": _encode(network.graph.outputs),
        "trainable": {name: isinstance(weight, nn.Parameter) for name, weight in weights.items()},
    }
    tensors = {name: weight.detach().cpu().contiguous() for name, weight in weights.items()}
    return safetensors.torch.save(
        tensors, {GRAPH_KEY: json.dumps(graph), METADATA_KEY: network.card.model_dump_json()}
    )


def is_stored_network(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return GRAPH_KEY in (file.metadata() or {})
    except OSError, SafetensorError:
        return False


def read_network(path: Path) -> Network:
    try:
        with safe_open(path, "pt") as file:
            stored = json.loads(file.metadata()[GRAPH_KEY])
            if stored["version"] > VERSION:
                raise InputError(f"{path} was written by a newer edgesel. Upgrade edgesel to open it.")
            card = ModelCard.model_validate_json(file.metadata()[METADATA_KEY])
            weights = {
                name: nn.Parameter(file.get_tensor(name)) if trainable else file.get_tensor(name)
                for name, trainable in stored["trainable"].items()
            }
        inputs = tuple(Input(**_decode(given)) for given in stored["inputs"])
        nodes = tuple(Node(name, op, _decode(args)) for name, op, args in stored["nodes"])
        graph = Graph(inputs, nodes, _decode(stored["outputs"]))
        _check(graph, set(weights))
        return Network(graph, weights, card)
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a network that edgesel saved ({gist(error)}). "
            "Make one with `edgesel export --torch`."
        ) from error


def _check(graph: Graph, weights: set[str]) -> None:
    for node in graph.nodes:
        operator(node.op)
    made = weights | graph.by_name.keys() | {given.name for given in graph.inputs}
    if missing := {*graph.readers, *graph.results} - made:
        raise ValueError(f"it lacks {min(missing)}")


def _encode(value: Any) -> Any:
    match value:
        case Ref(name):
            return {"ref": name}
        case Batch(times):
            return {"batch": times}
        case torch.dtype():
            return {"dtype": str(value).removeprefix("torch.")}
        case dict():
            return {"dict": [[key, _encode(item)] for key, item in value.items()]}
        case tuple(_fields=fields):  # type: ignore[misc]
            return {"named": [[key, _encode(item)] for key, item in zip(fields, value, strict=True)]}
        case tuple():
            return {"tuple": [_encode(item) for item in value]}
        case list():
            return [_encode(item) for item in value]
    return value


def _decode(value: Any) -> Any:
    match value:
        case {"ref": name}:
            return Ref(name)
        case {"batch": times}:
            return Batch(times)
        case {"dtype": name} if isinstance(getattr(torch, name, None), torch.dtype):
            return getattr(torch, name)
        case {"dict": items}:
            return {key: _decode(item) for key, item in items}
        case {"named": items}:
            fields = {key: _decode(item) for key, item in items}
            return namedtuple("Outputs", fields)(**fields)  # type: ignore[misc]
        case {"tuple": items}:
            return tuple(_decode(item) for item in items)
        case list():
            return [_decode(item) for item in value]
    return value
