"""Prune a PyTorch CNN into the fastest ONNX model that keeps its accuracy."""

import os
from importlib import import_module
from typing import Any

# onnxruntime reads this once, on import; its own switch comes too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Imported on first use, so that `--help` is instant and `bench` works without torch.
_HOMES = {
    "EdgeselError": "core.errors",
    "InputError": "core.errors",
    "bench": "api.benchmarking",
    "bundle": "api.bundling",
    "demo": "api.demonstration",
    "export": "api.exporting",
    "inspect": "api.inspection",
    "load": "api.loading",
    "save": "api.loading",
    "search": "api.searching",
    "select": "api.selection",
    "train": "api.fitting",
    "write_report": "api.reporting",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgesel' has no attribute {name!r}")
    return getattr(import_module(f"edgesel.{_HOMES[name]}"), name)
