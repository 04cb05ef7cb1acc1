"""From a detector's output to the boxes that it found, with the settings that `yolo val` has."""

from functools import cache

import numpy as np
import onnxruntime

from edgesel.core.boxes import CORNERS, box_table

LEAST_SCORE, MOST_OVERLAP, MOST_BOXES = 0.001, 0.7, 300


def detections(output: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """A table of boxes, the surest first. `frames` are the images' corners in the input's pixels.

    `output` is (N, 4 + classes, boxes): each box's centre, width and height in pixels, then its scores.
    """
    found = []
    for one, frame in zip(np.nan_to_num(output.astype(np.float32)), frames, strict=True):
        boxes, scores = np.ascontiguousarray(one[:4].T), one[4:]
        _, labels, places = _suppression().run(None, {"boxes": boxes[None], "scores": scores[None]})[0].T
        order = np.argsort(-scores[labels, places], kind="stable")[:MOST_BOXES]
        labels, places = labels[order], places[order]
        centres, sides = boxes[places, :2], boxes[places, 2:]
        rows = np.column_stack([centres - sides / 2, centres + sides / 2, labels, scores[labels, places]])
        rows[:, CORNERS] = (rows[:, CORNERS] - np.tile(frame[:2], 2)) / np.tile(frame[2:] - frame[:2], 2)
        found.append(rows)
    return box_table(found, MOST_BOXES)


@cache
def _suppression() -> onnxruntime.InferenceSession:
    from onnx import TensorProto, helper  # `bench` scores every other task without it

    limits = [
        helper.make_tensor("most", TensorProto.INT64, [1], [MOST_BOXES]),
        helper.make_tensor("overlap", TensorProto.FLOAT, [1], [MOST_OVERLAP]),
        helper.make_tensor("least", TensorProto.FLOAT, [1], [LEAST_SCORE]),
    ]
    names = ["boxes", "scores", *(limit.name for limit in limits)]
    graph = helper.make_graph(
        [helper.make_node("NonMaxSuppression", names, ["kept"], center_point_box=1)],
        "suppression",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names[:2]],
        [helper.make_tensor_value_info("kept", TensorProto.INT64, None)],
        limits,
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 13)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
