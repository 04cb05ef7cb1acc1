"""A CSV's label columns: which they are, and what their cells say."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgesel.core.errors import InputError
from edgesel.data.classes import MOST_CLASSES, canonical, listed
from edgesel.data.expectation import Expectation
from edgesel.data.images import Found, ImageSplit

LABEL_HEADS = ("label", "labels", "class", "classname", "category", "target", "y", "mask", "maskpath")
ID_HEAD = re.compile(r"(?i:(.*[\W_])?(id|idx|index)|row|no\.?|nr\.?|#|unnamed: 0)|.*[a-z]I[dD]")
NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d{1,15}([.,]\d*)?|[.,]\d+)(e-\d+|e\+?0*\d)?", re.IGNORECASE)
# Such as (2.5) and 1,234.5: not read, but no sign of a column of names either.
DECORATED = re.compile(r"[-(]?\d[\d\s,.']*[-)%]?")
THOUSANDS = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2},\d{3}")
NOT_A_LABEL = re.compile(r"nan|n/a|null|#[\w/]+[!?]|#n/a|.*[\x00-\x1f].*", re.IGNORECASE | re.DOTALL)
FLAGS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
TAG_MARKS = re.compile(r"[;|,]")
MOSTLY = 0.8  # of a column's cells decide its type; the others are strays

Place = Callable[[int], str]  # from a row's number to its file and line


def plain(head: str) -> str:
    return re.sub(r"[\W_]", "", head.lower())


def as_the_model_spells(heads: list[str], names: list[str]) -> list[str]:
    """`Rolled in` is the model's `rolled_in`, unless two of its names differ only in that way."""
    spellings = {plain(name): name for name in map(canonical, names) if plain(name)}
    return [spellings.get(plain(head), head) for head in heads] if len(spellings) == len(names) else heads


def _number(cell: str) -> float | None:
    if NUMBER.fullmatch(cell):
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    return FLAGS.get(cell.lower())


@dataclass(eq=False)
class Column:
    head: str  # empty without a header
    position: int
    cells: list[str]

    def __str__(self) -> str:
        return self.head or f"column {self.position + 1}"

    @cached_property
    def numbers(self) -> dict[str, float | None]:
        return {cell: _number(cell) for cell in set(self.cells)}

    def mostly(self, holds: Callable[[str], object]) -> bool:
        filled = Counter(filter(None, self.cells))
        agreeing = sum(count for cell, count in filled.items() if holds(cell))
        return agreeing > MOSTLY * filled.total() or 1 < agreeing == filled.total() - 1

    @cached_property
    def numeric(self) -> bool:
        return self.mostly(lambda cell: self.numbers[cell] is not None or DECORATED.fullmatch(cell))

    @cached_property
    def binary(self) -> bool:
        return self.mostly(lambda cell: self.numbers[cell] in (0, 1))

    @property
    def identifies(self) -> bool:
        if ID_HEAD.fullmatch(self.head) and not self.binary:  # but not a refractive index
            return not any(number % 1 for number in self.numbers.values() if number)
        first, count = self.numbers[self.cells[0]], len(self.cells)
        counted = first in (0, 1) and all(self.numbers[c] == first + n for n, c in enumerate(self.cells))
        return counted and count > 4


def label_columns(columns: list[Column], model: Expectation, title: str, notes: list[str]) -> list[Column]:
    """Those that hold the labels, among all but the images and the splits."""
    names = {canonical(name) for name in model.names or []}
    named = [column for column in columns if column.head in names]
    heads = {plain(column.head) for column in columns}
    for column in (column for head in LABEL_HEADS for column in columns if plain(column.head) == head):
        coordinate = plain(column.head) == "y" and "x" in heads
        attribute = plain(column.head) == "mask" and column.binary
        if not (coordinate or attribute or column in named):
            return [column]
    if len(columns) < 2:
        return columns
    chosen = named if named and len(named) == len(names) else _by_content(columns, names, model)
    if not chosen:
        raise InputError(
            f"In {title}, any of {listed(columns)} could be the labels. Head the right one `label`, or, "
            "for --task multilabel or --task regression, keep one column for each of the model's outputs."
        )
    if others := [column for column in columns if column not in chosen]:
        notes.append(f"The labels of {title} are read from {listed(chosen)}, and not from {listed(others)}.")
    return chosen


