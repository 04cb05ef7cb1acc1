"""Rounding weights so that their errors cancel."""

import numpy as np


def balanced(steps: np.ndarray, largest: int) -> np.ndarray:
    """Whole numbers whose sum over each kernel is also the nearest (Guo et al., 2022, SQuant).

    A kernel's taps read neighbouring pixels, which are alike, so it is their summed error that shows.
    """
    nearest = np.rint(steps)
    if steps.ndim < 3 or steps[0, 0].size == 1:
        return nearest
    errors = (nearest - steps).reshape(-1, steps[0, 0].size)
    excess = np.rint(errors.sum(1, keepdims=True))
    ranks = np.argsort(np.argsort(-np.sign(excess) * errors))  # those closest to rounding the other way first
    moves = np.sign(excess) * (ranks < np.abs(excess))
    return np.clip(nearest - moves.reshape(steps.shape), -largest, largest)


def mean_shift(errors: np.ndarray, input_means: np.ndarray) -> np.ndarray:
    """What errors in a convolution's weights add to each output channel, on average."""
    outputs, columns = errors.shape[:2]
    by_group = errors.reshape(len(input_means) // columns, -1, columns, errors[0, 0].size).sum(3)
    return (by_group @ input_means.reshape(-1, columns, 1)).reshape(outputs)
