"""One candidate against the original: its layers, its channels' scores, its classes and its images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import ValidationError

from edgesel.core.errors import InputError
from edgesel.core.metrics import ClassAgreement
from edgesel.graph.plan import Plan
from edgesel.report.classes import ClassChange, accuracy_by_class, iou_by_class
from edgesel.runs.evidence import Evidence, Picture, changed_images, image_scores, val_rows
from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL, Entry

BINS, MOST_CLASSES, MOST_IMAGES = 20, 40, 24
Bars = list[tuple[str, float, float]]  # each layer's name, before and after


@dataclass(frozen=True)
class Histogram:
    group: str
    low: float
    high: float
    everyone: list[int]
    kept: list[int]


@dataclass(frozen=True)
class ChangedImage:
    picture: Picture
    gain: float
    before: str
    after: str
    label: str | None = None


class Candidate:
    def __init__(self, run: Run, evidence: Evidence, entry: Entry) -> None:
        self.run, self.evidence, self.entry = run, evidence, entry
        self.before, self.after = val_rows(run, ORIGINAL), val_rows(run, entry.id)
        try:
            self.plan = Plan.model_validate_json(run.read(entry.id, "plan.json"))
        except ValidationError as error:
            raise InputError(f"{run.file(entry.id, 'plan.json')} is damaged. Restore it.") from error
        self.gone = {layer.name for layer in evidence.layers if set(layer.branches) & set(self.plan.dropped)}
        self.agreement = run.manifest.metric == ClassAgreement.name

    @property
    def speedup(self) -> float | None:
        return self.entry.speedup_over(self.run.entries[ORIGINAL])

    def _kept(self, layer: str, everyone: list[int]) -> list[int]:
        return [] if layer in self.gone else self.plan.kept.get(layer, everyone)

    @cached_property
    def widths(self) -> Bars:
        return [
            (layer.name, layer.width, len(self._kept(layer.name, list(range(layer.width)))))
            for layer in self.evidence.layers
        ]

    @property
    def timed_against(self) -> str:
        """A search held to one precision has probes only for that one."""
        known = self.evidence.predicted_layer_ms
        return ORIGINAL if ORIGINAL in known else f"{ORIGINAL}-{self.entry.precision}"

    @cached_property
    def times(self) -> Bars:
        known, names = self.evidence.predicted_layer_ms, [layer.name for layer in self.evidence.layers]
        if not {self.timed_against, self.entry.id} <= known.keys():
            return []
        return list(zip(names, known[self.timed_against], known[self.entry.id], strict=True))

    @cached_property
    def histograms(self) -> list[Histogram]:
        found = []
        for group in self.evidence.relevance:
            scores = np.array(group.scores)
            if (scores > 0).any():
                scores = np.maximum(scores, scores[scores > 0].min())  # constant channels score below 0
                kept = np.isin(group.channels, self._kept(group.layer, group.channels))
                everyone, edges = np.histogram(np.log(scores), BINS)
                counts = everyone.tolist(), np.histogram(np.log(scores[kept]), edges)[0].tolist()
                found.append(Histogram(group.group, scores.min(), scores.max(), *counts))
        return found

    def class_name(self, label: int) -> str:
        names = self.run.manifest.class_names or []
        return names[label] if label < len(names) else f"class {label}"

    @cached_property
    def classes(self) -> list[ClassChange]:
        """The most harmed first."""
        before, after, found = self.before, self.after, []
        if before is not None and after is not None:
            labels = before[:, 2] if self.agreement and before.ndim == 2 else self.evidence.labels
            if before.ndim == 3:
                found = iou_by_class(before, after)
            elif before.ndim == 2 and labels is not None:
                found = accuracy_by_class(before, after, np.array(labels, int))
        return sorted(found, key=lambda each: each.change)

    @cached_property
    def changed(self) -> list[int]:
        if self.before is None or self.after is None:
            return []
        return changed_images(self.before, self.after).tolist()

    @cached_property
    def gains(self) -> np.ndarray:
        assert self.before is not None and self.after is not None
        return image_scores(self.after) - image_scores(self.before)

    @cached_property
    def images(self) -> list[ChangedImage]:
        places = [place for place in self.changed if place in self.evidence.pictures]
        return [self._image(place) for place in places[:MOST_IMAGES]]

    def _image(self, place: int) -> ChangedImage:
        assert self.before is not None and self.after is not None
        picture, labels = self.evidence.pictures[place], self.evidence.labels
        rows = np.stack([self.before[place], self.after[place]])
        if rows.ndim != 2:
            return ChangedImage(picture, self.gains[place], *(f"{x:.1f}" for x in image_scores(rows)))
        before, after = (self.class_name(int(predicted)) for predicted in rows[:, 2])
        label = self.class_name(labels[place]) if labels else None
        return ChangedImage(picture, self.gains[place], before, after, label)