def _by_content(columns: list[Column], names: set[str], model: Expectation) -> list[Column]:
    ids = [column for column in columns if column.identifies]
    columns = [column for column in columns if column not in ids]
    texts = [column for column in columns if not column.numeric]
    numeric = [column for column in columns if column.numeric]
    binary = [column for column in numeric if column.binary]
    if len(columns) == 1:
        # `class_id` beside a camera's name or a weight would be the label.
        return [] if any(len(column.numbers) < len(column.cells) for column in ids) else columns
    if len(naming := [c for c in texts if c.mostly(lambda cell: names.issuperset(_parts(cell, names)))]) == 1:
        return naming
    full = [column for column in texts if "" not in column.numbers]
    if model.task is None and any(len(column.numbers) == max(2, model.width or 0) for column in full):
        return []  # as many names as the model has classes
    if model.task != "regression" and len(binary) == model.width and (model.task or len(binary) > 1):
        return binary
    return numeric if not texts or len(numeric) == model.width else []


def read_labels(columns: list[Column], split: ImageSplit, found: Found, model: Expectation) -> None:
    """Fills in the split's labels or values, and the names that go with them."""
    place, first = found.places, columns[0]
    assert place is not None
    names = {canonical(name) for name in model.names or []}
    if len(columns) == 1 and (tags := _tags(first, names, model)):
        split.values, found.heads = _multi_hot(tags, names, model, place)
        return
    for column in columns:
        if "" in column.cells:
            raise InputError(
                f"{place(column.cells.index(''))}: no label{f' under {column}' if columns[1:] else ''}. Fill "
                f"it in or remove the line{'' if columns[1:] else ', or pass --task multilabel for tags'}."
            )
    if len(columns) == 1 and not _are_numbers(first, names, model):
        split.labels, found.class_names = _named_classes(first, names, place)
        found.spelled = True
        return
    _refuse_thousands(columns, place)
    split.values = np.stack([_values(column, place) for column in columns], axis=1)
    heads = [column.head for column in columns]
    if twice := [head for head, count in Counter(heads).items() if head and count > 1]:
        raise InputError(f"Several label columns are headed {listed(twice)}. Give each its own name.")
    if all(heads) and (columns[1:] or plain(first.head) not in LABEL_HEADS):
        found.heads = heads


def _are_numbers(column: Column, names: set[str], model: Expectation) -> bool:
    numbers = [
        value for cell, value in column.numbers.items() if NUMBER.fullmatch(cell) and value is not None
    ]
    if model.task == "regression":
        return bool(numbers)
    if column.numbers.keys() <= names:
        return False
    quantities = column.numeric and sum(value % 1 != 0 for value in numbers) > 1
    return quantities or len(numbers) == len(column.numbers)


def _values(column: Column, place: Place) -> np.ndarray:
    values = [column.numbers[cell] for cell in column.cells]
    if None in values:
        row = values.index(None)
        raise InputError(
            f"{place(row)}: {column.cells[row]!r} under {column} is no number. Correct or remove the line."
        )
    return np.array(values, np.float64)


def _refuse_thousands(columns: list[Column], place: Place) -> None:
    """A comma is the decimal mark only where some number shows it, as 0,125 and 1,5 do."""
    cells = [cell for column in columns for cell in column.numbers if "," in cell]
    if cells and all(map(THOUSANDS.fullmatch, cells)):
        row, cell = min((n, cell) for c in columns for n, cell in enumerate(c.cells) if "," in cell)
        raise InputError(
            f"{place(row)}: the comma of {cell!r} may mark decimals or thousands. "
            "Write numbers with a decimal point, and no mark for thousands."
        )


