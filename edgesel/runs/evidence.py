"""What the report shows that takes the model or the data to find out, kept so that it needs neither."""

import json

from pydantic import BaseModel

from edgesel.core.errors import InputError, gist
from edgesel.core.files import write_atomically
from edgesel.runs.folder import Run

VERSION, FILE = 1, "evidence.json"


class Layer(BaseModel):
    name: str
    width: int  # in the original
    branches: list[str] = []  # dropping any of these removes it


class Relevance(BaseModel):
    """The KLDS scores of one group of the original."""

    group: str
    layer: str
    channels: list[int]  # of that layer, one for each score
    scores: list[float]


class Picture(BaseModel):
    name: str
    jpeg: str | None  # base64; None where the example is not an image


class Evidence(BaseModel):
    version: int = VERSION
    layers: list[Layer] = []
    labels: list[int] | None = None  # of the val images that were scored
    relevance: list[Relevance] = []
    predicted_layer_ms: dict[str, list[float]] = {}  # by candidate, in the order of `layers`
    pictures: dict[int, Picture] = {}  # by place among the val images that were scored

    def save(self, run: Run) -> None:
        write_atomically(run.path / FILE, self.model_dump_json())


def read_evidence(run: Run) -> Evidence:
    path = run.path / FILE
    if not path.exists():
        return Evidence()
    try:
        document = json.loads(path.read_bytes())
        if document["version"] > VERSION:
            raise InputError(f"{path} was written by a newer edgesel. Upgrade edgesel to open it.")
        return Evidence.model_validate(document)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged ({gist(error)}). Restore it, or delete it for a shorter report."
        ) from error
