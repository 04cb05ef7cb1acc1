"""Building small networks, and the one comparison that each must pass."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from edgesel.core.preprocessing import ModelCard
from edgesel.graph.capture import capture, eager_outputs
from edgesel.graph.channels import Channels
from edgesel.graph.masking import masking, proven_channels
from edgesel.graph.network import Network, mismatch
from edgesel.graph.surgery import prune
from edgesel.onnx_io.parity import verified_onnx
from edgesel.onnx_io.running import Runtime

CLOSE = 1e-4
IMAGE = (3, 8, 8)


class Model(nn.Module):
    """`steps(model, *inputs)` over the named parts, with weights under which every channel counts."""

    def __init__(self, steps: Callable, *shapes: Sequence[int] | Tensor, **parts) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.steps = steps
        self.example_inputs = tuple(
            shape if isinstance(shape, Tensor) else torch.randn(2, *shape) for shape in shapes or [IMAGE]
        )
        for name, part in parts.items():
            setattr(self, name, part)
        for name, tensor in self.state_dict().items():
            if tensor.ndim > 1:
                tensor.normal_(0, (2 / tensor[0].numel()) ** 0.5)
            elif tensor.is_floating_point():
                tensor.uniform_(*(-0.3, 0.3) if name.endswith(("bias", "mean")) else (0.5, 1.5))
        self.eval()

    def forward(self, *inputs: Tensor):
        return self.steps(self, *inputs)


def chain(*layers: nn.Module, shape: Sequence[int] = IMAGE) -> Model:
    return Model(lambda m, x: m.layers(x), shape, layers=nn.Sequential(*layers))


def conv(inputs: int, outputs: int, kernel: int = 1, **options) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, **{"padding": kernel // 2} | options)


def between(step: Callable, width: int = 16, after: int | None = None, **parts) -> Model:
    """`step(model, y)` on the channels of one convolution, read by another."""
    ends = {"first": conv(3, width, 3), "last": conv(after or width, 5)}
    return Model(lambda m, x: m.last(step(m, m.first(x))), **ends, **parts)


def captured(model: nn.Module) -> Network:
    return capture(model, model.example_inputs, ModelCard())


def a_third_removed(channels: Channels) -> np.ndarray:
    keep, random = channels.everything(), np.random.default_rng(1)
    for group in channels.groups:
        keep[random.permutation(group.tokens)[: (len(group) + 1) // 3]] = False
    return keep


@torch.no_grad()
def assert_exports(network: Network, reference: Callable[[Sequence[Tensor]], list[Tensor]]) -> None:
    runtime = Runtime(verified_onnx(network))
    for inputs in map(network.noise, (1, 3)):
        expected = reference(inputs)
        assert mismatch(expected, network.run(inputs)) < CLOSE
        assert mismatch(expected, runtime([x.numpy() for x in inputs])) < CLOSE


@torch.no_grad()
def assert_prunes(model: nn.Module) -> Channels:
    """Captured equals eager; sliced equals masked equals ONNX; and the cut is a real one."""
    network = captured(model)
    channels, inputs = proven_channels(network), network.noise(3)
    assert not channels.distrusted, "a rule is wrong, and only the numerical proof caught it"
    keep = a_third_removed(channels)
    sliced = prune(channels, channels.plan(keep))
    assert mismatch(eager_outputs(model, inputs), network.run(inputs)) < CLOSE
    assert sliced.size < network.size
    assert mismatch(network.run(inputs), sliced.run(inputs)) > 10 * CLOSE
    assert_exports(sliced, lambda inputs: network.run(inputs, masking(channels, keep)))
    return channels


def frozen(channels: Channels) -> dict[str, str]:
    """Why each hidden group cannot shrink."""
    return {
        group.name: group.frozen
        for group in channels.all_groups
        if group.frozen and group.frozen not in ("part of the model's output", "a single channel")
    }
