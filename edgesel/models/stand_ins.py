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


def _type_called(name: str) -> type:
    """dill, which Ultralytics used wherever it was installed, names even a set in this way."""
    return {"set": set}[name]


def stand_in(name: str) -> Any:
    if name == "dill._dill._load_type":
        return _type_called
    is_mapping = name.endswith("Dict") and not name.startswith("torch.nn.")
    return OrderedDict if is_mapping else type("Inert", (Inert,), {"origin": name})
