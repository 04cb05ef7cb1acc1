"""One bad candidate, or one bad timing, costs a search little."""

import os
from itertools import count
from pathlib import Path

import pytest
import torch

import edgesel
from edgesel.candidates import builder
from edgesel.latency.model import Profile, Sample
from edgesel.latency.profiles import cache_profile
from edgesel.onnx_io.parity import ParityError
from edgesel.runs.folder import open_run
from edgesel.searching.genetic.proposer import Proposer
from tests.search.pretend_device import fitted


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (builder, "merged", ParityError("its outputs differ")),
        (Proposer, "propose", torch.linalg.LinAlgError("a singular matrix")),
    ],
)
def test_a_search_goes_on_past_a_candidate_that_fails(shapes, tmp_path, monkeypatch, owner, name, error):
    real, calls = getattr(owner, name), count()

    def failing_first(*arguments):
        if next(calls) == 0:
            raise error
        return real(*arguments)

    monkeypatch.setattr(owner, name, failing_first)
    result = edgesel.search(shapes.model, shapes.folder, budget="8s", max_drop=3, output=tmp_path / "run")
    assert any(entry.network != "original" for entry in result.front)
    assert sum(str(error) in note for note in open_run(result.run).manifest.notes) == 1


def test_a_probe_timed_on_a_throttled_board_is_not_cached(job):
    profile = fitted(job.space).profile
    clean, throttled = profile.samples, Sample(shape=job.space.whole, ms=99, problems=["It was throttled."])
    device = profile.device.model_copy(update={"remote": True})
    cache_profile(job.space, Profile(model="", device=device, samples=[throttled, *clean]))
    (cached,) = Path(os.environ["XDG_CACHE_HOME"]).glob("edgesel/*.json")
    assert Profile.model_validate_json(cached.read_text()).samples == clean
