"""Reading a candidate's files back. One that a copy cut short is named, never passed on."""

import onnx
import safetensors
from google.protobuf.message import DecodeError

from edgesel.core.errors import InputError, gist
from edgesel.core.preprocessing import METADATA_KEY
from edgesel.runs.folder import Part, Run
from edgesel.runs.records import Entry


def stored_model(run: Run, entry: Entry) -> onnx.ModelProto:
    try:
        model = onnx.load_from_string(run.read(entry.id, "onnx"))
    except DecodeError as error:
        raise _damaged(run, entry.id, "onnx", gist(error)) from error
    # A file cut between two fields still parses. The metadata is written last.
    if not any(field.key == METADATA_KEY for field in model.metadata_props):
        raise _damaged(run, entry.id, "onnx", "it ends early")
    return model


def stored_weights(run: Run, entry: Entry) -> bytes:
    content = run.read(entry.network, "safetensors")
    try:
        safetensors.deserialize(content)
    except safetensors.SafetensorError as error:
        raise _damaged(run, entry.network, "safetensors", gist(error)) from error
    return content


def _damaged(run: Run, name: str, part: Part, cause: str) -> InputError:
    return InputError(
        f"{run.file(name, part)} is damaged ({cause}). Copy the run folder again, or --pick another model."
    )
