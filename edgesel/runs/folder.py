"""A run folder. Files are written whole before the log mentions them, so it opens after any crash."""

import json
import math
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError, computed_field

from edgesel.core import progress
from edgesel.core.errors import EdgeselError, InputError, gist
from edgesel.core.files import write_atomically
from edgesel.core.task_names import TaskName
from edgesel.runs.choosing import choose, front
from edgesel.runs.constraint import DETECTOR_GAIN, Constraint
from edgesel.runs.findings import accuracy_of, doubts_about
from edgesel.runs.records import ORIGINAL, VERSION, Entry, Manifest, Objective, ScarceClass

RUNS = Path("runs")
MANIFEST, LOG, CANDIDATES, LOCK, REPORT = "run.json", "candidates.jsonl", "candidates", ".lock", "report.html"
TRAINABLE = "trainable"  # an option that is False for an ONNX file that PyTorch cannot follow
FEW_IMAGES = 100  # one of them is a whole point
Part = Literal["unmerged.safetensors", "onnx", "safetensors", "plan.json", "val.safetensors"]


class Result(BaseModel):
    """What `search` and `select` return. It stands for its folder wherever a run is expected."""

    run: Path
    task: TaskName | None
    metric: str | None
    original: Entry
    chosen: Entry
    front: list[Entry]
    examples: dict[str, int]
    seconds: float
    max_latency: float | None = None
    notes: list[str]
    scarce_classes: list[ScarceClass]
    accuracy: list[str]  # of the chosen model, in words
    doubts: list[str]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def val_too_small(self) -> bool:
        """Whether the chosen model's drop is uncertain by more than a point, for want of images."""
        low, high = self.chosen.val_drop_interval or (0, 0)
        return self.chosen.val_drop is not None and (
            self.examples["val"] < FEW_IMAGES or (low < 0 and high - low > 2)
        )

    def __fspath__(self) -> str:
        return str(self.run)


class Run:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest
        self.entries: dict[str, Entry] = {}
        for line in (path / LOG).read_bytes().splitlines() if (path / LOG).exists() else []:
            with suppress(ValidationError):  # a line that a crash cut short
                entry = Entry.model_validate_json(line)
                self.entries[entry.id] = entry

    def save(self) -> None:
        write_atomically(self.path / MANIFEST, self.manifest.model_dump_json(indent=1))

    def file(self, name: str, part: Part) -> Path:
        if not re.fullmatch(r"[\w-]+", name):
            raise InputError(f"{self.path / LOG} names a candidate {name!r}, which edgesel did not write.")
        if not self._keeps(part):
            raise InputError(
                f"{self.manifest.model} could only be quantised, so {self.path} has no PyTorch network. "
                "Export it as ONNX, for the kind of target that it was searched on."
            )
        return self.path / CANDIDATES / f"{name}.{part}"

    def _keeps(self, part: Part) -> bool:
        return part != "safetensors" or self.manifest.options.get(TRAINABLE, True)

    def read(self, name: str, part: Part) -> bytes:
        try:
            return self.file(name, part).read_bytes()
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename}: {error.strerror}. Copy the whole run folder."
            ) from error

    def write(self, name: str, part: Part, content: bytes | str) -> None:
        if self._keeps(part):
            write_atomically(self.file(name, part), content)

    def note(self, text: str) -> None:
        """Shown now and kept for the report, once however often the run is resumed."""
        if text not in self.manifest.notes:
            self.manifest.notes.append(text)
            progress.note(text)

    def log(self, entry: Entry) -> Entry:
        """A later line for the same id replaces the earlier ones."""
        try:
            with (self.path / LOG).open("a+b") as file:
                file.seek(max(0, file.tell() - 1))
                torn = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * torn + entry.model_dump_json().encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise EdgeselError(
                f"Cannot write {self.path / LOG}: {error.strerror}. Free some space, then pass --resume."
            ) from error
        self.entries[entry.id] = entry
        return entry

    @property
    def constraint(self) -> Constraint:
        options, original = self.manifest.options, self.entries.get(ORIGINAL)
        crop = options.get("crop") or bool(original and original.window)
        max_drop = math.inf if options.get("max_drop") is None else options["max_drop"]
        usual = DETECTOR_GAIN * (self.manifest.task == "boxes")
        limits = Constraint(
            max_drop, options.get("max_class_drop"), crop, options.get("max_latency"), usual_gain=usual
        )
        return limits.keeping_gains(self.entries.values())

    @property
    def minimize(self) -> Objective:
        return self.manifest.options.get("minimize", "latency")

    @property
    def chosen(self) -> Entry:
        """Of an unfinished run, the best model verified so far."""
        if self.manifest.chosen in self.entries:
            return self.entries[self.manifest.chosen or ""]
        if ORIGINAL not in self.entries or self.manifest.command == "select":
            raise EdgeselError(
                f"{self.path} stopped before it had a model. Run `edgesel {self.manifest.command}` again."
            )
        return choose(self.entries.values(), self.constraint, self.minimize) or self.entries[ORIGINAL]

    @property
    def front(self) -> list[Entry]:
        if self.manifest.command == "select":
            return list(self.entries.values())
        return front(self.entries.values(), self.constraint)

    def result(self) -> Result:
        shared = self.manifest.model_dump(
            include={"task", "metric", "examples", "seconds", "notes", "scarce_classes"}
        )
        return Result(
            run=self.path,
            chosen=self.chosen,
            original=self.entries[ORIGINAL],
            front=self.front,
            accuracy=accuracy_of(self, self.chosen),
            doubts=doubts_about(self, self.chosen),
            max_latency=self.constraint.max_latency,
            **shared,
        )


