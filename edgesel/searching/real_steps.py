"""The steps as a search really takes them: propose, build, time and store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from edgesel.candidates.builder import Builder, Candidate, Executor, Failure, Request
from edgesel.candidates.evidence import keep_relevance
from edgesel.candidates.recording import described, stored_parent, stored_plan
from edgesel.candidates.repairing import Parent
from edgesel.candidates.sensitivity import Sensitivity
from edgesel.core import clock, progress
from edgesel.core.errors import gist
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.onnx_io.parity import ParityError
from edgesel.recovery.distillation import RECIPES
from edgesel.recovery.teacher import images_to_judge
from edgesel.runs.records import ORIGINAL
from edgesel.searching.cropping import best_frame, frame_for
from edgesel.searching.genetic.loss_predictor import Trials
from edgesel.searching.genetic.proposer import Proposer
from edgesel.searching.recorder import Recorder
from edgesel.searching.steps import Cut, Outcome


@dataclass
class RealSteps:
    builder: Builder
    executor: Executor  # the builder itself, or a cluster with a copy of it on each worker
    proposer: Proposer
    recorder: Recorder
    ladder: Sequence[float]
    deadline: float
    matching_features: bool
    lossy_int8: bool  # its rounding loses enough to be worth a quarter of the training time
    _measured: tuple[str, Sensitivity, float] | None = None  # the last parent's, with its seconds an image

    @property
    def workers(self) -> int:
        return self.executor.workers

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        """A failure, such as a singular covariance, is noted. The step then gives nothing."""
        try:
            yield
        except (RuntimeError, ValueError, ArithmeticError, ParityError) as error:
            self.recorder.note_failure(gist(error))

    def cut(self, parent: Outcome, cut: Cut) -> list[Outcome]:
        with self._forgiving():
            return self._children(parent, cut)
        return []

    def _children(self, parent: Outcome, cut: Cut) -> list[Outcome]:
        sensitivity = self._sensitivity(parent, cut.sensitivity_seconds)
        progress.status("trying an aggressive cut" if cut.aggressive else "trying cuts")
        proposals = self.proposer.propose(sensitivity, cut, parent.retrained)
        start = replace(parent, trained=0, pruned=True, retrained=parent.retrained or cut.aggressive)
        plans = [self._framed(start, sensitivity.network, sensitivity.plan, each.plan) for each in proposals]
        tries = [(plan, cut.recipes[0]) for plan in plans]
        tries += [(plan, recipe) for plan in plans[:1] for recipe in cut.recipes[1:]]
        built = self._built(start, sensitivity.plan, sensitivity.parent, tries, cut.seconds)
        if alike := [(proposal, each) for proposal, each in zip(proposals, built, strict=False) if each]:
            harms, losses = zip(*((proposal.harms, each.loss) for proposal, each in alike), strict=True)
            self.proposer.trials += [Trials(parent.loss, np.array(harms), np.array(losses))] * (
                len(alike) > 1
            )
        return list(filter(None, built))

    def train(self, start: Outcome, seconds: float, recipes: Sequence[int]) -> list[Outcome]:
        progress.status(f"recovering from a drop of {start.entry.val_drop:.1f}")
        network, plan = self._network(start)
        return list(filter(None, self._built(start, plan, network, [(plan, r) for r in recipes], seconds)))

    def resize(self, start: Outcome, shrinkage: float) -> list[Outcome]:
        progress.status("fitting the input size")
        space, (network, held) = self.builder.space, self._network(start)
        with self._forgiving():
            if space.accepts(size := space.ladder[self.ladder.index(shrinkage)]):
                plan = self._framed(replace(start, retrained=False), network, held, held.having(size=size))
                resized = space.build(plan, network.weights, held)
                return list(filter(None, self._built(start, held, resized, [(plan, start.recipe)], 0)))
        return []

    def record(self, outcome: Outcome, retune: bool) -> Outcome:
        candidate = outcome.candidate
        assert candidate
        if retune and candidate.plan.precision == "int8" and not self._rounds(candidate.plan, outcome.recipe):
            with self._forgiving():
                tuned = self.recorder.with_best_float_layers(candidate)
                entry = described("", tuned.merged, tuned.plan, tuned.evaluation)
                candidate = tuned if self.recorder.run.constraint.allows(entry) else candidate
        entry = self.recorder.record(candidate)
        return replace(outcome, entry=entry, loss=candidate.evaluation.loss, candidate=None)

    def _rounds(self, plan: Plan, recipe: int) -> bool:
        """Whether it trains through INT8's rounding. With BatchNorm, its ranges would not hold."""
        return self.lossy_int8 and plan.precision == "int8" and not RECIPES[recipe].batch_norm

    def _network(self, outcome: Outcome) -> tuple[Network, Plan]:
        if outcome.candidate:
            return outcome.candidate.network, outcome.candidate.plan
        run, original = self.recorder.run, self.builder.space.channels.network
        plan = stored_plan(run, outcome.entry)
        if plan.precision != "int8" and (int8 := run.entries.get(f"{ORIGINAL}-int8")):
            plan = plan.having(float_layers=stored_plan(run, int8).float_layers)  # for a child in INT8
        is_original = outcome.entry.network == ORIGINAL
        return original if is_original else stored_parent(run, outcome.entry).to(original.device), plan

    def _sensitivity(self, parent: Outcome, seconds: float) -> Sensitivity:
        """A pooled layer gets one sample an image, so ten times the images can halve a light cut's loss."""
        name, last, pace = self._measured or ("", None, np.inf)
        teacher, wanted = self.builder.converter.teacher, int(seconds / pace)
        wanted = min(wanted, self.proposer.settings.most_sensitivity_images, len(teacher.pool))
        if last and name == parent.entry.id and wanted <= 2 * len(last.places):
            return last
        progress.status("measuring each channel's sensitivity")
        (network, plan), began = self._network(parent), clock.now()
        least = images_to_judge(network) // (2 if parent.pruned and not seconds else 1)
        found = Sensitivity(self.builder.space, network, plan, teacher, max(wanted, least))
        self._measured = parent.entry.id, found, (clock.now() - began) / len(found.places)
        keep_relevance(self.recorder.run, found)
        return found

    def _framed(self, start: Outcome, network: Network, held: Plan, plan: Plan) -> Plan:
        """A network that learns afresh can learn any scale, and is better off seeing everything."""
        space, teacher = self.builder.space, self.builder.converter.teacher
        if (
            self.recorder.run.manifest.options.get("crop")
            and not start.retrained
            and space.dense_sizes is None
        ):
            return plan.having(frame=best_frame(space, teacher, network, held, plan.size))
        return plan.having(frame=frame_for(space, held, plan.size, 0))

    def _built(
        self,
        start: Outcome,
        held: Plan,
        source: Network | Parent,
        tries: list[tuple[Plan, int]],
        seconds: float,
    ) -> list[Outcome | None]:
        space = self.builder.space
        captures = {size: space.captured(size) for size in {held.size, *(plan.size for plan, _ in tries)}}
        matching = self.matching_features and not start.retrained
        recipes = RECIPES if matching else [replace(each, rate_with_features=None) for each in RECIPES]
        requests = [
            Request(source, plan, recipes[recipe], seconds, captures, self._rounds(plan, recipe))
            for plan, recipe in tries
        ]

        def outcome(result: Candidate | Failure, recipe: int) -> Outcome | None:
            if isinstance(result, Failure):
                self.recorder.note_failure(result.reason)
                return None
            return replace(
                start,
                entry=described("", result.merged, result.plan, result.evaluation),
                recipe=recipe,
                loss=result.evaluation.loss,
                saving=start.saving + self.proposer.saving(held, result.plan),
                shrinkage=space.shrinkage(result.plan.size),
                trained=start.trained + seconds,
                candidate=result,
            )

        results = self.executor.build_all(requests, self.deadline)
        return [outcome(result, recipe) for result, (_, recipe) in zip(results, tries, strict=True)]
