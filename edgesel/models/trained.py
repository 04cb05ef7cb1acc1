"""Building a trained model again from the name in its file, where that name is not someone's code."""

import re
from pathlib import Path

from torch import nn

from edgesel.core.errors import InputError
from edgesel.models.builtin import BUILT_IN
from edgesel.models.sources import load_model
from edgesel.models.trained_file import read_record
from edgesel.models.zoos import ZOOS


def is_stock(spec: str) -> bool:
    """True for names that only look a model up: not for paths, modules or timm's `hf-hub:` sources."""
    zoo, _, name = spec.partition(":")
    return spec in BUILT_IN or (zoo in ZOOS and re.fullmatch(r"[\w.-]+", name, re.ASCII) is not None)


def load_trained(path: Path) -> nn.Module:
    """The model in eval mode, with its `card`."""
    record = read_record(path)
    if not is_stock(record.spec):
        raise InputError(
            f"{path} was trained from a factory, and edgesel runs only code that you name. "
            f"If you trust that code, name it as the MODEL: {record.command(path)}"
        )
    try:
        return load_model(record.spec, weights=path).module
    except InputError as error:
        raise InputError(f"{path} needs {record.spec} as it was when trained. {error}") from error
