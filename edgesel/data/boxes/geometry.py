"""From boxes in pixels to shares of their image."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from edgesel.core.boxes import CORNERS
from edgesel.core.errors import InputError


def as_shares(
    rows: Sequence[Sequence[float]], stated: Sequence[Any], size: tuple[int, int], place: str
) -> np.ndarray:
    """`stated` is the size that the labels give, if any. The image may have been resized since."""
    boxes, (width, height) = np.array(rows, np.float64).reshape(-1, 6), map(float, size)
    with suppress(TypeError, ValueError):
        if min(given := [float(side) for side in stated]) > 0:
            width, height = given
    if len(boxes) and not math.isclose(width * size[1], height * size[0], rel_tol=0.02):
        raise InputError(
            f"{place} labels an image {width:g} wide and {height:g} high, but upright it is {size[0]} and "
            f"{size[1]}. Rotate and crop the image as it was when it was labelled."
        )
    if len(boxes) and boxes[:, CORNERS].max() <= 1 < min(width, height):
        raise InputError(f"{place} has boxes within the first pixel. Give them in pixels, not as shares.")
    boxes[:, CORNERS] /= (width, height) * 2
    wrong = ~((boxes[:, 2:4] >= boxes[:, :2]) & (boxes[:, :2] <= 1) & (boxes[:, 2:4] >= 0)).all(1)
    if wrong.any():
        raise InputError(
            f"{place}, box {wrong.argmax() + 1}: it ends before it begins, or lies outside the image. "
            "Correct or remove it."
        )
    boxes[:, CORNERS] = boxes[:, CORNERS].clip(0, 1)
    return boxes.astype(np.float32)
