"""From an image file to a model's input: decode, convert, resize, normalise."""

import io

import numpy as np
from PIL import ExifTags, Image, ImageOps

from edgesel.core.errors import InputError, gist
from edgesel.core.preprocessing import Preprocessing

MAX_PIXELS = 80_000_000
LETTERBOX_GREY = 114
NO_CLASS = 2**16 - 1  # pads masks; 255 would be a class in masks of 0 and 255


def decode(
    path: str, content: bytes | None = None, *, header_only: bool = False, least_side: int = 0
) -> Image.Image:
    """The image, upright, in the mode that it was saved in. A JPEG may shrink as far as `least_side`."""
    too_large = InputError(f"{path} has more than {MAX_PIXELS // 10**6} megapixels. Shrink or tile it.")
    try:
        with Image.open(path if content is None else io.BytesIO(content)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if least_side:
                image.draft(None, (least_side, least_side))
            if header_only:
                Image.Image.getexif(image)  # it is remembered; a PNG's own method would decode the pixels
            else:
                image.load()
                ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"Cannot read the image {path} ({gist(error)}). Replace or remove it.") from error
    if image.mode == "F":
        raise InputError(f"{path} holds floats, whose range is unknown. Save it with 8 or 16 bits.")
    return image


def upright_size(path: str, content: bytes | None = None) -> tuple[int, int]:
    """Its width and height, from its header alone."""
    image = decode(path, content, header_only=True)
    turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return image.size[::-1] if turned and image.format != "TIFF" else image.size  # Pillow turns a TIFF itself


def eight_bit(image: Image.Image) -> Image.Image:
    """Grey or RGB. Grey stays grey, which takes a third of the memory and of the time to resize."""
    if image.mode.startswith("I"):  # Pillow would clip 16 bits at 255 instead of scaling them
        return Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.mode in ("L", "RGB"):
        return image
    image = image.convert("RGBA") if image.mode == "P" else image  # else transparent palettes warn
    return image.convert("L" if image.mode in ("1", "LA") else "RGB")


