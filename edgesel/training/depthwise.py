"""A faster backward pass for depthwise convolutions on a CPU.

oneDNN falls back to a reference kernel, 20 to 50 times slower, for the input gradient of many strided
depthwise layers. That gradient is itself a convolution, which the fast forward kernel can compute.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode


class Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        result = F.conv2d(x, weight, bias, stride, weight.shape[-1] // 2, groups=len(weight))
        ctx.save_for_backward(x.to(result.dtype), weight.to(result.dtype))
        ctx.stride = stride
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (x, weight), stride = ctx.saved_tensors, ctx.stride
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        size, channels, spread = weight.shape[-1], len(weight), gradient
        if stride > 1:
            spread = torch.zeros_like(x)
            spread[:, :, ::stride, ::stride] = gradient
        for_input = F.conv2d(spread, weight.flip(2, 3), padding=size // 2, groups=channels)
        for_bias = gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        if not ctx.needs_input_grad[1]:
            return for_input, None, for_bias, None
        if size == 3:
            settings = [stride] * 2, [1, 1], [1, 1], False, [0, 0], channels
            for_weight = torch.ops.aten.convolution_backward(
                gradient, x, weight, None, *settings, [False, True, False]
            )[1]
        else:  # larger kernels have no fast path either
            windows = F.pad(x, [size // 2] * 4).unfold(2, size, stride).unfold(3, size, stride)
            taps = [(windows[..., i, j] * gradient).sum((0, 2, 3)) for i in range(size) for j in range(size)]
            for_weight = torch.stack(taps, 1).view(weight.shape)
        return for_input, for_weight, for_bias, None


def _suits(
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> tuple | None:
    def square(value: Any) -> Any:
        return value if isinstance(value, int | str) else value[0] if value[0] == value[-1] else None

    size = square(weight.shape[2:])
    depthwise = input.ndim == 4 and input.is_cpu and groups == len(weight) > 1 and weight.shape[1] == 1
    plain = size and size % 2 and square(padding) == size // 2 and square(dilation) == 1 and square(stride)
    return (input, weight, bias, square(stride)) if depthwise and plain and input.requires_grad else None


class FastDepthwise(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.conv2d, torch.ops.aten.conv2d.default) and (found := _suits(*args, **kwargs)):
            return Depthwise.apply(*found)
        return func(*args, **kwargs)

    def __exit__(self, *failure: Any) -> None:
        # PyTorch takes the mode off its stack during each call, and Ctrl-C can leave it off.
        if _get_current_function_mode() is self:
            super().__exit__(*failure)
