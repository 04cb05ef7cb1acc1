"""Everything needed to carry on after an epoch, in one safetensors file."""

from collections import defaultdict
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from edgesel.core.errors import InputError, gist
from edgesel.core.files import write_atomically

Tensors = dict[str, torch.Tensor]


def save_checkpoint(
    path: Path, module: nn.Module, optimizer: torch.optim.Optimizer, scores: list[float], best: Tensors
) -> None:
    sections = {
        "latest": module.state_dict(),
        "best": best,
        "history": {"scores": torch.tensor(scores, dtype=torch.float64)},
        **optimizer.state_dict()["state"],  # keyed by each parameter's position
    }
    tensors = {
        f"{section}/{name}": value.cpu().clone(memory_format=torch.contiguous_format)
        for section, values in sections.items()
        for name, value in values.items()
    }
    write_atomically(path, safetensors.torch.save(tensors))


def restore_checkpoint(
    path: Path, module: nn.Module, optimizer: torch.optim.Optimizer
) -> tuple[list[float], Tensors]:
    """Load the latest state into `module` and `optimizer`; return the scores and the best weights."""
    sections: dict[str, Tensors] = defaultdict(dict)
    try:
        for key, value in safetensors.torch.load(path.read_bytes()).items():
            section, name = key.split("/", 1)
            sections[section][name] = value
        module.load_state_dict(sections["latest"])
        state = {int(section): values for section, values in sections.items() if section.isdigit()}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return sections["history"]["scores"].tolist(), sections["best"]
    except (OSError, safetensors.SafetensorError, RuntimeError, KeyError, ValueError) as error:
        raise InputError(f"Cannot resume from {path} ({gist(error)}). Start again with --force.") from error
