"""The same targets, given as a CSV, an archive and a Dataset, mean the same."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from edgesel.core.errors import InputError
from edgesel.data.reading import open_data
from tests.data.samples import fill, noise

X = noise(0, (12, 8, 10, 3))
CLASSES = np.arange(12) % 3
ONE_HOT = np.eye(3, dtype=int)[CLASSES]
MULTI_HOT = np.vstack([ONE_HOT[:10], [[1, 0, 1], [0, 0, 0]]])  # only val shows that it is multi-label
SIZES = np.arange(24).reshape(12, 2) * 0.25 + 1
AGES = np.arange(12) * 3 + 20
SOFT = ONE_HOT * 0.7 + 0.1
VAL = np.arange(4)


def changed(table, index, value):
    table = table.astype(float)
    table[index] = value
    return table


def datasets(y):
    items = list(zip(X, y, strict=True))
    return {"train": items[:8], "val": items[8:]}


@pytest.fixture(params=["csv", "npz", "dataset"])
def given(request, tmp_path):
    def write(y):
        if request.param == "dataset":
            return datasets(torch.tensor(y))
        if request.param == "npz":
            np.savez(tmp_path / "set.npz", x_train=X[:8], y_train=y[:8], x_val=X[8:], y_val=y[8:])
            return tmp_path / "set.npz"
        rows = enumerate(y.reshape(12, -1).tolist())
        lines = [f"pics/{n}.png,{'train' if n < 8 else 'val'},{','.join(map(str, row))}" for n, row in rows]
        (fill(tmp_path, {"pics": 12}) / "set.csv").write_text("\n".join(lines))
        return tmp_path / "set.csv"

    return write


@pytest.mark.parametrize(
    ("y", "options", "kind", "read"),
    [
        (MULTI_HOT, {}, "multilabel", MULTI_HOT),
        (MULTI_HOT == 1, {"classes": 3}, "multilabel", MULTI_HOT),
        (MULTI_HOT * 1.0, {"classes": 3}, "multilabel", MULTI_HOT),
        (ONE_HOT * 1.0, {"classes": 3}, "classes", CLASSES),
        (CLASSES % 2 * 1.0, {"classes": 1}, "classes", CLASSES % 2),
        (SIZES, {"classes": 2}, "regression", SIZES),
        (SIZES[:, 1], {"classes": 1}, "regression", SIZES[:, 1:]),
        ((SIZES * 4).astype(int), {}, "regression", SIZES * 4),
        (changed(AGES * 0, 9, 0.25), {"classes": 1}, "regression", changed(AGES * 0, 9, 0.25)[:, None]),
        (AGES, {"classes": 1, "task": "regression"}, "regression", AGES[:, None]),
        (ONE_HOT, {"task": "multilabel"}, "multilabel", ONE_HOT),
        (CLASSES, {"classes": 3, "task": "multilabel"}, "multilabel", ONE_HOT),
        (CLASSES % 2, {"classes": 1, "task": "multilabel"}, "multilabel", CLASSES[:, None] % 2),
        (MULTI_HOT * 2 - 1, {"task": "multilabel"}, "multilabel", MULTI_HOT),
        (SOFT, {"task": "classes"}, "classes", CLASSES),
        (SOFT, {"task": "regression"}, "regression", SOFT),
    ],
)
def test_the_kind_comes_from_the_labels_or_the_task(given, y, options, kind, read):
    data = open_data(given(y), **options)
    assert data.kind == kind
    for split in (data.val, data.val.packed()):
        if kind == "classes":
            assert (split.labels.tolist(), split.values) == (read[8:].tolist(), None)
        else:
            np.testing.assert_array_equal(split.values, read[8:].astype(np.float32), strict=True)
            np.testing.assert_array_equal(split.subset(np.array([3, 1])).values, split.values[[3, 1]])
            assert (split.labels, len(data.class_names)) == (None, read.shape[1])


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (AGES, {"classes": 1}, "--task regression"),
        (SOFT, {}, "add up to 1. Pass --task classes"),
        (MULTI_HOT * 0.8 + 0.1, {}, "only 0.1, 0.9. Pass --task multilabel"),
        (MULTI_HOT * 2 - 1, {}, "only -1, 1. Pass --task multilabel"),
        (np.stack([CLASSES % 2, AGES], 1), {"classes": 2}, "only 0 and 1, and others"),
        (MULTI_HOT, {"classes": 4}, "4 values for each image, but the data has 3"),
        (SIZES, {"classes": 1}, "1 values? for each image, but the data has 2"),
        (changed(MULTI_HOT, (9, 1), 2), {}, r"(line 10|val\[1\]): '2' is neither 0 nor 1"),
        (changed(CLASSES, 9, 0.5), {"classes": 3}, r"(line 10|val\[1\]): '0.5' is no class"),
        (changed(SIZES, (9, 1), np.nan), {}, r"(line 10|val\[1\]): 'nan'"),
        (changed(SIZES, (9, 1), np.inf), {}, r"(line 10|val\[1\]): 'inf'"),
        (MULTI_HOT, {"task": "classes"}, r"(line 11|val\[2\]) does not mark exactly one class"),
        (SIZES, {"task": "multilabel"}, "neither 0 nor 1"),
        (CLASSES, {"task": "masks"}, "no masks"),
    ],
)
def test_doubtful_targets_are_refused_with_the_cure(given, y, options, message):
    with pytest.raises(InputError, match=message):
        open_data(given(y), **options)


def test_the_outputs_task_drops_labels_and_says_so(given):
    data = open_data(given(AGES), classes=5, task="outputs")
    assert (data.kind, data.val.labels, data.val.values) == ("unlabelled", None, None)
    assert "labels are not used" in data.notes[0]


@pytest.mark.parametrize(("y", "task"), [(AGES, None), (SIZES, None), (SOFT, None), (AGES, "outputs")])
def test_a_metric_gets_targets_that_do_not_fit_the_model(given, y, task):
    data = open_data(given(y), classes=7, task=task, own_metric=True)
    assert (data.kind, data.val.labels, data.val.values) == ("unlabelled", None, None)
    np.testing.assert_allclose(np.array(data.val.targets(VAL, None)), y[8:], rtol=1e-6)


@pytest.mark.parametrize("y", [MULTI_HOT, ONE_HOT, SOFT, CLASSES % 2 * 1.0, np.array(["a", "b"] * 6)])
def test_a_metric_gets_a_datasets_own_targets(y):
    targets = open_data(datasets(y), own_metric=True).val.targets(VAL, None)
    assert isinstance(targets, list)
    np.testing.assert_array_equal(targets, y[8:])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("item", [lambda x, y: (x, y.tolist()), lambda x, y: (x, *y)])
def test_lists_and_several_scalars_are_vectors(item, streamed):
    items = [item(x, y) for x, y in zip(X, SIZES, strict=True)]
    val = DataLoader(items[8:], batch_size=2, sampler=range(4)) if streamed else items[8:]
    data = open_data({"train": items[:8], "val": val})
    assert (data.kind, data.val.values.tolist()) == ("regression", SIZES[8:].tolist())


def test_a_datasets_floats_are_quantities_and_its_strings_are_classes():
    assert open_data(datasets(AGES * 1.0), classes=1).val.values.tolist() == [[44], [47], [50], [53]]
    data = open_data(datasets(["cat", "dog"] * 6), class_names=["dog", "cat"])
    assert (data.kind, data.val.labels.tolist()) == ("classes", [1, 0, 1, 0])


def test_float_masks_of_0_and_1_are_masks():
    masks = torch.tensor(X[:, None, ..., 0] > 128).float()
    data = open_data(datasets(masks), classes=1)
    assert data.kind == "masks"
    np.testing.assert_array_equal(data.val.targets(VAL, None), masks[8:, 0])


@pytest.mark.parametrize(
    "y",
    [
        [{"boxes": n} for n in range(12)],
        [torch.ones(2, 4) * n for n in range(12)],
        [[0] * (1 + n // 10) for n in range(12)],
        [0, 1] * 5 + [None, 1],
        list(X[..., 0] / 255),
    ],
)
def test_unknown_targets_are_never_dropped_silently(y):
    with pytest.raises(InputError, match=r'metric=.*task="outputs"'):
        open_data(datasets(y))
    assert open_data(datasets(y), task="outputs").kind == "unlabelled"
    data = open_data(datasets(y), classes=2, own_metric=True)
    assert (data.kind, data.val.targets(VAL, None)[3]) == ("unlabelled", pytest.approx(y[11]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"x_train": X, "age_train": AGES}, "age_train may be them"),
        (
            {"x_train": X[:8], "x_val": X[8:], "y_val": CLASSES[8:]},
            "val split has labels, but train has none",
        ),
        ({"x": X, "y": X[..., 0] / 255}, "no known form"),
    ],
)
def test_an_archives_labels_are_never_dropped_silently(tmp_path, content, message):
    np.savez(tmp_path / "set.npz", **content)
    with pytest.raises(InputError, match=message):
        open_data(tmp_path / "set.npz")
    for options in ({"task": "outputs"}, {"own_metric": True}):
        assert open_data(tmp_path / "set.npz", **options).kind == "unlabelled"


def test_an_archives_columns_follow_the_models_names(tmp_path):
    np.savez(tmp_path / "set.npz", x=X[:8], y=SIZES[:8], x_val=X[8:], y_val=SIZES[8:], class_names=["w", "h"])
    data = open_data(tmp_path / "set.npz", class_names=["h", "w"])
    assert (data.class_names, data.val.targets(VAL, None).tolist()) == (["h", "w"], SIZES[8:, ::-1].tolist())


def test_class_folders_convert_where_that_has_one_meaning(tmp_path):
    fill(tmp_path, {"train/10": 1, "train/2.5": 1, "val/2.5": 1})
    assert open_data(tmp_path, task="multilabel").train.values.tolist() == [[1, 0], [0, 1]]
    assert open_data(tmp_path, task="regression").train.values.tolist() == [[10], [2.5]]
    (tmp_path / "train/10").rename(tmp_path / "train/ten")
    with pytest.raises(InputError, match="The labels are names"):
        open_data(tmp_path, task="regression")


@pytest.mark.parametrize("task", ["classes", "multilabel", "regression", "masks", "outputs"])
def test_unlabelled_data_stays_so(task):
    data = open_data({"train": list(X[:8]), "val": list(X[8:])}, task=task)
    assert (data.kind, data.notes) == ("unlabelled", [])
