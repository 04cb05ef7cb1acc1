"""`demo`: train, search, export and benchmark on images that ship with edgesel."""

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from edgesel.api.benchmarking import Benchmark, bench
from edgesel.api.exporting import export
from edgesel.api.searching import search
from edgesel.core import progress
from edgesel.data.fashion import open_fashion
from edgesel.models.demo_cnn import DemoCNN
from edgesel.models.sources import load_model
from edgesel.runs.folder import Result, check_destination
from edgesel.runs.records import ORIGINAL
from edgesel.training import supervised
from edgesel.training.devices import seeded

EPOCHS = 4
BUDGET = "45s"


class Demo(BaseModel):
    search: Result
    benchmark: Benchmark


def demo(*, output: str | Path | None = None, budget: float | str = BUDGET, force: bool = False) -> Demo:
    """Everything is written inside the run folder."""
    check_destination(output, force=force)
    data = open_fashion()
    progress.note(
        f"Training a small CNN on {len(data.train):,} images of Fashion-MNIST (Zalando, MIT licence)."
    )
    with seeded(0):
        source = load_model(DemoCNN())
        supervised.fit(
            source.module, data, source.preprocessing, replace(supervised.FROM_SCRATCH, epochs=EPOCHS)
        )
    result = search(source.module, data, budget=budget, threads=1, output=output, force=force)
    picks = {"original.onnx": ORIGINAL, "model.onnx": result.chosen.id}
    files = [export(result, result.run / name, pick=pick, force=True).path for name, pick in picks.items()]
    return Demo(search=result, benchmark=bench(files, threads=1, seconds=0.5))
