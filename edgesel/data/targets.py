"""Deciding what the labels are, over all splits together: classes, several labels an image, or quantities."""

from dataclasses import replace

import numpy as np

from edgesel.core.errors import InputError
from edgesel.data.boxes.classes import settle_boxes
from edgesel.data.classes import canonical, listed, settle_labels, settle_masks
from edgesel.data.dataset import Kind
from edgesel.data.expectation import WITHOUT_LABELS, Expectation
from edgesel.data.images import Found, ImageSplit

STRAY_SHARE = 0.02  # fewer odd values than this are typing errors, rather than the sign of another task


def settle_targets(found: Found, model: Expectation) -> tuple[Kind, list[str] | None]:
    """Leaves labels, values or masks in each split. Returns the kind, and a name per class or column."""
    splits = list(found.splits.values())
    form = splits[0].form
    if form != "labels" and model.task not in (None, form):
        raise InputError(f"The data has {form}, so it does not suit --task {model.task}. Leave that out.")
    if form == "masks":
        return "masks", settle_masks(found, model.names, model.width)
    if form == "boxes":
        return "boxes", settle_boxes(found, model)
    if model.task in ("masks", "boxes"):
        raise InputError(
            f"The data has labels for whole images, and no {model.task}. Leave out --task {model.task}."
        )
    table = _table(found, model)
    kind = model.task or _kind_of(table, found, model)
    if kind == "regression":
        return "regression", _settle_columns(table, found, model)
    if kind == "multilabel" and table.shape[1] > 1:
        return "multilabel", _settle_columns(_flags(table, found), found, model)
    _share_out(found, labels=_class_numbers(table, found))
    names = settle_labels(found, model.names, model.width)
    if kind == "classes":
        return "classes", names
    # A single output stands for the second of two classes.
    numbers = np.arange(model.width == 1, len(names))
    labels = np.concatenate([_numbers(split) for split in splits])
    _share_out(found, values=(labels == numbers).astype(np.float32))
    return "multilabel", model.names or found.heads or [names[number] for number in numbers]


def _numbers(split: ImageSplit) -> np.ndarray:
    if split.values is not None:
        return split.values
    assert split.labels is not None
    return split.labels[:, None]


def _table(found: Found, model: Expectation) -> np.ndarray:
    """Every split's numbers, as (N, K)."""
    parts = {name: _numbers(split) for name, split in found.splits.items()}
    if len({part.shape[1] for part in parts.values()}) > 1:
        widths = listed(f"{part.shape[1]} in {name}" for name, part in parts.items())
        raise InputError(f"The splits differ in their numbers per image: {widths}. Label them alike.")
    table = np.concatenate(list(parts.values())).astype(np.float64)
    _refuse(~(np.abs(table) <= np.finfo(np.float32).max), table, found, "is no target. Correct or remove it.")
    if found.spelled and model.task == "regression":
        try:  # such as a folder for each age
            table = np.array(found.class_names, np.float64)[table.astype(np.int64)]
        except ValueError:
            raise InputError(
                f"The labels are names ({listed(found.class_names or [])}), and --task regression needs "
                "numbers. Leave it out, or give the numbers in a CSV."
            ) from None
        found.class_names = None
    return table


def _refuse(wrong: np.ndarray, table: np.ndarray, found: Found, complaint: str) -> None:
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(f"{found.place(int(row))}: '{table[row, column]:g}' {complaint}")


def _are_strays(odd: np.ndarray, table: np.ndarray) -> bool:
    """Not where the rest is all one value: a quantity may well be 0 for nearly every image."""
    return 0 < odd.sum() <= max(1, STRAY_SHARE * odd.size) and len(np.unique(table[~odd])) > 1


def _are_shares(table: np.ndarray) -> bool:
    return bool(((table >= 0) & (table <= 1)).all())


def _are_distributions(table: np.ndarray) -> bool:
    return _are_shares(table) and np.allclose(table.sum(1), 1, atol=0.011)


def _kind_of(table: np.ndarray, found: Found, model: Expectation) -> Kind:
    flags, distinct = np.isin(table, (0, 1)), np.unique(table)
    if table.shape[1] == 1:
        fractional = table % 1 != 0
        if not fractional.any():
            # PyTorch wants classes as integers, except for the 0.0 and 1.0 of binary cross-entropy.
            quantity = found.floats and len(distinct) > 2 and model.width in (None, 1)
            return "regression" if quantity else "classes"
        if _are_strays(fractional, table) and (model.width != 1 or flags[~fractional].all()):
            return "classes"
    elif flags.all():
        others = int((table.sum(1) != 1).sum())
        if 0 < others <= STRAY_SHARE * len(table):
            found.notes.append(
                f"The labels are read as multi-label only because {others:,} of {len(table):,} images have "
                f"none or several, such as {found.place(int((table.sum(1) != 1).argmax()))}."
            )
        return "multilabel" if others else "classes"
    elif _are_strays(~flags, table):
        return "multilabel"
    elif _are_distributions(table):
        raise _ambiguous("Each image's targets add up to 1", "classes if they are soft labels")
    elif (flags.all(0) & (np.ptp(table, axis=0) > 0)).any():
        raise InputError(
            "Some of the targets' columns hold only 0 and 1, and others hold other numbers. Keep only those "
            f"that the model predicts, or pass --task regression if it predicts them all. {WITHOUT_LABELS}"
        )
    smoothed = len(distinct) == 2 and 0 < distinct[0] < 0.5 < distinct[1] <= 1
    if smoothed or np.isin(distinct, (-1, 0, 1)).all():
        task = "classes" if table.shape[1] == 1 else "multilabel"
        raise _ambiguous(
            f"The targets are only {listed(f'{v:g}' for v in distinct)}", f"{task} if they are labels"
        )
    return "regression"


