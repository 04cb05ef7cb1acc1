"""One rule per operator: which channels must go together, and where they are in its result.

A rule returns the result's layout, or None if the result has no channels that can be removed.
"""

from collections.abc import Callable

import numpy as np
import torch

from edgesel.graph.nodes import CONVOLUTIONS, DROPOUTS, GETITEM, TRANSPOSED, Node, operator
from edgesel.graph.tracing import Layout, Tracer

Rule = Callable[[Tracer, Node], Layout | None]
RULES: dict[str, Rule] = {}
# Across channels, these are taken over the ones that stay, as a layer norm's are.
STATISTICS = ("mean", "sum", "amax", "amin", "var", "std", "linalg_vector_norm", "logsumexp")


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def apply_rule(tracer: Tracer, node: Node) -> None:
    tracer.node = node
    pointwise = node.op != GETITEM and torch.Tag.pointwise in operator(node.op).tags  # type: ignore[attr-defined]
    known = RULES.get(node.kind, elementwise if pointwise else unknown)
    single = isinstance(tracer.examples[node.name], torch.Tensor)
    layout = (known if single else unknown)(tracer, node)
    if layout and len(layout.tokens) > 1:
        tracer.layouts[node.name] = layout
    elif layout:  # an axis of length 1 may be broadcast
        tracer.frozen.append((layout.tokens, "a single channel"))


def unknown(tracer: Tracer, node: Node) -> Layout | None:
    tracer.refuse("has no pruning rule")
    return None


