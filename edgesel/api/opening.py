"""From MODEL to a module, including the files and folders that edgesel wrote."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from edgesel.api.loading import captured_in, load
from edgesel.core.quantities import parse_size
from edgesel.graph.storage import is_stored_network
from edgesel.models.sources import Source, load_model
from edgesel.models.trained import load_trained
from edgesel.models.trained_file import is_trained, read_record
from edgesel.onnx_io.importing.opening import import_onnx
from edgesel.onnx_io.importing.untrainable import FileNetwork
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
    if isinstance(model, FileNetwork):
        return replace(load_model(model, **vars(options)), name=str(model.path))
    if not isinstance(model, str | os.PathLike):
        return load_model(model, **vars(options))
    path = Path(model).expanduser()
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        imported = import_onnx(path, None if options.size is None else parse_size(options.size))
        return replace(load_model(imported, **vars(options)), name=str(path))
    if isinstance(model, Result) or is_written_by_edgesel(path):
        module, notes = read_model(path)
        source = load_model(module, **vars(options))
        return replace(source, name=str(path), notes=notes + source.notes)
    return load_model(os.fspath(model), trained=trained, **vars(options))


def is_written_by_edgesel(path: Path) -> bool:
    return is_stored_network(path) or is_trained(path) or (path / MANIFEST).exists()


def read_model(path: Path) -> tuple[nn.Module, list[str]]:
    """The model in a run, a stored network or a file from `train`, and notes. No code of theirs is run."""
    if not is_trained(path):
        return load(path), []
    if (network := captured_in(path)) is None:
        return load_trained(path), []
    return network, [
        f"{path} opens as its captured graph, whose input size and classes are fixed. "
        f"To let them change, name its factory: {read_record(path).command(path)}"
    ]
