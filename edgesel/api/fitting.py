"""`train`: from a model and labelled images to a file that every other command takes as its MODEL."""

import math
import os
import re
import zlib
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from edgesel.api.opening import is_written_by_edgesel, read_model
from edgesel.core import progress
from edgesel.core.errors import InputError
from edgesel.core.files import refuse_to_overwrite, write_atomically
from edgesel.core.preprocessing import ModelCard, Preprocessing
from edgesel.data.dataset import Data
from edgesel.data.reading import open_data
from edgesel.graph.capture import capture
from edgesel.graph.network import EXAMPLE_BATCH, Network
from edgesel.graph.storage import to_bytes
from edgesel.models.builtin import BUILT_IN
from edgesel.models.input_format import Numbers, Size
from edgesel.models.kernel_vae import KernelVAE
from edgesel.models.sources import Source, load_model
from edgesel.models.trained import is_stock
from edgesel.models.trained_file import Record, is_trained, read_record, save_trained
from edgesel.models.zoos import ZOOS
from edgesel.runs.folder import RUNS
from edgesel.training import supervised, variational
from edgesel.training.augmentation import Augmentation
from edgesel.training.devices import choose_device, seeded
from edgesel.training.epochs import Schedule
from edgesel.training.resuming import checkpoint_folder, resumable

FEWEST_STEPS = 200  # by default, so that a small data set gets more epochs
LARGEST_BUILT_IN_SIDE = 64  # by default; their dense layers grow with the image


class Training(BaseModel):
    model: Path
    epochs: int  # those that ran
    parameters: int
    val_accuracy: float
    test_accuracy: float | None
    preprocessing: Preprocessing | None
    class_names: list[str]
    factory: str | None  # as MODEL, with `model` for its weights, it lets a search try other input sizes

    def __fspath__(self) -> str:
        """So that the result itself can be passed as a model."""
        return str(self.model)


def train(
    model: str | os.PathLike[str] | nn.Module,
    data: Any,
    *,
    output: str | Path | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    patience: int | None = None,
    augment: str | None = None,
    weights: str | Path | None = None,
    size: Size | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    bgr: bool = False,
    seed: int = 0,
    device: str = "auto",
    resume: bool = False,
    force: bool = False,
) -> Training:
    """Train or fine-tune a copy of `model` on `data`'s classes, and write the epoch that did best on val."""
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    changes = _schedule_changes(epochs, lr, batch_size, patience, seed)
    if augment not in (None, *get_args(Augmentation)):
        raise InputError(f"--augment {augment} is unknown. Choose from {', '.join(get_args(Augmentation))}.")
    place = choose_device(device)
    path = Path(output).expanduser() if output else _free_name(model, data)
    if path.is_dir():
        raise InputError(
            f"{path} is a folder, and the result is one file. Try -o {path / 'model.safetensors'}"
        )
    refuse_to_overwrite(path, force)
    checkpoints = checkpoint_folder(path, resume=resume, force=force)

    options = {"weights": weights, "size": size, "mean": mean, "std": std, "bgr": bgr}
    with seeded(seed):
        spec, source, splits = _prepare(model, data, seed, **options)
    module, class_names = source.module, splits.class_names or []
    preprocessing = _preprocessing(source, splits)
    card = ModelCard(preprocessing=preprocessing, class_names=class_names)
    example = supervised.inputs_of(
        splits.train, np.zeros(EXAMPLE_BATCH, int), preprocessing, torch.device("cpu")
    )
    capture(module, example, card)  # no other command could use a model that fails here, so find out now

    if isinstance(module, KernelVAE):
        if augment not in (None, "none"):
            raise InputError("kernel-vae learns from the images as they are. Drop --augment.")
        defaults = [variational.AUTOENCODER, variational.CLASSIFIER]
    else:
        defaults = [_default_schedule(model, source, weights)]
    schedules = [replace(_long_enough(default, len(splits.train)), **changes) for default in defaults]
    augmentation = cast(Augmentation, augment or "shift")
    notes = [note for note in source.notes if not note.startswith("Preprocessing:")]  # the summary has it
    for note in [*notes, *splits.notes, _summary(splits, preprocessing, schedules[0], place)]:
        progress.note(note)

    settings = {
        "model": spec or source.name,
        "data": [
            len(splits.train),
            zlib.crc32(supervised.labels_of(splits.train).numpy().tobytes()),
            class_names,
        ],
        "preprocessing": str(preprocessing),
        "augmentation": augmentation,
        "schedule": [asdict(schedule) for schedule in schedules],
    }
    with resumable(checkpoints, settings, resume=resume):
        module.to(place)
        if isinstance(module, KernelVAE):
            history = variational.fit(module, splits, preprocessing, *schedules, checkpoints=checkpoints)
        else:
            checkpoint = checkpoints / "training.safetensors"
            history = supervised.fit(
                module, splits, preprocessing, *schedules, augmentation=augmentation, checkpoint=checkpoint
            )
        val, test = (
            supervised.accuracy(module, split, preprocessing) if split else None
            for split in (splits.val, splits.test)
        )
        if spec and preprocessing:
            record = Record(spec=spec, preprocessing=preprocessing, class_names=class_names)
            network = None if is_stock(spec) else to_bytes(capture(module.cpu(), example, card))
            save_trained(path, module, record, network)
        else:
            write_atomically(path, to_bytes(capture(module.cpu(), example, card)))
    return Training(
        model=path,
        epochs=history.epochs,
        parameters=sum(parameter.numel() for parameter in module.parameters()),
        val_accuracy=cast(float, val),
        test_accuracy=test,
        preprocessing=preprocessing,
        class_names=class_names,
        factory=spec if spec and preprocessing and not is_stock(spec) else None,
    )


