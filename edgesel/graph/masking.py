"""The masked model: full-sized, with removed channels silenced wherever channels are combined.

It is the reference that surgery must equal, and each group has to pass that test before it is trusted.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgesel.graph.channels import Channels, Group
from edgesel.graph.network import Call, Network, exactly, execute, mismatch
from edgesel.graph.nodes import LAYERS, Node
from edgesel.graph.rules import STATISTICS, axes_of, removes_whole_groups
from edgesel.graph.surgery import prune

TOLERANCE = 2e-3
NORMS = ("layer_norm", "rms_norm", "group_norm")


def masking(channels: Channels, keep: np.ndarray) -> Call:
    """Pass this to `Network.run`."""

    def mask_of(name: str, tensor: Tensor) -> Tensor:
        layout = channels.layouts[name]
        stays = torch.from_numpy(keep[layout.tokens]).to(tensor.device)
        return stays.view(-1, *[1] * (tensor.ndim - layout.axis - 1))

    def call(node: Node, args: dict[str, Any]) -> Any:
        if node.kind in LAYERS or node.kind == "matmul":
            for key in ("self", "other") if node.kind == "matmul" else ("input",):
                if node.args[key].name in channels.layouts:
                    args[key] = args[key] * mask_of(node.args[key].name, args[key])
        elif node.kind in NORMS and node.source in channels.layouts:
            return _norm_over_kept(node.kind, args, mask_of(node.source, args["input"]))
        elif node.kind in STATISTICS and (layout := channels.layouts.get(node.source)):
            x = args["self"]
            if layout.axis in axes_of(node, x.ndim):
                args["self"] = x.index_select(layout.axis, mask_of(node.source, x).flatten().nonzero()[:, 0])
        return execute(node, args)

    return call


def _norm_over_kept(kind: str, args: dict[str, Any], mask: Tensor) -> Tensor:
    """A removed channel no longer counts towards the mean and variance."""
    x, weight, bias = args["input"], args["weight"], args.get("bias")
    if kind == "group_norm":
        if removes_whole_groups(x.shape[1], args["num_groups"]):
            mask = torch.ones_like(mask)
        rows: tuple[int, ...] = (len(x), args["num_groups"], -1)
        weight, bias = (value if value is None else value.view(mask.shape) for value in (weight, bias))
    else:
        rows = (*x.shape[: -len(args["normalized_shape"])], -1)
    values, counted = x.reshape(rows), mask.expand_as(x).reshape(rows)
    count = counted.sum(-1, keepdim=True).clamp_min(1)
    if kind != "rms_norm":
        values = values - (values * counted).sum(-1, keepdim=True) / count
    variance = (values**2 * counted).sum(-1, keepdim=True) / count
    result = (values / (variance + (args["eps"] or torch.finfo(x.dtype).eps)).sqrt()).reshape(x.shape)
    return result * (1 if weight is None else weight) + (0 if bias is None else bias)


def proven_channels(network: Network) -> Channels:
    """The network's groups, with any frozen whose sliced network differs from its masked one."""
    channels = Channels(network)
    with exactly():
        failures = _failing(channels, channels.groups)
    return Channels(network, {group.name for group in failures}) if failures else channels


def _failing(channels: Channels, groups: Sequence[Group]) -> list[Group]:
    if not groups or _slices_cleanly(channels, groups):
        return []
    half = len(groups) // 2
    found = _failing(channels, groups[:half]) + _failing(channels, groups[half:]) if half else []
    return found or list(groups)


@torch.no_grad()
def _slices_cleanly(channels: Channels, groups: Sequence[Group]) -> bool:
    keep, random, inputs = channels.everything(), np.random.default_rng(0), channels.network.noise()
    for group in groups:
        keep[random.permutation(group.tokens)[: min(len(group) - 1, len(group) // 4 + 1)]] = False
    try:
        sliced = prune(channels, channels.plan(keep)).run(inputs)
        return mismatch(channels.network.run(inputs, masking(channels, keep)), sliced) < TOLERANCE
    except RuntimeError, IndexError:
        return False
