"""Run folders written by hand, so that every figure on their pages is known."""

import base64
import io

import numpy as np
from PIL import Image

from edgesel.graph.plan import Plan
from edgesel.measures.naming import measure_for
from edgesel.runs.evidence import Evidence, Layer, Picture, Relevance
from edgesel.runs.folder import writing_run
from edgesel.runs.records import Entry, Manifest
from edgesel.runs.rows import write_rows

HOSTILE = "<script>document.title='ran'</script>"
LABELS = np.arange(200) % 2
PLAN = Plan(kept={"stem": [2, 3]}, dropped=["block.b"])


def class_rows(wrong):
    predicted = LABELS.copy()
    predicted[wrong] ^= 1
    return np.stack([predicted == LABELS, np.where(predicted == LABELS, 1, -1), predicted, LABELS], 1).astype(
        np.float32
    )


def write_run(path, task="classes", rows=None, labelled=True, finished=True, timing="latency_ms"):
    """p1 breaks images 0 and 2 and mends image 1; p2 is far over the limit."""
    before, after = rows or (class_rows([1]), class_rows([0, 2]))
    manifest = Manifest(
        command="search",
        model=HOSTILE,
        data="photos",
        options={"max_drop": 1.0, "minimize": "latency"},
        fingerprint="",
        versions={},
        task=task,
        labelled=labelled,
        metric=measure_for(task, labelled=labelled).name,
        class_names=[HOSTILE, "dog"],
        examples={"val": len(before)},
        notes=[f"A note on {HOSTILE}."],
        chosen="p1" if finished else None,
    )
    candidates = [
        ("original", Plan(), before, 8.0, 99.5),
        ("original-int8", Plan(precision="int8"), before, 4.0, 99.5),
        ("p1", PLAN, after, 2.0, 99.0),
        ("p2", PLAN, after, 1.0, 60.0),
    ]
    with writing_run(path, manifest, force=False) as run:
        for name, plan, scored, ms, score in candidates:
            run.write(name, "plan.json", plan.model_dump_json())
            write_rows(run, name, scored)
            drop = 99.5 - score
            figures = {"val_accuracy": score, "val_drop": drop, "val_drop_interval": (drop - 1, drop + 1)}
            shape = {"parameters": int(100 * ms), "precision": plan.precision, "input_size": (8, 8)}
            run.log(Entry(id=name, network=name.split("-")[0], **shape, **figures, **{timing: ms}))
        Image.new("RGB", (8, 8)).save(jpeg := io.BytesIO(), "JPEG")
        picture = Picture(name=f'"{HOSTILE}.png', jpeg=base64.b64encode(jpeg.getvalue()).decode())
        Evidence(
            layers=[Layer(name="stem", width=4), Layer(name="block.a", width=8, branches=["block.b"])],
            relevance=[Relevance(group="stem", layer="stem", channels=[0, 1, 2, 3], scores=[-1, 1, 5, 9])],
            predicted_layer_ms={"original": [3.0, 4.0], "p1": [1.5, 0.0]},
            pictures=dict.fromkeys((0, 1), picture),
        ).save(run)
    return run
