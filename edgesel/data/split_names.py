"""What people call their splits."""

import re

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
FILLER = r"(?:[\W\d_]|sets?|data|images?|imgs?|files|split|seg)*"
RARER_NAMES = {"trn": "train", "eval": "val", "evaluation": "val", "tst": "test", "holdout": "test"}
DECORATED = re.compile(f"{FILLER}({'|'.join(SPLIT_NAMES | RARER_NAMES)}){FILLER}")


def split_called(name: str) -> str | None:
    """Also for `training_set`, `Test Images` and `val2017`, but not for `train_station`."""
    return (SPLIT_NAMES | RARER_NAMES)[match[1]] if (match := DECORATED.fullmatch(name.lower())) else None


def split_mentioned(name: str) -> str | None:
    """As one of its words, as in `instances_val2017`."""
    return next(filter(None, map(SPLIT_NAMES.get, re.findall("[a-z]+", name.lower()))), None)
