"""Runs a file from `edgesel export` on images:  python3 infer.py model.onnx photo.jpg ...

From a program, with this file beside it:

    model = infer.Model("model.onnx")
    answer = model(frame)  # a BGR frame from OpenCV, a file's name or a Pillow image

Needs Python 3.6 or later, numpy, Pillow and onnxruntime. OpenCV, where it is installed, resizes frames
several times faster. Everything else is in the file's metadata.
"""

import functools
import json
import os
import sys
from collections import namedtuple
from typing import Any, Iterator, List, Optional, Tuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

Label = namedtuple("Label", "name id score")
Box = namedtuple("Box", "name id score left top right bottom")
# An image's own width and height, then its left, top, width and height within the model's input.
Place = namedtuple("Place", "size left top width height")
Size = Tuple[int, int]
Window = Tuple[int, int, int, int]  # left, top, right, bottom

CARD_VERSION = 1
LEAST_SIDE, LETTERBOX_GREY = 448, 114
MOST_BOXES, BLOCK = 300, 128
EXACT_PIXELS = 320 * 240  # Pillow resizes a frame this small in about a millisecond
SLOW_BLUR_PIXELS = 200_000
# The antialiased filters, and how much sharper each is than a triangle.
SHARPENING = {"bilinear": 0, "bicubic": 0.07, "lanczos": 0.1}


# From an image to the model's pixels


@functools.lru_cache()
def opencv() -> Any:
    try:
        import cv2
    except ImportError:
        return None
    return cv2


def eight_bit(image: Image.Image) -> Image.Image:
    """Grey or RGB."""
    if image.mode == "F":
        raise ValueError("The image holds floats, whose range is unknown. Save it with 8 or 16 bits.")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits at 255 instead of scaling them
        return Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    image = image.convert("RGBA") if image.mode == "P" else image  # else transparent palettes warn
    return image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")


