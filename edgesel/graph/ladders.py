"""The input sizes that a search may try, largest first."""

import math

import numpy as np

from edgesel.graph.network import Network

SMALLEST_SHARE, SMALLEST_SIDE = 1 / 7, 8
MOST_RUNGS = 16
UNSHRUNK = 95  # percent of images that a rectangle holds at the scale of its long side


def plain_ladder(size: tuple[int, int]) -> list[tuple[int, int]]:
    side = short = min(size)
    sides = []
    while short > max(SMALLEST_SIDE, side * SMALLEST_SHARE):
        step = 2 ** max(1, min((side // 16).bit_length() - 1, (short - 1).bit_length() - 4))
        sides.append(short := (short - 1) // step * step)
    return [(2 * round(size[0] * short / side / 2), 2 * round(size[1] * short / side / 2)) for short in sides]


def dense_ladder(network: Network, image_sizes: np.ndarray | None = None) -> list[tuple[int, int]]:
    """In whole cells of the coarsest map, or maps would not line up when they are joined.

    Given the widths and heights of images that it pads, the sizes leave out the padding that they all have.
    """
    own = np.array(network.graph.inputs[0].shape[1:])
    maps = [network.examples[layer.name].shape[2:] for layer in network.graph.layers]
    ratios = [
        own // shape
        for shape in maps
        if len(shape) == 2 and len({*(own / shape)}) == 1 and not (own % shape).any() and min(shape) > 1
    ]
    stride = max([2, *(int(ratio[0]) for ratio in ratios if math.log2(ratio[0] or 1).is_integer())])
    filled = own.astype(float)
    if image_sizes is not None:
        shapes = image_sizes[:, ::-1]
        filled = np.percentile(shapes * (own / shapes).min(1, keepdims=True), UNSHRUNK, 0)
    step = stride * math.ceil(filled.max() / stride / MOST_RUNGS)
    longest = range(math.ceil(filled.max() / step) * step, int(filled.max() * SMALLEST_SHARE), -step)
    sizes = [
        np.minimum(np.ceil(filled * side / filled.max() / stride - 1e-6) * stride, own) for side in longest
    ]
    found = [(int(height), int(width)) for height, width in sizes if min(height, width) > stride]
    return [size for size in dict.fromkeys(found) if math.prod(size) < own.prod()]
