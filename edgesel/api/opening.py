"""From MODEL to a module, including the files and folders that edgesel wrote."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from edgesel.api.loading import load
from edgesel.graph.storage import is_stored_network
from edgesel.models.sources import Source, load_model
from edgesel.models.trained import is_trained, load_trained
from edgesel.runs.folder import MANIFEST, Result

Model = str | os.PathLike[str] | nn.Module


@dataclass(frozen=True)
class ModelOptions:
    weights: str | Path | None = None
    size: Any = None
    mean: Any = None
    std: Any = None
    bgr: bool = False


def open_model(model: Model, options: ModelOptions, trained: bool = True) -> Source:
    if not isinstance(model, str | os.PathLike):
        return load_model(model, **vars(options))
    path = Path(model).expanduser()
    if is_stored_network(path) or isinstance(model, Result) or (path / MANIFEST).exists():
        return replace(load_model(load(path), **vars(options)), name=str(path))
    if is_trained(path):
        return replace(load_model(load_trained(path), **vars(options)), name=str(path))
    return load_model(os.fspath(model), trained=trained, **vars(options))
