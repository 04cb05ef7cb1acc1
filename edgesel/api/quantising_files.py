"""`search` for an ONNX file that cannot be trained: only its precision is chosen."""

from collections.abc import Callable
from dataclasses import replace

import onnx

from edgesel.candidates.converter import Converter
from edgesel.candidates.job import Job
from edgesel.candidates.recording import record
from edgesel.core import progress
from edgesel.core.errors import InputError
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.onnx_io.files import at_precision
from edgesel.onnx_io.importing.untrainable import OWN_CURE, FileNetwork, UntrainableError
from edgesel.runs.folder import TRAINABLE
from edgesel.runs.records import ORIGINAL
from edgesel.searching.pipeline import Search
from edgesel.searching.recorder import Recorder


def job_for_file(
    error: UntrainableError, prepare: Callable[..., Job], timed: bool
) -> tuple[Job, onnx.ModelProto]:
    """The job, and its original."""
    if not error.can_quantise:
        raise error
    if not timed:
        raise InputError(f"{error.fact} To quantise it, give a --target that can time it, not a profile.")
    progress.note(note := f"{error.fact} So only its precision is searched. {OWN_CURE}")
    job = prepare(FileNetwork.after(error), keep_size=True)
    job.notes.append(note)
    assert isinstance(job.original, FileNetwork)
    return job, job.original.model


class FileConverter(Converter):
    def convert(self, network: Network, plan: Plan) -> onnx.ModelProto:
        assert isinstance(network, FileNetwork)
        return at_precision(network.model, network.card, plan.precision)


class PrecisionSearch(Search):
    def _survey_if_slow(self) -> None:
        """It has no shapes to probe, and few files to load."""

    def _search(self, recorder: Recorder, deadline: float) -> None:
        self.run.manifest.options[TRAINABLE] = False
        self.run.save()
        builder = recorder.builder
        converter = FileConverter(builder.converter.teacher, builder.converter.symmetric)
        recorder = replace(recorder, builder=replace(builder, converter=converter))
        for each in self._originals(recorder):
            record(self.run, ORIGINAL, each.network, each.plan, each.model, each.evaluation)
