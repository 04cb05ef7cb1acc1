"""Runs a file from `edgesel export` on images:  python3 infer.py model.onnx photo.jpg ...

Needs Python 3.6 or later, numpy, Pillow and onnxruntime. Everything else is in the file's metadata.
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

LEAST_SIDE, LETTERBOX_GREY = 448, 114
LEAST_SCORE, MOST_OVERLAP = 0.25, 0.7  # of the boxes that are reported


def read(path: str, steps: dict) -> Image.Image:
    """Upright, in 8 bits and with the model's channels. Large photos first shrink by a whole factor."""
    antialiased = steps["interpolation"] not in ("nearest", "linear")
    least = max(LEAST_SIDE, 2 * max(steps["size"])) if antialiased else 10**8
    with Image.open(path) as file:
        if file.mode == "F":
            sys.exit(f"{path} holds floats, whose range is unknown. Save it with 8 or 16 bits.")
        file.draft(None, (least, least))
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits at 255 instead of scaling them
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    image = image.convert("RGBA") if image.mode == "P" else image  # else transparent palettes warn
    image = image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
    return image.reduce(max(1, min(image.size) // least)).convert("L" if len(steps["mean"]) == 1 else "RGB")


def resized(width: int, height: int, steps: dict) -> tuple:
    down, across = (max(1, int(side / steps["crop_pct"] + 1e-6)) for side in steps["size"])
    mode = steps.get("crop_mode")
    if mode == "squash" or (not mode and steps["crop_pct"] >= 1):
        return across, down
    if not mode or (mode == "center" and across == down):
        return max(across, width * down // height), max(down, height * across // width)
    ratio = (max if mode in ("border", "letterbox") else min)(width / across, height / down)
    return max(1, round(width / ratio)), max(1, round(height / ratio))


def linear(pixels: np.ndarray, size: tuple) -> np.ndarray:
    """Bilinear without antialiasing, as OpenCV resizes."""
    for axis, (old, new) in enumerate(zip(pixels.shape, size[::-1])):
        places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
        before, after = (pixels.take(near(places).astype(int), axis) for near in (np.floor, np.ceil))
        shares = (places % 1).astype(np.float32).reshape(-1, *[1] * (pixels.ndim - axis - 1))
        pixels = before * (1 - shares) + after * shares
    return (pixels + 0.5).astype(np.uint8)


def prepare(path: str, steps: dict) -> np.ndarray:
    """An image file as a batch of one, exactly as edgesel prepared the images that it scored."""
    return placed(read(path, steps), steps)[0]


def placed(image: Image.Image, steps: dict) -> tuple:
    """The batch, and the image's left, top, width and height within it."""
    (height, width), size = steps["size"], resized(image.width, image.height, steps)
    if steps["interpolation"] == "linear":
        image = Image.fromarray(linear(np.asarray(image), size))
    else:
        image = image.resize(size, getattr(Image, steps["interpolation"].upper()))
    pixels = np.atleast_3d(image)[..., :: -1 if steps.get("bgr") else 1]
    canvas = np.zeros((max(height, image.height), max(width, image.width), len(steps["mean"])), np.uint8)
    if steps.get("crop_mode") == "border":
        canvas[:] = np.round(255 * np.array(steps["mean"])).clip(0, 255)
    elif steps.get("crop_mode") == "letterbox":
        canvas[:] = LETTERBOX_GREY
    down, across = (canvas.shape[0] - image.height) // 2, (canvas.shape[1] - image.width) // 2
    canvas[down : down + image.height, across : across + image.width] = pixels
    whole = int if steps.get("crop_rounds_down") else round
    top, left = whole((canvas.shape[0] - height) / 2), whole((canvas.shape[1] - width) / 2)
    pixels = canvas[top : top + height, left : left + width] / 255
    batch = ((pixels - steps["mean"]) / steps["std"]).transpose(2, 0, 1)[None].astype(np.float32)
    return batch, (across - left, down - top, image.width, image.height)


def load(path: str) -> tuple:
    """The session, on the GPU where there is one, and the metadata."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    card = json.loads(metadata.get("edgesel", "{}"))
    if not card.get("preprocessing"):
        sys.exit(path + " does not say how to prepare images. Use a file from `edgesel export`.")
    tensorrt = {"trt_engine_cache_enable": True}
    # TensorRT does not notice a changed model, so each version of the file gets its own engines.
    tensorrt["trt_engine_cache_path"] = "{}/.edgesel-engines-{}".format(
        os.path.expanduser("~"), os.stat(path).st_mtime_ns
    )
    if card["precision"] != "fp32":
        tensorrt["trt_{}_enable".format(card["precision"])] = True
    gpus = [("TensorrtExecutionProvider", tensorrt), ("CUDAExecutionProvider", {})]
    gpus = [gpu for gpu in gpus if gpu[0] in onnxruntime.get_available_providers()]
    if gpus:
        session.set_providers(gpus)
    return session, card


def run(session: onnxruntime.InferenceSession, batch: np.ndarray) -> np.ndarray:
    """The output that was scored: the first, unless the file says otherwise."""
    card = json.loads(session.get_modelmeta().custom_metadata_map["edgesel"])
    last = (card.get("file") or {}).get("channels_last")
    outputs = session.run(None, {session.get_inputs()[0].name: np.moveaxis(batch, 1, 3) if last else batch})
    output = outputs[card["outputs"][0]["position"] if card.get("outputs") else 0]
    return np.moveaxis(output, 3, 1) if last and output.ndim == 4 else output


def detect(session: onnxruntime.InferenceSession, card: dict, image: Image.Image) -> list:
    """Each object's class, score, and left, top, right and bottom as shares of the image. Surest first."""
    batch, place = placed(image, card["preprocessing"])
    output = run(session, batch)[0]
    labels, cells = np.nonzero(output[4:] > LEAST_SCORE)
    scores, centres, sides = output[4 + labels, cells], output[:2, cells].T, output[2:4, cells].T
    lows, highs, found = centres - sides / 2, centres + sides / 2, []
    waiting = np.argsort(-scores)
    while len(waiting):  # non-maximum suppression, within each class
        best, rest = waiting[0], waiting[1:]
        corners = (np.stack([lows[best], highs[best]]) - place[:2]) / place[2:]
        found.append((int(labels[best]), float(scores[best]), corners.clip(0, 1).ravel().tolist()))
        shared = (np.minimum(highs[best], highs[rest]) - np.maximum(lows[best], lows[rest])).clip(0).prod(1)
        apart = shared <= MOST_OVERLAP * (sides[best].prod() + sides[rest].prod(1) - shared)
        waiting = rest[apart | (labels[rest] != labels[best])]
    return found


def threshold(session: onnxruntime.InferenceSession, card: dict) -> float:
    """The score above which the answer is yes. Where the file does not say, extreme inputs tell a sigmoid,
    which stays within 0 and 1, from a logit."""
    if card.get("threshold") is not None:
        return card["threshold"]
    steps, random = card["preprocessing"], np.random.RandomState(0)
    noise = random.randn(1, len(steps["mean"]), *steps["size"]).astype(np.float32)
    probes = (scale * pattern for scale in (1, -1, 100, -100) for pattern in (noise, np.ones_like(noise)))
    margin = 1e-3  # a fast sigmoid overshoots a little
    return 0 if any((np.abs(run(session, probe) - 0.5) > 0.5 + margin).any() for probe in probes) else 0.5


def describe(scores: np.ndarray, card: dict, cut: float) -> str:
    task, names = card.get("task"), card.get("class_names") or []

    def name(number: int) -> str:
        return names[number] if number < len(names) else str(number)

    if task == "masks":  # each class's share of the pixels
        maps = scores.reshape((-1, *scores.shape[-2:]))
        counts = np.bincount((maps.argmax(0) if len(maps) > 1 else maps[0] > cut).ravel())
        return "\t".join(f"{name(n)}={counts[n] / counts.sum():.1%}" for n in np.flatnonzero(counts))
    values = scores.ravel()
    if task == "multilabel":
        return "\t".join(name(number) for number in np.flatnonzero(values > cut))
    if task == "regression":
        return "\t".join(f"{name(number)}={value:g}" for number, value in enumerate(values))
    if task == "outputs" or (not task and values.size > max(scores.shape[1:2], default=values.size)):
        return "\t".join(f"{value:g}" for value in values) if values.size <= 16 else f"shape {scores.shape}"
    return name(int(values.argmax() if len(values) > 1 else values[0] > cut))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    session, card = load(sys.argv[1])
    print("Running on", session.get_providers()[0], file=sys.stderr)
    cut = 0 if card.get("task") == "boxes" else threshold(session, card)
    for photo in sys.argv[2:]:
        if card.get("task") != "boxes":
            print(photo, describe(run(session, prepare(photo, card["preprocessing"])), card, cut), sep="\t")
            continue
        for label, score, corners in detect(session, card, read(photo, card["preprocessing"])):
            name = card["class_names"][label] if card.get("class_names") else label
            print(photo, name, *(f"{value:.3f}" for value in (score, *corners)), sep="\t")
