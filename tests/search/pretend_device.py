"""A latency model fitted to a formula, so that tests know the right answer."""

from itertools import islice

from edgesel.latency.model import LatencyModel, Profile, Sample, step_shapes
from edgesel.latency.probes import random_shapes
from edgesel.targets.connect import open_target


def multiplications(network):
    layers, examples = network.graph.layers, network.examples
    return sum(examples[n.name][0].numel() * network.weights[n.reads[1]][0].numel() for n in layers)


def pretend_ms(space, shape, step=16):
    """A device whose time is its multiplications, with widths rounded up to `step`."""
    padded = shape.model_copy(update={"widths": tuple(-(-width // step) * step for width in shape.widths)})
    return 0.01 + multiplications(space.any_of(padded)) * 1e-7


def fitted(space, step=16):
    with open_target("cpu", 1) as target:
        latency = LatencyModel(space, Profile(model="", device=target.device))
    shapes = [
        *step_shapes(space, "fp32", None),
        *islice(random_shapes(space, space.spread_of_sizes(), "fp32", step, 0), 40),
    ]
    latency.learn([Sample(shape=shape, ms=pretend_ms(space, shape, step)) for shape in shapes])
    return latency
