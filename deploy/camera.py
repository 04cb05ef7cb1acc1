"""Runs a file from `edgesel export` on a camera or a video, and prints each frame's answer.

Needs infer.py beside it, and OpenCV:  pip install opencv-python-headless
"""

import argparse
import contextlib
import itertools
import sys
import time

import cv2
import numpy as np
from infer import Model

COLOURS = np.random.RandomState(0).randint(64, 256, (256, 3)).astype(np.uint8)


def caption(model: Model, answer) -> str:
    if model.task == "masks":
        counts = np.bincount(answer[::8, ::8].ravel())[: np.iinfo(answer.dtype).max]
        return " ".join(model.name(index) for index in np.flatnonzero(counts))
    if model.task == "regression":
        return " ".join(f"{name}={value:.3g}" for name, value in answer.items())
    if model.task == "outputs":
        return f"shape {answer.shape}"
    labels = [answer] if model.task == "classes" else answer
    return ", ".join(f"{label.name} {label.score:.2f}" for label in labels)


def drawn(frame: np.ndarray, model: Model, answer) -> np.ndarray:
    if model.task == "masks":
        return cv2.addWeighted(frame, 0.5, COLOURS[answer.astype(np.uint8)], 0.5, 0)
    if model.task != "boxes":
        return cv2.putText(
            frame, caption(model, answer), (8, 28), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (0, 255, 0), 2
        )
    for box in answer:
        left, top, right, bottom = map(round, box[3:])
        colour = COLOURS[box.id % len(COLOURS)].tolist()
        cv2.rectangle(frame, (left, top), (right, bottom), colour, 2)
        cv2.putText(frame, box.name, (left + 4, top + 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour)
    return frame


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a file from `edgesel export`")
    parser.add_argument("source", nargs="?", default="0", help="a camera's number or a video (default: 0)")
    parser.add_argument("--save", metavar="FILE.avi", help="write the frames, with the answers drawn on")
    options = parser.parse_args()
    video = cv2.VideoCapture(int(options.source) if options.source.isdigit() else options.source)
    if not video.isOpened():
        sys.exit(f"Cannot open {options.source}. Give a camera's number, such as 0, or a video file.")
    model, writer = Model(options.model), None
    with contextlib.suppress(KeyboardInterrupt):
        for number in itertools.count():
            found, frame = video.read()
            if not found:
                break
            began = time.perf_counter()
            answer = model(frame)
            print(number, f"{1000 * (time.perf_counter() - began):.1f} ms", caption(model, answer), sep="\t")
            if options.save:
                rate, codec = max(video.get(cv2.CAP_PROP_FPS), 0) or 30, cv2.VideoWriter_fourcc(*"MJPG")
                writer = writer or cv2.VideoWriter(options.save, codec, rate, frame.shape[1::-1])
                if not writer.isOpened():
                    sys.exit(f"Cannot write {options.save}. Name an .avi file in a folder that exists.")
                writer.write(drawn(frame, model, answer))
    if writer:
        writer.release()


if __name__ == "__main__":
    main()
