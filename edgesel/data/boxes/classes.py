"""Numbering the boxes' classes as the model does."""

import numpy as np

from edgesel.core.boxes import CLASS
from edgesel.core.errors import InputError
from edgesel.data.classes import canonical, listed
from edgesel.data.columns import as_the_model_spells
from edgesel.data.expectation import Expectation
from edgesel.data.images import Found


def settle_boxes(found: Found, model: Expectation) -> list[str]:
    """Renumbers them in place. Returns a name for each class."""
    if model.width is not None and not model.may_detect:
        raise InputError(
            "The data has boxes, but the model's first output is not (N, 4 + classes, boxes), with "
            "scores from 0 to 1. Make it return that, or pass --metric or --task outputs."
        )
    names = _renumbered(found, model)
    scored = found.splits.get("val") or next(iter(found.splits.values()))
    if absent := [names[label] for label in np.setdiff1d(range(len(names)), scored.box_classes)]:
        found.notes.append(
            f"No box on which models are chosen is of {listed(absent)}, so no limit holds there."
        )
    return names


def _renumbered(found: Found, model: Expectation) -> list[str]:
    if bare := [name for name, split in found.splits.items() if not len(split.box_classes)]:
        raise InputError(f"The labels of the {bare[0]} split hold no boxes. Add some, or remove that split.")
    tables = [table for split in found.splits.values() for table in split.boxes or []]
    used = sorted({label for split in found.splits.values() for label in split.box_classes})
    count, wanted = model.width and model.width - 4, [canonical(name) for name in model.names or []]
    names = found.class_names
    if names is None:
        if count and used[-1] >= count:
            raise InputError(
                f"The boxes' classes run to {used[-1]}, and the model's from 0 to {count - 1}. "
                "Pass the checkpoint that was trained on this data."
            )
        return wanted or [str(number) for number in range(count or used[-1] + 1)]
    names = as_the_model_spells(names, wanted)
    if names != wanted:
        order = _order(found, names, [names[number] for number in used], wanted, count)
        numbers = np.array([order.index(name) if name in order else -1 for name in names])
        for table in tables:
            table[:, CLASS] = numbers[table[:, CLASS].astype(int)]
        return wanted or order
    return wanted


def _order(
    found: Found, names: list[str], used: list[str], wanted: list[str], count: int | None
) -> list[str]:
    """The data's names, in the order of the model's outputs."""
    unknown = [name for name in used if name not in wanted]
    if wanted and not unknown:
        return wanted
    if wanted and (len(unknown) < len(used) or (found.spelled and len(wanted) > 1)):  # XML has no order
        raise InputError(
            f"The model has no class named {listed(unknown)}; it has {listed(wanted)}. "
            "Rename or remove those in the data."
        )
    # Roboflow and others list a first category that no box has.
    order = sorted(names) if found.spelled else names if count in (None, len(names)) else used
    if count not in (None, len(order)):
        raise InputError(
            f"The model tells {count} classes apart, but the data has {len(names)} ({listed(names)}). "
            "Pass the checkpoint that was trained on this data."
        )
    if wanted or found.spelled:
        found.notes.append(f"The model does not name these classes; taking the order {listed(order)}.")
    return order
