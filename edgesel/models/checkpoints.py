"""Reading the weights that people save, without running anything in the file."""

import pickle
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from edgesel.core.errors import InputError, gist
from edgesel.models.heads import Layer, first_convolution, resize
from edgesel.models.legacy_format import read_legacy
from edgesel.models.programs import refuse_program_file
from edgesel.models.stand_ins import stand_in
from edgesel.models.trained_file import NETWORK_KEY

NESTS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "weights")
# torch.compile, DataParallel, FSDP and activation checkpointing add these, around any part.
WRAPPERS = {"_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
COUNTERS = re.compile(r"(.*\.)?(total_\w+|__\w+__)")  # which profilers leave in every layer
SAVE_AGAIN = "Save the weights with torch.save(model.state_dict(), path), or as safetensors."


def load_checkpoint(module: nn.Module, path: Path) -> list[str]:
    """Fills every weight of `module` from the file, or raises. Returns notes for the user."""
    notes: list[str] = []
    saved = _state_in(read_checkpoint(path), path, notes)
    wanted = module.state_dict(keep_vars=True)
    wrappers = WRAPPERS - {part for key in wanted for part in key.split(".")}
    saved = {
        ".".join(part for part in key.split(".") if part not in wrappers): tensor
        for key, tensor in saved.items()
        if key in wanted or not COUNTERS.fullmatch(key)
    }
    if not any(key.endswith("_orig") for key in wanted):
        _apply_masks(saved)
    prefix = _prefix(saved, wanted, path)
    state = {key.removeprefix(prefix): tensor for key, tensor in saved.items() if key.startswith(prefix)}
    filled = {id(wanted[key]) for key in state if key in wanted}  # a shared weight may be saved once
    missing = [k for k, v in wanted.items() if id(v) not in filled and not k.endswith("num_batches_tracked")]
    if missing:
        raise _misfit(path, f"it lacks {_some(missing)}; it holds {_some(list(saved))}")
    extra = [key for key in state if key not in wanted]
    # More blocks inside the model's own parts mean a deeper network, such as ResNet-34 for ResNet-18.
    parts = {key.partition(".")[0] for key in wanted}
    if deeper := [key for key in extra if key.partition(".")[0] in parts]:
        raise _misfit(path, f"the model has no place for {_some(deeper)}")
    if extra:
        notes.append(f"Not used from {path.name}: {_some(extra)}.")
    notes += _resize_ends(module, state, path)
    module.load_state_dict(state, strict=False)
    if broken := [key for key, value in state.items() if key in wanted and value.float().isnan().any()]:
        raise InputError(f"{path} holds NaN in {_some(broken)}. Use a checkpoint from before training broke.")
    return notes


def _apply_masks(saved: dict[str, Tensor]) -> None:
    """torch.nn.utils.prune keeps a weight as two tensors."""
    for name in [key.removesuffix("_orig") for key in saved if key.endswith("_orig")]:
        if f"{name}_mask" in saved:
            saved[name] = saved.pop(f"{name}_orig") * saved.pop(f"{name}_mask")


def read_checkpoint(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path given to --weights.")
    refuse_program_file(path)
    try:
        with path.open("rb") as file:
            start = file.read(9)
        if start.startswith(b"PK\x03\x04"):
            named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            with torch.serialization.safe_globals([(stand_in(name), name) for name in named]):
                return torch.load(path, map_location="cpu", weights_only=True)
        if start.endswith(b"{") or path.suffix == ".safetensors":  # a length, then a JSON header
            return {key: tensor for key, tensor in load_file(path).items() if key != NETWORK_KEY}
        return read_legacy(path)
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is not plain weights, and edgesel runs no pickles. {SAVE_AGAIN}") from error
    except Exception as error:  # a damaged file can raise anything
        raise InputError(f"Cannot read {path} as weights ({gist(error)}). {SAVE_AGAIN}") from error


def _state_in(content: Any, path: Path, notes: list[str]) -> dict[str, Tensor]:
    if isinstance(content, Mapping):
        nested = [key for key, value in content.items() if isinstance(value, Mapping) and _tensors(value)]
        known = [key for key in NESTS if isinstance(content.get(key), Mapping)]
        if known or len(nested) == 1:
            chosen = (known or nested)[0]
            if others := [str(key) for key in nested if key != chosen]:
                notes.append(f"Using {chosen!r} from {path.name}, not {', '.join(others)}.")
            return _state_in(content[chosen], path, notes)
        if nested:
            raise InputError(f"{path} holds several sets of weights: {_some(nested)}. {SAVE_AGAIN}")
        if _tensors(content):
            return _tensors(content)
    raise InputError(f"{path} holds no state dict; perhaps a pickled model, which is never run. {SAVE_AGAIN}")


def _tensors(content: Mapping) -> dict[str, Tensor]:
    return {str(key): value for key, value in content.items() if isinstance(value, Tensor)}


def _prefix(saved: dict[str, Tensor], wanted: Mapping[str, Tensor], path: Path) -> str:
    """What a wrapper put before the model's own keys."""
    votes = Counter(
        key[:cut]
        for key in saved
        for cut in (0, *(at + 1 for at, letter in enumerate(key) if letter == "."))
        if key[cut:] in wanted
    )
    best = [prefix for prefix, count in votes.items() if count == max(votes.values())]
    if len(best) > 1 and "" not in best and votes[best[0]] == len(wanted):
        raise InputError(f"{path} holds this model several times, under {_some(best)}. {SAVE_AGAIN}")
    return min(best, key=len, default="")


def _resize_ends(module: nn.Module, state: dict[str, Tensor], path: Path) -> list[str]:
    """Follows another class count or input channel count. A hidden layer of another width is an error,
    which shows in the inputs of the layer after it."""
    notes, first = [], first_convolution(module)
    for name, layer in module.named_modules():
        saved = state.get(f"{name}.weight")
        if not isinstance(layer, Layer) or saved is None or saved.shape == layer.weight.shape:
            continue
        shape = layer.weight.shape
        if saved.shape[1:] == shape[1:]:
            notes.append(f"{name} now has {len(saved)} outputs instead of {shape[0]}, as in {path.name}.")
        elif layer is first and (len(saved), saved.shape[2:]) == (shape[0], shape[2:]):
            notes.append(f"{name} now takes {saved.shape[1]} channels, as in {path.name}.")
        else:
            continue
        resize(layer, *saved.shape[:2])
    for key, tensor in module.state_dict().items():
        if key in state and state[key].shape != tensor.shape:
            raise _misfit(path, f"its {key} is {list(state[key].shape)}, the model's {list(tensor.shape)}")
    return notes


def _some(keys: list[str]) -> str:
    return ", ".join(map(str, keys[:3])) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")


def _misfit(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path} does not fit the model: {reason}. Name the architecture that it was trained with; "
        "if you changed its layers, build it in FILE.py:FACTORY."
    )
