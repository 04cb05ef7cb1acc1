"""Reading an ONNX file into one piece without the onnx package, which `bench` must not need."""

from collections.abc import Callable, Iterable
from pathlib import Path

from edgesel.core.errors import InputError
from edgesel.core.preprocessing import ModelCard
from edgesel.targets.runner import card, fields, pairs

Files = str | Path | Iterable[str | Path]

# Field numbers in onnx.proto.
GRAPH, INITIALIZER, RAW_DATA, EXTERNAL_DATA, DATA_LOCATION = 7, 5, 9, 13, 14
NODE, ATTRIBUTE, TENSOR, SUBGRAPH = 1, 5, 5, 6
MAX_BYTES = 2**31 - 1


def _field(number: int, value: bytes) -> bytes:
    head, size = [number << 3 | 2], len(value)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + value


def _rewrite(message: bytes, field: int, change: Callable[[bytes], bytes]) -> bytes:
    return b"".join(
        _field(field, change(value)) if number == field else whole for number, value, whole in fields(message)
    )


def _too_large(path: Path) -> InputError:
    return InputError(f"{path} and its weights pass ONNX's limit of 2 GB for one file. Use a smaller model.")


def _inline_weights(model: bytes, path: Path) -> bytes:
    """PyTorch's exporter keeps weights in a second file by default, but a target is sent one."""
    total = len(model)

    def inline(tensor: bytes) -> bytes:
        nonlocal total
        where = pairs(tensor, EXTERNAL_DATA)
        if not where:
            return bytes(tensor)
        location = Path(where["location"])
        source = path.parent / location
        if location.is_absolute() or ".." in location.parts or not source.is_file():
            raise InputError(
                f"{path} keeps its weights in {location}, which is not in its folder. Copy it there."
            )
        offset = int(where.get("offset", 0))
        length = int(where.get("length", source.stat().st_size - offset))
        total += length
        if total > MAX_BYTES:
            raise _too_large(path)
        with source.open("rb") as file:
            file.seek(offset)
            weights = file.read(length)
        if len(weights) != length:
            raise InputError(f"{source} is shorter than {path} expects. Copy it again.")
        kept = (whole for number, _, whole in fields(tensor) if number not in (EXTERNAL_DATA, DATA_LOCATION))
        return b"".join([*kept, _field(RAW_DATA, weights)])

    def in_attribute(attribute: bytes) -> bytes:
        return _rewrite(_rewrite(attribute, TENSOR, inline), SUBGRAPH, in_graph)

    def in_graph(graph: bytes) -> bytes:
        graph = _rewrite(graph, NODE, lambda node: _rewrite(node, ATTRIBUTE, in_attribute))
        return _rewrite(graph, INITIALIZER, inline)

    return _rewrite(model, GRAPH, in_graph)


def card_of(model: bytes) -> ModelCard:
    return ModelCard.model_validate(card(model))


def read_onnx(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _too_large(path)
        model = path.read_bytes()
        if not any(number == GRAPH for number, _, _ in fields(model)):
            raise ValueError("no graph")
        card_of(model)
        return _inline_weights(model, path) if b"\x08location" in model else model
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or path}: {error.strerror}. Give an .onnx file."
        ) from error
    except (LookupError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} is not an ONNX file, or is damaged. `edgesel export --onnx` writes one."
        ) from error


def listed(files: Files) -> list[str]:
    return [str(files)] if isinstance(files, str | Path) else [str(file) for file in files]


def read_onnx_files(files: Files) -> dict[str, bytes]:
    """By the names given; a file given again gets a number, so that it can be compared with itself."""
    names = listed(files)
    if not names:
        raise InputError("Give at least one .onnx file.")
    repeats = (names[: index + 1].count(name) for index, name in enumerate(names))
    return {
        name if repeat == 1 else f"{name} ({repeat})": read_onnx(Path(name).expanduser())
        for name, repeat in zip(names, repeats, strict=True)
    }
