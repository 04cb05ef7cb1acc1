"""The one table of boxes that labels, detections and losses share: (images, boxes, 6), in float32.

Corners are shares of the image's width and height, so they mean the same at every input size.
"""

import numpy as np

CORNERS, CLASS = slice(0, 4), 4  # left, top, right, bottom; a class of -1 marks an empty row
SCORE = KIND = 5  # of a detection, and of a label
COUNTED, DIFFICULT, CROWD = range(3)  # finding either of the last two is neither right nor wrong


def box_table(boxes: list[np.ndarray], rows: int | None = None) -> np.ndarray:
    """From each image's own rows."""
    table = np.zeros((len(boxes), rows or max([1, *map(len, boxes)]), 6), np.float32)
    table[..., CLASS] = -1
    for place, own in zip(table, boxes, strict=True):
        place[: len(own)] = own
    return table
