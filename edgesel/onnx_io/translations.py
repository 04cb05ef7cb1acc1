"""ONNX for the operators that CNNs are made of. Writing them directly takes milliseconds, not seconds.

A translation returns its result's name, or None to leave the node to PyTorch's exporter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from onnx.helper import np_dtype_to_tensor_dtype

from edgesel.graph.canonical import per_axis
from edgesel.graph.nodes import CONVOLUTIONS, DROPOUTS, TRANSPOSED, Batch
from edgesel.onnx_io.draft import Draft


@dataclass(frozen=True)
class Step:
    """A node whose tensor arguments have become ONNX names."""

    kind: str
    args: dict[str, Any]
    x: str  # its first tensor
    before: tuple[int, ...]  # that tensor's shape
    after: tuple[int, ...]
    batch: Callable[[], str]  # the batch size, as a tensor of one integer


Translation = Callable[[Draft, Step], str | None]
TRANSLATIONS: dict[str, Translation] = {}
FOR_ANY_TYPE = {"reshape", "permute", "slice", "select", "expand", "_to_copy", "embedding"}  # others: fp32
UNARY = {kind: kind.title() for kind in ("relu", "selu", "sigmoid", "tanh", "exp", "log", "sqrt", "abs")}
UNARY |= {kind: kind.title() for kind in ("neg", "erf", "reciprocal")} | {"hardswish": "HardSwish"}
BINARY = {kind: kind.title() for kind in ("add", "sub", "mul", "div", "pow")}
BINARY |= {"rsub": "Sub", "matmul": "MatMul", "maximum": "Max", "minimum": "Min"}
REDUCTIONS = {"mean": "ReduceMean", "sum": "ReduceSum", "amax": "ReduceMax", "amin": "ReduceMin"}
REDUCTIONS |= {"linalg_vector_norm": "ReduceL2"}
RESIZES = {"nearest1d": "nearest", "nearest2d": "nearest", "nearest3d": "nearest", "linear1d": "linear"}
RESIZES |= {"bilinear2d": "linear", "trilinear3d": "linear", "bicubic2d": "cubic"}


def translates(*kinds: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(kinds, translation))
        return translation

    return register


def onnx_type(dtype: torch.dtype) -> int:
    return np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


def real(onnx: Draft, value: Any) -> str:
    return value if isinstance(value, str) else onnx.constant(value, np.float32)


def reduce(onnx: Draft, op: str, x: str, axes: list[int], keep: bool = True) -> str:
    if onnx.opset >= 18 or op == "ReduceSum":
        return onnx.add(op, x, onnx.ints(axes), keepdims=int(keep))
    return onnx.add(op, x, axes=axes, keepdims=int(keep))


def affine(onnx: Draft, x: str, weight: str | None, bias: str | None) -> str:
    x = onnx.add("Mul", x, weight) if weight else x
    return onnx.add("Add", x, bias) if bias else x


def on_channels(onnx: Draft, name: str, rank: int) -> str:
    return onnx.add("Reshape", name, onnx.ints([-1] + [1] * (rank - 2)))


TRANSLATIONS |= dict.fromkeys(DROPOUTS, lambda onnx, step: step.x)
TRANSLATIONS |= dict.fromkeys(UNARY, lambda onnx, step: onnx.add(UNARY[step.kind], step.x))
TRANSLATIONS |= {
    "silu": lambda onnx, step: onnx.add("Mul", step.x, onnx.add("Sigmoid", step.x)),
    "mish": lambda onnx, step: onnx.add("Mul", step.x, onnx.add("Tanh", onnx.add("Softplus", step.x))),
    "square": lambda onnx, step: onnx.add("Mul", step.x, step.x),
    "rsqrt": lambda onnx, step: onnx.add("Reciprocal", onnx.add("Sqrt", step.x)),
    "hardsigmoid": lambda onnx, step: onnx.add("HardSigmoid", step.x, alpha=1 / 6, beta=0.5),
    "leaky_relu": lambda onnx, step: onnx.add("LeakyRelu", step.x, alpha=float(step.args["negative_slope"])),
    "prelu": lambda onnx, step: onnx.add(
        "PRelu", step.x, on_channels(onnx, step.args["weight"], len(step.after))
    ),
    "softmax": lambda onnx, step: onnx.add("Softmax", step.x, axis=step.args["dim"]),
    "log_softmax": lambda onnx, step: onnx.add("LogSoftmax", step.x, axis=step.args["dim"]),
    "reshape": lambda onnx, step: onnx.add("Reshape", step.x, onnx.ints(step.args["shape"])),
    "_to_copy": lambda onnx, step: onnx.add("Cast", step.x, to=onnx_type(step.args["dtype"])),
    "embedding": lambda onnx, step: onnx.add("Gather", step.x, step.args["indices"]),
    "permute": lambda onnx, step: onnx.add("Transpose", step.x, perm=step.args["dims"]),
    "cat": lambda onnx, step: onnx.add("Concat", *step.args["tensors"], axis=step.args["dim"]),
    "select": lambda onnx, step: onnx.add(
        "Gather", step.x, onnx.ints(step.args["index"]), axis=step.args["dim"]
    ),
}


@translates(*BINARY)
def binary(onnx: Draft, step: Step) -> str | None:
    operands = [step.args["self"], step.args.get("other", step.args.get("exponent"))]
    if (
        step.args.get("alpha", 1) != 1
        or step.args.get("rounding_mode")
        or any(isinstance(x, Batch) for x in operands)
    ):
        return None
    return onnx.add(
        BINARY[step.kind], *(real(onnx, x) for x in operands[:: -1 if step.kind == "rsub" else 1])
    )


@translates("hardtanh", "clamp", "clip", "clamp_min", "clamp_max")
def clip(onnx: Draft, step: Step) -> str | None:
    limits = [step.args.get(key, step.args.get(f"{key}_val")) for key in ("min", "max")]
    if any(isinstance(limit, str) for limit in limits):
        return None
    return onnx.add("Clip", step.x, *("" if limit is None else real(onnx, limit) for limit in limits))


@translates("elu")
def elu(onnx: Draft, step: Step) -> str | None:
    plain = step.args["scale"] == step.args["input_scale"] == 1
    return onnx.add("Elu", step.x, alpha=float(step.args["alpha"])) if plain else None


@translates("softplus")
def softplus(onnx: Draft, step: Step) -> str | None:
    return onnx.add("Softplus", step.x) if step.args["beta"] == 1 and step.args["threshold"] >= 20 else None


@translates("gelu")
def gelu(onnx: Draft, step: Step) -> str | None:
    """In the order that onnxruntime fuses back into one kernel. A last Mul would go into the next layer."""
    x = step.x
    if step.args["approximate"] == "tanh":
        cubic = onnx.add("Add", x, onnx.add("Mul", onnx.add("Pow", x, real(onnx, 3)), real(onnx, 0.044715)))
        gate = onnx.add("Tanh", onnx.add("Mul", cubic, real(onnx, math.sqrt(2 / math.pi))))
    else:
        gate = onnx.add("Erf", onnx.add("Div", x, real(onnx, math.sqrt(2))))
    return onnx.add("Mul", onnx.add("Mul", x, real(onnx, 0.5)), onnx.add("Add", gate, real(onnx, 1)))


@translates(*CONVOLUTIONS, *TRANSPOSED)
def convolution(onnx: Draft, step: Step) -> str | None:
    args = step.args
    if args["weight"] not in onnx.constants:
        return None
    settings = {"strides": args["stride"], "pads": args["padding"] * 2, "dilations": args["dilation"]}
    settings |= {"group": args["groups"], "kernel_shape": onnx.constants[args["weight"]].shape[2:]}
    if step.kind in TRANSPOSED:
        settings["output_padding"] = args["output_padding"]
    return onnx.add(
        "ConvTranspose" if step.kind in TRANSPOSED else "Conv",
        step.x,
        args["weight"],
        args["bias"],
        **settings,
    )


@translates("linear")
def linear(onnx: Draft, step: Step) -> str | None:
    weight, bias = step.args["weight"], step.args["bias"]
    if weight not in onnx.constants:
        return None
    if len(step.before) == 2:
        return onnx.add("Gemm", step.x, weight, bias, transB=1)
    return onnx.add("Add", onnx.add("MatMul", step.x, onnx.constant(onnx.constants[weight].T)), bias)


@translates("batch_norm", "instance_norm")
def channel_norm(onnx: Draft, step: Step) -> str | None:
    args, channels = step.args, step.before[1]
    scale, shift = (
        args["weight"] or real(onnx, np.ones(channels)),
        args["bias"] or real(onnx, np.zeros(channels)),
    )
    if step.kind == "instance_norm" and args["use_input_stats"]:
        return onnx.add("InstanceNormalization", step.x, scale, shift, epsilon=args["eps"])
    if not args["running_mean"]:
        return None
    return onnx.add(
        "BatchNormalization",
        step.x,
        scale,
        shift,
        args["running_mean"],
        args["running_var"],
        epsilon=args["eps"],
    )


@translates("group_norm")
def group_norm(onnx: Draft, step: Step) -> str | None:
    groups, rank = step.args["num_groups"], len(step.before)
    rows = onnx.add("Reshape", step.x, onnx.ints([0, groups, -1]))
    unit = real(onnx, np.ones(groups)), real(onnx, np.zeros(groups))
    rows = onnx.add("InstanceNormalization", rows, *unit, epsilon=step.args["eps"])
    weight, bias = (step.args[key] and on_channels(onnx, step.args[key], rank) for key in ("weight", "bias"))
    return affine(onnx, onnx.add("Reshape", rows, onnx.ints([0, *step.after[1:]])), weight, bias)


@translates("layer_norm")
def layer_norm(onnx: Draft, step: Step) -> str | None:
    """In the form that onnxruntime fuses back into one kernel."""
    axes = list(range(-len(step.args["normalized_shape"]), 0))
    centred = onnx.add("Sub", step.x, reduce(onnx, "ReduceMean", step.x, axes))
    variance = reduce(onnx, "ReduceMean", onnx.add("Pow", centred, real(onnx, 2)), axes)
    deviation = onnx.add("Sqrt", onnx.add("Add", variance, real(onnx, step.args["eps"])))
    return affine(onnx, onnx.add("Div", centred, deviation), step.args["weight"], step.args["bias"])


@translates(*(f"{kind}_pool{axes}d" for kind in ("avg", "max") for axes in (1, 2, 3)))
def pool(onnx: Draft, step: Step) -> str | None:
    args, axes = step.args, int(step.kind[-2])
    window, pads = per_axis(args["kernel_size"], axes), per_axis(args["padding"], axes)
    strides, dilations = per_axis(args["stride"] or window, axes), per_axis(args.get("dilation", 1), axes)
    if len(step.before) != axes + 2 or args.get("divisor_override"):
        return None
    # Runtimes disagree about ceil_mode, so the overhang is written as padding.
    reach = (np.array(step.after[2:]) - 1) * strides + (np.array(window) - 1) * dilations + 1
    ends = np.maximum(pads, reach - step.before[2:] - pads).tolist()
    settings = {"kernel_shape": window, "strides": strides, "pads": pads + ends}
    if step.kind.startswith("max"):
        x = step.x
        if np.greater_equal(ends, window).any():  # only with dilation; onnxruntime refuses so much padding
            lowest = real(onnx, np.finfo(np.float32).min)  # onnxsim would put -inf back into the pool
            x = onnx.add("Pad", x, onnx.ints([0, 0, *pads, 0, 0, *ends]), lowest)
            del settings["pads"]
        return onnx.add("MaxPool", x, dilations=dilations, **settings)
    counts_padding = args["count_include_pad"] and any(pads)
    if counts_padding and ends != pads:
        return None
    return onnx.add("AveragePool", step.x, count_include_pad=int(counts_padding), **settings)


@translates(*(f"adaptive_avg_pool{axes}d" for axes in (1, 2, 3)))
def adaptive_pool(onnx: Draft, step: Step) -> str | None:
    if len(step.before) == int(step.kind[-2]) + 2 and math.prod(step.after[2:]) == 1:
        return onnx.add("GlobalAveragePool", step.x)
    if step.kind != "adaptive_avg_pool2d":
        return None
    # ONNX has no pooling with uneven windows, but it is a matrix on each side.
    rows, columns = (
        torch.adaptive_avg_pool1d(torch.eye(step.before[axis]), step.after[axis]).numpy() for axis in (-2, -1)
    )
    return onnx.add("MatMul", real(onnx, rows.T), onnx.add("MatMul", step.x, real(onnx, columns)))


@translates(*REDUCTIONS)
def reduction(onnx: Draft, step: Step) -> str | None:
    rank, keep = len(step.before), step.args.get("keepdim", False)
    axes = sorted(axis % rank for axis in step.args.get("dim") or range(rank))
    if step.args.get("ord", 2) != 2:
        return None
    if step.kind == "mean" and rank > 3 and axes == list(range(2, rank)):
        pooled = onnx.add("GlobalAveragePool", step.x)  # keeps onnxruntime's fast layouts
        return pooled if keep else onnx.add("Flatten", pooled)
    return reduce(onnx, REDUCTIONS[step.kind], step.x, axes, keep)


@translates("var", "std")
def spread(onnx: Draft, step: Step) -> str | None:
    axes, correction = step.args.get("dim"), step.args.get("correction", step.args.get("unbiased"))
    if not axes or 0 in np.mod(axes, len(step.before)):
        return None
    centred = onnx.add("Sub", step.x, reduce(onnx, "ReduceMean", step.x, axes))
    squares = reduce(onnx, "ReduceSumSquare", centred, axes, step.args["keepdim"])
    count = math.prod(step.before[axis] for axis in axes) - (1 if correction is None else correction)
    variance = onnx.add("Div", squares, real(onnx, count))
    return variance if step.kind == "var" else onnx.add("Sqrt", variance)


@translates(*(f"upsample_{mode}" for mode in RESIZES))
def resize(onnx: Draft, step: Step) -> str | None:
    mode, factors = RESIZES[step.kind.removeprefix("upsample_")], np.divide(step.after, step.before)
    if step.args.get("scale_factors") and not np.allclose(step.args["scale_factors"], factors[2:], rtol=0):
        return None
    if mode == "nearest" and (picked := _nearest_by_index(onnx, step)):
        return picked
    corners = "align_corners" if step.args.get("align_corners") else "half_pixel"
    settings = {
        "mode": mode,
        "coordinate_transformation_mode": "asymmetric" if mode == "nearest" else corners,
    }
    if (factors % 1 == 0).all():
        return onnx.add("Resize", step.x, "", real(onnx, factors), nearest_mode="floor", **settings)
    sizes = onnx.add("Concat", onnx.add("Shape", step.x, end=2), onnx.ints(step.after[2:]), axis=0)
    return onnx.add("Resize", step.x, "", "", sizes, nearest_mode="floor", **settings)


def _nearest_by_index(onnx: Draft, step: Step) -> str | None:
    """PyTorch multiplies by one ratio and onnxruntime divides by its inverse, so they can round apart."""
    picks, alike = [], True
    for old, new in zip(step.before[2:], step.after[2:], strict=True):
        places = torch.arange(old, dtype=torch.float32).view(1, 1, old)
        picks.append(torch.nn.functional.interpolate(places, new).long().flatten().numpy())
        alike &= np.array_equal(picks[-1], np.floor(np.arange(new, dtype=np.float32) / np.float32(new / old)))
    if alike:
        return None
    x = step.x
    for axis, chosen in enumerate(picks, 2):
        x = onnx.add("Gather", x, onnx.ints(chosen), axis=axis)
    return x


@translates("slice")
def cut(onnx: Draft, step: Step) -> str | None:
    bounds = [step.args[key] for key in ("start", "end", "dim", "step")]
    if not all(isinstance(bound, int) for bound in bounds):
        return None
    return onnx.add("Slice", step.x, *(onnx.ints([bound]) for bound in bounds))


@translates("pad")
def pad(onnx: Draft, step: Step) -> str | None:
    mode = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}.get(step.args["mode"])
    pairs = np.zeros((len(step.before), 2), int)
    pairs.flat[: len(step.args["pad"])] = step.args["pad"]
    if not pairs.any():
        return step.x
    if (pairs <= 0).all():  # not every runtime takes negative padding
        axes = np.flatnonzero(pairs[::-1].any(1))
        before, after = pairs[::-1][axes].T
        return onnx.add("Slice", step.x, *map(onnx.ints, (-before, np.take(step.before, axes) + after, axes)))
    return mode and onnx.add(
        "Pad", step.x, onnx.ints(pairs[::-1].T.ravel()), real(onnx, step.args["value"] or 0), mode=mode
    )


@translates("expand")
def expand(onnx: Draft, step: Step) -> str | None:
    sizes = [
        onnx.add("Mul", step.batch(), onnx.ints([size.times]))
        if isinstance(size, Batch)
        else onnx.ints([size])
        for size in step.args["size"]
    ]
    return onnx.add("Expand", step.x, onnx.add("Concat", *sizes, axis=0))


@translates("pixel_shuffle")
def pixel_shuffle(onnx: Draft, step: Step) -> str | None:
    factor = step.args["upscale_factor"]
    return onnx.add("DepthToSpace", step.x, blocksize=factor, mode="CRD") if len(step.before) == 4 else None
