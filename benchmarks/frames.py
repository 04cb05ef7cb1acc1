"""From a 1280x720 BGR frame to an answer: the time spent outside the model, and the accuracy.

    python -m benchmarks.frames RUN[:ID] ...

Each run is a classifier's or a detector's, with its data still in place. Frames are its test images,
enlarged to 720 rows; they keep their aspect unless the model squashes it. The baseline is the example that
came before `infer.Model`, read from git. Everything runs on one thread, whose CPU time is counted.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from PIL import Image

import edgesel
from benchmarks.searches import described, print_header, print_row, session_of
from deploy import infer
from edgesel.core.boxes import box_table
from edgesel.core.preprocessing import ModelCard
from edgesel.data.reading import open_data
from edgesel.measures.boxes import MeanAP
from edgesel.measures.detections import LEAST_SCORE
from edgesel.runs.folder import open_run

BASELINE = "01be7e7:deploy/infer.py"
FRAME, TIMED_FRAMES, ROUNDS = (1280, 720), 8, 12


class Stopwatch:
    """A session that notes how long its last run took."""

    def __init__(self, session):
        self.session = session

    def __getattr__(self, name):
        return getattr(self.session, name)

    def run(self, *arguments):
        began = time.thread_time()
        outputs = self.session.run(*arguments)
        self.seconds = time.thread_time() - began
        return outputs


def baseline(path):
    """As its docs had a camera loop."""
    old, session = {"__name__": "baseline"}, Stopwatch(session_of(path))
    exec(subprocess.check_output(["git", "show", BASELINE], cwd=Path(__file__).parent), old)
    card = infer.card_of(session)

    def answer(frame):
        image = Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        if card["task"] == "boxes":
            return old["detect"](session, card, image)
        return old["describe"](old["run"](session, old["placed"](image, card["preprocessing"])[0]), card, 0)

    return answer, session


def current(path, opencv=True):
    model = infer.Model(path, threads=1)
    model.session = Stopwatch(model.session)

    def without_opencv(frame):
        installed, infer.opencv = infer.opencv, lambda: None
        model(frame)
        infer.opencv = installed

    return model if opencv else without_opencv, model.session


def milliseconds(programs, frames):
    """Each program's medians, outside the model and inside it. They take turns."""
    times = [[] for _ in programs]
    buffer = frames[0].copy()
    for _ in range(ROUNDS):
        for (answer, session), seen in zip(programs, times, strict=True):
            for frame in frames:
                buffer[:] = frame  # as a camera has just written it
                began = time.thread_time()
                answer(buffer)
                seen.append((time.thread_time() - began - session.seconds, session.seconds))
    return 1000 * np.median(times, 1)


def frame_of(split, index, size=None):
    image = cv2.imread(split.name(index))
    size = size or (round(image.shape[1] * FRAME[1] / image.shape[0]), FRAME[1])
    return cv2.resize(image, size, interpolation=cv2.INTER_LANCZOS4)


def accuracy(model, split, images):
    truth = split.truth(np.arange(len(split)), ModelCard(**model.card).preprocessing)
    if model.task != "boxes":
        return 100 * np.mean(np.array([model(image).id for image in images]) == truth)
    found = []
    for image in images:
        size = image.shape[1::-1]
        found.append(
            np.reshape([[*np.divide(b[3:], size * 2), b.id, b.score] for b in model(image)], (-1, 6))
        )
    measure = MeanAP(classes=len(model.names))
    return measure.total(measure.rows(box_table(found, infer.MOST_BOXES), truth))


def accuracies(path, split):
    """From the images as they are; from frames; from frames without OpenCV; and without antialiasing."""
    model, indices = infer.Model(path, threads=1, min_score=LEAST_SCORE), range(len(split))
    size = FRAME if ModelCard(**model.card).preprocessing.resizing == "squash" else None

    def from_frames():
        return accuracy(model, split, (frame_of(split, index, size) for index in indices))

    scores = [accuracy(model, split, (cv2.imread(split.name(index)) for index in indices)), from_frames()]
    with mock.patch.object(infer, "opencv", lambda: None):
        scores.append(from_frames())
    model.steps["interpolation"] = "linear"
    return [*scores, from_frames()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN[:ID]")
    parser.add_argument("--time-only", action="store_true")
    options, times, scores = parser.parse_args(), [], []
    cv2.setNumThreads(1)
    for folder, _, pick in (each.partition(":") for each in options.runs):
        manifest = open_run(folder).manifest
        seed, names, boxes = manifest.options.get("seed", 0), manifest.class_names, manifest.task == "boxes"
        data = open_data(
            manifest.data, seed=seed, class_names=names, classes=len(names) + 4 * boxes, may_detect=boxes
        )
        with tempfile.TemporaryDirectory() as home:
            floats, pixels = (
                edgesel.export(folder, Path(home, f"{form}.onnx"), pick=pick or None, input=form)
                for form in ("float", "bgr")
            )
            title = f"{Path(folder).name}, {described(floats.model.model_dump())}"
            programs = [baseline(floats.path), *map(current, (floats.path, pixels.path))]
            frames = [frame_of(data.test, index, FRAME) for index in range(TIMED_FRAMES)]
            outside, inside = milliseconds([*programs, current(pixels.path, opencv=False)], frames).T
            gain = f"{outside[0] / outside[1:3].max():.1f}x"
            times.append([title, *(f"{ms:.2f}" for ms in (*outside, *inside[1:3])), gain])
            if not options.time_only:
                found = [floats.model.test_accuracy, *accuracies(pixels.path, data.test)]
                scores.append([title, *(f"{score:.2f}" for score in found)])
    ways = ("Baseline", "float", "bgr", "bgr, no OpenCV")
    print_header("ms", *ways, "Model, float", "Model, bgr", "Least gain")
    for row in times:
        print_row(*row)
    if scores:
        print()
        print_header("Test", "Reported", "Images", "Frames", "Frames, no OpenCV", "Frames, no antialiasing")
    for row in scores:
        print_row(*row)


if __name__ == "__main__":
    main()
