"""The one way in for every form of model."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from edgesel.core.errors import InputError, gist
from edgesel.core.preprocessing import ModelCard, Preprocessing
from edgesel.models.builtin import BUILT_IN
from edgesel.models.checkpoints import load_checkpoint
from edgesel.models.factories import build_from_factory
from edgesel.models.heads import fit_head
from edgesel.models.hugging_face import load_hugging_face
from edgesel.models.input_format import (
    Numbers,
    Size,
    check_size,
    choose_preprocessing,
    knows_normalisation,
    parse_options,
)
from edgesel.models.programs import refuse_program, refuse_program_file
from edgesel.models.trained_file import is_trained, read_record
from edgesel.models.yolo import load_yolo
from edgesel.models.yolo_checkpoint import is_yolo_checkpoint
from edgesel.models.zoos import ZOOS, build_stock

WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".tar")
MAX_MODEL_BYTES = 2**31  # what one ONNX file can hold


@dataclass
class Source:
    module: nn.Module  # edgesel's own copy: eval mode, on the CPU, float32
    name: str
    preprocessing: Preprocessing
    class_names: list[str] | None
    example_inputs: tuple[Tensor, ...] | None  # batch first; only for several or non-image inputs
    notes: list[str]
    knows_normalisation: bool

    @property
    def own_card(self) -> ModelCard:
        card = getattr(self.module, "card", None)
        return card if isinstance(card, ModelCard) else ModelCard()


def load_model(
    model: str | Path | nn.Module,
    *,
    weights: str | Path | None = None,
    size: Size | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    bgr: bool = False,
    classes: int | None = None,
    trained: bool = True,
) -> Source:
    """Build a model and decide its preprocessing.

    `classes` replaces a head of any other size with a fresh one, and `trained=False` allows random
    weights where no others can be had. Both are for training. `weights` that `train` wrote bring their
    preprocessing and class names.
    """
    options = parse_options(size, mean, std) | ({"bgr": True} if bgr else {})
    notes: list[str] = []
    weights = None if weights is None else Path(weights).expanduser()
    record = read_record(weights) if weights and is_trained(weights) else None
    refuse_program(model)
    if isinstance(model, nn.Module):
        module = _copy(_unwrap(model))
        name = type(module).__name__
    elif isinstance(model, str | Path):
        name = str(model)
        # A built-in network takes its shape from these, and it must fit the weights.
        form = (record.preprocessing.model_dump() if record else {}) | options
        outputs = len(record.class_names) if record else classes
        module = _unwrap(_build(name, form, outputs, weights is not None, trained, notes))
    else:
        raise InputError(f"A {type(model).__name__} is not a model. Pass an nn.Module, or a model's name.")
    module = module.cpu().float().eval()
    module.register_forward_hook(_plain_outputs)
    if weights is not None:
        notes += load_checkpoint(module, weights)
    if record:
        module.card = record.card  # type: ignore[assignment]
    if (held := sum(weight.nbytes for weight in module.parameters())) >= MAX_MODEL_BYTES:
        raise InputError(f"{name} has {held / 2**30:.1f} GB of weights, and an ONNX file holds under 2 GB.")
    preprocessing = choose_preprocessing(module, options, notes)
    example_inputs, class_names = _example_inputs(module), _class_names(module)
    if classes is not None:
        example = example_inputs or (torch.zeros(1, preprocessing.channels, *preprocessing.size),)
        if fit_head(module, classes, example):
            class_names = None
            notes.append(f"The model has a new, untrained head for {classes} classes.")
    known = knows_normalisation(module, options)
    return Source(module, name, preprocessing, class_names, example_inputs, notes, known)


def _build(
    spec: str,
    options: dict[str, Any],
    classes: int | None,
    has_weights: bool,
    trained: bool,
    notes: list[str],
) -> nn.Module:
    place, _, name = spec.partition(":")
    if place in ZOOS:
        return build_stock(place, name, download=not has_weights, trained=trained, notes=notes)
    refuse_program_file(path := Path(os.path.expanduser(spec)))
    if place == "hf" or (path / "config.json").is_file():
        return load_hugging_face(name if place == "hf" else str(path), notes)
    if is_yolo_checkpoint(path):
        return load_yolo(path)
    if spec.lower().endswith(WEIGHT_SUFFIXES):
        if not path.is_file() and path.suffix == ".pt":
            raise InputError(f"There is no file {spec}. Check the path; a checkpoint is never downloaded.")
        raise InputError(
            f"{spec} is a checkpoint, which does not say how to build the model. Name the architecture too: "
            f"timm:NAME --weights {spec}, or FILE.py:FACTORY --weights {spec}."
        )
    if spec.endswith(".py"):
        raise InputError(f"Say which function or class in {spec} builds the model: {spec}:NAME.")
    if spec.lower().endswith(".onnx"):
        raise InputError(f"{spec} can be pruned with `edgesel search`, but training needs the PyTorch model.")
    if ":" in os.path.splitdrive(spec)[1].rstrip(":"):  # not the colon of a Windows drive
        return build_from_factory(spec)
    if spec not in BUILT_IN:
        raise InputError(
            f"There is no model called {spec!r}. Use timm:NAME, torchvision:NAME, hf:NAME, FILE.py:FACTORY, "
            f"package.module:FACTORY, {', '.join(BUILT_IN)}, or what `edgesel train` wrote."
        )
    if trained and not has_weights:
        notes.append(f"{spec} has random weights. Run `edgesel train {spec}` to train it.")
    channels = max(len(options.get(key, ())) for key in ("mean", "std")) or 3
    size = options.get("size", (32, 32))
    check_size(size)
    module = BUILT_IN[spec](classes or 10, channels, size)
    if not hasattr(module, "pretrained_cfg"):
        config: Any = {"input_size": (channels, *size), "mean": (0.5,) * channels, "std": (0.5,) * channels}
        module.pretrained_cfg = config
    return module


def _unwrap(module: nn.Module) -> nn.Module:
    if type(module).__module__.startswith(("ultralytics.models.", "ultralytics.engine.")):
        # Its eval() would start a training.
        raise InputError('Pass the path of the checkpoint, such as "best.pt", in place of the YOLO object.')
    refuse_program(module)
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrap(module.module)
    compiled = dict(module.named_children()).get("_orig_mod")
    return module if compiled is None else _unwrap(compiled)


def _plain_outputs(module: nn.Module, inputs: Any, output: Any) -> Any:
    """A record or a subclass of dict becomes a dict, which torch.export can take apart."""
    if is_dataclass(output) and not isinstance(output, Mapping):
        output = {field.name: getattr(output, field.name) for field in fields(output)}
        output = {name: value for name, value in output.items() if value is not None}
    elif hasattr(output, "__dict__") and not isinstance(output, Tensor | Mapping | tuple | list):
        output = {name: value for name, value in vars(output).items() if isinstance(value, Tensor)} or output
    if isinstance(output, Mapping):
        return {name: _plain_outputs(module, inputs, value) for name, value in output.items()}
    return (
        type(output)(_plain_outputs(module, inputs, x) for x in output)
        if type(output) in (tuple, list)
        else output
    )


def _copy(module: nn.Module) -> nn.Module:
    # deepcopy refuses tensors that are still tied to a forward pass, such as a remembered feature map.
    kept = (value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor))
    try:
        return copy.deepcopy(module, {id(t): t.detach().clone() for t in kept if not t.is_leaf})
    except Exception as error:
        raise InputError(
            f"Cannot copy the model ({gist(error)}). Remove the attribute that copy.deepcopy refuses."
        ) from error


def _example_inputs(module: nn.Module) -> tuple[Tensor, ...] | None:
    given = getattr(module, "example_inputs", None)
    if given is None:
        return None
    inputs = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not inputs or not all(isinstance(value, Tensor) and value.ndim for value in inputs):
        raise InputError("model.example_inputs must be a tuple of tensors, each with the batch first.")
    return tuple((value.float() if value.is_floating_point() else value).detach().cpu() for value in inputs)


def _class_names(module: nn.Module) -> list[str] | None:
    card = getattr(module, "card", None)
    names = card.class_names if isinstance(card, ModelCard) else getattr(module, "class_names", None)
    return [str(name) for name in names] if isinstance(names, list | tuple) and names else None
