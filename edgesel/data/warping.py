"""Images at other scales and places, for training a detector. Each pixel is resampled once."""

import numpy as np
from PIL import Image

from edgesel.core.preprocessing import Preprocessing
from edgesel.data import pixels
from edgesel.data.images import ImageSplit


def frames_of(sizes: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """(N, 4): where images of these widths and heights lie in the input."""
    return np.array(
        [pixels.placement(width, height, preprocessing) for width, height in sizes.tolist()]
    ).astype(np.float32)


def warped(
    split: ImageSplit,
    indices: np.ndarray,
    preprocessing: Preprocessing,
    zooms: np.ndarray,
    shifts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs and their frames. Zooms and shifts go across, then down; a negative zoom flips."""
    size, fill = np.array(preprocessing.size[::-1]), pixels.padding(preprocessing)
    images, frames = [], []
    for index, zoom, shift in zip(indices.tolist(), zooms, shifts, strict=True):
        image = Image.fromarray(
            split.source(index, preprocessing.model_copy(update={"interpolation": "bilinear"}))
        )
        frame = (frames_of(np.array([image.size]), preprocessing).reshape(2, 2) - size / 2) * zoom + size * (
            0.5 + shift
        )
        (across, down), (left, top) = image.size / (frame[1] - frame[0]), frame[0]
        image = image.convert("L" if preprocessing.channels == 1 else "RGB").transform(
            tuple(size.tolist()),
            Image.Transform.AFFINE,
            (across, 0, -left * across, 0, down, -top * down),
            Image.Resampling.BILINEAR,
            fillcolor=fill,
        )
        images.append(np.asarray(image))
        frames.append(frame.ravel())
    return pixels.normalise(np.stack(images), preprocessing), np.array(frames, np.float32)
