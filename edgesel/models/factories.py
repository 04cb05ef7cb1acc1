"""Running a user's own code, named as FILE.py:NAME or package.module:NAME."""

import importlib
import importlib.util
import sys
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from edgesel.core.errors import EdgeselError, InputError, gist
from edgesel.models.programs import refuse_program


def find_object(spec: str) -> Any:
    place, _, name = spec.rpartition(":")
    with _users_code(f"Importing {place}"):
        module = _import_file(Path(place).expanduser()) if place.endswith(".py") else _import_module(place)
    try:
        return attrgetter(name)(module)
    except AttributeError:
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", None) == module.__name__]
        raise InputError(f"{place} has no {name!r}. It defines: {', '.join(own) or 'nothing'}.") from None


def build_from_factory(spec: str) -> nn.Module:
    factory = find_object(spec)
    with _users_code(f"Calling {spec} with no arguments"):
        module = factory if isinstance(factory, nn.Module) else factory()
    refuse_program(module)
    if not isinstance(module, nn.Module):
        raise InputError(f"{spec} returned a {type(module).__name__}. Make it return the nn.Module alone.")
    return module


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path before the colon.")
    path = path.resolve()
    _search(path.parent)
    # A name of its own, so that a file called model.py or torch.py replaces no other module.
    name = f"edgesel_user_{zlib.crc32(bytes(path)):08x}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    _search(Path.cwd())
    return importlib.import_module(name)


def _search(folder: Path) -> None:
    """The folder stays on the path, because a forward pass may import its siblings later."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


@contextmanager
def _users_code(doing: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):  # stdout is kept for --json
            yield
    except EdgeselError:
        raise
    except SystemExit as error:
        raise InputError(
            f'{doing} ran a script that exited. Put that part under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        libraries = ("site-packages", "importlib", __file__)
        own = [frame for frame in frames if not any(part in frame.filename for part in libraries)]
        where = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
        raise InputError(f"{doing} failed{where} ({gist(error)}). Make that work in plain Python.") from error