def is_run(folder: Path) -> bool:
    """Other tools write a run.json too, and their folders must never be replaced."""
    try:
        document = json.loads((folder / MANIFEST).read_bytes())
        return document["command"] in ("search", "select") and {"version", "fingerprint"} <= document.keys()
    except OSError, ValueError, KeyError, TypeError:
        return False


def latest_run() -> Path:
    manifests = [path for path in RUNS.glob(f"*/{MANIFEST}") if is_run(path.parent)]
    if not manifests:
        raise InputError(
            f"There is no run under {RUNS}/. Name a run folder, or start one with `edgesel search`."
        )
    return max(manifests, key=lambda path: path.stat().st_mtime_ns).parent


def open_run(path: str | os.PathLike[str] | None = None) -> Run:
    folder = Path(path).expanduser() if path else latest_run()
    try:
        document = json.loads((folder / MANIFEST).read_bytes())
        if not is_run(folder):
            raise InputError(
                f"{folder} is not a run: edgesel did not write its {MANIFEST}. "
                "Give the folder that `search` or `select` wrote."
            )
        if document["version"] > VERSION:
            raise InputError(f"{folder} was written by a newer edgesel. Upgrade edgesel to open it.")
        run = Run(folder, Manifest.model_validate(document))
    except OSError as error:
        raise InputError(
            f"{folder} is not a run: it has no {MANIFEST}. Give the folder that `search` or `select` wrote."
        ) from error
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{folder / MANIFEST} is damaged ({gist(error)}). Restore it from a copy."
        ) from error
    if run.manifest.version < VERSION:
        from edgesel.runs.migration import migrate  # it reads the run's other files, through this module

        migrate(run)
    return run


def check_destination(output: str | Path | None, *, force: bool, resume: bool = False) -> None:
    """Before any slow work, and again once the folder is locked."""
    folder = Path(output).expanduser() if output else None
    if not folder or not folder.exists():
        return
    if is_run(folder):
        if not (force or resume):
            raise InputError(
                f"{folder} already holds a run. Pass --resume to go on, --force to replace it, or another -o."
            )
    elif folder.is_file() or any(not path.name.startswith(".") for path in folder.iterdir()):
        raise InputError(
            f"{folder} exists and is not a run, so it is left alone. Choose a new or empty folder with -o."
        )


@contextmanager
def writing_run(
    output: str | Path | None,
    manifest: Manifest,
    *,
    force: bool,
    resume: Callable[[Manifest], bool] | None = None,
) -> Iterator[Run]:
    """Holds the folder's lock, which the system releases however the process ends.

    `resume` says whether a stored run is of the same job.
    """
    try:
        folder = (
            Path(output).expanduser() if output else latest_run() if resume else _new_folder(manifest.model)
        )
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK, timeout=0).acquire()
    except Timeout:
        raise InputError(
            f"Another search is writing to {folder}. Wait for it, or choose another -o."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot make {error.filename}: {error.strerror}. Choose another place with -o."
        ) from error
    with lock:
        check_destination(folder, force=force, resume=bool(resume))
        if resume and (folder / MANIFEST).exists():
            run = open_run(folder)
            if run.manifest.command != manifest.command or not resume(run.manifest):
                raise InputError(
                    f"{folder} was started with another model, data, target or options. "
                    f"Resume it with those in {folder / MANIFEST}, or leave out --resume."
                )
        else:
            (folder / LOG).unlink(missing_ok=True)
            for stale in (REPORT, "evidence.json"):
                (folder / stale).unlink(missing_ok=True)
            shutil.rmtree(folder / CANDIDATES, ignore_errors=True)
            run = Run(folder, manifest)
            run.save()
        yield run


def _new_folder(model: str) -> Path:
    name = re.sub(r"[^\w-]", "_", Path(model.rpartition(":")[2]).stem)[:60]
    for attempt in count(1):
        folder = RUNS / f"{time.strftime('%Y%m%d-%H%M%S')}-{name}{f'-{attempt}' if attempt > 1 else ''}"
        with suppress(FileExistsError):
            RUNS.mkdir(exist_ok=True)
            folder.mkdir()
            return folder
        if not RUNS.is_dir():
            break
    raise InputError(f"{RUNS} is a file, so runs cannot go under it. Choose a folder with -o.")
