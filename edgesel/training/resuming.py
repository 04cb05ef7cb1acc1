"""The folder that holds a training's checkpoints until its model is written."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgesel.core.errors import InputError, gist
from edgesel.core.files import write_atomically
from edgesel.core.interrupts import interruptible

SETTINGS = "settings.json"


def checkpoint_folder(output: Path, *, resume: bool, force: bool) -> Path:
    folder = output.with_name(f"{output.name}.resume")
    if resume and not (folder / SETTINGS).exists():
        raise InputError(
            f"There is no interrupted training for {output}. Give the same -o, or drop --resume."
        )
    if not (resume or force) and any(folder.glob("*.safetensors")):
        raise InputError(f"{folder} holds an interrupted training. Pass --resume, or --force to start again.")
    return folder


@contextmanager
def resumable(folder: Path, settings: dict[str, Any], *, resume: bool) -> Iterator[None]:
    """Refuses to resume with other `settings`, and removes the folder once the block has finished."""
    text = json.dumps(settings, indent=2)
    if resume:
        try:
            before = json.loads((folder / SETTINGS).read_text())
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot resume from {folder} ({gist(error)}). Start again with --force."
            ) from error
        if changed := [key for key, value in json.loads(text).items() if before.get(key) != value]:
            raise InputError(
                f"That training had another {' and '.join(changed)}, as {folder / SETTINGS} shows. "
                "Repeat its options, or start again with --force instead of --resume."
            )
    else:
        shutil.rmtree(folder, ignore_errors=True)
        write_atomically(folder / SETTINGS, text)
    try:
        with interruptible():
            yield
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("Repeat the command with --resume to carry on from the last finished epoch.")
        raise
    shutil.rmtree(folder)
