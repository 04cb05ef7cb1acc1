"""One candidate against the original: its layers, its channels' scores, its classes and its images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import ValidationError

from edgesel.core.errors import InputError
from edgesel.graph.plan import Plan
from edgesel.measures.measure import class_name
from edgesel.runs.evidence import Evidence, Picture
from edgesel.runs.findings import accuracy_of, doubts_about
from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL, Entry
from edgesel.runs.rows import changed_images, measure_of, val_rows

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
    label: str | None
    outlines: dict[str, list[list[float]]]  # before and after


@dataclass(frozen=True)
class ClassChange:
    name: str
    images: int
    before: float
    after: float
    change: float
    low: float
    high: float


class Candidate:
    def __init__(self, run: Run, evidence: Evidence, entry: Entry) -> None:
        self.run, self.evidence, self.entry = run, evidence, entry
        self.before, self.after = val_rows(run, ORIGINAL), val_rows(run, entry.id)
        try:
            self.plan = Plan.model_validate_json(run.read(entry.id, "plan.json"))
        except ValidationError as error:
            raise InputError(f"{run.file(entry.id, 'plan.json')} is damaged. Restore it.") from error
        self.gone = {layer.name for layer in evidence.layers if set(layer.branches) & set(self.plan.dropped)}
        self.measure, self.names = measure_of(run), run.manifest.class_names or []
        self.findings, self.doubts = accuracy_of(run, entry), doubts_about(run, entry)
        if self.before is None or self.after is None or self.before.shape != self.after.shape:
            self.before = self.after = None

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
    def criteria(self) -> list[str]:
        return sorted({criterion for counts in self.plan.removed_by.values() for criterion in counts})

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

    @cached_property
    def classes(self) -> dict[str, list[ClassChange]]:
        """By measure, the most harmed first."""
        if self.before is None or self.after is None:
            return {}
        return {
            drops.measure: [
                ClassChange(
                    class_name(self.names, int(drops.labels[at]), self.measure.part),
                    *(column[at] for column in (drops.images, drops.before, drops.after, -drops.drop)),
                    *-drops.interval[::-1, at],
                )
                for at in np.argsort(-drops.drop, kind="stable")
            ]
            for drops in self.measure.by_class(self.before, self.after)
            if len(drops.labels) > (self.measure.part == "channel")
        }

    @cached_property
    def changed(self) -> list[int]:
        if self.before is None or self.after is None:
            return []
        return changed_images(self.measure, self.before, self.after).tolist()

    @cached_property
    def gains(self) -> np.ndarray:
        assert self.before is not None and self.after is not None
        return self.measure.image_scores(self.after) - self.measure.image_scores(self.before)

    @cached_property
    def images(self) -> list[ChangedImage]:
        places = [place for place in self.changed if place in self.evidence.pictures][:MOST_IMAGES]
        if self.before is None or self.after is None:
            return []
        measure, pictures = self.measure, self.evidence.pictures
        before, after = (measure.predictions(rows, places, self.names) for rows in (self.before, self.after))
        labels = [None if measure.agreement else measure.label(self.before[at], self.names) for at in places]
        return [
            ChangedImage(
                pictures[place],
                self.gains[place],
                was,
                now,
                label,
                {
                    "before": measure.outlines(self.before[place]),
                    "after": measure.outlines(self.after[place]),
                },
            )
            for place, was, now, label in zip(places, before, after, labels, strict=True)
        ]