def _named_classes(column: Column, names: set[str], place: Place) -> tuple[np.ndarray, list[str]]:
    counts = Counter(column.cells)
    numbered = sum(counts[text] for text in counts if NUMBER.fullmatch(text)) > MOSTLY * len(column.cells)
    spellings: dict[str, str] = {}
    for text in () if counts.keys() <= names else counts:
        # One stray word among class numbers would turn them all into names, in another order.
        stray = numbered and not NUMBER.fullmatch(text) and counts[text] == 1
        if stray or NOT_A_LABEL.fullmatch(text) or (column.numbers[text] or 0) % 1:
            where = place(column.cells.index(text))
            raise InputError(f"{where}: {text!r} is no class. Correct or remove the line.")
        _refuse_respelling(text, spellings, lambda text: place(column.cells.index(text)))
    number = {name: index for index, name in enumerate(sorted(counts))}
    return np.array([number[text] for text in column.cells], np.int64), list(number)


def _refuse_respelling(text: str, spellings: dict[str, str], where: Callable[[str], str]) -> None:
    # Single letters are exempt: `a` and `A` are two classes to a character reader.
    if len(text) > 1 and (other := spellings.setdefault(text.casefold(), text)) != text:
        raise InputError(f"{where(text)}: {text!r} is {other!r} elsewhere. Use one spelling.")


def _parts(cell: str, names: set[str], at_spaces: bool = True) -> list[str]:
    """`a;b`, `a b`, or a list as pandas writes it."""
    if cell in names:
        return [cell]
    pieces = filter(None, (piece.strip(" '\"") for piece in TAG_MARKS.split(cell.strip("[]"))))
    return [
        tag for piece in pieces for tag in (piece.split() if at_spaces and piece not in names else [piece])
    ]


def _tags(column: Column, names: set[str], model: Expectation) -> list[list[str]] | None:
    """Each row's tags, if that is what the column holds."""
    cells = column.numbers.keys()
    spaced = not any(map(TAG_MARKS.search, cells)) and len(cells - {""}) != model.width
    parts = {cell: _parts(cell, names, spaced or bool(names)) for cell in cells}
    if not any(len(tags) > 1 and names.issuperset(tags) for tags in parts.values()):
        parts = {cell: _parts(cell, names, spaced) for cell in cells}
        if model.task != "multilabel" or all(tags == [cell] for cell, tags in parts.items()):
            return None
    elif model.task is None and column.mostly(NUMBER.fullmatch):
        return None  # 0,5 is a half, even to a model that names its outputs 0 and 5
    return [parts[cell] for cell in column.cells]


def _multi_hot(
    rows: list[list[str]], names: set[str], model: Expectation, place: Place
) -> tuple[np.ndarray, list[str] | None]:
    def where(tag: str) -> str:
        return place(next(row for row, tags in enumerate(rows) if tag in tags))

    used = dict.fromkeys(tag for tags in rows for tag in tags)
    if not used:
        raise InputError(f"{place(0)}: no label, nor on any other line. Fill them in or remove the column.")
    numbered = not used.keys() <= names and all(tag.isdecimal() and int(tag) < MOST_CLASSES for tag in used)
    if numbered:
        order = [str(number) for number in range(model.width or 1 + max(map(int, used)))]
    else:
        order = [canonical(name) for name in model.names or []] if names & used.keys() else sorted(used)
    number = {tag: index for index, tag in enumerate(order)}
    spellings: dict[str, str] = {}
    for tag in used:
        if tag not in number or (tag not in names and NOT_A_LABEL.fullmatch(tag)):
            raise InputError(
                f"{where(tag)}: {tag!r} is none of the labels {listed(order)}. Correct or remove the line."
            )
        if tag not in names:
            _refuse_respelling(tag, spellings, where)
    values = np.zeros((len(rows), len(order)), np.float32)
    for row, tags in enumerate(rows):
        values[row, [number[tag] for tag in tags]] = 1
    return values, None if numbered else order
