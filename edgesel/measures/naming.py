"""The measure that goes with each task, and the outputs that it can score."""

import math
from collections.abc import Sequence

import numpy as np

from edgesel.core.task_names import TaskName
from edgesel.measures.boxes import MeanAP
from edgesel.measures.classes import Accuracy
from edgesel.measures.masks import MeanIoU
from edgesel.measures.measure import Measure
from edgesel.measures.multilabel import F1
from edgesel.measures.outputs import OutputAgreement
from edgesel.measures.regression import ExplainedVariance


def measure_for(
    task: TaskName, *, labelled: bool = True, width: int = 2, threshold: float | None = None
) -> Measure:
    match task:
        case "classes":
            return Accuracy(not labelled, threshold)
        case "multilabel":
            return F1(not labelled, threshold)
        case "masks":
            return MeanIoU(not labelled, threshold, max(2, width))
        case "boxes":
            return MeanAP(not labelled, classes=width - 4)
        case "regression" if labelled:
            return ExplainedVariance()
    return OutputAgreement()


def width_of(shape: Sequence[int]) -> int:
    return shape[1] if len(shape) > 1 else 1


def fits(task: TaskName, shape: Sequence[int], names: Sequence[str] | None) -> bool:
    """`shape` is that of a batch of outputs. `names` are the data's, if it has labels."""
    dense, width = math.prod(shape[2:]) > 1, width_of(shape)
    match task:
        case "classes":
            return not dense and (names is None or max(2, width) == len(names))
        case "masks":
            return dense and len(shape) == 4 and (names is None or max(2, width) >= len(names))
        case "boxes":
            return len(shape) == 3 and width > 4 and (names is None or width == 4 + len(names))
        case "multilabel":
            return not dense and (names is None or width == len(names))
        case "regression":
            return names is None or (not dense and width == len(names))
    return True


def may_be_boxes(output: np.ndarray) -> bool:
    """Its scores tell a detector's output from a sequence's. A fast sigmoid overshoots a little."""
    return fits("boxes", output.shape, None) and bool((np.abs(output[:, 4:] - 0.5) < 0.501).all())
