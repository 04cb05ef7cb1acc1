"""Readers of labelled boxes: YOLO, COCO and Pascal VOC."""
