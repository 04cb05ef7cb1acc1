"""A model's first output, in the form that its measure takes."""

import numpy as np

from edgesel.core.preprocessing import Preprocessing
from edgesel.core.task_names import TaskName
from edgesel.data.dataset import Split
from edgesel.data.warping import frames_of
from edgesel.measures.detections import detections


def as_scored(
    task: TaskName, output: np.ndarray, split: Split, indices: np.ndarray, preprocessing: Preprocessing | None
) -> np.ndarray:
    if task != "boxes" or not preprocessing:
        return output
    return detections(output, frames_of(split.image_sizes(indices), preprocessing))
