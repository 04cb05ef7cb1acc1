"""Rewrites that leave one spelling for each idea, so that rules and translations stay few."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from edgesel.core.errors import InputError
from edgesel.graph.builder import Builder, Shape
from edgesel.graph.nodes import CONVOLUTIONS, TRANSPOSED, Batch, Ref


@dataclass(frozen=True)
class Captured:
    """One call as torch.export recorded it."""

    op: str
    args: dict[str, Any]
    source: Any  # its first tensor
    before: Any  # that tensor's shape
    after: Any  # the result's shape, or a list of shapes
    dtypes: tuple[torch.dtype | None, torch.dtype | None]  # before and after
    alike: bool  # whether all its tensors have the result's shape and type


# A rewrite returns what stands for the call's result, or None to keep the call as it is.
Rewrite = Callable[[Builder, Captured], Any]
REWRITES: dict[str, Rewrite] = {}


def rewrites(*kinds: str) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        REWRITES.update(dict.fromkeys(kinds, rewrite))
        return rewrite

    return register


def reshaped(graph: Builder, source: Ref, shape: Shape) -> Ref:
    return graph.emit(
        "reshape.default", self=source, shape=[-1 if isinstance(n, Batch) else n for n in shape]
    )


def swapped(graph: Builder, source: Ref, rank: int, first: int, second: int) -> Ref:
    order = list(range(rank))
    order[first], order[second] = order[second], order[first]
    return graph.emit("permute.default", self=source, dims=order)


def per_axis(values: Any, axes: int) -> list[int]:
    values = [values] if isinstance(values, int) else list(values)
    return values * axes if len(values) == 1 else values


@rewrites("contiguous", "clone", "alias", "detach", "lift_fresh_copy", "to", "_to_copy", "type_as")
def copy(graph: Builder, call: Captured) -> Any:
    before, after = call.dtypes
    return call.source if before == after else graph.emit("_to_copy.default", self=call.source, dtype=after)


@rewrites(
    "view", "_unsafe_view", "reshape", "view_as", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"
)
def reshape(graph: Builder, call: Captured) -> Any:
    if call.op == "view.dtype":
        return None
    return call.source if call.before == call.after else reshaped(graph, call.source, call.after)


@rewrites("expand", "expand_as", "broadcast_to")
def expand(graph: Builder, call: Captured) -> Any:
    return (
        call.source
        if call.before == call.after
        else graph.emit("expand.default", self=call.source, size=call.after)
    )


@rewrites("transpose", "t", "mT")
def transpose(graph: Builder, call: Captured) -> Any:
    return swapped(graph, call.source, len(call.after), call.args.get("dim0", -2), call.args.get("dim1", -1))


@rewrites("movedim", "moveaxis", "permute")
def permute(graph: Builder, call: Captured) -> Any:
    marks = torch.empty([axis + 1 for axis in range(len(call.after))], device="meta")
    args = call.args
    moved = (
        marks.permute(args["dims"]) if "dims" in args else marks.movedim(args["source"], args["destination"])
    )
    return graph.emit("permute.default", self=call.source, dims=[size - 1 for size in moved.shape])


@rewrites("slice", "narrow")
def cut(graph: Builder, call: Captured) -> Any:
    if call.before == call.after:
        return call.source
    axis, step = call.args["dim"] % len(call.before), call.args.get("step", 1)
    if isinstance(call.before[axis], Batch):
        return None
    start = slice(call.args["start"], None).indices(call.before[axis])[0]
    end = start + (call.after[axis] - 1) * step + 1
    return graph.emit("slice.Tensor", self=call.source, dim=axis, start=start, end=end, step=step)


@rewrites("split", "split_with_sizes", "chunk", "tensor_split", "unsafe_chunk", "unsafe_split")
def split(graph: Builder, call: Captured) -> Any:
    axis, start, parts = call.args["dim"] % len(call.before), 0, []
    if isinstance(call.before[axis], Batch):  # as when two images share one pass through a backbone
        if axis or any(shape != call.after[0] for shape in call.after):
            return None
        stacked = reshaped(graph, call.source, [len(call.after), *call.after[0]])
        return [graph.emit("select.int", self=stacked, dim=0, index=i) for i in range(len(call.after))]
    for shape in call.after:
        parts.append(
            graph.emit("slice.Tensor", self=call.source, dim=axis, start=start, end=start + shape[axis])
        )
        start += shape[axis]
    return parts


@rewrites("slice_scatter")
def write_into_slice(graph: Builder, call: Captured) -> Any:
    """What `y[:, :4] += z` becomes."""
    axis = call.args["dim"] % len(call.before)
    if call.alike:
        return call.args["src"]
    if call.args["step"] != 1 or isinstance(size := call.before[axis], Batch):
        return None
    start, end, _ = slice(call.args["start"], call.args["end"]).indices(size)
    head, tail = (
        [graph.emit("slice.Tensor", self=call.source, dim=axis, start=first, end=last)]
        if first < last
        else []
        for first, last in ((0, start), (end, size))
    )
    return graph.emit("cat.default", tensors=[*head, call.args["src"], *tail], dim=axis)


@rewrites("glu")
def gated_halves(graph: Builder, call: Captured) -> Any:
    value, gate = split(graph, replace(call, after=[call.after] * 2))
    return graph.emit("mul.Tensor", self=value, other=graph.emit("sigmoid.default", self=gate))


@rewrites("new_zeros", "new_ones", "new_full", "new_empty")
def filled(graph: Builder, call: Captured) -> Any:
    """These take only a type from their tensor, so they need not hold its channels."""
    value = call.args.get("fill_value", int(call.op.startswith("new_ones")))
    args = {"size": call.after, "fill_value": value, "dtype": call.dtypes[1]}
    return graph.precompute("full.default", args, call.after)


@rewrites("copy")
def assign(graph: Builder, call: Captured) -> Any:
    return call.args["src"] if call.alike else None


@rewrites("unbind")
def unbind(graph: Builder, call: Captured) -> Any:
    return [
        graph.emit("select.int", self=call.source, dim=call.args["dim"], index=i)
        for i in range(len(call.after))
    ]


@rewrites("cat", "concat", "concatenate", "stack")
def join(graph: Builder, call: Captured) -> Any:
    axis, parts = call.args["dim"] % len(call.after), call.args["tensors"]
    if call.op.startswith("stack"):
        parts = [reshaped(graph, part, [*call.after[:axis], 1, *call.after[axis + 1 :]]) for part in parts]
    return parts[0] if len(parts) == 1 else graph.emit("cat.default", tensors=parts, dim=axis)


@rewrites("channel_shuffle")
def shuffle(graph: Builder, call: Captured) -> Any:
    (batch, channels, *rest), groups = call.before, call.args["groups"]
    grouped = reshaped(graph, call.source, [batch, groups, channels // groups, *rest])
    return reshaped(graph, swapped(graph, grouped, len(call.before) + 1, 1, 2), call.after)


@rewrites("constant_pad_nd", "pad")
def pad(graph: Builder, call: Captured) -> Any:
    return graph.emit("pad.default", **call.args) if any(call.args["pad"]) else call.source


@rewrites(*CONVOLUTIONS, *TRANSPOSED, "convolution", "linear")
def layer(graph: Builder, call: Captured) -> Any:
    """Every layer gets a bias, for folding and repair to write to, and one setting per axis."""
    args, op, axes = dict(call.args), call.op, len(call.after) - 2
    if isinstance(args.get("groups"), Batch):
        raise InputError(
            "The model gives each image its own kernels, with the batch size as a convolution's `groups`, "
            "which ONNX cannot express. Use ordinary convolutions, and mix their results."
        )
    if not graph.is_constant(args["weight"]):
        return None
    weight = graph.weights[args["weight"].name]
    if args["bias"] is None:
        args["bias"] = graph.zero_bias(args["weight"], call.after[-1 if op == "linear.default" else 1])
    if op == "linear.default":
        return graph.emit(op, **args)
    if args.get("transposed") or op.startswith("conv_transpose"):
        op = f"conv_transpose{axes}d.{'default' if axes == 1 else 'input'}"
    else:
        op = f"conv{axes}d.default"
    if isinstance(args["padding"], str):
        reach = zip(per_axis(args["dilation"], axes), weight.shape[2:], strict=True)
        totals = [dilation * (size - 1) * (args["padding"] == "same") for dilation, size in reach]
        args["padding"] = [total // 2 for total in totals]
        if any(total % 2 for total in totals):
            extra = [side for total in reversed(totals) for side in (0, total % 2)]
            args["input"] = graph.emit("pad.default", self=call.source, pad=extra)
    settings = {"stride", "padding", "dilation", "output_padding"} & args.keys()
    return graph.emit(op, **args | {key: per_axis(args[key], axes) for key in settings})


@rewrites("matmul", "mm", "bmm")
def matmul(graph: Builder, call: Captured) -> Any:
    other = call.args.get("other") or call.args["mat2"]
    if graph.is_constant(other) and (matrix := graph.weights[other.name]).ndim == 2:
        weight = graph.constant(matrix.T, isinstance(matrix, torch.nn.Parameter))
        bias = graph.zero_bias(weight, matrix.shape[1])
        return graph.emit("linear.default", input=call.source, weight=weight, bias=bias)
    return graph.emit("matmul.default", self=call.source, other=other)


@rewrites("scaled_dot_product_attention")
def attention(graph: Builder, call: Captured) -> Any:
    """Spelled out, which also pins the scale to the width that the model was trained with."""
    args, mask = call.args, call.args["attn_mask"]
    additive = mask is None or (mask.name in graph.weights and graph.weights[mask.name].is_floating_point())
    if args["is_causal"] or args["enable_gqa"] or not additive:
        return None
    query = graph.emit("mul.Tensor", self=call.source, other=args["scale"] or 1 / math.sqrt(call.before[-1]))
    scores = graph.emit(
        "matmul.default", self=query, other=swapped(graph, args["key"], len(call.before), -2, -1)
    )
    if mask is not None:
        scores = graph.emit("add.Tensor", self=scores, other=mask)
    return graph.emit(
        "matmul.default", self=graph.emit("softmax.int", self=scores, dim=-1), other=args["value"]
    )


@rewrites("_native_batch_norm_legit_no_training")
def batch_norm(graph: Builder, call: Captured) -> Any:
    return [graph.emit("batch_norm.default", **call.args, training=False, cudnn_enabled=True)]


@rewrites("_softmax")
def softmax(graph: Builder, call: Captured) -> Any:
    return graph.emit("softmax.int", self=call.source, dim=call.args["dim"])


@rewrites("relu6")
def relu6(graph: Builder, call: Captured) -> Any:
    return graph.emit("hardtanh.default", self=call.source, min_val=0.0, max_val=6.0)


@rewrites("max", "min")
def extreme(graph: Builder, call: Captured) -> Any:
    if not call.op.endswith(".dim"):
        return None
    values = graph.emit(f"a{call.op[:3]}.default", **call.args | {"dim": [call.args["dim"]]})
    return [values, graph.emit(f"arg{call.op[:3]}.default", **call.args)]


@rewrites("avg_pool2d")
def whole_map_average(graph: Builder, call: Captured) -> Any:
    whole = per_axis(call.args["kernel_size"], 2) == call.before[-2:] and not any(
        per_axis(call.args["padding"], 2)
    )
    if whole and call.args["divisor_override"] is None:
        return graph.emit("adaptive_avg_pool2d.default", self=call.source, output_size=[1, 1])
    return None


@rewrites(*(f"adaptive_{kind}_pool{axes}d" for kind in ("avg", "max") for axes in (1, 2, 3)))
def adaptive_pool(graph: Builder, call: Captured) -> Any:
    _, kind, pool = call.op.removesuffix(".default").split("_")
    axes, after = int(pool[-2]), call.after if kind == "avg" else call.after[0]
    sizes = list(zip(call.before[-axes:], after[-axes:], strict=True))
    uneven = any(old % new for old, new in sizes)
    if kind == "avg" and (uneven or all(new == 1 for _, new in sizes)):
        return None
    window = [old // new for old, new in sizes]
    if kind == "avg":
        return (
            call.source
            if call.before == after
            else graph.emit(f"avg_{pool}.default", self=call.source, kernel_size=window)
        )
    values = (
        call.source if uneven else graph.emit(f"max_{pool}.default", self=call.source, kernel_size=window)
    )
    for axis, (old, new) in enumerate(
        sizes if uneven else [], len(after) - axes
    ):  # ONNX has no uneven windows
        spans = (
            graph.emit(
                "slice.Tensor", self=values, dim=axis, start=at * old // new, end=-(-(at + 1) * old // new)
            )
            for at in range(new)
        )
        peaks = [graph.emit("amax.default", self=span, dim=[axis], keepdim=True) for span in spans]
        values = graph.emit("cat.default", tensors=peaks, dim=axis)
    return [values, graph.emit("getitem", self=graph.emit(call.op, **call.args), index=1)]
