"""Checkpoints from before PyTorch 1.6, which torch.load opens only by running them.

The file is five pickles (magic number, version, platform, content, storage keys), then each storage's bytes.
"""

import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from edgesel.models.stand_ins import stand_in

MAGIC = 0x1950A86A20F9469CFC6C
DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def _view(storage: Tensor, offset: int, size: tuple, stride: tuple, *_: Any) -> Tensor:
    return storage.as_strided(size, stride, storage.storage_offset() + offset)


def _data(data: Tensor, *_: Any) -> Tensor:
    return data


BUILDERS: dict[str, Callable[..., Any]] = {
    "torch.Size": tuple,
    "torch._utils._rebuild_tensor": _view,
    "torch._utils._rebuild_tensor_v2": _view,
    "torch._utils._rebuild_parameter": _data,
    "torch._utils._rebuild_parameter_with_state": _data,
    "torch._tensor._rebuild_from_type_v2": lambda build, kind, arguments, state: build(*arguments),
    "torch.nn.parameter.Parameter": _data,
}


class _Reader(pickle.Unpickler):
    """Imports nothing. Tensors are views of `storages`, which are still empty when it returns."""

    def __init__(self, file: io.BufferedReader, storages: dict[str, Tensor]) -> None:
        super().__init__(file, errors="replace", encoding="utf-8")  # Python 2 wrote bytes as text
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in DTYPES:
            return DTYPES[name]
        return BUILDERS.get(f"{module}.{name}") or stand_in(name)

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":
            return saved[1]
        _, dtype, key, _, length, part = saved
        if key not in self.storages:
            self.storages[key] = torch.empty(length, dtype=dtype)
        return self.storages[key] if part is None else self.storages[key].narrow(0, *part[1:])


def read_legacy(path: Path) -> Any:
    storages: dict[str, Tensor] = {}
    with path.open("rb") as file:
        if _Reader(file, storages).load() != MAGIC:
            raise ValueError("torch.save did not write it")
        _, _, content, keys = (_Reader(file, storages).load() for _ in range(4))
        if sorted(keys) != sorted(storages):
            raise ValueError("its list of storages is damaged")
        for key in keys:
            length, storage = int.from_bytes(file.read(8), "little"), storages[key]
            if (
                length != len(storage)
                or file.readinto(storage.view(torch.uint8).numpy().data) < storage.nbytes
            ):
                raise EOFError("the file is cut short")
    return content