def read(path: Any, steps: dict) -> Tuple[Image.Image, Size]:
    """The image, upright, and its full size: large photos first shrink by a whole factor."""
    least = max(LEAST_SIDE, 2 * max(steps["size"])) if steps["interpolation"] in SHARPENING else 10**8
    with Image.open(path) as file:
        short, long = sorted(file.size)
        file.draft(None, (least, least))
        image = eight_bit(ImageOps.exif_transpose(file))
    size = (long, short) if image.width >= image.height else (short, long)
    return image.reduce(max(1, min(image.size) // least)), size


def checked(frame: Any) -> np.ndarray:
    """Grey or BGR."""
    if frame is None:
        raise ValueError("The frame is None. Check that the camera or file could be read.")
    if (
        frame.dtype != np.uint8
        or not frame.size
        or frame.ndim < 2
        or frame.shape[2:] not in ((), (1,), (3,), (4,))
    ):
        raise ValueError(
            f"The frame is {frame.dtype} of shape {frame.shape}. Give uint8, as (height, width, 3) or grey."
        )
    return frame if frame.ndim == 2 else frame[..., 0] if frame.shape[2] == 1 else frame[..., :3]


def placement(width: int, height: int, steps: dict) -> Place:
    """Rounded as torchvision does for a square centre crop, and as timm does for its other modes."""
    down, across = (max(1, int(side / steps["crop_pct"] + 1e-6)) for side in steps["size"])
    mode = steps.get("crop_mode")
    if mode == "squash" or (not mode and steps["crop_pct"] >= 1):
        resized = across, down
    elif not mode or (mode == "center" and across == down):
        resized = max(across, width * down // height), max(down, height * across // width)
    else:
        ratio = (max if mode in ("border", "letterbox") else min)(width / across, height / down)
        resized = max(1, round(width / ratio)), max(1, round(height / ratio))
    whole = int if steps.get("crop_rounds_down") else round
    left, top = (
        (side - own) // 2 if own < side else -whole((own - side) / 2)
        for side, own in zip(steps["size"][::-1], resized)
    )
    return Place((width, height), left, top, *resized)


def window(place: Place, steps: dict) -> Window:
    """The part of the resized image that the model sees."""
    height, width = steps["size"]
    right, bottom = min(place.width, width - place.left), min(place.height, height - place.top)
    return max(0, -place.left), max(0, -place.top), right, bottom


def cut(pixels: np.ndarray, part: Window) -> np.ndarray:
    return pixels[part[1] : part[3], part[0] : part[2]]


def linear(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Bilinear without antialiasing, as OpenCV resizes."""
    for axis, (old, new) in enumerate(zip(pixels.shape, size[::-1])):
        places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
        before, after = (pixels.take(near(places).astype(int), axis) for near in (np.floor, np.ceil))
        shares = (places % 1).astype(np.float32).reshape(-1, *[1] * (pixels.ndim - axis - 1))
        pixels = before * (1 - shares) + after * shares
    return (pixels + 0.5).astype(np.uint8)


def resize_exactly(image: Image.Image, place: Place, steps: dict) -> np.ndarray:
    """As edgesel resized the images that it scored."""
    image, size = image.convert("L") if len(steps["mean"]) == 1 else image, (place.width, place.height)
    if steps["interpolation"] == "linear":
        return cut(linear(np.asarray(image), size), window(place, steps))
    resized = image.resize(size, getattr(Image, steps["interpolation"].upper()))
    return cut(np.asarray(resized), window(place, steps))


@functools.lru_cache()
def recipe(place: Place, seen: Window, sharpening: float) -> tuple:
    """OpenCV has no fast antialiasing. Halving, a small blur and interpolation come close to Pillow's."""
    first, last = np.array(seen[:2]), np.array(seen[2:])  # every array here is a pair: across, then down
    scale = np.divide(place.size, (place.width, place.height))
    start = np.maximum((first - 2) * scale, 0).astype(int)
    size = np.minimum(np.ceil((last + 2) * scale), place.size).astype(int) - start
    step, steps = np.ones(2, int), []
    while True:
        # Halving aliases near the final size, so it goes that far only while a blur would be slow.
        both = (scale / step).min() >= (2.8 if size.prod() > SLOW_BLUR_PIXELS else 4)
        factors = 1 + (both | (scale / step >= 6))
        if factors.max() == 1:
            break
        size, step = size // factors, step * factors
        steps.append(step)
    halvings = [tuple((size * step // each).tolist()) for each in steps]  # all exact, which is faster
    # The variance of Pillow's triangle, less that of the halving and of the interpolation.
    sigmas = np.sqrt(np.maximum((scale**2 / 6 - (step**2 - 1) / 12) / step**2 - 1 / 6, 1e-4)).tolist()
    blur = tuple(2 * int(2 * sigma + 0.7) + 1 for sigma in sigmas), sigmas[0], None, sigmas[1]
    sampling = np.column_stack([np.diag(scale / step), ((first + 0.5) * scale - start) / step - 0.5])
    amounts = sharpening * np.maximum(1 - scale**-2, 0)
    kernels = [np.array([-amount, 1 + 2 * amount, -amount], np.float32) for amount in amounts if sharpening]
    return (*start.tolist(), *(start + size * step).tolist()), halvings, blur, sampling, kernels


def resize_quickly(frame: np.ndarray, place: Place, steps: dict) -> np.ndarray:
    cv2, seen = opencv(), window(place, steps)
    if len(steps["mean"]) == 1 and frame.ndim == 3:
        frame = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
    if steps["interpolation"] == "linear":
        return cut(cv2.resize(frame, (place.width, place.height)), seen)
    needed, halvings, blur, sampling, kernels = recipe(place, seen, SHARPENING[steps["interpolation"]])
    frame = cut(frame, needed)
    for size in halvings:
        frame = cv2.resize(frame, size)
    size, how = (seen[2] - seen[0], seen[3] - seen[1]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    frame = cv2.warpAffine(cv2.GaussianBlur(frame, *blur), sampling, size, None, how, cv2.BORDER_REPLICATE)
    return cv2.sepFilter2D(frame, -1, *kernels) if kernels else frame


def fit(image: Any, steps: dict) -> Tuple[np.ndarray, Place]:
    """Grey or RGB, with the channels last: resized and cropped, but not yet padded."""
    if isinstance(image, Image.Image):
        picture, size = eight_bit(image), image.size
    elif image is None or isinstance(image, np.ndarray):
        frame = checked(image)
        size = frame.shape[1], frame.shape[0]
        large = steps["interpolation"] in SHARPENING and size[0] * size[1] > EXACT_PIXELS
        if (large or steps["interpolation"] == "linear") and opencv():
            place = placement(*size, steps)
            return np.atleast_3d(resize_quickly(frame, place, steps))[..., ::-1], place
        modes = ("L", "L") if frame.ndim == 2 else ("RGB", "BGR")
        picture = Image.frombuffer(modes[0], size, np.ascontiguousarray(frame), "raw", modes[1], 0, 1)
    else:
        picture, size = read(image, steps)
    place = placement(*picture.size, steps)
    return np.atleast_3d(resize_exactly(picture, place, steps)), place._replace(size=size)


# From the model's output to an answer


def suppress(output: np.ndarray, min_score: float, max_overlap: float) -> np.ndarray:
    """Non-maximum suppression within each class: rows of corners, class and score, the surest first."""
    labels, cells = np.divmod(np.flatnonzero(output[4:] > min_score), output.shape[1])
    scores, centres, sides = output[4 + labels, cells], output[:2, cells], output[2:4, cells]
    waiting = np.vstack([centres - sides / 2, centres + sides / 2, labels, scores, sides[0] * sides[1]])
    waiting, kept = waiting.astype(np.float32).take(np.argsort(-scores, kind="stable"), 1), []
    while waiting.size and len(kept) < MOST_BOXES:
        best, rest = waiting[:, :BLOCK, None], waiting[:, None]  # a block at a time bounds the memory
        width, height = np.maximum(np.minimum(best[2:4], rest[2:4]) - np.maximum(best[:2], rest[:2]), 0)
        shared, alive = width * height, np.ones(waiting.shape[1], bool)
        apart = (shared <= max_overlap * (best[6] + rest[6] - shared)) | (best[4] != rest[4])
        for index in range(len(apart)):
            if alive[index]:
                kept.append(waiting[:6, index])
                alive &= apart[index]
        waiting = waiting[:, BLOCK:].compress(alive[BLOCK:], 1)
    return np.array(kept[:MOST_BOXES], float).reshape(-1, 6)


def spread(mask: np.ndarray, place: Place, steps: dict) -> np.ndarray:
    """Onto the image's own pixels. Those that were cropped away get the type's highest value."""
    mask = np.pad(mask, 1, "constant", constant_values=np.iinfo(mask.dtype).max)
    for axis, count, start, length in (
        (1, place.size[0], place.left, place.width),
        (0, place.size[1], place.top, place.height),
    ):
        shares = (start + (np.arange(count) + 0.5) * length / count) / steps["size"][axis]
        mask = mask.take((shares * (mask.shape[axis] - 2) + 1).astype(int), axis, mode="clip")
    return mask


# The model


def open_session(path: str, threads: Optional[int]) -> onnxruntime.InferenceSession:
    """On the GPU where there is one."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    precision = card_of(session).get("precision", "fp32")
    # TensorRT does not notice a changed model, so each version of the file gets its own engines.
    engines = f"~/.edgesel-engines-{onnxruntime.__version__}-{os.stat(path).st_mtime_ns}"
    tensorrt = {"trt_engine_cache_enable": True, "trt_engine_cache_path": os.path.expanduser(engines)}
    if precision != "fp32":  # an INT8 file's float layers run in fp16 too
        tensorrt.update({"trt_fp16_enable": True, f"trt_{precision}_enable": True})
    gpus = [("TensorrtExecutionProvider", tensorrt), ("CUDAExecutionProvider", {})]
    gpus = [gpu for gpu in gpus if gpu[0] in onnxruntime.get_available_providers()]
    if gpus:
        getattr(onnxruntime, "preload_dlls", lambda: None)()  # finds CUDA's libraries where pip put them
        if precision == "int8" and gpus[0][1] is tensorrt:  # or weights fold into int8, which 8.2 refuses
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(path, options, providers=gpus)
    return session


def card_of(session: onnxruntime.InferenceSession) -> dict:
    card = json.loads(session.get_modelmeta().custom_metadata_map.get("edgesel", "{}"))
    if card.get("version", CARD_VERSION) > CARD_VERSION:
        raise ValueError("The model is from a newer edgesel. Copy that version's infer.py.")
    if len((card.get("preprocessing") or {}).get("mean", ())) not in (1, 3):
        raise ValueError("The model does not say how to prepare images. Use a file from `edgesel export`.")
    return card


class Model:
    """Call it on an image. What it returns depends on `task`:

    classes     a Label
    multilabel  a list of Labels
    regression  a dict from each target's name to its value
    masks       an array of each pixel's class, at the image's size
    boxes       a list of Boxes in the image's pixels, the surest first
    outputs     the model's output, as it is

    `source` is a file, or a session of your own. `min_score` and `max_overlap` choose among boxes.
    """

    def __init__(
        self, source: Any, threads: Optional[int] = None, min_score: float = 0.25, max_overlap: float = 0.7
    ) -> None:
        own = isinstance(source, onnxruntime.InferenceSession)
        self.session = source if own else open_session(os.fspath(source), threads)
        self.card, self.min_score, self.max_overlap = card_of(self.session), min_score, max_overlap
        self.steps, self.names = self.card["preprocessing"], self.card.get("class_names") or []
        self._input, self._form = self.session.get_inputs()[0].name, self.card.get("input", "float")
        self._channels_last = (self.card.get("file") or {}).get("channels_last")
        self._scored = (self.card.get("outputs") or [{"position": 0, "batch_axis": 0}])[0]
        self.task, self.threshold = self.card.get("task"), self.card.get("threshold")
        if not self.task:  # early exports state none
            self.task = "classes" if sum(n > 1 for n in next(self._probes()).shape) <= 1 else "outputs"

    def __call__(self, image: Any) -> Any:
        batch, place = self.prepare(image)
        return self.decode(self.run(batch), place)

    def prepare(self, image: Any) -> Tuple[np.ndarray, Place]:
        """A batch of one, in the form that the file takes, and where the image lies in it."""
        steps, (pixels, place) = self.steps, fit(image, self.steps)
        floats = self._form == "float"
        pixels = pixels[..., ::-1] if (steps.get("bgr") if floats else self._form == "bgr") else pixels
        (height, width), count = steps["size"], len(steps["mean"]) if floats else 3
        if floats and not self._channels_last:
            batch = np.empty((1, count, height, width), np.float32)
            canvas = batch[0].transpose(1, 2, 0)
        else:
            batch = np.empty((1, height, width, count), np.float32 if floats else np.uint8)
            canvas = batch[0]
        if pixels.shape[:2] != (height, width):
            self._pad(batch, canvas)
        top, left = max(0, place.top), max(0, place.left)
        inside = canvas[top : top + pixels.shape[0], left : left + pixels.shape[1]]
        if not floats and pixels.shape[2] == 3 and pixels.strides[2] == 1:
            inside[:] = pixels
            return batch, place
        for index in range(count):  # one by one, because numpy is slow over a last axis of three
            inside[..., index] = pixels[..., index % pixels.shape[2]]
            if floats:
                canvas[..., index] *= 1 / (255 * steps["std"][index])
                canvas[..., index] -= steps["mean"][index] / steps["std"][index]
        return batch, place

    def run(self, batch: np.ndarray) -> np.ndarray:
        """The output that was scored, channels first and without its batch."""
        output = np.atleast_1d(self.session.run(None, {self._input: batch})[self._scored["position"]])
        output = np.moveaxis(output, 3, 1) if self._channels_last and output.ndim == 4 else output
        return output[(slice(None),) * (self._scored["batch_axis"] or 0) + (0,)]

    def decode(self, output: np.ndarray, place: Place) -> Any:
        if self.task == "boxes":
            rows = suppress(output, self.min_score, self.max_overlap)
            shares = (rows[:, :4] - (place.left, place.top) * 2) / ((place.width, place.height) * 2)
            rows[:, :4] = shares.clip(0, 1) * (place.size * 2)
            return [Box(*self._label(int(row[4]), row[5]), *row[:4]) for row in rows.tolist()]
        if self.task == "masks":
            maps = output.reshape(-1, *output.shape[-2:])
            mask = maps.argmax(0) if len(maps) > 1 else maps[0] > self._cut()
            return spread(mask.astype(np.uint8 if len(maps) < 256 else np.uint16), place, self.steps)
        values = np.ravel(output)
        if self.task == "regression":
            return {self.name(index): value for index, value in enumerate(values.tolist())}
        if self.task == "outputs":
            return output
        if self.task == "classes" and len(values) > 1:
            best = int(values.argmax())
            softmaxed = values.min() >= 0 and abs(values.sum() - 1) < 1e-3
            return self._label(best, values[best] if softmaxed else 1 / np.exp(values - values[best]).sum())
        yes = values > self._cut()
        chances = values if self._cut() else (1 + np.tanh(values / 2)) / 2
        if self.task == "multilabel":
            return [self._label(int(index), chances[index]) for index in np.flatnonzero(yes)]
        return self._label(int(yes[0]), chances[0] if yes[0] else 1 - chances[0])

    def name(self, index: int) -> str:
        return self.names[index] if index < len(self.names) else str(index)

    def _pad(self, batch: np.ndarray, canvas: np.ndarray) -> None:
        mode, mean = self.steps.get("crop_mode"), np.array(self.steps["mean"])
        if mode != "border":
            batch.fill(LETTERBOX_GREY if mode == "letterbox" else 0)
            return
        swapped = self._form == ("rgb" if self.steps.get("bgr") else "bgr")
        canvas[0] = np.round(255 * (mean[::-1] if swapped else mean)).clip(0, 255)
        canvas[1:] = canvas[0]

    def _label(self, index: int, score: float) -> Label:
        return Label(self.name(index), index, float(score))

    def _cut(self) -> float:
        """If the file does not say, extreme inputs tell a sigmoid, which stays within 0-1, from a logit."""
        if self.threshold is None:
            margin = 1e-3  # a fast sigmoid overshoots a little
            logits = any((np.abs(output - 0.5) > 0.5 + margin).any() for output in self._probes())
            self.threshold = 0 if logits else 0.5
        return self.threshold

    def _probes(self) -> Iterator[np.ndarray]:
        blank = self.prepare(Image.new("L", (8, 8)))[0]
        noise = np.random.RandomState(0).standard_normal(blank.shape)
        for scale in (1, -1, 100, -100):
            for probe in (scale * noise, np.full(blank.shape, scale)):
                yield self.run(
                    (probe if self._form == "float" else (128 + probe).clip(0, 255)).astype(blank.dtype)
                )


def load(path: str) -> Tuple[Model, dict]:
    """The model, and the file's metadata."""
    model = Model(path)
    return model, model.card


def detect(model: Model, card: dict, image: Image.Image) -> list:
    """Each box's class, score and corners, as shares of the image."""
    return [(box.id, box.score, np.divide(box[3:], image.size * 2).tolist()) for box in model(image)]


# The command line


def describe(model: Model, image: Any) -> List[List[str]]:
    """The answer as lines of words. Corners are shares of the image."""
    batch, place = model.prepare(image)
    answer = model.decode(model.run(batch), place)
    if model.task == "boxes":
        rows = [(box.name, [box.score, *np.divide(box[3:], place.size * 2)]) for box in answer]
        return [[name, *(f"{value:.3f}" for value in values)] for name, values in rows]
    if model.task == "masks":
        counts = np.bincount(answer[answer < np.iinfo(answer.dtype).max])
        return [[f"{model.name(n)}={counts[n] / counts.sum():.1%}" for n in np.flatnonzero(counts)]]
    if model.task == "regression":
        return [[f"{name}={value:g}" for name, value in answer.items()]]
    if model.task == "outputs":
        return [
            [f"{value:g}" for value in np.ravel(answer)]
            if answer.size <= 16
            else [f"shape {(1, *answer.shape)}"]
        ]
    return [[label.name for label in answer] if model.task == "multilabel" else [answer.name]]


def main(path: str, *photos: str) -> None:
    try:
        model = Model(path)
    except Exception as error:  # onnxruntime's errors share no base class
        sys.exit(f"Cannot use {path}: {error}")
    print("Running on", model.session.get_providers()[0], file=sys.stderr)
    for photo in photos:
        try:
            lines = describe(model, photo)
        except (OSError, ValueError) as error:
            sys.exit(f"Cannot use {photo}: {error}")
        for words in lines:
            print(photo, "\t".join(words), sep="\t")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
