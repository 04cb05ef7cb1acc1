"""One search from start to finish: baselines, timing probes, the descent and the final figures."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from edgesel.core import progress
from edgesel.data.dataset import Split
from edgesel.evolution.cluster import Cluster
from edgesel.evolution.descent import Descent
from edgesel.evolution.evidence import keep_layer_times, keep_outline, keep_pictures
from edgesel.evolution.examiner import Examiner
from edgesel.evolution.finals import check_on_target, score_on_test, time_entries
from edgesel.evolution.job import Job
from edgesel.evolution.latency import LatencyModel, Profile
from edgesel.evolution.planner import Planner
from edgesel.evolution.probes import survey
from edgesel.evolution.profiles import cache_profile
from edgesel.evolution.rare_classes import divide
from edgesel.evolution.realising import Candidate, Kit
from edgesel.evolution.recording import kept_on_val, stored_parent, stored_plan
from edgesel.evolution.shipping import Shipping
from edgesel.evolution.workshop import Workshop
from edgesel.graph.plan import Plan, Precision
from edgesel.onnx_io.parity import ParityError
from edgesel.onnx_io.quantising import Quantiser
from edgesel.onnx_io.running import Runtime
from edgesel.ranking.orders import Criterion
from edgesel.recovery.lessons import Lessons
from edgesel.runs.folder import Run
from edgesel.runs.model_files import stored_model
from edgesel.runs.records import ORIGINAL, VERSION, Objective
from edgesel.targets.target import Target

# Shares of the budget.
VAL, TEST, PROBES, TEACHING, TIMING = 0.1, 0.15, 0.02, 0.03, 0.006
LEAST_SCORED, MOST_SCORED = 200, 10_000
MOST_PROBES = 60
BROKEN = 3.0  # points past the limit, at which a precision is not worth searching
CLOSING_SECONDS = 1.5


@dataclass(frozen=True)
class Goal:
    minimize: Objective
    precisions: Sequence[Precision]
    orders: Sequence[Criterion]
    budget: float
    began: float
    seed: int


class Campaign:
    def __init__(
        self,
        job: Job,
        original: onnx.ModelProto,
        run: Run,
        target: Target | None,
        profile: Profile,
        goal: Goal,
        cluster: Cluster | None = None,
    ) -> None:
        self.job, self.original, self.run, self.target, self.goal = job, original, run, target, goal
        self.cluster = cluster
        self.latency = LatencyModel(job.space, profile)
        self.end = goal.began + goal.budget
        self.seconds_per_image = self._pace()

    def _pace(self) -> float:
        """Decoding included, which for large photos takes longer than the model."""
        runtime, train = Runtime(self.original), self.job.data.train
        some, began = np.random.default_rng(1).permutation(len(train))[:32], time.monotonic()
        how = self.job.original.card.preprocessing
        inputs = train.inputs(some := train.readable(some, how), how)
        list(runtime.map([x[start : start + 2] for x in inputs] for start in range(0, len(some), 2)))
        return (time.monotonic() - began) / len(some)

    def _affordable(self, name: str, split: Split, share: float) -> np.ndarray:
        count = int(np.clip(share * self.goal.budget / self.seconds_per_image, LEAST_SCORED, MOST_SCORED))
        count = min(len(split), self.run.manifest.examples.get(name, count))  # a resumed run keeps its images
        self.run.manifest.examples[name] = count
        if count == len(split):
            return np.arange(count)
        note = f"To keep to the budget, a random {count:,} of the {len(split):,} {name} images are scored."
        if note not in self.run.manifest.notes:
            self.run.manifest.notes.append(note)
            progress.note(note)
        return np.sort(np.random.default_rng(self.goal.seed).permutation(len(split))[:count])

    def search(self) -> None:
        job, goal, run = self.job, self.goal, self.run
        progress.status("scoring the original")
        scored = self._affordable("val", job.data.val, VAL)
        val = Examiner(self.original, job.task, job.data.val.subset(scored))
        score = val.verdict(self.original).score
        if job.task.metric:
            job.task.metric.refuse_a_share(run.constraint.max_drop)
        test = job.data.test and job.data.test.subset(self._affordable("test", job.data.test, TEST))
        preprocessing = job.original.card.preprocessing
        progress.note(
            f"Original: {job.task.score_name} {score:.2f} on {len(val.split):,} val images"
            + (f", at {preprocessing}." if preprocessing and not job.original.card.guessed else ".")
        )
        affordable = int(TEACHING * goal.budget / self.seconds_per_image)
        unscored = job.data.val.subset(np.setdiff1d(np.arange(len(job.data.val)), scored))
        division = divide(
            val,
            unscored,
            job.data.train,
            run.constraint.enough_images,
            max(affordable, LEAST_SCORED),
            goal.seed,
        )
        val.further, run.manifest.scarce_classes = division.further, list(division.scarce)
        self._rescore(val)
        run.manifest.examples["train"], run.manifest.chosen = len(job.data.train), None
        run.manifest.device = self.latency.profile.device
        run.save()
        keep_outline(run, job.channels, val.split)

        lessons = Lessons(
            job.original, job.task, division.train, goal.seed + len(run.entries), division.strata
        )
        shipping = Shipping(lessons, self.latency.profile.device.symmetric_int8)
        planner = Planner(self.latency, self.target, goal.minimize, goal.orders, goal.seed)
        timing = max(0.5, TIMING * goal.budget)
        closing = CLOSING_SECONDS + 2 * timing + (2 * len(test) * self.seconds_per_image if test else 0)
        kit = Kit(job.space, shipping, val)
        crew = self.cluster.equipped(kit) if self.cluster else kit
        shop = Workshop(run, kit, crew, self.latency, self.target, self.end - closing)
        anchor = self._baselines(shop, planner)
        self._descend(shop, planner, anchor)

        run.manifest.notes += [f"{name} cannot be read, and was left out." for name in lessons.unreadable]
        progress.status("measuring the front")
        if self.target:
            front = run.front
            contenders = [e for e in run.entries.values() if e in front or run.constraint.allows(e)]
            time_entries(run, self.target, contenders, timing)
            check_on_target(run, self.target, val)
            run.manifest.device_state = self.target.state()
        run.manifest.chosen = run.chosen.id
        run.save()
        if test:
            self._score_on(test)
        keep_layer_times(run, self.latency)
        keep_pictures(run, val.split)

    def _rescore(self, val: Examiner) -> None:
        """A run of an earlier version was judged on less, so its models are judged again."""
        run, task = self.run, self.job.task
        run.manifest.task, run.manifest.labelled = task.name, not task.measure.agreement
        run.manifest.metric = task.score_name
        if run.manifest.version < VERSION:
            untested = dict.fromkeys(("test_accuracy", "test_drop", "test_drop_interval"))
            for entry in reversed(list(run.entries.values())):  # the original last: the others' rows need its
                verdict = val.verdict(stored_model(run, entry))
                run.log(entry.having(**kept_on_val(run, entry.id, verdict), **untested))
            run.manifest.version = VERSION

    def _descend(self, shop: Workshop, planner: Planner, anchor: Candidate) -> None:
        space, budget = self.job.space, self.goal.budget
        if self.target and shop.left > 0:
            progress.status("timing probes")
            survey(
                self.latency,
                self.target,
                space.spread_of_sizes(),
                list(planner.precisions),
                PROBES * budget,
                MOST_PROBES,
            )
            cache_profile(space, self.latency.profile)
        if shop.left > 0:
            progress.status("asking the original")
            shop.shipping.lessons.prepare(TEACHING * budget)
        if shop.left > 0:
            try:
                Descent(shop, planner).go(anchor)
            except ParityError as error:  # the models so far are sound, and still worth reporting
                self.run.manifest.notes.append(f"The search stopped early. {error}")
                progress.note(self.run.manifest.notes[-1])

    def _baselines(self, shop: Workshop, planner: Planner) -> Candidate:
        """Logs the original at every precision, and returns the best model so far to descend from."""
        job, run, val = self.job, self.run, shop.examiner
        candidates = {"fp32": Candidate(job.original, Plan(), self.original, val.verdict(self.original))}
        wanted = [p for p in self.goal.precisions if p != "int8" or Quantiser(self.original).layers] or [
            "fp32"
        ]
        for precision in ("fp32", *wanted):
            if precision not in candidates:
                candidates[precision] = shop.converted(job.original, Plan(precision=precision))
            if (ORIGINAL, precision) not in {
                (entry.network, entry.precision) for entry in run.entries.values()
            }:
                shop.keep(candidates[precision], None, ORIGINAL)
        best = run.chosen
        sound = [
            p
            for p in wanted
            if shop.drop(candidates[p]) <= shop.limit + run.constraint.gain + BROKEN or p == best.precision
        ] or wanted
        planner.precisions = {p: candidates[p].verdict.loss for p in sound}
        if best.network != ORIGINAL:
            network, model = stored_parent(run, best), stored_model(run, best)
            plan, network = stored_plan(run, best), network.to(job.original.device)
            return Candidate(network, plan, model, val.verdict(model), float(bool(plan.kept or plan.dropped)))
        return candidates[best.precision if best.precision in sound else sound[0]]

    def _score_on(self, test: Split) -> None:
        """The choice is already saved. The rest of the front is scored for as long as the budget lasts."""
        progress.status("scoring on test")
        examiner, run = Examiner(self.original, self.job.task, test), self.run
        needed, last = {ORIGINAL: None, run.chosen.id: None}, 0.0
        for name in needed | dict.fromkeys(entry.id for entry in reversed(run.front)):
            if name in needed or time.monotonic() + 2 * last < self.end:
                began = time.monotonic()
                score_on_test(run, examiner, run.entries[name])
                last = time.monotonic() - began