def removes_whole_groups(channels: int, groups: int) -> bool:
    """Groups must stay equal, so either whole groups go, or the same place in each: whichever is finer."""
    return groups > 1 and (groups > channels // groups or groups == channels)


@rule(*CONVOLUTIONS, *TRANSPOSED)
def convolution(tracer: Tracer, node: Node) -> Layout | None:
    if node not in tracer.graph.layers:
        return unknown(tracer, node)
    source, weight, bias = node.reads
    inputs, outputs, groups = tracer.along(source, 1), tracer.along(bias, 0), node.args["groups"]
    rows, columns = (inputs, outputs) if node.kind in TRANSPOSED else (outputs, inputs)
    rows = tracer.tie(rows, tracer.along(weight, 0)).reshape(groups, -1)
    if removes_whole_groups(len(columns), groups):
        tracer.tie(rows[:, :1], rows)
        tracer.tie(rows[:, :1], columns.reshape(groups, -1))
    else:
        tracer.tie(rows[:1], rows)
        tracer.tie(tracer.along(weight, 1), columns.reshape(groups, -1))
    return Layout(1, outputs)


@rule("linear")
def linear(tracer: Tracer, node: Node) -> Layout | None:
    if node not in tracer.graph.layers:
        return unknown(tracer, node)
    source, weight, bias = node.reads
    tracer.tie(tracer.along(source, -1), tracer.along(weight, 1))
    return Layout(
        len(tracer.shape(node.name)) - 1, tracer.tie(tracer.along(weight, 0), tracer.along(bias, 0))
    )


@rule("embedding")
def embedding(tracer: Tracer, node: Node) -> Layout | None:
    return Layout(len(tracer.shape(node.name)) - 1, tracer.along(node.source, 1))


def aligned(tracer: Tracer, names: list[str], rank: int, from_end: int) -> Layout:
    """Tie the operands that are not broadcast along an axis, counted from the end."""
    full = [name for name in names if len(shape := tracer.shape(name)) >= -from_end and shape[from_end] > 1]
    for name in set(names) - set(full):
        tracer.freeze(name, f"{tracer.node.kind} mixes two kinds of channel")
    return Layout(rank + from_end, tracer.tie(*(tracer.along(name, from_end) for name in full)))


def axes_from_end(tracer: Tracer, names: list[str]) -> list[int]:
    return [tracer.layouts[name].axis - len(tracer.shape(name)) for name in names if name in tracer.layouts]


@rule(*DROPOUTS, "hardswish", "hardsigmoid", "hardtanh", "mish", "log_sigmoid", "where", "masked_fill")
@rule("_to_copy", "clip", "rsub", "zeros_like", "ones_like", "full_like")
def elementwise(tracer: Tracer, node: Node) -> Layout | None:
    axes = axes_from_end(tracer, node.reads)
    return aligned(tracer, node.reads, len(tracer.shape(node.name)), axes[0]) if axes else None


@rule("matmul")
def product(tracer: Tracer, node: Node) -> Layout | None:
    left, right = node.reads
    rank, axes = len(tracer.shape(node.name)), [axes_from_end(tracer, [name]) for name in node.reads]
    if min(len(tracer.shape(left)), len(tracer.shape(right))) < 2:
        return unknown(tracer, node)
    if axes[0] == [-1] or axes[1] == [-2]:
        tracer.tie(tracer.along(left, -1), tracer.along(right, -2))
    if stacked := [axis for axis in axes[0] + axes[1] if axis < -2]:
        return aligned(tracer, node.reads, rank, stacked[0])
    if axes[1] == [-1]:
        if axes[0] == [-2]:
            tracer.freeze(left, "matmul mixes two kinds of channel")
        return Layout(rank - 1, tracer.along(right, -1))
    return Layout(rank - 2, tracer.along(left, -2)) if axes[0] == [-2] else None


@rule("batch_norm", "instance_norm", "prelu", "group_norm")
def per_channel(tracer: Tracer, node: Node) -> Layout | None:
    if len(tracer.shape(node.source)) < 2:
        return unknown(tracer, node)
    tokens = tracer.along(node.source, 1)
    tracer.tie(
        tokens, *(tracer.along(name, 0) for name in node.reads[1:] if tracer.shape(name) == tokens.shape)
    )
    if groups := node.args.get("num_groups"):
        table = tokens.reshape(groups, -1)
        tracer.tie(table[:, :1] if removes_whole_groups(len(tokens), groups) else table[:1], table)
    return Layout(1, tokens)


@rule("layer_norm", "rms_norm")
def layer_norm(tracer: Tracer, node: Node) -> Layout | None:
    layout, rank = tracer.layouts.get(node.source), len(tracer.shape(node.source))
    if layout and (from_end := layout.axis - rank) >= -len(node.args["normalized_shape"]):
        tracer.tie(layout.tokens, *(tracer.along(name, from_end) for name in node.reads[1:]))
    for name in node.reads[1:]:
        tracer.freeze(name, f"{node.kind} has computed weights")
    return layout


@rule(*(f"{kind}_pool{axes}d" for kind in ("avg", "max", "adaptive_avg") for axes in (1, 2, 3)))
@rule(*(f"upsample_{mode}" for mode in ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d")))
@rule("upsample_bicubic2d", "upsample_trilinear3d", "_upsample_nearest_exact2d")
def spatial(tracer: Tracer, node: Node) -> Layout | None:
    layout = tracer.layouts.get(node.source)
    if layout and layout.axis >= len(tracer.shape(node.source)) - int(node.kind[-2]):
        tracer.refuse("works across channels")
        return None
    return layout


def axes_of(node: Node, rank: int) -> np.ndarray:
    given = node.args.get("dim", node.args.get("dims"))
    return np.atleast_1d(range(rank) if given in (None, []) else given) % rank


@rule(*STATISTICS, "argmax", "argmin", "select", "softmax", "log_softmax", "cumsum", "flip", "roll")
def along_axes(tracer: Tracer, node: Node) -> Layout | None:
    layout, rank = tracer.layouts.get(node.source), len(tracer.shape(node.source))
    if not layout:
        return None
    axes = axes_of(node, rank)
    if layout.axis in axes:
        if node.kind.endswith("softmax") and node.name in tracer.graph.results:
            tracer.freeze(node.source, "part of the model's output")
        elif node.kind not in STATISTICS:
            tracer.refuse("works across channels")
        return None
    vanish = len(tracer.shape(node.name)) < rank
    return Layout(layout.axis - vanish * int((axes < layout.axis).sum()), layout.tokens)


@rule("permute")
def permute(tracer: Tracer, node: Node) -> Layout | None:
    layout = tracer.layouts.get(node.source)
    return Layout(node.args["dims"].index(layout.axis), layout.tokens) if layout else None


@rule("expand")
def expand(tracer: Tracer, node: Node) -> Layout | None:
    layout, added = tracer.layouts.get(node.source), len(node.args["size"]) - len(tracer.shape(node.source))
    return Layout(layout.axis + added, layout.tokens) if layout else None


def only_rearranged(tracer: Tracer, name: str) -> bool:
    """Whether a tensor is only permuted before it is reshaped again, as when a map is cut into patches."""
    return all(
        reader.kind == "reshape" or (reader.kind == "permute" and only_rearranged(tracer, reader.name))
        for reader in tracer.graph.readers.get(name, [])
    )


@rule("reshape")
def reshape(tracer: Tracer, node: Node) -> Layout | None:
    """Channels that spread over several axes stay removable along the longest, tied across the others."""
    before, after = tracer.shape(node.source), tracer.shape(node.name)
    if not (layout := tracer.layouts.get(node.source)):
        return None
    column = np.arange(len(layout.tokens), dtype=np.int32).reshape(-1, *[1] * (len(before) - layout.axis - 1))
    table = np.broadcast_to(column, before).reshape(after)
    for axis in range(table.ndim):
        if (table == (first := table.take([0], axis))).all():
            table = first
    batched = [size == -1 for size in node.args["shape"]]
    axis = max(range(table.ndim), key=lambda a: (table.shape[a] > 1, not batched[a], table.shape[a], a))
    if batched[axis] and not only_rearranged(tracer, node.name):
        tracer.refuse("folds channels into the batch")
        return None
    table = layout.tokens[np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)]
    return Layout(axis, tracer.tie(table[:, :1], table)[:, 0])


@rule("cat")
def concatenate(tracer: Tracer, node: Node) -> Layout | None:
    axes = [tracer.layouts[name].axis for name in node.reads if name in tracer.layouts]
    if not axes:
        return None
    parts = [tracer.along(name, axes[0]) for name in node.reads]
    return Layout(axes[0], np.concatenate(parts) if axes[0] == node.args["dim"] else tracer.tie(*parts))


@rule("slice")
def cut(tracer: Tracer, node: Node) -> Layout | None:
    layout = tracer.layouts.get(node.source)
    if not layout or layout.axis != node.args["dim"]:
        return layout
    start, step = node.args["start"], node.args["step"]
    taken = start + step * np.arange(tracer.shape(node.name)[layout.axis])
    # With a step, channels go in whole strides, so that the others keep their place in the pattern.
    strides = np.minimum((taken - start % step)[:, None] + np.arange(step), len(layout.tokens) - 1)
    return Layout(layout.axis, tracer.tie(layout.tokens[taken, None], layout.tokens[strides])[:, 0])


@rule("pad")
def pad(tracer: Tracer, node: Node) -> Layout | None:
    layout = tracer.layouts.get(node.source)
    if not layout:
        return None
    place = 2 * (len(tracer.shape(node.source)) - 1 - layout.axis)
    before, after = node.args["pad"][place : place + 2] or (0, 0)
    if (before or after) and (node.args["mode"] != "constant" or min(before, after) < 0):
        tracer.refuse("copies or crops channels")
        return None
    return Layout(layout.axis, np.concatenate([tracer.fresh(before), layout.tokens, tracer.fresh(after)]))


@rule("pixel_shuffle")
def pixel_shuffle(tracer: Tracer, node: Node) -> Layout | None:
    table = tracer.along(node.source, -3).reshape(-1, node.args["upscale_factor"] ** 2)
    return Layout(len(tracer.shape(node.name)) - 3, tracer.tie(table[:, :1], table)[:, 0])


@rule("pixel_unshuffle")
def pixel_unshuffle(tracer: Tracer, node: Node) -> Layout | None:
    tokens = tracer.along(node.source, -3).repeat(node.args["downscale_factor"] ** 2)
    return Layout(len(tracer.shape(node.name)) - 3, tokens)
