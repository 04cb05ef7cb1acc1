"""Images reduced to a few numbers that noise, re-encoding and a change of brightness hardly move."""

import numpy as np
from PIL import Image

SIDE = 12


def thumbnail(image: Image.Image | np.ndarray) -> np.ndarray:
    """A unit vector, or zeros for a blank image. An array is uint8 pixels, or one plane of float32."""
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    small = image.convert("F").resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    values = np.asarray(small).ravel()
    values = values - values.mean()
    length = float(np.sqrt(values @ values))
    return values / length if 0 < length < np.inf else np.zeros_like(values)


def spectra(thumbnails: np.ndarray) -> np.ndarray:
    """The thumbnails' Fourier amplitudes, which stay the same when the picture shifts."""
    amplitudes = np.abs(np.fft.rfft2(thumbnails.reshape(-1, SIDE, SIDE), norm="ortho"))
    return amplitudes.reshape(len(thumbnails), -1)
