"""Collecting the report's evidence. Each part is saved once it is known, so a killed run keeps some."""

import base64
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from edgesel.candidates.recording import stored_plan
from edgesel.candidates.sensitivity import Sensitivity
from edgesel.core import clock
from edgesel.data.dataset import Split
from edgesel.graph.channels import Channels
from edgesel.graph.nodes import layer_name
from edgesel.latency.model import LatencyModel
from edgesel.latency.probes import LEAST_PROBES
from edgesel.ranking.costs import places_of
from edgesel.ranking.klds import class_moments, relevance
from edgesel.ranking.orders import pooled_by_token
from edgesel.runs.evidence import Evidence, Layer, Picture, Relevance, read_evidence
from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL
from edgesel.runs.rows import changed_images, measure_of, val_rows

PICTURES_EACH, MOST_PICTURES, PICTURE_SIDE = 24, 120, 144
PICTURE_SECONDS = 0.5  # decoding large photos is the only slow part


@contextmanager
def _adding_to(run: Run) -> Iterator[Evidence]:
    evidence = read_evidence(run)
    yield evidence
    evidence.save(run)


def keep_outline(run: Run, channels: Channels, val: Split | None) -> None:
    with _adding_to(run) as evidence:
        evidence.layers = [
            Layer(
                name=layer_name(layer),
                width=len(channels.outputs[layer_name(layer)]),
                branches=[branch.name for branch in channels.branches if layer.name in branch.nodes],
            )
            for layer in channels.network.graph.layers
        ]
        evidence.labels = None if val is None or val.labels is None else val.labels.tolist()


def keep_relevance(run: Run, sensitivity: Sensitivity) -> None:
    """Only an uncut network has scores for every channel."""
    if sensitivity.plan.cuts:
        return
    channels, labels = sensitivity.channels, sensitivity.teacher.strata_at(sensitivity.places)
    with _adding_to(run) as evidence:
        evidence.relevance = []
        for group in channels.groups:
            pooled = pooled_by_token(group.tokens, channels, sensitivity.held, sensitivity.statistics)
            places = places_of(group.tokens, channels.outputs[group.layers[0]])
            if pooled is not None and places is not None:
                scores = [float(f"{score:.4g}") for score in relevance(*class_moments(pooled, labels))]
                evidence.relevance.append(
                    Relevance(
                        group=group.name,
                        layer=group.layers[0],
                        channels=places[:, 0].tolist(),
                        scores=np.nan_to_num(scores).tolist(),
                    )
                )


def keep_layer_times(run: Run, latency: LatencyModel) -> None:
    """A model fitted to a few timings gets their totals right, but cannot say where the time goes."""
    timings = Counter(sample.shape.precision for sample in latency.profile.samples)
    with _adding_to(run) as evidence:
        for entry in run.entries.values():
            if timings[entry.precision] >= LEAST_PROBES and entry.id not in evidence.predicted_layer_ms:
                shape = latency.space.shape(stored_plan(run, entry))
                evidence.predicted_layer_ms[entry.id] = latency.by_layer(shape).round(7).tolist()


def keep_pictures(run: Run, val: Split) -> None:
    """Of images whose prediction changed: the chosen model's first, then the others' while time lasts."""
    deadline, before = clock.now() + PICTURE_SECONDS, val_rows(run, ORIGINAL)
    wanted: list[int] = []
    for entry in (run.chosen, *run.front, *run.entries.values()):
        if before is not None and (after := val_rows(run, entry.id)) is not None:
            wanted += changed_images(measure_of(run), before, after)[:PICTURES_EACH].tolist()
    with _adding_to(run) as evidence:
        evidence.pictures = {}
        for place in list(dict.fromkeys(wanted))[:MOST_PICTURES]:
            evidence.pictures[place] = _picture(val, place)
            if clock.now() > deadline:
                break


def _picture(split: Split, place: int) -> Picture:
    image, file = split.picture(place), io.BytesIO()
    if image:
        image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
        image.save(file, "JPEG", quality=85)
    return Picture(name=split.name(place), jpeg=base64.b64encode(file.getvalue()).decode() or None)
