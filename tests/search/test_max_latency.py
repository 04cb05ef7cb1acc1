"""Searches that start from a time, on a target whose times follow a formula."""

import json

import pytest
from click.testing import CliRunner

import edgesel
from edgesel.cli.main import main
from edgesel.runs.folder import open_run
from tests.search.pretend_device import fitted, pretend_ms


@pytest.fixture
def searched(shapes, job, tmp_path, monkeypatch):
    """A search for a model that is `times` as fast as the original."""
    profile = fitted(job.space, 8).profile
    monkeypatch.setattr("edgesel.api.searching.read_profile", lambda *_: profile)

    def search(times, *options):
        limit = pretend_ms(job.space, job.space.whole, 8) / times
        given = ["--max-latency", str(limit), "--target", "profile.json", "--precision", "fp32", *options]
        arguments = ["search", *shapes.arguments, "--budget", "10s", "-o", str(tmp_path / "run"), *given]
        return CliRunner().invoke(main, arguments), limit

    return search


def test_the_most_accurate_model_in_time_is_chosen_and_exported(searched, tmp_path):
    outcome, limit = searched(6, "--json")
    assert outcome.exit_code == 0, outcome.output
    chosen, run = json.loads(outcome.stdout)["chosen"], open_run(tmp_path / "run")
    in_time = [entry for entry in run.entries.values() if entry.predicted_latency_ms <= limit]
    assert chosen["predicted_latency_ms"] <= limit
    assert chosen["val_accuracy"] == max(entry.val_accuracy for entry in in_time)
    assert edgesel.export(tmp_path / "run", tmp_path / "model.onnx").model.id == chosen["id"]
    again = edgesel.export(tmp_path / "run", tmp_path / "again.onnx", max_latency=limit)
    assert again.model.id == chosen["id"] and run.chosen in run.front


def test_a_time_that_no_cut_reaches_is_refused_before_any_training(searched, tmp_path):
    outcome, _ = searched(1000)
    assert outcome.exit_code and "cannot be met" in outcome.output
    assert not list(tmp_path.glob("run/*/p1*"))


def test_a_time_that_the_budget_does_not_reach_is_an_error_that_keeps_the_run(searched, tmp_path):
    outcome, _ = searched(6, "--budget", "0.01s")
    assert outcome.exit_code and "No model meets --max-latency" in outcome.output
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.parametrize("limit", [0, -3, float("nan"), float("inf"), "33"])
def test_a_limit_that_is_no_time_is_refused(shapes, limit):
    with pytest.raises(edgesel.InputError, match="Give milliseconds"):
        edgesel.search(shapes.model, shapes.folder, max_latency=limit)
