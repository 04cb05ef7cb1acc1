import html
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import edgesel
from edgesel.measures.classes import Accuracy
from edgesel.measures.masks import MeanIoU
from edgesel.report.front import Axis, charts
from tests.report.written_runs import class_rows, write_run


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def page_of(run):
    return edgesel.write_report(run.path).read_text()


def about(run, name):
    return words(re.search(rf'<article data-of="{name}".*?</article>', page_of(run), re.S)[0])


def test_a_candidate_is_compared_with_the_original(tmp_path):
    text = about(write_run(tmp_path), "p1")
    assert "stem 4 2 3.0000 1.5000 block.a 8 dropped 4.0000 0.0000" in text
    assert "Predicted time" in text and "stem 2/4 kept" in text
    assert "100 100.0 98.0 \N{MINUS SIGN}2.0" in text and "dog 100 99.0 100.0 +1.0" in text
    assert "3 of 200 val images: 2 for the worse, 1 for the better. Pictures were kept of 2" in text


def test_the_paired_interval_is_agresti_and_mins():
    # Ten lost and none gained of 100: (-10 +- 1.96 sqrt(11 - 100 / 102)) / 102.
    (drops,) = Accuracy().by_class(class_rows([]), class_rows(np.arange(0, 20, 2)))
    assert (drops.drop[0], *drops.interval[:, 0]) == pytest.approx((10, 3.721, 15.886), abs=1e-3)
    assert drops.interval[0, 1] < drops.drop[1] == 0 < drops.interval[1, 1]


def test_segmentation_is_shown_by_iou(tmp_path):
    before = np.tile([[9.0, 5, 0], [10, 10, 0]], (20, 1, 1))
    after = before.copy()
    after[:10, 0, 1] = 1
    (drops,) = MeanIoU().by_class(before, after)
    assert drops.interval[:, 0] == pytest.approx([0, 0], abs=1e-9)
    assert drops.interval[1, 1] - drops.drop[1] == pytest.approx(1.96 * 20 / 20**0.5, rel=0.15)
    text = about(write_run(tmp_path, "masks", (before, after)), "p1")
    assert "IoU per class" in text and "dog 20 50.0 30.0" in text and "70.0 → 50.0" in text


TAGS = np.array([[[1.0, -1], [1, 0]], [[1, 1], [1, 1]]]), np.array([[[-1.0, 1], [1, 0]], [[1, 1], [1, 1]]])
SIZES = np.array([[[1.0, 5], [1, 5]], [[3, 7], [3, 7]]]), np.array([[[1.0, 6], [1, 5]], [[3, 7], [3, 7]]])
AGREED = np.ones((3, 2, 1)), np.array([[[0.9], [1]], [[1], [1]], [[1], [1]]])


@pytest.mark.parametrize(
    ("task", "labelled", "rows", "shown", "absent"),
    [
        ("classes", False, (class_rows([]), class_rows([0])), ["answers stand in for labels"], "label:"),
        ("outputs", False, AGREED, ["100.0 → 90.0"], "per channel"),
        ("multilabel", True, TAGS, ["Recall per label", "F1 per label", "dog 2 100.0 66.7"], "per class"),
        ("regression", True, SIZES, ["R² per target", "dog 2 100.0 50.0", "1, 5 → 1, 6"], "per class"),
    ],
)
def test_each_task_shows_its_own_figures(tmp_path, task, labelled, rows, shown, absent):
    text = about(write_run(tmp_path, task, rows, labelled), "p1")
    assert [each for each in shown if each not in text] == [] and absent not in text


def test_a_killed_run_shows_what_it_has(tmp_path):
    run = write_run(tmp_path, finished=False)
    (tmp_path / "evidence.json").unlink()
    with (tmp_path / "candidates.jsonl").open("a") as log:
        log.write('{"id": "p3", "netw')
    assert "did not finish" in words(page_of(run)) and "p1 best so far" in about(run, "p1")
    (tmp_path / "candidates.jsonl").unlink()
    assert "It has no model yet" in page_of(run)


def test_predicted_latencies_are_marked(tmp_path):
    text = words(page_of(write_run(tmp_path, timing="predicted_latency_ms")))
    assert "~8 → ~2 ms" in text and "predicted latency, ms" in text and "edgesel bundle" in text


def test_a_collapsed_model_does_not_flatten_the_front(tmp_path):
    chart = charts(write_run(tmp_path))[0]
    places = {entry.id: (x, y) for entry, x, y in chart.points}
    assert places["p2"][1] == 0 and places["original"][1] - places["p1"][1] > 5
    assert np.diff(sorted(x for x, _ in places.values())) == pytest.approx([27.78] * 3, abs=0.02)


@pytest.mark.parametrize("values", [[5], [0.002, 0.0021], [0.03, 9], [300, 2.5e7]])
def test_every_range_gets_a_few_ticks(values):
    axis = Axis.around("", values, log=True)
    assert 2 <= len(axis.ticks) <= 7 and all(axis.low <= tick <= axis.high for tick in axis.ticks)


def test_only_the_runs_own_page_is_replaced_unasked(tmp_path):
    run, mine = write_run(tmp_path / "run"), tmp_path / "mine.html"
    mine.write_text("mine")
    with pytest.raises(edgesel.InputError, match="--force"):
        edgesel.write_report(run.path, mine)
    assert mine.read_text() == "mine"
    assert "The front" in edgesel.write_report(run.path, mine, force=True).read_text()


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("evidence.json", '{"version": 99}', "newer edgesel"),
        ("evidence.json", '{"vers', "delete it"),
        ("candidates/p1.plan.json", "", "is damaged"),
        ("candidates/p1.val.safetensors", "", "is damaged"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, file, content, message):
    run = write_run(tmp_path)
    (tmp_path / file).write_text(content)
    with pytest.raises(edgesel.InputError, match=f"{file}.*{message}"):
        page_of(run)


def test_the_command_finds_the_latest_run_without_torch(tmp_path):
    write_run(tmp_path / "runs" / "one")
    script = "import sys; sys.modules['torch'] = None; from edgesel.cli.main import main; main()"
    printed = subprocess.check_output([sys.executable, "-c", script, "report", "--json"], cwd=tmp_path)
    assert (tmp_path / json.loads(printed)["path"]).samefile(tmp_path / "runs/one/report.html")
