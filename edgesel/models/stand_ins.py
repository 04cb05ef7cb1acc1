"""What takes the place of the classes and functions that a checkpoint names, such as its script's options."""

from collections import OrderedDict
from typing import Any


class Inert:
    """Holds what was saved, and does nothing with it."""

    origin: str
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def stand_in(name: str) -> type:
    is_mapping = name.endswith("Dict") and not name.startswith("torch.nn.")
    return OrderedDict if is_mapping else type("Inert", (Inert,), {"origin": name})
