"""Durations and sizes as users write them."""

import re
from collections.abc import Sequence

from edgesel.core.errors import InputError

UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
LARGEST_SIDE = 8192


def parse_duration(duration: float | str, option: str) -> float:
    match = re.fullmatch(r"(\d{1,9}\.?\d*|\.\d+) *([smh]?)", str(duration).strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"{option} {duration} is not a length of time. Write 90s, 10m or 2h.")
    return float(match[1]) * UNITS[match[2]]


def parse_size(size: int | str | Sequence[int]) -> tuple[int, int]:
    parts = size if isinstance(size, tuple | list) else re.split("[x,]", str(size).lower())
    sides = [int(part) if str(part).strip().isdecimal() else 0 for part in parts]
    if len(sides) not in (1, 2) or not all(0 < side <= LARGEST_SIDE for side in sides):
        raise InputError(f"--size {size} is not a size. Give 224 or HxW, as 192x256, up to {LARGEST_SIDE}.")
    return sides[0], sides[-1]


def check_seed(seed: int) -> None:
    if seed < 0:
        raise InputError(f"--seed {seed} is out of range. Give 0 or more.")