def fit(
    image: Image.Image,
    preprocessing: Preprocessing,
    interpolation: str,
    fill: int | tuple[int, ...] = NO_CLASS,
) -> Image.Image:
    """Resize, then pad and crop to the model's size. The default `fill` is for masks."""
    height, width = preprocessing.size
    resized = _resized(*image.size, preprocessing)
    if interpolation == "linear":
        image = Image.fromarray(_linear(np.asarray(image), resized))
    else:
        image = image.resize(resized, Image.Resampling[interpolation.upper()])
    if image.width < width or image.height < height:
        size = max(width, image.width), max(height, image.height)
        padded = Image.new("I;16" if fill == NO_CLASS else image.mode, size, fill)
        padded.paste(image, ((padded.width - image.width) // 2, (padded.height - image.height) // 2))
        image = padded
    left, top = (_margin(extra, preprocessing) for extra in (image.width - width, image.height - height))
    return image if image.size == (width, height) else image.crop((left, top, left + width, top + height))


def _margin(extra: int, preprocessing: Preprocessing) -> int:
    return extra // 2 if preprocessing.crop_rounds_down else round(extra / 2)


def _linear(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Pillow's own form of this rounds down, which moves a detector's mAP by tenths of a point."""
    for axis, (old, new) in enumerate(zip(pixels.shape, size[::-1], strict=False)):
        places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
        before, after = (pixels.take(near(places).astype(int), axis) for near in (np.floor, np.ceil))
        shares = (places % 1).astype(np.float32).reshape(-1, *[1] * (pixels.ndim - axis - 1))
        pixels = before * (1 - shares) + after * shares
    return (pixels + 0.5).astype(np.uint8)


def placement(width: int, height: int, preprocessing: Preprocessing) -> tuple[int, int, int, int]:
    """Where `fit` puts such an image: its left, top, right and bottom, in the input's pixels."""
    resized = _resized(width, height, preprocessing)
    left, top = (
        (side - own) // 2 if own < side else -_margin(own - side, preprocessing)
        for side, own in zip(preprocessing.size[::-1], resized, strict=True)
    )
    return left, top, left + resized[0], top + resized[1]


def _resized(width: int, height: int, preprocessing: Preprocessing) -> tuple[int, int]:
    """Rounded as torchvision does for a square centre crop, and as timm does for its other modes."""
    down, across = (max(1, int(side / preprocessing.crop_pct + 1e-6)) for side in preprocessing.size)
    if preprocessing.resizing == "squash":
        return across, down
    if preprocessing.resizing == "center" and (across == down or not preprocessing.crop_mode):
        return max(across, width * down // height), max(down, height * across // width)
    ratio = (max if preprocessing.pads else min)(width / across, height / down)
    return max(1, round(width / ratio)), max(1, round(height / ratio))


def padding(preprocessing: Preprocessing) -> tuple[int, ...]:
    """The colour around an image that does not fill the input, grey or RGB: the mean for a border."""
    if preprocessing.resizing == "letterbox":
        return (LETTERBOX_GREY,) * preprocessing.channels
    mean = preprocessing.mean[::-1] if preprocessing.bgr else preprocessing.mean
    return tuple(min(max(round(255 * m), 0), 255) if preprocessing.resizing == "border" else 0 for m in mean)


def shape_of(preprocessing: Preprocessing) -> tuple[int, ...]:
    """The shape of one image's pixels, once they are ready to be normalised."""
    if preprocessing.channels not in (1, 3):
        raise InputError(
            f"The model takes {preprocessing.channels} channels, but images are read as grey or RGB. "
            "In Python, pass a Dataset of ready tensors."
        )
    return preprocessing.size if preprocessing.channels == 1 else (*preprocessing.size, 3)


def prepare(source: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """uint8 pixels with the model's size and channels, grey or RGB."""
    if preprocessing.crop_pct == 1 and source.shape == shape_of(preprocessing):
        return source
    image, fill = Image.fromarray(source), padding(preprocessing)
    mode = "L" if preprocessing.channels == 1 else "RGB"
    if mode == "L" or len(set(fill)) > 1:  # otherwise grey stays grey until it is small
        image = image.convert(mode)
    image = fit(image, preprocessing, preprocessing.interpolation, fill[: len(image.getbands())])
    return np.asarray(image if image.mode == mode else image.convert(mode))


def normalise(batch: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """uint8 NHWC to float32 NCHW in the model's channel order, left channels-last in memory."""
    height, width = preprocessing.size
    mean, std = np.array(preprocessing.mean), np.array(preprocessing.std)
    # Tiled along a whole row, because numpy broadcasts slowly over a last axis of three.
    scale, shift = (np.tile(values, width).astype(np.float32) for values in (1 / (255 * std), mean / std))
    batch = batch[..., ::-1] if preprocessing.bgr else batch
    rows = batch.reshape(-1, len(scale)).astype(np.float32)
    rows *= scale
    rows -= shift
    return rows.reshape(len(batch), height, width, preprocessing.channels).transpose(0, 3, 1, 2)


def denormalise(batch: np.ndarray, preprocessing: Preprocessing, bgr: bool) -> np.ndarray:
    """Back from `normalise`, to uint8 NHWC with three channels."""
    values = (np.moveaxis(batch, 1, 3) * np.float32(preprocessing.std) + np.float32(preprocessing.mean)) * 255
    pixels = np.broadcast_to(values.round().clip(0, 255).astype(np.uint8), (*values.shape[:3], 3))
    return pixels[..., ::-1] if bgr != preprocessing.bgr else pixels


def mask_values(mask: Image.Image, name: str) -> np.ndarray:
    """The numbers that a mask stores: a palette's indices, not its colours."""
    values = np.asarray(mask)
    if values.ndim == 3:
        if values.shape[2] >= 3 and (values[..., :3] != values[..., :1]).any():
            raise InputError(
                f"The mask {name} is in colour, and nothing says which colour is which class. "
                "Save masks as grey or palette PNGs whose values are class numbers."
            )
        values = values[..., 0]
    return values.astype(np.uint8 if values.itemsize == 1 else np.uint16)