def _ambiguous(observation: str, reading: str) -> InputError:
    return InputError(f"{observation}. Pass --task {reading}, or --task regression if they are quantities.")


def _flags(table: np.ndarray, found: Found) -> np.ndarray:
    """0 or 1 for each label."""
    odd = ~np.isin(table, (0, 1))
    if odd.any() and not _are_strays(odd, table) and (_are_shares(table) or np.isin(table, (-1, 1)).all()):
        found.notes.append("Labels of 0.5 or more are read as present, and the others as absent.")
        return table >= 0.5
    _refuse(odd, table, found, "is neither 0 nor 1. Correct it, or pass --task regression for quantities.")
    return table


def _class_numbers(table: np.ndarray, found: Found) -> np.ndarray:
    if table.shape[1] == 1:
        odd = table % 1 != 0
        if odd.any() and _are_shares(table) and not _are_strays(odd, table):
            table = _flags(table, found)
        else:
            _refuse(odd, table, found, "is no class. Correct it, or pass --task regression for quantities.")
        names = found.class_names
        if names and not np.isin(table, range(len(names))).all():
            raise InputError(
                f"The data names {len(names)} classes. Number its labels 0 to {len(names) - 1}, "
                "or pass --task regression if they are quantities."
            )
        return table[:, 0].clip(-(2**62), 2**62).astype(np.int64)
    if not _are_distributions(table):
        row = int((np.abs(table.sum(1) - 1) + (table < 0).any(1)).argmax())
        raise InputError(
            f"{found.place(row)} does not mark exactly one class. Correct it, or leave out --task classes."
        )
    if (table % 1 != 0).any():
        found.notes.append("The labels are soft, so each image counts as its likeliest class.")
    found.class_names = _column_names(table, found)
    return table.argmax(1)


def _column_names(table: np.ndarray, found: Found) -> list[str] | None:
    names = found.heads or found.class_names
    if names and len(names) != table.shape[1]:
        raise InputError(
            f"The data has {table.shape[1]} targets for each image, but {len(names)} names "
            f"({listed(names)}). Give one name to each."
        )
    return names


def _settle_columns(table: np.ndarray, found: Found, model: Expectation) -> list[str]:
    """Puts the columns in the order of the model's outputs."""
    count, names = table.shape[1], _column_names(table, found)
    wanted = [canonical(name) for name in model.names or []]
    if names and set(names) & set(wanted):
        if unknown := [name for name in names if name not in wanted]:
            raise InputError(
                f"The model has no output named {listed(unknown)}; it has {listed(wanted)}. "
                "Rename or remove those in the data."
            )
        if lacking := [name for name in wanted if name not in names]:
            raise InputError(f"The data has no column for the model's {listed(lacking)}. Add one for each.")
        table, names = table[:, [names.index(name) for name in wanted]], wanted
    elif names and wanted:
        found.notes.append(f"The model names its outputs differently; taking the order {listed(names)}.")
    if model.width not in (None, count):
        raise InputError(
            f"The model's first output has {model.width} values for each image, but the data has {count}"
            f"{f' ({listed(names)})' if names else ''}. Give one target for each output, in their order, "
            f"or pass the --weights that were trained on these. {WITHOUT_LABELS}"
        )
    _share_out(found, values=table.astype(np.float32))
    return names or (wanted if len(wanted) == count else [str(number) for number in range(count)])


def _share_out(found: Found, labels: np.ndarray | None = None, values: np.ndarray | None = None) -> None:
    start = 0
    for split in found.splits.values():
        part = slice(start, start := start + len(split))
        split.labels = None if labels is None else labels[part]
        split.values = None if values is None else values[part]


def settle_for_metric(found: Found, model: Expectation) -> tuple[Kind, list[str] | None]:
    """A user's metric may understand targets that edgesel does not, so those are only handed to it."""
    splits = found.splits.values()
    # A Dataset's vectors and floats reach the metric as they are, never as class numbers.
    as_they_are = any(split.values is not None and split.images.has_targets for split in splits)
    for attempt in [model] * (model.task != "outputs") + [Expectation()]:
        trial = replace(found, splits={name: replace(s) for name, s in found.splits.items()}, notes=[])
        try:
            kind, names = settle_targets(trial, attempt)
        except InputError as error:
            if attempt is model:
                found.notes.append(f"Only your metric sees the labels. {str(error).partition('. ')[0]}.")
            continue
        if as_they_are and (kind == "classes" or attempt is not model):
            break
        found.splits = trial.splits
        found.notes += trial.notes
        return (kind, names) if attempt is model else ("unlabelled", model.names)
    for split in splits:
        if split.images.has_targets and (as_they_are or split.masks is not None):
            split.labels = split.values = split.masks = None
    return "unlabelled", model.names
