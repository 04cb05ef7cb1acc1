"""`export`: one model as one file. A run's ONNX files are already made, so this needs no PyTorch."""

import os
from pathlib import Path
from typing import Any, get_args

import onnx as onnx_format
from pydantic import BaseModel

from edgesel.core import progress
from edgesel.core.errors import EdgeselError, InputError
from edgesel.core.files import refuse_to_overwrite, write_atomically
from edgesel.core.preprocessing import InputForm, ModelCard
from edgesel.onnx_io.files import card_in, labelled, with_batch_of_one
from edgesel.onnx_io.interface import restore_interface
from edgesel.runs.findings import accuracy_of, doubts_about
from edgesel.runs.folder import Run, open_run
from edgesel.runs.model_files import stored_model, stored_weights
from edgesel.runs.picking import constraint_for, pick_entry
from edgesel.runs.records import Entry
from edgesel.targets.boards import BOARDS, Board
from edgesel.targets.bundles import read_results
from edgesel.targets.connect import open_target
from edgesel.targets.device import Device


class Export(BaseModel):
    path: Path
    precision: str
    input: InputForm = "float"
    opset: int | None = None
    ir_version: int | None = None
    model: Entry | None = None  # its figures, where the file is the one that they were measured on
    accuracy: list[str] = ["Its accuracy has not been measured. `edgesel bench --data` scores an ONNX file."]
    doubts: list[str] = []


def export(
    run: Any = None,
    output: str | os.PathLike[str] | None = None,
    *,
    onnx: bool = False,
    torch: bool = False,
    pick: str | None = None,
    max_drop: float | None = None,
    max_class_drop: float | None = None,
    max_latency: float | None = None,
    max_parameters: float | None = None,
    target: str | None = None,
    dynamic_batch: bool = False,
    input: InputForm = "float",
    force: bool = False,
) -> Export:
    """Write ONNX (the default) or a network for `load`. `run` may also be such a network, or its module.

    With `input` "rgb" or "bgr", the file takes uint8 NHWC at the model's size, and normalises it itself.
    """
    if onnx and torch:
        raise InputError("Choose one of --onnx and --torch.")
    if input not in get_args(InputForm):
        raise InputError(f"--input {input} is unknown. Choose from {', '.join(get_args(InputForm))}.")
    torch = torch or (not onnx and str(output).endswith(".safetensors"))
    if torch and (target or dynamic_batch or input != "float"):
        raise InputError(
            "--input, --target and --dynamic-batch apply to ONNX files. Leave them out with --torch."
        )
    path = Path(output or ("model.safetensors" if torch else "model.onnx")).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file with -o, such as {path / 'model.onnx'}.")
    refuse_to_overwrite(path, force)
    limits, runtime = (
        (pick, max_drop, max_class_drop, max_latency, max_parameters),
        _runtime(target) if target else None,
    )
    entry, findings = None, dict[str, Any]()
    if run is None or (isinstance(run, str | os.PathLike) and not Path(run).expanduser().is_file()):
        opened = open_run(run)
        entry = pick_entry(opened, *limits)
        findings = {
            "accuracy": accuracy_of(opened, entry),
            "doubts": doubts_about(opened, entry, constraint_for(opened, max_drop, max_class_drop)),
        }
        if entry.precision != "fp32" and (torch or (runtime and not _suits(opened, entry, runtime))):
            findings["accuracy"].insert(
                0, f"This fp32 file was not scored. These figures are for {entry.id}."
            )
        if run is None:
            progress.note(f"Exporting from {opened.path}, the latest run (of {opened.manifest.model}).")
        if not opened.manifest.chosen:
            progress.note(f"{opened.path} did not finish, so this is the best model verified so far.")
        if torch:
            write_atomically(path, stored_weights(opened, entry))
            return Export(
                path=path, precision="fp32", model=entry if entry.precision == "fp32" else None, **findings
            )
        if runtime and not _suits(opened, entry, runtime):
            progress.note(
                f"TensorRT cannot run INT8 that was made for a CPU, so this is the same network in fp32. "
                f"For INT8 on {target}, search with --target set to the board."
            )
            model, entry = _from_network(opened.file(entry.network, "safetensors")), None
        else:
            model = stored_model(opened, entry)
    elif any(limit is not None for limit in limits):
        raise InputError("--pick and the --max options choose among a run's models. Give a run folder.")
    elif torch:
        from edgesel.api.loading import load, save

        return Export(
            path=save(load(run) if isinstance(run, str | os.PathLike) else run, path, force=force),
            precision="fp32",
        )
    else:
        model = _from_network(run)

    restore_interface(labelled(model, _shipped(card_in(model), input)))
    content = model.SerializeToString() if dynamic_batch else with_batch_of_one(model)
    written = onnx_format.load_from_string(content)
    opset = max(used.version for used in written.opset_import if not used.domain)
    if runtime and opset > runtime.max_opset:
        raise EdgeselError(
            f"The model needs opset {opset}, and {target} loads up to {runtime.max_opset}. "
            "Upgrade its onnxruntime, or replace the model's unusual operators."
        )
    write_atomically(path, content)
    return Export(
        path=path,
        precision=entry.precision if entry else "fp32",
        input=input,
        opset=opset,
        ir_version=written.ir_version,
        model=entry,
        **findings,
    )


def _shipped(card: ModelCard, form: InputForm) -> ModelCard:
    how = None if card.guessed else card.preprocessing
    if form != "float" and not (how and how.channels in (1, 3)):
        raise InputError(
            f"--input {form} needs a model that takes one grey or colour image, with a known mean and std. "
            "Leave it out, or search again with --mean and --std."
        )
    return card.model_copy(update={"preprocessing": how, "input": form})


def _runtime(target: str) -> Board | Device:
    if target in BOARDS:
        return BOARDS[target]
    if target.endswith(".json"):
        return read_results(target).device
    if target not in ("cpu", "cuda", "tensorrt") and not target.startswith("ssh://"):
        raise InputError(
            f"Unknown target {target!r}. Use {', '.join(BOARDS)}, cpu, cuda or ssh://[user@]host[:port]."
        )
    with open_target(target, None) as opened:
        return opened.device


def _suits(run: Run, entry: Entry, runtime: Board | Device) -> bool:
    symmetric = bool(run.manifest.device and run.manifest.device.symmetric_int8)
    return entry.precision != "int8" or symmetric or not runtime.symmetric_int8


def _from_network(source: Any) -> onnx_format.ModelProto:
    from edgesel.api.loading import load
    from edgesel.graph.network import Network
    from edgesel.onnx_io.parity import verified_onnx

    if isinstance(source, str | os.PathLike):
        return verified_onnx(load(source))
    if not isinstance(source, Network):
        raise InputError(
            f"Cannot export a {type(source).__name__}. Give a run, or a module from edgesel.load."
        )
    return verified_onnx(Network(source.graph, source.weights, source.card).cpu().float())
