"""Writing files so that a crash or a full disk never leaves half of one."""

import os
from pathlib import Path

from edgesel.core.errors import EdgeselError, InputError


def write_atomically(path: Path, content: bytes | str) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise EdgeselError(
            f"Cannot write {path}: {error.strerror}. Free some space or choose another place with -o."
        ) from error
    finally:
        if partial.exists():
            partial.unlink()


def refuse_to_overwrite(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise InputError(f"{path} already exists. Choose another name with -o, or pass --force.")
