"""What `train` writes for a named model: its weights as safetensors, with the name and card in the header.

Keeping the name, not a captured graph, lets a search build the model again at other input sizes.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from torch import nn

from edgesel.core.errors import InputError, gist
from edgesel.core.files import write_atomically
from edgesel.core.preprocessing import ModelCard, Preprocessing
from edgesel.models.sources import load_model

VERSION = 1
RECORD_KEY = "edgesel.trained"


class Record(BaseModel):
    version: int = VERSION
    spec: str  # the MODEL that builds the architecture
    preprocessing: Preprocessing
    class_names: list[str]


def save_trained(path: Path, module: nn.Module, record: Record) -> None:
    weights = {name: value.cpu().contiguous().clone() for name, value in module.state_dict().items()}
    write_atomically(path, safetensors.torch.save(weights, {RECORD_KEY: record.model_dump_json()}))


def is_trained(path: Path) -> bool:
    return RECORD_KEY in _header(path)


def read_record(path: Path) -> Record:
    try:
        record = Record.model_validate_json(_header(path)[RECORD_KEY])
    except (KeyError, ValidationError) as error:
        raise InputError(f"{path} is not a model that `edgesel train` wrote ({gist(error)}).") from error
    if record.version > VERSION:
        raise InputError(f"{path} was written by a newer edgesel. Upgrade edgesel to open it.")
    return record


def load_trained(path: Path) -> nn.Module:
    """The model in eval mode, with its `card`. A FILE.py:FACTORY model runs that file again."""
    record = read_record(path)
    with TemporaryDirectory() as folder:
        # Weights are recognised by their suffix, and the user may have chosen another.
        weights = path if path.suffix == ".safetensors" else shutil.copy(path, Path(folder, "x.safetensors"))
        try:
            module = load_model(
                record.spec,
                weights=weights,
                classes=len(record.class_names),
                **record.preprocessing.model_dump(include={"size", "mean", "std"}),
            ).module
        except InputError as error:
            raise InputError(f"{path} needs {record.spec} as it was when trained. {error}") from error
    module.card = ModelCard(preprocessing=record.preprocessing, class_names=record.class_names)  # type: ignore[assignment]
    return module


def _header(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    except (OSError, SafetensorError):
        return {}
