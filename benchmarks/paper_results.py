"""What the two papers' benchmarks share: a folder that keeps whatever took long, and tables."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import edgesel
from edgesel.core.files import write_atomically

RESULTS = Path(__file__).parent / "results" / "papers"


def trained(name: str, model: str, data: Path, **options: Any) -> Path:
    path = RESULTS / f"{name}.safetensors"
    if not path.exists():
        edgesel.train(model, data, output=path, force=True, **options)
    return path


def remembered(name: str, compute: Callable[..., Any], *arguments: Any) -> Any:
    path = RESULTS / f"{name}.json"
    if not path.exists():
        write_atomically(path, json.dumps(compute(*arguments)))
    return json.loads(path.read_text())


def print_table(title: str, header: list[str], rows: Iterable[Iterable[Any]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{x:.2f}" if isinstance(x, float) else str(x) for x in row), "|", flush=True)
