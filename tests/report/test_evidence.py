import html
import re
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import edgesel
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_model
from edgesel.candidates.evidence import keep_layer_times
from edgesel.cli.main import main
from edgesel.latency.model import LatencyModel, Profile, Sample
from edgesel.latency.probes import LEAST_PROBES
from edgesel.report.candidate import Candidate
from edgesel.runs.evidence import read_evidence
from edgesel.runs.folder import open_run


def test_select_keeps_what_the_page_needs(shapes, tmp_path):
    run = open_run(edgesel.select(shapes.model, shapes.folder, method="klds", remove="75%", output=tmp_path))
    evidence = read_evidence(run)
    selected = Candidate(run, evidence, run.chosen)
    assert [(before, after) for _, before, after in selected.widths] == [(32, 8), *[(64, 16)] * 4, (3, 3)]
    assert len(evidence.relevance) == 4
    for group in evidence.relevance:
        scores, kept = np.array(group.scores), np.isin(group.channels, selected.plan.kept[group.layer])
        assert scores[kept].min() >= scores[~kept].max()
    assert np.mean([each.after for each in selected.classes["recall"]]) == pytest.approx(
        run.chosen.val_accuracy
    )
    assert selected.images and all(f"/val/{image.label}/" in image.picture.name for image in selected.images)
    assert (tmp_path / "report.html").read_text().count("<img") == len(selected.images)


def test_a_run_without_data_has_commands_that_work_and_takes_layer_times(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = open_run(edgesel.select(shapes.model, method="magnitude", remove="50%", output="it's a run"))
    page = (run.path / "report.html").read_text()
    for markup in re.findall(r"<code>edgesel (export .*)</code>", page):
        CliRunner().invoke(main, shlex.split(html.unescape(re.sub("<[^>]*>", "", markup))))
    assert sorted(path.name for path in tmp_path.glob("*.onnx")) == ["original.onnx", "selected.onnx"]
    assert "nothing was scored" in page and "no times per layer" in page

    space = prepare_model(shapes.model, ModelOptions()).space
    latency = LatencyModel(space, Profile(model=space.signature, device=run.manifest.device))
    latency.learn([Sample(shape=space.whole, ms=1.0)] * LEAST_PROBES)
    keep_layer_times(run, latency)
    times = Candidate(run, read_evidence(run), run.chosen).times
    assert len(times) == 6 and all(0 < after < before < 1 for _, before, after in times)


def test_search_writes_its_page_and_names_it(shapes, tmp_path):
    result = CliRunner().invoke(main, ["search", *shapes.arguments, "--budget", "1s", "-o", str(tmp_path)])
    assert f"Report: {tmp_path / 'report.html'}" in result.stdout
    page = (tmp_path / "report.html").read_text()
    assert 'data-pick="original-int8"' in page and "Recall per class" in page
