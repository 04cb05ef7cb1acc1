"""PyTorch for each ONNX operator that can be trained through. They work at any batch size and image size."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Call:
    """One node. Its constant operands are arrays too, and its shapes are those at the file's own size."""

    kind: str
    settings: dict[str, Any]
    constants: list[np.ndarray | None]
    before: tuple[int, ...]  # of its first operand
    after: list[tuple[int, ...]]

    def value(self, name: str, position: int, default: Any = None) -> Any:
        """Newer opsets turned many attributes into operands."""
        operand = self.constants[position] if position < len(self.constants) else None
        return self.settings.get(name, default) if operand is None else operand.tolist()


@dataclass(frozen=True)
class Images:
    count: int
    scale: tuple[float, float]  # their height and width over the file's own


Operator = Callable[..., Any]  # of a Call, the Images, and the operands
OPERATORS: dict[str, Operator] = {}
PLAIN: dict[str, Callable[..., Tensor]] = {
    kind: getattr(torch, kind.lower())
    for kind in [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Sqrt",
        "Erf",
        "Exp",
        "Log",
        "Neg",
        "Abs",
        "Reciprocal",
        "Tanh",
        "Sigmoid",
        "Relu",
        "Selu",
        "MatMul",
    ]
}
PLAIN |= {"HardSwish": F.hardswish, "Mish": F.mish, "Softplus": F.softplus, "Swish": F.silu}
REDUCTIONS: dict[str, Callable[..., Tensor]] = {"ReduceMean": torch.mean, "ReduceSum": torch.sum}
REDUCTIONS |= {"ReduceMax": torch.amax, "ReduceMin": torch.amin, "ReduceL2": torch.linalg.vector_norm}
REDUCTIONS |= {"GlobalAveragePool": torch.mean, "GlobalMaxPool": torch.amax}


def operator(*kinds: str) -> Callable[[Operator], Operator]:
    def register(function: Operator) -> Operator:
        OPERATORS.update(dict.fromkeys(kinds, function))
        return function

    return register


@operator(*PLAIN)
def plain(call: Call, images: Images, *operands: Tensor) -> Tensor:
    return PLAIN[call.kind](*operands)


OPERATORS |= {
    "Identity": lambda call, images, x: x,
    "Dropout": lambda call, images, x, *_: x,
    "Cast": lambda call, images, x: x,  # between floats; the comparison with the file shows any other
    "Pow": lambda call, images, x, power: (
        x ** (power if call.constants[1] is None else call.constants[1].item())
    ),
    "Max": lambda call, images, *operands: reduce(torch.maximum, operands),
    "Min": lambda call, images, *operands: reduce(torch.minimum, operands),
    "Sum": lambda call, images, *operands: reduce(torch.add, operands),
    "LeakyRelu": lambda call, images, x: F.leaky_relu(x, call.settings.get("alpha", 0.01)),
    "Elu": lambda call, images, x: F.elu(x, call.settings.get("alpha", 1.0)),
    "PRelu": lambda call, images, x, slope: F.prelu(x, slope.flatten()),
    "Gelu": lambda call, images, x: F.gelu(x, approximate=call.settings.get("approximate", "none")),
    "Softmax": lambda call, images, x: x.softmax(call.settings.get("axis", -1)),
    "LogSoftmax": lambda call, images, x: x.log_softmax(call.settings.get("axis", -1)),
    "Transpose": lambda call, images, x: x.permute(call.settings["perm"]),
    "DepthToSpace": lambda call, images, x: F.pixel_shuffle(x, call.settings["blocksize"]),
    "BatchNormalization": lambda call, images, x, scale, shift, mean, variance: F.batch_norm(
        x, mean, variance, scale, shift, eps=call.settings.get("epsilon", 1e-5)
    ),
    "InstanceNormalization": lambda call, images, x, scale, shift: F.instance_norm(
        x, weight=scale, bias=shift, eps=call.settings.get("epsilon", 1e-5)
    ),
    "GroupNormalization": lambda call, images, x, scale, shift: F.group_norm(
        x, call.settings["num_groups"], scale, shift, call.settings.get("epsilon", 1e-5)
    ),
    "LayerNormalization": lambda call, images, x, scale, shift=None: F.layer_norm(
        x, scale.shape, scale, shift, call.settings.get("epsilon", 1e-5)
    ),
}


