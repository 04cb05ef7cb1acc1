"""Which models may be chosen, from scores that are written by hand."""

import numpy as np
import pytest
from click.testing import CliRunner

import edgesel
from edgesel.cli.main import main
from edgesel.core.breakdown import Breakdown, Part
from edgesel.measures.classes import Accuracy
from edgesel.measures.summary import summarise
from edgesel.runs.choosing import choose, front
from edgesel.runs.constraint import Constraint
from edgesel.runs.folder import open_run
from edgesel.runs.picking import pick_entry
from edgesel.runs.records import Entry
from tests.report.written_runs import write_run


def entry(name, ms=1.0, drop=0.0, cautious=None, **more):
    figures = {"latency_ms": ms, "val_drop": drop, "cautious_drop": drop if cautious is None else cautious}
    return Entry(
        id=name, network=name, parameters=int(ms), precision="fp32", input_size=None, **figures | more
    )


def scored(labels, margins_before, margins_after):
    measure = Accuracy(threshold=0)

    def rows(margins):
        logits = np.zeros((len(labels), labels.max() + 1))
        logits[np.arange(len(labels)), labels] = margins
        return measure.rows(logits, labels)

    pair = rows(margins_before), rows(margins_after)
    drop = measure.drop(*pair)
    return entry("p1", 1, drop.measured, drop.cautious, val_breakdown=summarise(measure, None, pair))


def test_losing_a_whole_rare_class_is_refused_though_the_total_passes():
    labels = np.repeat([0, 1, 2], [1968, 20, 12])
    harmed = scored(labels, np.full(2000, 5.0), np.where(labels == 2, -5.0, 5))
    assert harmed.val_drop == pytest.approx(0.6) and harmed.val_breakdown.worst_class.drop == 100
    assert Constraint(1).objection(harmed).startswith("over the limit for")
    assert Constraint(1, 100).objection(harmed) == "over the limit for the mean over classes"


def test_one_class_of_many_is_held_to_its_own_limit():
    labels = np.arange(20_000) % 40
    harmed = scored(
        labels, np.full(20_000, 5.0), np.where((labels == 7) & (np.arange(20_000) < 2400), -5.0, 5)
    )
    assert harmed.val_breakdown.class_mean_drop == pytest.approx(0.3)
    assert Constraint(1).objection(harmed) == "over the limit for class 7"
    assert Constraint(1, 15).allows(harmed)


def test_a_rare_class_that_is_right_only_narrowly_is_not_trusted():
    labels, margins = np.repeat([0, 1], [1990, 10]), np.full(2000, 6.0)
    narrow = np.append(margins[:1990], np.linspace(0.05, 3, 10))
    assert scored(labels, margins, narrow).val_drop == 0
    assert Constraint(1).objection(scored(labels, margins, narrow)).startswith("too close to trust for")


@pytest.mark.parametrize(("classes", "images"), [(10, 3000), (100, 5000), (1000, 5000)])
def test_sampling_noise_in_some_class_does_not_refuse_a_sound_model(classes, images):
    random, labels, allowed = np.random.default_rng(0), np.arange(images) % classes, []
    for _ in range(20):
        margins = random.normal(3, 2, images)
        allowed.append(Constraint(1).allows(scored(labels, margins, margins + random.normal(0, 0.2, images))))
    assert np.mean(allowed) >= 0.8


def test_a_lucky_score_is_neither_chosen_nor_on_the_front():
    entries = [
        entry("original", 9),
        entry("safe", 5, 0.5, 0.9),
        entry("beaten", 6, 0.6, 0.9),
        entry("lucky", 3, 0.9, 1.4),
        entry("over", 2, 3, 4),
    ]
    assert choose(entries, Constraint(1), "latency").id == "safe"
    assert [each.id for each in front(entries, Constraint(1))] == ["original", "safe", "over"]
    assert choose(entries, Constraint(1.5), "latency").id == "lucky"


def test_a_model_that_crops_needs_leave():
    cropped = entry("p1", window=(8, 8))
    assert Constraint(1).objection(cropped) == "ignores the margins" and Constraint(1, crop=True).allows(
        cropped
    )


def logged(run, **changes):
    for name, values in changes.items():
        run.log(run.entries[name].having(**values))
    return open_run(run.path)


def test_a_detector_may_spend_only_a_usual_gain(tmp_path):
    small, even = (
        {"val_drop": -1.7, "val_drop_interval": (-2.6, -0.8), "cautious_drop": -1.1},
        {"val_drop": 0.2},
    )
    run = logged(write_run(tmp_path, finished=False), p1=small, p2=even | {"cautious_drop": 0.5})
    assert not run.constraint.allows(run.entries["p2"])
    run.manifest.task = "boxes"
    assert run.constraint.allows(run.entries["p2"])
    run.log(run.entries["p1"].having(val_drop=-8.5, val_drop_interval=(-10, -7), cautious_drop=-7.5))
    assert run.constraint.gain == 5.5 and not run.constraint.allows(run.entries["p2"])


def test_a_large_gain_is_reported_and_not_spent(tmp_path):
    gain = {"val_drop": -8.5, "val_drop_interval": (-10, -7), "cautious_drop": -7.5}
    run = logged(write_run(tmp_path, finished=False), p1=gain, p2={"val_drop": 0.2, "cautious_drop": 0.5})
    assert run.chosen.id == "p1" and run.constraint.objection(run.entries["p2"]) == "spends a doubtful gain"
    (doubt,) = run.result().doubts
    assert "gains 8.50 points" in doubt and "--bgr" in doubt and "near-copies" in doubt


def test_export_cannot_pick_what_the_search_refused(tmp_path):
    lost = Part(name="dog", measure="recall", images=12, before=100, after=0, drop=100, cautious_drop=90)
    harm = {"val_drop": 0.6, "val_breakdown": Breakdown(worst_class=lost, riskiest_class=lost)}
    run = logged(write_run(tmp_path), p2=harm)
    assert pick_entry(run, max_drop=1).id == "p1"
    assert pick_entry(run, max_drop=1, max_class_drop=95).id == "p2"
    assert "over the limit for dog" in edgesel.write_report(tmp_path).read_text()


def test_export_refuses_a_ruined_model_unless_it_is_named(tmp_path):
    write_run(tmp_path)
    with pytest.raises(edgesel.InputError, match=r"loses 39\.50 points.*--pick p2"):
        edgesel.export(tmp_path, tmp_path / "model.onnx", max_latency=1.5)
    assert not (tmp_path / "model.onnx").exists()


def test_more_loss_on_test_than_the_limit_is_said_plainly(tmp_path):
    run = logged(write_run(tmp_path), p1={"test_accuracy": 97.0, "test_drop": 1.75})
    assert (
        "Test shows more loss than the limit: 1.75 points for the total, against 1." in run.result().doubts[0]
    )


def test_export_prints_the_accuracy_of_what_it_wrote(shapes, tmp_path):
    result = edgesel.select(
        shapes.model, shapes.folder, method="random", remove="75%", output=tmp_path / "run"
    )
    printed = CliRunner().invoke(main, ["export", str(result.run), "-o", str(tmp_path / "model.onnx")]).stdout
    assert f"loses {result.chosen.val_drop:.2f} points of accuracy on val" in printed
    assert f"worst class on test is {result.chosen.test_breakdown.worst_class.name}" in printed
