"""Whole searches on a small trained model."""

import copy
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import edgesel
from edgesel.candidates import sensitivity
from edgesel.candidates.recording import stored_parent, stored_plan
from edgesel.cli.main import main
from edgesel.data.dataset import Split
from edgesel.data.reading import open_data
from edgesel.runs.folder import open_run
from edgesel.runs.model_files import stored_model
from tests.search.pretend_device import multiplications

BUDGET = "15s"
FIELDS = {
    "id",
    "parameters",
    "latency_ms",
    "speedup",
    "val_accuracy",
    "test_accuracy",
    "precision",
    "input_size",
}


class Watched(Split):
    """Notes which model the run had chosen each time that it is read."""

    def __init__(self, split, folder, reads):
        self.split, self.folder, self.reads, self.labels = split, folder, reads, split.labels

    def __len__(self):
        return len(self.split)

    def _note(self):
        started = (self.folder / "run.json").exists()
        self.reads.append(open_run(self.folder).manifest.chosen if started else None)

    def inputs(self, indices, preprocessing):
        self._note()
        return self.split.inputs(indices, preprocessing)

    def targets(self, indices, preprocessing):
        self._note()
        return self.split.targets(indices, preprocessing)

    def name(self, index):
        return self.split.name(index)

    def subset(self, indices):
        return Watched(self.split.subset(indices), self.folder, self.reads)


@pytest.fixture(scope="module")
def searched(shapes, tmp_path_factory):
    folder, reads = tmp_path_factory.mktemp("search") / "run", []
    model, data = copy.deepcopy(shapes.model).train(), open_data(shapes.folder)
    data = type(data)(**vars(data) | {"test": Watched(data.test, folder, reads)})
    return edgesel.search(model, data, budget=BUDGET, max_drop=3, threads=1, output=folder), model, reads


def test_the_chosen_model_does_less_work_within_the_limit(searched):
    result, run = searched[0], open_run(searched[0].run)
    before, after = (multiplications(stored_parent(run, entry)) for entry in (result.original, result.chosen))
    assert after < before / 4 and result.chosen.parameters < result.original.parameters
    assert result.original.val_accuracy > 90 and result.chosen.val_drop <= 3
    assert result.chosen == min(filter(run.constraint.allows, result.front), key=lambda e: e.latency_ms)
    assert not any("failed" in note for note in run.manifest.notes)


def test_a_plan_determines_its_file(searched, job):
    run = open_run(searched[0].run)
    for entry in run.entries.values():
        plan, file = stored_plan(run, entry), stored_model(run, entry)
        assert job.space.any_of(job.space.shape(plan)).size == stored_parent(run, entry).size
        assert (plan.precision, plan.size or (32, 32)) == (entry.precision, entry.input_size)
        quantised = any(node.op_type == "QuantizeLinear" for node in file.graph.node)
        assert quantised == (plan.precision == "int8")


def test_the_report_says_which_criterion_cut_each_group(searched):
    run = open_run(searched[0].run)
    removed_by = stored_plan(run, run.chosen).removed_by
    won = sum("klds" in counts for counts in removed_by.values())
    page = (run.path / "report.html").read_text()
    assert removed_by and f"KLDS won in {won} of the {len(removed_by)} groups" in page


def test_the_original_competes_in_both_precisions(searched):
    assert {"original", "original-int8"} <= {entry.id for entry in searched[0].front}


def test_the_users_model_is_left_untouched(searched, shapes):
    model = searched[1]
    assert model.training and all(
        parameter.requires_grad and parameter.grad is None for parameter in model.parameters()
    )
    for name, value in shapes.model.state_dict().items():
        assert torch.equal(model.state_dict()[name], value), name


def test_no_test_image_is_read_before_the_choice_is_saved(searched):
    result, _, reads = searched
    assert reads and set(reads) == {result.chosen.id}


