"""`bundle`: a folder to run on a board that has no network."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgesel.core.errors import InputError
from edgesel.core.files import refuse_to_overwrite
from edgesel.core.quantities import parse_size
from edgesel.targets.bundles import results_name, write_bundle
from edgesel.targets.connect import check_threads
from edgesel.targets.onnx_files import read_onnx_files


@dataclass(frozen=True)
class Bundle:
    folder: Path
    models: list[str]
    results: str  # the name of the file that running it writes
    is_profile: bool


def bundle(
    *sources: Any,
    output: str | Path | None = None,
    force: bool = False,
    threads: int | None = None,
    weights: str | Path | None = None,
    size: Any = None,
    mean: Any = None,
    std: Any = None,
    bgr: bool = False,
) -> Bundle:
    """ONNX files give a benchmark of them. One MODEL gives a latency profile for `search`'s `target`."""
    folder = Path(output or "bundle")
    sources = tuple(sources[0]) if len(sources) == 1 and isinstance(sources[0], list | tuple) else sources
    check_threads(threads)
    refuse_to_overwrite(folder, force)
    attachment, open_size = None, None
    if all(isinstance(source, str | Path) and Path(source).suffix.lower() == ".onnx" for source in sources):
        if bgr or any(option is not None for option in (weights, mean, std)):
            raise InputError(
                "--weights, --mean, --std and --bgr describe a MODEL. Leave them out for ONNX files."
            )
        models, open_size = read_onnx_files(sources), None if size is None else parse_size(size)
    elif len(sources) == 1:
        from edgesel.api.probing import probe_bundle  # needs torch, which ONNX files do not

        models, attachment = probe_bundle(sources[0], weights=weights, size=size, mean=mean, std=std, bgr=bgr)
    else:
        raise InputError("Give either .onnx files or one MODEL.")
    write_bundle(folder, models, threads=threads, attachment=attachment, size=open_size)
    return Bundle(folder, list(models), results_name(attachment), attachment is not None)
