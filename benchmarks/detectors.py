"""A detector's search against today's tools, with its mAP checked by Ultralytics and by pycocotools.

    python benchmarks/detectors.py best.pt data.yaml [SEED ...]

The peer is Ultralytics' own export at each size, as a square and as a rectangle that fits the images, in fp32
and in onnxruntime's INT8 with the decoding in float. It is held to the same limits, by Ultralytics' `val`.
"""

import contextlib
import json
import math
import os
import shutil
import sys
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")
import cv2
import numpy as np
import onnx
from onnxruntime import quantization
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from searches import RESULTS, exported, milliseconds, print_header, print_row, searched
from ultralytics import YOLO
from ultralytics.data.augment import LetterBox

from edgesel.data.reading import open_data

VAL_LIMIT, TEST_LIMIT, TARGET, AGREEMENT = 1, 2, 2.0, 0.5
STRIDE, CALIBRATION_IMAGES = 32, 64


class Images(quantization.CalibrationDataReader):
    def __init__(self, split, size):
        photos = (cv2.imread(split.name(index)) for index in range(min(len(split), CALIBRATION_IMAGES)))
        boxed = (LetterBox(size)(image=photo)[None, ..., ::-1].transpose(0, 3, 1, 2) for photo in photos)
        self.feeds = ({"images": (each / 255).astype(np.float32)} for each in boxed)

    def get_next(self):
        return next(self.feeds, None)


def by_ultralytics(path, data, split):
    scores = YOLO(path, "detect").val(
        data=data, split=split, plots=False, workers=0, project=RESULTS.resolve() / "yolo", exist_ok=True
    )
    return 100 * scores.box.map


def by_pycocotools(path, split):
    """On what `yolo predict` returns, in the photos' own pixels."""
    model, truth, found = YOLO(path, "detect"), [], []
    for index in range(len(split)):
        (result,) = model.predict(split.name(index), conf=0.001, iou=0.7, max_det=300)
        scale = np.tile(result.orig_shape[::-1], 2)
        for *corners, label, _ in split.truth(np.array([index]), None)[0].tolist():
            truth += [(index, label, corners * scale, {"iscrowd": 0})] * (label >= 0)
        found += [(index, row[5], row[:4], {"score": row[4]}) for row in result.boxes.data.tolist()]

    def indexed(boxes):
        coco = COCO()
        coco.dataset = {
            "images": [{"id": index} for index in range(len(split))],
            "categories": [{"id": label} for label in model.names],
            "annotations": [
                {"id": number, "image_id": index, "category_id": int(label), "area": 1, **more}
                | {"bbox": [left, top, right - left, bottom - top]}
                for number, (index, label, (left, top, right, bottom), more) in enumerate(boxes, 1)
            ],
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(None):
        evaluation = COCOeval(indexed(truth), indexed(found), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return 100 * evaluation.stats[0]


def quantised(path, train, size):
    model, small = onnx.load(path), path.with_suffix(".int8.onnx")
    head = [node.name for node in model.graph.node if node.op_type == "Conv"][-1].split("/")[1]
    decoding = [n.name for n in model.graph.node if n.name.startswith(f"/{head}/") and "/cv" not in n.name]
    quantization.quantize_static(
        path,
        small,
        Images(train, size),
        per_channel=True,
        reduce_range="vnni" not in Path("/proc/cpuinfo").read_text(),
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=decoding,
    )
    return small


def peer_tries(checkpoint, data, train, folder):
    """The original first. Sizes go down until nothing passes."""
    if not (kept := folder / "tries.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        copy, tries = shutil.copy(checkpoint, folder), []
        width, height = np.median(train.image_sizes(np.arange(min(len(train), 200))), 0)
        for side in range(YOLO(copy).overrides["imgsz"], STRIDE, -STRIDE):
            fitting = tuple(
                STRIDE * math.ceil(side * x / max(width, height) / STRIDE) for x in (height, width)
            )
            for size in dict.fromkeys([(side, side), fitting]):
                file = YOLO(copy).export(format="onnx", imgsz=size, simplify=False)
                path = Path(file).rename(folder / "{}x{}.onnx".format(*size))
                for each in (path, quantised(path, train, size)):
                    score = by_ultralytics(each, data, "val")
                    tries.append(
                        {"file": str(each), "side": side, "square": size[0] == size[1], "val": score}
                    )
            if all(each["val"] < tries[0]["val"] - VAL_LIMIT for each in tries if each["side"] == side):
                break
        for each in tries:
            if each["val"] >= tries[0]["val"] - VAL_LIMIT:
                each["test"] = by_ultralytics(each["file"], data, "test")
        kept.write_text(json.dumps(tries))
    return json.loads(kept.read_text())


def main(checkpoint, data, *seeds):
    name, splits, data = Path(checkpoint).stem, open_data(data), Path(data).resolve()
    folders = [RESULTS / "searches" / f"{name}-{seed}" for seed in seeds or ["0"]]
    folders[0].parent.mkdir(parents=True, exist_ok=True)
    results = [
        searched(checkpoint, data, folder, "10m", "--seed", folder.name.split("-")[-1]) for folder in folders
    ]
    files = [
        exported(folder, result["chosen"]["id"]) for folder, result in zip(folders, results, strict=True)
    ]
    original, *others = peer_tries(checkpoint, data, splits.train, RESULTS / "peers" / name)
    passing = [original, *(each for each in others if each.get("test", 0) >= original["test"] - TEST_LIMIT)]
    times = milliseconds([*(each["file"] for each in passing), *files])
    speeds = times[0] / times

    print_header("Model", "Speed-up", "Over the peer", "Val", "Test", "`yolo val`", "pycocotools")
    print_row(
        f"{name}, {times[0]:.1f} ms", "", "", f"{original['val']:.2f}", f"{original['test']:.2f}", "", ""
    )
    for squares in (True, False):
        peer = max(
            (at for at, each in enumerate(passing) if each["square"] or not squares), key=speeds.__getitem__
        )
        cells = (
            f"{speeds[peer]:.2f}x",
            "",
            *(f"{passing[peer][split]:.2f}" for split in ("val", "test")),
            "",
            "",
        )
        print_row(f"peer: {Path(passing[peer]['file']).stem}", *cells)
    short = False
    for result, file, speed in zip(results, files, speeds[len(passing) :], strict=True):
        chosen, checks = (
            result["chosen"],
            (by_ultralytics(file, data, "val"), by_pycocotools(file, splits.val)),
        )
        scores = chosen["val_accuracy"], chosen["test_accuracy"], *checks
        print_row(
            "edgesel: {}x{}, {}, {:.0f} s, {:.1f} GB".format(
                *chosen["input_size"], chosen["precision"], result["wall"], result["peak_gb"]
            ),
            *(f"{ratio:.2f}x" for ratio in (speed, speed / speeds[peer])),
            *(f"{score:.2f}" for score in scores),
        )
        short |= speed / speeds[peer] < TARGET or chosen["test_drop"] > TEST_LIMIT
        short |= max(abs(check - scores[0]) for check in checks) > AGREEMENT
    return int(short)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
