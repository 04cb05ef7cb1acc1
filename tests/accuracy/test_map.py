"""mAP against pycocotools, and its error against the bootstrap."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgesel.core.boxes import CROWD, DIFFICULT, box_table
from edgesel.measures.boxes import MeanAP
from edgesel.measures.detections import MOST_BOXES, detections

CLASSES = 4  # the last has detections and no objects


def objects(random, images, crowds=0.0):
    tables = []
    for count in random.integers(0, 9, images):
        corners, sides = random.uniform(0, 0.7, (count, 2)), random.uniform(0.05, 0.3, (count, 2))
        labels, kinds = random.choice(3, count, p=[0.7, 0.25, 0.05]), CROWD * (random.random(count) < crowds)
        tables.append(np.column_stack([corners, corners + sides, labels, kinds]))
    return tables


def guesses(random, truth, error):
    tables = []
    for own in truth:
        rows = own.repeat(random.integers(0, 4, len(own)), 0)
        rows[:, :4] += random.normal(0, error, (len(rows), 4))
        rows[:, 4] = np.where(
            random.random(len(rows)) < 0.15, random.integers(CLASSES, size=len(rows)), rows[:, 4]
        )
        rows[:, 5] = random.random(len(rows))
        rows = rows[(rows[:, 2:4] > rows[:, :2]).all(1)]
        tables.append(rows[np.argsort(-rows[:, 5])])
    return box_table(tables, MOST_BOXES)


def as_coco(table, key):
    coco = COCO()
    boxes = [(image, row) for image, rows in enumerate(table.tolist()) for row in rows if row[4] >= 0]
    coco.dataset = {
        "images": [{"id": image} for image in range(len(table))],
        "categories": [{"id": label} for label in range(CLASSES)],
        "annotations": [
            {"id": number, "image_id": image, "category_id": int(label), key: last, "area": 1}
            | {"bbox": [left, top, right - left, bottom - top]}
            for number, (image, (left, top, right, bottom, label, last)) in enumerate(boxes, 1)
        ],
    }
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(6))
def test_it_equals_pycocotools(seed):
    random, measure = np.random.default_rng(seed), MeanAP(classes=CLASSES)
    truth = objects(random, 40, crowds=0.15 * (seed % 2))
    found, truth = guesses(random, truth, 0.004 * (1 + seed)), box_table(truth)
    oracle = COCOeval(as_coco(truth, "iscrowd"), as_coco(found, "score"), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    rows = measure.rows(found, truth)
    assert measure.total(rows) == pytest.approx(100 * oracle.stats[0])
    assert measure.companion(rows, rows).after == pytest.approx(100 * oracle.stats[1])
    (each,) = measure.by_class(rows, rows)
    np.testing.assert_allclose(
        each.after, 100 * oracle.eval["precision"][:, :, each.labels, 0, -1].mean((0, 1))
    )


def test_the_paired_error_is_that_of_resampling_the_images():
    random, measure = np.random.default_rng(0), MeanAP(classes=CLASSES)
    truth = objects(random, 200)
    before, after = (
        measure.rows(guesses(random, truth, error), box_table(truth)) for error in (0.008, 0.012)
    )
    draws = [
        measure.total(before[some]) - measure.total(after[some])
        for some in random.integers(200, size=(150, 200))
    ]
    assert measure.drop(before, after).error == pytest.approx(np.std(draws), rel=0.2)


def test_a_difficult_object_is_neither_missed_nor_a_false_alarm():
    easy, hard, measure = [0, 0, 0.2, 0.2, 0], [0.5, 0.5, 0.7, 0.7, 0], MeanAP()
    truth = box_table([np.array([[*easy, 0], [*hard, DIFFICULT]])])
    for found in ([[*easy, 0.5]], [[*hard, 0.9], [*easy, 0.5]]):
        assert measure.total(measure.rows(box_table([np.array(found)], MOST_BOXES), truth)) == 100


def test_boxes_are_suppressed_within_a_class_and_mapped_to_their_image():
    boxes = [[50, 40, 20, 20, 0.9, 0], [51, 40, 20, 20, 0.8, 0.3], [95, 40, 20, 20, 0.5, 0]]
    (found,) = detections(np.array(boxes).T[None], np.array([[0, 20, 100, 70]]))
    expected = [[0.4, 0.2, 0.6, 0.6, 0, 0.9], [0.85, 0.2, 1.05, 0.6, 0, 0.5], [0.41, 0.2, 0.61, 0.6, 1, 0.3]]
    np.testing.assert_allclose(found[found[:, 4] >= 0], expected, atol=1e-6)