def test_a_moved_run_exports_a_file_that_reproduces_its_test_accuracy(searched, shapes, tmp_path):
    moved = shutil.copytree(searched[0].run, tmp_path / "moved")
    session = onnxruntime.InferenceSession(edgesel.export(moved, tmp_path / "model.onnx", onnx=True).path)
    card = json.loads(session.get_modelmeta().custom_metadata_map["edgesel"])
    how, right = card["preprocessing"], []
    assert session.get_inputs()[0].shape == [1, 3, *how["size"]]
    for path in (shapes.folder / "test").glob("*/*.png"):
        pixels = np.asarray(Image.open(path).resize(how["size"][::-1], Image.BILINEAR)) / 255
        batch = ((pixels - how["mean"]) / how["std"]).transpose(2, 0, 1)[None].astype(np.float32)
        right.append(card["class_names"][session.run(None, {"input": batch})[0].argmax()] == path.parent.name)
    assert 100 * np.mean(right) == pytest.approx(searched[0].chosen.test_accuracy)


def test_export_picks_by_id_and_by_limits(searched, tmp_path):
    result = searched[0]

    def picked(**limits):
        return edgesel.export(result, tmp_path / "model.onnx", force=True, **limits).model

    assert picked(pick="original").precision == "fp32"
    assert picked(max_parameters=result.chosen.parameters).parameters <= result.chosen.parameters
    assert picked(max_latency=result.chosen.latency_ms).latency_ms <= result.chosen.latency_ms
    assert picked(max_drop=100).latency_ms <= result.chosen.latency_ms
    with pytest.raises(edgesel.InputError, match="Its fastest takes"):
        picked(max_latency=1e-6)
    with pytest.raises(edgesel.InputError, match="already exists"):
        edgesel.export(result, tmp_path / "model.onnx")


def test_a_dynamic_batch_gives_each_images_own_outputs(searched, tmp_path):
    path = edgesel.export(searched[0], tmp_path / "model.onnx", dynamic_batch=True).path
    session = onnxruntime.InferenceSession(path)
    batch = np.random.default_rng(0).normal(size=(5, *session.get_inputs()[0].shape[1:])).astype(np.float32)
    singly = [session.run(None, {"input": image[None]})[0][0] for image in batch]
    np.testing.assert_allclose(session.run(None, {"input": batch})[0], singly, atol=1e-4)


def test_int8_made_for_a_cpu_is_not_sent_to_tensorrt(searched, tmp_path):
    def precision(target):
        return edgesel.export(
            searched[0], tmp_path / f"{target}.onnx", pick="original-int8", target=target
        ).precision

    assert (precision("pi5"), precision("jetson-nano")) == ("int8", "fp32")


def test_klds_drives_a_whole_search_from_the_command_line(shapes, tmp_path, monkeypatch):
    asked, real = set(), sensitivity.removal_orders
    monkeypatch.setattr(sensitivity, "removal_orders", lambda by, *rest: asked.add(by) or real(by, *rest))
    options = [
        "--rank",
        "klds",
        "--keep-size",
        "--precision",
        "fp32",
        "--minimize",
        "parameters",
        "--max-drop",
        "3",
    ]
    arguments = [
        "search",
        *shapes.arguments,
        *options,
        "--budget",
        BUDGET,
        "--json",
        "-o",
        str(tmp_path / "run"),
    ]
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
    result = json.loads(outcome.stdout)
    assert asked == {"klds"} and result["chosen"]["order"] == "klds"
    assert result["chosen"]["parameters"] < result["original"]["parameters"]
    for entry in result["front"]:
        assert entry.keys() >= FIELDS
        assert (entry["precision"], entry["input_size"]) == ("fp32", [32, 32])


def test_a_search_with_no_time_says_that_nothing_beat_the_original(shapes, tmp_path):
    arguments = [
        "search",
        *shapes.arguments,
        "--precision",
        "fp32",
        "--budget",
        "0.1s",
        "-o",
        str(tmp_path / "run"),
    ]
    assert "Nothing beat the original" in CliRunner().invoke(main, arguments, catch_exceptions=False).stdout
