"""Arrays of images and labels, in whatever layout and type they were saved."""

from dataclasses import replace

import numpy as np

from edgesel.core.errors import InputError
from edgesel.data.images import ImageSplit
from edgesel.data.stores import ArrayStore

MAX_EXPANDED_BYTES = 4_000_000_000
CHANNEL_COUNTS = (1, 3, 4)


def refuse_expansion(size: int, title: str) -> None:
    if size > MAX_EXPANDED_BYTES:
        raise InputError(
            f"{title} expands to {size / 1e9:.1f} GB, and the limit is {MAX_EXPANDED_BYTES / 1e9:g} GB. "
            "Save the images as files in class folders, which are read a batch at a time."
        )


def array_split(images: np.ndarray, targets: np.ndarray | None, title: str) -> ImageSplit:
    store = ArrayStore(_as_bytes(_channels_last(images, title), title), title)
    if targets is None:
        return ImageSplit.of(store)
    if targets.shape == (1, len(store)):  # MATLAB's row vector
        targets = targets[0]
    if targets.shape[:1] != (len(store),):
        raise InputError(
            f"{title} has {len(store):,} images, but labels of shape {targets.shape}. Give one to each."
        )
    targets = targets.squeeze(tuple(axis for axis in range(1, targets.ndim) if targets.shape[axis] == 1))
    numeric = targets.dtype.kind in "biuf"
    if numeric and targets.ndim <= 2 and targets.size:
        if targets.ndim == 1 and targets.dtype.kind != "f":
            return ImageSplit.of(store, targets.astype(np.int64))
        return replace(ImageSplit.of(store), values=targets.reshape(len(store), -1))
    if not numeric or targets.ndim != 3 or (targets % 1 != 0).any():
        return replace(ImageSplit.of(store), handed=targets)
    masks = targets if targets.dtype == np.uint8 else np.where(targets < 0, 255, targets).astype(np.uint16)
    return ImageSplit.of(store, masks=ArrayStore(masks, f"the masks of {title}"))


def _channels_last(images: np.ndarray, title: str) -> np.ndarray:
    if images.ndim == 3:
        return images
    if images.ndim == 4:
        first, last = images.shape[1] in CHANNEL_COUNTS, images.shape[3] in CHANNEL_COUNTS
        if first != last:
            images = images.transpose(0, 2, 3, 1) if first else images
            return images[..., 0] if images.shape[3] == 1 else images[..., :3]
    raise InputError(
        f"{title} has shape {images.shape}, which does not say where the pixels and channels are. "
        "Save images as (N, H, W), (N, H, W, 3) or (N, 3, H, W)."
    )


def _as_bytes(images: np.ndarray, title: str) -> np.ndarray:
    if images.dtype == np.uint8 or not images.size:
        return images.astype(np.uint8, copy=False)
    if images.dtype.kind not in "biuf":
        raise InputError(f"{title} holds {images.dtype} values. Save pixels as uint8.")
    low, high = float(images.min()), float(images.max())
    full_scale = 65535 if images.dtype == np.uint16 and high > 255 else 255 if high > 1.001 else 1
    # Fractions that reach a little above 1 are neither 0-1 nor 0-255.
    if not 0 <= low <= high <= full_scale * 1.001 or (images.dtype.kind == "f" and 1.001 < high < 16):
        raise InputError(
            f"{title} runs from {low:.3g} to {high:.3g}, so it seems to be normalised already. Save pixels "
            "as 0-255 or 0-1 and give --mean and --std, or pass a TensorDataset in Python."
        )
    converted = np.empty(images.shape, np.uint8)
    for start in range(0, len(images), 256):
        chunk = slice(start, start + 256)
        converted[chunk] = np.rint(images[chunk].astype(np.float32) * (255 / full_scale))
    return converted
