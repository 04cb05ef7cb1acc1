"""Refusing TorchScript and torch.export's programs, which are neither modules to prune nor plain weights."""

import zipfile
from pathlib import Path, PurePosixPath

import torch
from torch import fx, nn

from edgesel.core.errors import InputError

# A member that only that kind of archive has.
MARKS = {
    "constants.pkl": "a TorchScript",
    "archive_format": "a torch.export (.pt2)",
    "serialized_exported_program.json": "a torch.export (.pt2)",
}


def refuse_program(model: object) -> None:
    parts = model.modules() if isinstance(model, nn.Module) else ()
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError("A TorchScript module cannot be pruned. Pass the nn.Module that it was made from.")
    # torch.export gives its modules a train() of their own, which raises.
    if isinstance(model, torch.export.ExportedProgram) or any(
        isinstance(part, fx.GraphModule) and "train" in vars(part) for part in parts
    ):
        raise InputError(
            "A program from torch.export (.pt2) cannot be pruned. Pass the nn.Module that it was made from."
        )


def refuse_program_file(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {PurePosixPath(name).name for name in archive.namelist()}
    except OSError, ValueError, zipfile.BadZipFile:
        return
    if found := members & MARKS.keys():
        raise InputError(
            f"{path} is {MARKS[min(found)]} program, which edgesel does not run. Name the nn.Module that it "
            "was made from as FILE.py:FACTORY, and pass its state dict with --weights."
        )
