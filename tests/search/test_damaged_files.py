"""Other tools' folders, and files that a copy cut short."""

import shutil

import pytest

import edgesel


@pytest.mark.parametrize("content", ['{"version": 1, "status": "finished"}', "[]", "not JSON"])
def test_another_tools_run_is_never_replaced(shapes, tmp_path, content):
    (tmp_path / "run.json").write_text(content)
    (tmp_path / "candidates").mkdir()
    (tmp_path / "candidates" / "theirs.txt").write_text("years of work")
    for option in ({}, {"force": True}, {"resume": True}):
        with pytest.raises(edgesel.InputError, match="is not a run, so it is left alone"):
            edgesel.search(shapes.model, shapes.folder, output=tmp_path, **option)
    assert (tmp_path / "candidates" / "theirs.txt").exists() and (
        tmp_path / "run.json"
    ).read_text() == content


def test_a_truncated_train_image_neither_ends_a_search_nor_its_resumption(shapes, tmp_path):
    data = shutil.copytree(shapes.folder, tmp_path / "data")
    damaged = sorted((data / "train" / "bar").iterdir())[::10]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:900])
    result = edgesel.search(shapes.model, data, budget="5s", max_drop=3, output=tmp_path / "run")
    assert any(f"{path} cannot be read" in note for note in result.notes for path in damaged)
    for path in damaged:
        path.unlink()
    resumed = edgesel.search(shapes.model, data, budget="0.1s", max_drop=3, output=result.run, resume=True)
    assert resumed.examples["train"] == result.examples["train"] - len(damaged)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
@pytest.mark.parametrize("suffix", ["onnx", "safetensors"])
def test_a_truncated_candidate_is_named_at_export(shapes, tmp_path, suffix, share):
    result = edgesel.select(shapes.model, method="random", remove="50%", output=tmp_path / "run")
    file = result.run / "candidates" / f"selected.{suffix}"
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(edgesel.InputError, match=rf"selected\.{suffix} is damaged"):
        edgesel.export(result, tmp_path / f"model.{suffix}")
    assert not (tmp_path / f"model.{suffix}").exists()