def _schedule_changes(
    epochs: int | None, lr: float | None, batch_size: int | None, patience: int | None, seed: int
) -> dict[str, Any]:
    floors = {"epochs": (epochs, 0), "lr": (lr, 0), "batch-size": (batch_size, 1), "patience": (patience, 0)}
    for option, (value, floor) in (floors | {"seed": (seed, -1)}).items():
        if value is not None and not floor < value < math.inf:
            raise InputError(f"--{option} {value} is out of range. Give a number above {floor}.")
    changes = {"epochs": epochs, "learning_rate": lr, "batch_size": batch_size, "patience": patience}
    return {field: value for field, value in changes.items() if value is not None} | {"seed": seed}


def _free_name(model: Any, data: Any) -> Path:
    """The same until a training has finished, so that --resume needs no -o."""
    words = [
        Path(str(given).rpartition(":")[2]).stem if isinstance(given, str | Path) else type(given).__name__
        for given in (model, data)
    ]
    stem = re.sub(r"[^\w-]", "_", "-".join(filter(None, words)))
    names = (RUNS / f"{stem}{f'-{n}' if n > 1 else ''}.safetensors" for n in count(1))
    return next(name for name in names if not name.exists())


def _prepare(model: Any, data: Any, seed: int, **options: Any) -> tuple[str | None, Source, Data]:
    """The name that rebuilds the model if it has one, the model with a head for the data, and the data."""
    splits = open_data(data, seed=seed)
    if splits.kind != "classes" or len(splits.class_names or []) < 2:
        raise InputError("Training needs one label an image, from two classes or more. Use class folders.")
    spec: str | None = None
    notes: list[str] = []
    if isinstance(model, str | Path):
        stored = Path(model).expanduser()
        if is_written_by_edgesel(stored):
            model, notes = read_model(stored)
            spec = None if isinstance(model, Network) else read_record(stored).spec
        else:
            file, _, factory = (spec := str(model)).rpartition(":")
            if file.endswith(".py"):
                spec = f"{os.path.abspath(os.path.expanduser(file))}:{factory}"
            elif spec in BUILT_IN and not is_trained(Path(options["weights"] or "").expanduser()):
                options = _built_in_format(spec, splits) | {k: v for k, v in options.items() if v is not None}
    classes = None if isinstance(model, Network) else len(splits.class_names or [])
    source = load_model(model, classes=classes, trained=False, **options)
    source.notes += notes
    # A head that stays keeps its order of classes; a captured network's head always stays.
    if isinstance(model, Network):
        outputs = supervised.logits_of(model(*model.noise())).shape[1]
        splits = open_data(data, seed=seed, class_names=source.class_names, classes=outputs)
    elif source.class_names != splits.class_names and set(source.class_names or []) == set(
        splits.class_names or []
    ):
        splits = open_data(data, seed=seed, class_names=source.class_names)
    if not any(parameter.requires_grad for parameter in source.module.parameters()):
        source.module.requires_grad_()
    return spec, source, splits


def _preprocessing(source: Source, splits: Data) -> Preprocessing | None:
    """Ready tensors decide the size themselves, and only one image has any preprocessing."""
    if splits.from_pictures:
        return None if source.example_inputs else source.preprocessing
    first, *others = splits.train.inputs(np.zeros(1, int), None)
    is_image = not others and first.ndim == 4 and first.shape[1] == source.preprocessing.channels
    return source.preprocessing.at((first.shape[2], first.shape[3])) if is_image else None


def _built_in_format(name: str, splits: Data) -> dict[str, Any]:
    """The built-in networks have no size or colours of their own, so they take the data's."""
    places = np.linspace(0, len(splits.train) - 1, 16).astype(int)
    pictures = [picture for place in places if (picture := splits.train.picture(place))]
    if not pictures:
        shape = splits.train.inputs(places[:1], None)[0].shape
        return {"size": shape[-2:], "mean": (0,) * shape[1], "std": (1,) * shape[1]}
    channels = 3 if any(np.ptp(np.asarray(picture), axis=2).any() for picture in pictures) else 1
    shrink = min(1, LARGEST_BUILT_IN_SIDE / max(pictures[0].size))
    mean, std = (0, 1) if name == "kernel-vae" else (0.5, 0.25)
    size = [round(side * shrink) for side in reversed(pictures[0].size)]
    return {"size": size, "mean": (mean,) * channels, "std": (std,) * channels}


def _default_schedule(model: Any, source: Source, weights: Any) -> Schedule:
    if isinstance(source.module, Network):
        return supervised.WITHOUT_BATCH_NORM
    variances = [value for name, value in source.module.named_buffers() if name.endswith("running_var")]
    if variances:  # BatchNorm shows whether a model has ever seen data
        pretrained = any((variance != 1).any() for variance in variances)
    else:
        pretrained = weights or hasattr(source.module, "card") or str(model).partition(":")[0] in ZOOS
    return supervised.FINE_TUNING if pretrained else supervised.FROM_SCRATCH


def _long_enough(schedule: Schedule, examples: int) -> Schedule:
    stretch = max(1, FEWEST_STEPS / (schedule.epochs * math.ceil(examples / schedule.batch_size)))
    patience = schedule.patience and round(schedule.patience * stretch)
    return replace(schedule, epochs=round(schedule.epochs * stretch), patience=patience)


def _summary(splits: Data, preprocessing: Preprocessing | None, schedule: Schedule, place: Any) -> str:
    return (
        f"{len(splits.train):,} training and {len(splits.val):,} val examples of "
        f"{len(splits.class_names or [])} classes{f', {preprocessing}' if preprocessing else ''}. "
        f"Up to {schedule.epochs} epochs on {place}, at a peak rate of {schedule.learning_rate:g}."
    )
