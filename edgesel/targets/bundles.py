"""A folder that times models on a board with no network, and the results that come back."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from edgesel.core.errors import InputError
from edgesel.core.files import write_atomically
from edgesel.targets.connect import check_threads
from edgesel.targets.device import Device, Timing
from edgesel.targets.piped import SOURCE
from edgesel.targets.runner import RESULTS_VERSION
from edgesel.targets.target import Size

# Probes timed together are loaded together, and the smallest board has 512 MB.
GROUP_MODELS, GROUP_BYTES = 8, 100_000_000
INSTRUCTIONS = """\
Copy this folder to the board and run, with a Python (3.6 or later) that has numpy and onnxruntime:

    python3 run.py

It writes {output} here. `python3 run.py --help` lists the options.
"""


class Results(BaseModel, frozen=True):
    version: int
    device: Device
    state: dict[str, Any] = {}
    timings: dict[str, Timing]
    attachment: dict[str, Any] | None = None


def results_name(attachment: dict | None) -> str:
    return "results.json" if attachment is None else "profile.json"


def _small_groups(models: dict[str, bytes]) -> list[list[str]]:
    groups: list[list[str]] = []
    for name, model in models.items():
        last = groups[-1] if groups else []
        if (
            0 < len(last) < GROUP_MODELS
            and sum(len(models[each]) for each in last) + len(model) <= GROUP_BYTES
        ):
            last.append(name)
        else:
            groups.append([name])
    return groups


def write_bundle(
    folder: str | Path,
    models: dict[str, bytes],
    *,
    threads: int | None,
    attachment: dict | None = None,
    size: Size = None,
) -> None:
    """With an `attachment` the models are probes; without, they are compared side by side."""
    check_threads(threads)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for index, model in enumerate(models.values()):
            archive.writestr(str(index), model)
    groups = [list(models)] if attachment is None else _small_groups(models)
    output = results_name(attachment)
    manifest = {
        "groups": groups,
        "threads": threads,
        "size": size,
        "output": output,
        "attachment": attachment,
    }
    files: dict[str, bytes | str] = {
        "models.zip": packed.getvalue(),
        "bundle.json": json.dumps(manifest),
        "README.txt": INSTRUCTIONS.format(output=output),
        "run.py": SOURCE,
    }
    for name, content in files.items():
        write_atomically(Path(folder, name), content)
    Path(folder, output).unlink(missing_ok=True)  # results of the bundle that this one replaces


def read_results(path: str | Path) -> Results:
    """What a bundle's run.py wrote."""
    cure = "Use the file that a bundle's run.py writes on the board."
    try:
        document = json.loads(Path(path).read_bytes())
        if isinstance(document, dict) and document.get("version", RESULTS_VERSION) != RESULTS_VERSION:
            raise InputError(f"{path} was written by another version of edgesel. Make and run a new bundle.")
        return Results.model_validate(document)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {cure}") from error
    except (ValueError, ValidationError) as error:
        raise InputError(f"{path} does not hold a bundle's results. {cure}") from error
