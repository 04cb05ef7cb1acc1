"""`load` and `save`: a pruned model as a PyTorch module."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from edgesel.core.errors import InputError
from edgesel.core.files import refuse_to_overwrite, write_atomically
from edgesel.graph.network import Network
from edgesel.graph.storage import read_network, to_bytes
from edgesel.models.trained_file import is_trained, network_in
from edgesel.runs.folder import open_run
from edgesel.runs.picking import pick_entry


def load(run: str | os.PathLike[str] | None = None, *, pick: str | None = None) -> Network:
    """A run's chosen model, or a file from `save` or `export --torch`: in fp32, in eval mode, on the CPU."""
    if run is not None and Path(run).expanduser().is_file():
        path = Path(run).expanduser()
        return (is_trained(path) and captured_in(path)) or read_network(path)
    opened = open_run(run)
    return read_network(opened.file(pick_entry(opened, pick).network, "safetensors"))


def captured_in(trained: Path) -> Network | None:
    """The network that `train` keeps beside a factory's weights."""
    if (content := network_in(trained)) is None:
        return None
    with TemporaryDirectory() as folder:
        write_atomically(path := Path(folder, trained.name), content)
        return read_network(path)


def save(module: Network, path: str | os.PathLike[str], *, force: bool = False) -> Path:
    """Write a module from `load` with the weights that it has now."""
    if not isinstance(module, Network):
        raise InputError(f"Only a module from edgesel.load can be saved, not a {type(module).__name__}.")
    path = Path(path).expanduser()
    refuse_to_overwrite(path, force)
    write_atomically(path, to_bytes(module))
    return path
