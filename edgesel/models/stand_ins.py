"""What takes the place of the classes and functions that a checkpoint names, such as its script's options."""

from collections import OrderedDict
from typing import Any


class Inert:
    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def stand_in(name: str) -> type:
    return OrderedDict if name.endswith("Dict") else Inert
