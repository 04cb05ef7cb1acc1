"""Classifies images with a file from `edgesel export`:  python3 infer.py model.onnx photo.jpg ...

Needs Python 3.6 or later, numpy, Pillow and onnxruntime. Everything else is in the file's metadata.
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def prepare(path: str, steps: dict) -> np.ndarray:
    """An 8-bit image file as a batch of one."""
    image = ImageOps.exif_transpose(Image.open(path)).convert("L" if len(steps["mean"]) == 1 else "RGB")
    height, width = steps["size"]
    across, down = (int(side / steps["crop_pct"] + 1e-6) for side in (width, height))
    if steps["crop_pct"] < 1:  # keep the aspect, and cut the centre out
        across, down = (
            max(across, image.width * down // image.height),
            max(down, image.height * across // image.width),
        )
    image = image.resize((across, down), getattr(Image, steps["interpolation"].upper()))
    left, top = round((across - width) / 2), round((down - height) / 2)
    pixels = np.atleast_3d(image.crop((left, top, left + width, top + height))) / 255
    return ((pixels - steps["mean"]) / steps["std"]).transpose(2, 0, 1)[None].astype(np.float32)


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


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    session, card = load(sys.argv[1])
    print("Running on", session.get_providers()[0], file=sys.stderr)
    for photo in sys.argv[2:]:
        scores = session.run(None, {session.get_inputs()[0].name: prepare(photo, card["preprocessing"])})[
            0
        ].ravel()
        best = int(scores.argmax() if len(scores) > 1 else scores[0] > 0)
        print(photo, card["class_names"][best] if card["class_names"] else best, sep="\t")
