"""timm's and torchvision's models, by name."""

import difflib
import importlib
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from types import ModuleType
from typing import Any

from torch import nn

from edgesel.core.errors import EdgeselError, InputError, gist


def build_stock(zoo: str, name: str, *, download: bool, trained: bool, notes: list[str]) -> nn.Module:
    """The model, with its preprocessing as `pretrained_cfg` and, if downloaded, its `class_names`."""
    build, published = ZOOS[zoo](name)
    if not download:
        return build(False)
    cure = "Pass your own with --weights, or run `edgesel train`."
    problem: EdgeselError = InputError(f"{zoo} has no trained weights for {name}. {cure}")
    if published:
        try:
            with redirect_stdout(sys.stderr):
                return build(True)
        except Exception as error:  # each download library has its own errors
            problem = EdgeselError(
                f"Cannot download the weights of {zoo}:{name} ({gist(error)}). "
                "Check the network, or pass a file with --weights."
            )
    if trained:
        raise problem
    notes.append(f"Starting from random weights, which needs far more data and epochs. {problem}")
    return build(False)


Recipe = tuple[Callable[[bool], nn.Module], bool]  # build(pretrained), and whether weights are published


def _timm(name: str) -> Recipe:
    timm = extra("timm")
    if not timm.is_model(name):
        raise _unknown("timm", name, timm.list_models())
    try:
        published = getattr(timm.models.get_pretrained_cfg(name), "has_weights", False)
    except RuntimeError:
        raise _unknown("timm", name, timm.list_pretrained()) from None

    def build(pretrained: bool) -> nn.Module:
        module = timm.create_model(name, pretrained=pretrained)
        if pretrained and (subset := timm.data.infer_imagenet_subset(module)):
            module.class_names = timm.data.ImageNetInfo(subset).label_names()
        return module

    return build, published


def _torchvision(spec: str) -> Recipe:
    models = extra("torchvision").models
    name, _, tag = spec.partition(".")
    if name not in models.list_models():
        raise _unknown("torchvision", name, models.list_models())
    choices = models.get_model_weights(name).__members__
    if tag and tag not in choices:
        raise _unknown("torchvision", spec, [f"{name}.{choice}" for choice in choices])
    weights = choices.get(tag or "DEFAULT")

    def build(pretrained: bool) -> nn.Module:
        options: dict[str, Any] = {"weights": weights if pretrained else None}
        if name in models.list_models(models.segmentation) + models.list_models(models.detection):
            options["weights_backbone"] = None  # or it downloads these, even for `weights=None`
        if name in ("googlenet", "inception_v3") and not pretrained:
            options |= {"transform_input": True, "init_weights": False, "aux_logits": False}
        module = models.get_model(name, **options)
        if weights is not None:
            module.pretrained_cfg = _as_config(weights.transforms())
            module.class_names = weights.meta.get("categories") if pretrained else None
        return module

    return build, weights is not None


def _as_config(transforms: Any) -> dict[str, Any]:
    if not hasattr(transforms, "mean"):  # detectors normalise inside the model
        return {"mean": (0, 0, 0), "std": (1, 1, 1)}
    resized = transforms.resize_size[0]
    side = getattr(transforms, "crop_size", [resized])[0]
    return {
        "input_size": (3, side, side),
        "mean": transforms.mean,
        "std": transforms.std,
        "crop_pct": side / resized,
        "crop_mode": "center" if hasattr(transforms, "crop_size") else None,  # segmenters see it all
        "interpolation": transforms.interpolation.value,
    }


def extra(package: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise InputError(f"This model needs the {package} package: pip install {package}") from error


def _unknown(zoo: str, name: str, known: Iterable[str]) -> InputError:
    close = difflib.get_close_matches(name, list(known))
    cure = f"Did you mean {' or '.join(close)}?" if close else f"See {zoo}'s list_models()."
    return InputError(f"{zoo} has no model called {name!r}. {cure}")


ZOOS: dict[str, Callable[[str], Recipe]] = {"timm": _timm, "torchvision": _torchvision}
