"""Channel groups: the sets of channels that are interchangeable when choosing what to remove."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgesel.core.errors import InputError
from edgesel.graph.activations import activation_blocks
from edgesel.graph.branches import Branch, find_branches
from edgesel.graph.gates import find_gates
from edgesel.graph.network import Network
from edgesel.graph.nodes import layer_name
from edgesel.graph.plan import Plan
from edgesel.graph.rules import apply_rule
from edgesel.graph.tracing import Layout, Tracer


@dataclass(frozen=True)
class Group:
    name: str
    tokens: np.ndarray
    layers: tuple[str, ...]  # those that make its channels
    frozen: str | None  # why it cannot shrink

    def __len__(self) -> int:
        return len(self.tokens)


class Channels:
    """A network's removable structure. A choice of channels is a boolean mask over its tokens."""

    def __init__(self, network: Network, distrusted: Collection[str] = ()) -> None:
        tracer = Tracer(network)
        for node in network.graph.nodes:
            apply_rule(tracer, node)
        roots = tracer.roots()
        self.network, self.distrusted = network, distrusted
        self.count = int(roots.max(initial=-1)) + 1
        self.layouts = {
            name: Layout(found.axis, roots[found.tokens]) for name, found in tracer.layouts.items()
        }
        self.weight_tokens = {
            name: {axis: roots[tokens] for axis, tokens in axes.items()}
            for name, axes in tracer.weight_tokens.items()
        }
        self.outputs = {
            layer_name(layer): self.weight_tokens[layer.reads[2]][0] for layer in network.graph.layers
        }
        reasons = {
            int(token): reason for tokens, reason in reversed(tracer.frozen) for token in roots[tokens]
        }
        self.all_groups = self._group(reasons)
        self.groups = [group for group in self.all_groups if not group.frozen]

    def _group(self, reasons: dict[int, str]) -> list[Group]:
        """Tokens that occur equally often in every tensor cost the same, so they form a group."""
        signature, random = np.zeros(self.count, np.int64), np.random.default_rng(0)
        for tokens in [*(layout.tokens for layout in self.layouts.values()), *self.outputs.values()]:
            np.add.at(signature, tokens, random.integers(2**44))
        members: dict[tuple[int, str | None], dict[int, None]] = {}
        makers: dict[tuple[int, str | None], dict[str, int]] = {}
        for layer, tokens in self.outputs.items():
            for channel, token in enumerate(tokens.tolist()):
                key = signature[token], reasons.get(token)
                members.setdefault(key, {})[token] = None
                makers.setdefault(key, {}).setdefault(layer, channel)
        groups = []
        for key, found in members.items():
            layer, first = next(iter(makers[key].items()))
            name = f"{layer}[{first}:]" if first else layer
            doubt = "slicing it changed the outputs" if name in self.distrusted else None
            whole = "its channels are all tied together" if len(found) == 1 else None
            groups.append(Group(name, np.array(list(found)), tuple(makers[key]), key[1] or doubt or whole))
        return groups

    @cached_property
    def branches(self) -> list[Branch]:
        return find_branches(self.network)

    @cached_property
    def activations(self) -> dict[str, frozenset[str]]:
        """Those inside gates work on one value a channel, and take no time."""
        return activation_blocks(self.network.graph, {node for gate in self.gates for node in gate.nodes})

    @cached_property
    def gates(self) -> list[Branch]:
        return find_gates(self.network)

    def everything(self) -> np.ndarray:
        return np.ones(self.count, bool)

    def plan(self, keep: np.ndarray) -> Plan:
        kept = {layer: np.flatnonzero(keep[tokens]).tolist() for layer, tokens in self.outputs.items()}
        return Plan(
            kept={layer: rows for layer, rows in kept.items() if len(rows) < len(self.outputs[layer])}
        )

    def mask(self, plan: Plan) -> np.ndarray:
        keep = self.everything()
        for layer, rows in plan.kept.items():
            if layer not in self.outputs or not all(0 <= row < len(self.outputs[layer]) for row in rows):
                raise InputError(f"The plan keeps channels of {layer} that this model does not have.")
            keep[np.delete(self.outputs[layer], rows)] = False
        for group in self.all_groups:
            if not (keep[group.tokens].all() if group.frozen else keep[group.tokens].any()):
                raise InputError(
                    f"The plan cannot shrink {group.name}: {group.frozen or 'no channel would be left'}."
                )
        shrunk = {layer: rows for layer, rows in plan.kept.items() if len(rows) < len(self.outputs[layer])}
        if self.plan(keep).kept != shrunk:
            raise InputError(
                "The plan keeps a channel in one layer but removes it from another that is tied to it."
            )
        return keep