@operator("Clip")
def clip(call: Call, images: Images, x: Tensor, *_: Tensor) -> Tensor:
    low, high = call.value("min", 1), call.value("max", 2)
    return x.clamp(low, high) if None in (low, high) else F.hardtanh(x, low, high)


@operator("HardSigmoid")
def hard_sigmoid(call: Call, images: Images, x: Tensor) -> Tensor:
    slope, middle = call.settings.get("alpha", 0.2), call.settings.get("beta", 0.5)
    return (
        F.hardsigmoid(x) if np.allclose((slope, middle), (1 / 6, 0.5)) else (x * slope + middle).clamp(0, 1)
    )


def _padding(call: Call, x: Tensor, kernel: list[int], fill: float = 0.0) -> tuple[Tensor, list[int]]:
    """PyTorch's layers pad both sides alike, so any difference is added first."""
    axes, mode = len(kernel), call.settings.get("auto_pad", "")
    pads = np.reshape(call.settings.get("pads", [0] * 2 * axes), (2, axes))
    if mode.startswith("SAME"):
        sides, strides = np.array(x.shape[2:]), np.array(call.settings.get("strides", 1))
        reach = (np.array(kernel) - 1) * call.settings.get("dilations", 1) + 1
        total = ((sides - 1) // strides * strides + reach - sides).clip(0)
        pads = np.array([total // 2, total - total // 2][:: 1 if mode == "SAME_UPPER" else -1])
    extra = (pads - pads.min(0)).T[::-1].ravel().tolist()
    return F.pad(x, extra, value=fill) if any(extra) else x, pads.min(0).tolist()


@operator("Conv")
def convolution(call: Call, images: Images, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    (x, pads), get = _padding(call, x, list(weight.shape[2:])), call.settings.get
    layer = getattr(F, f"conv{weight.ndim - 2}d")
    return layer(x, weight, bias, get("strides", 1), pads, get("dilations", 1), get("group", 1))


@operator("ConvTranspose")
def transposed(call: Call, images: Images, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    axes, get = weight.ndim - 2, call.settings.get
    settings = get("strides", 1), get("pads", [0] * axes)[:axes], get("output_padding", 0), get("group", 1)
    return getattr(F, f"conv_transpose{axes}d")(x, weight, bias, *settings, get("dilations", 1))


@operator("Gemm")
def gemm(call: Call, images: Images, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.linear(
        x, weight if call.settings.get("transB") else weight.T, bias if bias is None else bias.flatten()
    )


@operator("MaxPool", "AveragePool")
def pool(call: Call, images: Images, x: Tensor) -> Tensor:
    kernel, get, largest = call.settings["kernel_shape"], call.settings.get, call.kind == "MaxPool"
    if tuple(kernel) == call.before[2:] and math.prod(call.after[0][2:]) == 1:  # global, at any size
        return (torch.amax if largest else torch.mean)(x, tuple(range(2, x.ndim)), keepdim=True)
    x, pads = _padding(call, x, kernel, torch.finfo(torch.float32).min if largest else 0.0)
    own = (
        {"dilation": get("dilations", 1)}
        if largest
        else {"count_include_pad": bool(get("count_include_pad"))}
    )
    step = getattr(F, f"{'max' if largest else 'avg'}_pool{len(kernel)}d")
    return step(x, kernel, get("strides", 1), pads, ceil_mode=bool(get("ceil_mode")), **own)


@operator(*REDUCTIONS)
def reduction(call: Call, images: Images, x: Tensor, *_: Tensor) -> Tensor:
    axes = call.value("axes", 1, range(2 if call.kind.startswith("Global") else 1, x.ndim))
    return REDUCTIONS[call.kind](x, dim=tuple(axes), keepdim=bool(call.settings.get("keepdims", 1)))


@operator("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def reshape(call: Call, images: Images, x: Tensor, *_: Tensor) -> Tensor:
    """On another image size, the last axes are taken for positions."""
    was, now, (first, *shape) = call.before, tuple(x.shape), call.after[0]
    if was[1:] != now[1:] and shape:
        if tuple(shape[-2:]) == was[-2:]:
            shape[-2:] = now[-2:]
        elif shape[-1] in (was[-1], math.prod(was[-2:])):
            shape[-1] = now[-1] if shape[-1] == was[-1] else math.prod(now[-2:])
        elif math.prod(shape[-2:]) == was[-1]:
            shape[-2:] = (round(side * scale) for side, scale in zip(shape[-2:], images.scale, strict=True))
    return x.reshape(images.count * first, *shape)


@operator("Expand")
def expand(call: Call, images: Images, x: Tensor, *_: Tensor) -> Tensor:
    sides = zip(call.after[0][::-1], call.before[::-1], strict=False)
    return x.expand([-1 if new == old else new for new, old in sides][::-1])


@operator("Concat")
def concatenate(call: Call, images: Images, *parts: Tensor) -> Tensor:
    rows = images.count * call.after[0][0]  # a constant, such as a class token, is for one image
    spread = [
        x if own is None else x.expand(rows, *x.shape[1:])
        for x, own in zip(parts, call.constants, strict=True)
    ]
    return torch.cat(spread, call.settings["axis"])


@operator("Split")
def split(call: Call, images: Images, x: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
    axis = call.settings.get("axis", 0)
    if axis % x.ndim == 0:  # a first axis that is divided is not the batch, which follows it
        return x.chunk(len(call.after))
    return x.split([shape[axis] for shape in call.after], axis)


@operator("Slice")
def cut(call: Call, images: Images, x: Tensor, *_: Tensor) -> Tensor:
    starts, ends = call.value("starts", 1), call.value("ends", 2)
    axes, steps = call.value("axes", 3, range(len(starts))), call.value("steps", 4, [1] * len(starts))
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        span = slice(start, None if end >= call.before[axis] else end, step)
        x = x[(slice(None),) * (axis % x.ndim) + (span,)]
    return x


@operator("Gather")
def gather(call: Call, images: Images, x: Tensor, places: Tensor) -> Tensor:
    axis, chosen = call.settings.get("axis", 0), call.value("", 1)
    return x.select(axis, chosen) if isinstance(chosen, int) else x.index_select(axis, places)


@operator("Pad")
def pad(call: Call, images: Images, x: Tensor, *_: Tensor) -> Tensor:
    pairs, mode = np.zeros((x.ndim, 2), int), call.settings.get("mode", "constant")
    pairs[call.value("axes", 3, slice(None))] = np.reshape(call.value("pads", 1), (2, -1)).T
    if mode == "constant":
        return F.pad(x, pairs[:0:-1].ravel().tolist(), value=call.value("value", 2, 0.0))
    return F.pad(x, pairs[:1:-1].ravel().tolist(), {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


@operator("Resize", "Upsample")
def resize(call: Call, images: Images, x: Tensor, *_: Tensor) -> Tensor:
    sides = list(zip(x.shape[2:], call.before[2:], call.after[0][2:], images.scale, strict=True))
    whole = all(new % old == 0 and old > 1 for _, old, new, _ in sides)
    size = [now * new // old if whole else round(new * scale) for now, old, new, scale in sides]
    if (mode := call.settings.get("mode", "nearest")) == "nearest":
        return F.interpolate(x, size)
    corners = call.settings.get("coordinate_transformation_mode") == "align_corners"
    return F.interpolate(x, size, mode=f"bi{mode}", align_corners=corners)
