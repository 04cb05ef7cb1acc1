"""What `train` writes for a named model: its state dict as safetensors, with a record in the header."""

import shlex
from pathlib import Path

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from torch import nn

from edgesel.core.errors import InputError, gist
from edgesel.core.files import write_atomically
from edgesel.core.preprocessing import ModelCard, Preprocessing

VERSION = 1
RECORD_KEY = "edgesel.trained"
NETWORK_KEY = "edgesel.network"  # a tensor of bytes: the captured network, which opens without the factory
LONGEST_SPEC = 1000


class Record(BaseModel):
    version: int = VERSION
    spec: str  # the MODEL that builds the architecture
    preprocessing: Preprocessing
    class_names: list[str]

    @property
    def card(self) -> ModelCard:
        return ModelCard(preprocessing=self.preprocessing, class_names=self.class_names)

    def command(self, path: Path) -> str:
        """The search that names the factory. Anyone may have written `spec`, so it must paste harmlessly."""
        plain = self.spec.isprintable() and len(self.spec) < LONGEST_SPEC and not self.spec.startswith("-")
        spec = self.spec if plain else "FILE.py:FACTORY"
        return shlex.join(["edgesel", "search", spec, "--weights", str(path)])


def save_trained(path: Path, module: nn.Module, record: Record, network: bytes | None = None) -> None:
    weights = {name: value.cpu().contiguous().clone() for name, value in module.state_dict().items()}
    if network:
        weights[NETWORK_KEY] = torch.frombuffer(bytearray(network), dtype=torch.uint8)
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


def network_in(path: Path) -> bytes | None:
    with safe_open(path, "pt") as file:
        names = file.keys()
        return (
            file.get_tensor(NETWORK_KEY).view(torch.uint8).numpy().tobytes() if NETWORK_KEY in names else None
        )


def _header(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    except OSError, SafetensorError:
        return {}
