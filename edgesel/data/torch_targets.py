"""A Dataset's targets, gathered while its examples are read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

LEAST_MASK_SIDE = 8  # boxes are tables of whole numbers too, but narrow ones


class TargetSurvey:
    """Keeps the targets while they all have one form that edgesel reads."""

    def __init__(self, own_metric: bool) -> None:
        self.own_metric = own_metric
        self.form: str | None = None
        self.kept: list[Any] = []
        self.fault: str | None = None  # why they cannot be read

    def add(self, target: Any, name: str) -> None:
        if self.fault:
            return
        form, value = self._read(target)
        self.form = self.form or form
        if value is None and form not in ("no target", "a mask"):
            self.fault = f"The target of {name} is {form}, which edgesel cannot score."
        elif form != self.form:
            self.fault = f"{name} has {form}, but the first example has {self.form}."
        elif value is not None:
            self.kept.append(value)

    def _read(self, target: Any) -> tuple[str, Any]:
        """The form in words, and the value if it is a name or a vector."""
        if target is None:
            return "no target", None
        if isinstance(target, Image.Image):
            return "a mask", None
        if isinstance(target, str):
            return "a name", None if self.own_metric else target
        array = _numbers(target)
        if array is None:
            return f"a {'dict' if isinstance(target, Mapping) else type(target).__name__}", None
        if array.ndim <= 1 and array.size:
            return f"{array.size} number{'s' * (array.size > 1)}", array.flatten()
        planar = array.ndim >= 2 and array.shape[:-2] in ((), (1,))
        image_like = planar and min(array.shape[-2:]) >= LEAST_MASK_SIDE
        # Binary cross-entropy wants masks as floats, and a user's metric gets those as they are.
        if image_like and (array.dtype.kind != "f" or (not self.own_metric and np.isin(array, (0, 1)).all())):
            return "a mask", None
        return f"an array of {array.dtype}, shape {array.shape}", None


def _numbers(target: Any) -> np.ndarray | None:
    if isinstance(target, torch.Tensor):
        return (target.double() if target.is_floating_point() else target).numpy(force=True)
    if isinstance(target, list | tuple):
        parts = [_numbers(part) for part in target]
        scalars = [part.reshape(()) for part in parts if part is not None and part.size == 1]
        return np.array(scalars) if len(scalars) == len(parts) else None
    if isinstance(target, int | float | np.generic | np.ndarray):
        return array if (array := np.asarray(target)).dtype.kind in "biuf" else None
    return None
