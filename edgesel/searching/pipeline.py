"""One search from start to finish: baselines, timing probes, the schedule and the reported figures."""

import math
from collections.abc import Iterator

import numpy as np
import onnx

from edgesel.candidates.builder import Builder, Candidate
from edgesel.candidates.cluster import Cluster
from edgesel.candidates.converter import Converter
from edgesel.candidates.evaluator import Evaluator
from edgesel.candidates.evidence import keep_layer_times, keep_outline, keep_pictures
from edgesel.candidates.job import Job
from edgesel.candidates.rare_classes import divide
from edgesel.candidates.recording import stored_plan, val_figures
from edgesel.candidates.reported_figures import check_on_target, score_on_test, time_entries
from edgesel.core import clock, progress
from edgesel.data.dataset import Split
from edgesel.graph.factors import factorable
from edgesel.graph.plan import Plan, Precision
from edgesel.latency.model import LatencyModel, Profile
from edgesel.latency.probes import refuse_impossible_time, survey
from edgesel.latency.profiles import cache_profile
from edgesel.onnx_io.quantising import Quantiser
from edgesel.onnx_io.running import Runtime
from edgesel.recovery.detector_teacher import teacher_for
from edgesel.runs.choosing import cost
from edgesel.runs.folder import Run
from edgesel.runs.model_files import stored_model
from edgesel.runs.records import ORIGINAL, VERSION, Entry
from edgesel.runs.rows import write_rows
from edgesel.searching.genetic.proposer import Proposer
from edgesel.searching.goal import Goal
from edgesel.searching.log import Log
from edgesel.searching.real_steps import RealSteps
from edgesel.searching.recorder import Recorder
from edgesel.searching.schedule import follow_schedule
from edgesel.searching.settings import FOR_DETECTORS, FOR_REWRITES, Settings, with_features
from edgesel.searching.slow_loads import SlowLoads
from edgesel.searching.steps import Outcome
from edgesel.targets.target import Target


def _settings_for(job: Job) -> Settings:
    if job.task.name == "boxes" and not job.task.measure.agreement:
        return FOR_DETECTORS
    weights = sum(job.original.examples[layer.reads[1]].numel() for layer in factorable(job.original))
    return FOR_REWRITES if 2 * weights > job.original.size or job.channels.activations else Settings()


class Search:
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
        self.cluster, self.latency = cluster, LatencyModel(job.space, profile)
        self.settings = _settings_for(job)
        self.end, self.seconds_per_image = goal.began + goal.budget, self._pace()

    def complete(self) -> None:
        job, run, settings = self.job, self.run, self.settings
        builder = self._builder()
        test = job.data.test and job.data.test.subset(
            self._affordable("test", job.data.test, settings.test_share)
        )
        run.save()
        timing = max(1.0, settings.timing_share * self.goal.budget)
        scoring = 1.6 * len(test) * self.seconds_per_image if test else 0
        slow = self._survey_if_slow()
        loading = slow.closing_loads * slow.seconds if slow else 0
        recorder = Recorder(run, builder, self.latency, None if slow else self.target)
        self._search(recorder, self.end - scoring - loading - 2 * timing - settings.closing_seconds)

        teacher, val = builder.converter.teacher, builder.evaluator
        run.manifest.notes += [f"{name} cannot be read, and was left out." for name in teacher.unreadable]
        progress.status("measuring the front")
        if slow:
            slow.time_best(run, self.goal.minimize, timing)
        elif self.target:
            front, allows = run.front, run.constraint.allows
            time_entries(
                run, self.target, [e for e in run.entries.values() if e in front or allows(e)], timing
            )
        if self.target:
            check_on_target(run, self.target, val)
            run.manifest.device_state = self.target.state()
        run.manifest.chosen = run.chosen.id
        run.save()
        if test:
            self._score_on(test)
        keep_layer_times(run, self.latency)
        keep_pictures(run, val.split)

    def _survey_if_slow(self) -> SlowLoads | None:
        if not (self.target and (slow := SlowLoads.if_found(self.latency, self.target, self.goal.budget))):
            return None
        self.run.note(
            f"The target takes {slow.seconds:.0f} s to load a model, so only the best models are timed "
            "on it. The other latencies are predictions."
        )
        progress.status("timing probes")
        slow.survey(self.goal.precisions)
        cache_profile(self.job.space, self.latency.profile)
        return slow

    def _pace(self) -> float:
        """Decoding included, which for large photos takes longer than the model."""
        runtime, train = Runtime(self.original), self.job.data.train
        some, began = np.random.default_rng(1).permutation(len(train))[:32], clock.now()
        how = self.job.original.card.preprocessing
        inputs = train.inputs(some := train.readable(some, how), how)
        list(runtime.map([x[start : start + 2] for x in inputs] for start in range(0, len(some), 2)))
        return (clock.now() - began) / len(some)

    def _affordable(self, name: str, split: Split, share: float) -> np.ndarray:
        count = int(np.clip(share * self.goal.budget / self.seconds_per_image, *self.settings.scored_images))
        count = min(len(split), self.run.manifest.examples.get(name, count))  # a resumed run keeps its images
        self.run.manifest.examples[name] = count
        if count == len(split):
            return np.arange(count)
        self.run.note(
            f"To keep to the budget, a random {count:,} of the {len(split):,} {name} images are scored."
        )
        return np.sort(np.random.default_rng(self.goal.seed).permutation(len(split))[:count])

    def _builder(self) -> Builder:
        """Scores the original, and divides the images between recovery and the check on it."""
        job, goal, run, settings = self.job, self.goal, self.run, self.settings
        progress.status("scoring the original")
        scored = self._affordable("val", job.data.val, settings.val_share)
        val = Evaluator(self.original, job.task, job.data.val.subset(scored))
        score = val.evaluate(self.original).score
        if job.task.metric and math.isfinite(run.constraint.max_drop):
            job.task.metric.refuse_a_share(run.constraint.max_drop)
        preprocessing = job.original.card.preprocessing
        progress.note(
            f"Original: {job.task.score_name} {score:.2f} on {len(val.split):,} val images"
            + (f", at {preprocessing}." if preprocessing and not job.original.card.guessed else ".")
        )
        affordable = max(
            int(settings.teacher_share * goal.budget / self.seconds_per_image), settings.scored_images[0]
        )
        unscored = job.data.val.subset(np.setdiff1d(np.arange(len(job.data.val)), scored))
        division = divide(val, unscored, job.data.train, run.constraint.enough_images, affordable, goal.seed)
        val.further, run.manifest.scarce_classes = division.further, list(division.scarce)
        self._rescore(val)
        run.manifest.examples["train"], run.manifest.chosen = len(job.data.train), None
        run.manifest.device = self.latency.profile.device
        keep_outline(run, job.channels, val.split)
        seed = goal.seed + len(run.entries)  # a resumed run draws other views
        teacher = teacher_for(job.space, job.task, division.train, seed, division.strata)
        return Builder(job.space, Converter(teacher, self.latency.profile.device.symmetric_int8), val)

    def _rescore(self, val: Evaluator) -> None:
        """A run of an earlier version was judged on less, so its models are judged again."""
        run, task = self.run, self.job.task
        run.manifest.task, run.manifest.labelled = task.name, not task.measure.agreement
        run.manifest.metric = task.score_name
        if run.manifest.version < VERSION:
            untested = dict.fromkeys(("test_accuracy", "test_drop", "test_drop_interval"))
            for entry in reversed(list(run.entries.values())):  # the original last: the others' rows need its
                evaluation = val.evaluate(stored_model(run, entry))
                write_rows(run, entry.id, evaluation.rows)
                run.log(entry.having(**val_figures(evaluation), **untested))
            run.manifest.version = VERSION

    def _precisions(self) -> list[Precision]:
        possible = [p for p in self.goal.precisions if p != "int8" or Quantiser(self.original).layers]
        return possible or ["fp32"]

    def _originals(self, recorder: Recorder) -> Iterator[Candidate]:
        """In fp32, and then at each other precision."""
        network, builder = self.job.original, recorder.builder
        for precision in dict.fromkeys(["fp32", *self._precisions()]):
            plan, model = Plan(precision=precision), self.original
            if precision == "int8":
                layers, model = recorder.fastest_int8(network)
                plan = plan.having(float_layers=layers)
            elif precision != "fp32":
                model = builder.converter.convert(network, plan)
            yield Candidate(plan, network, network, model, builder.evaluator.evaluate(model))

    def _baselines(self, recorder: Recorder) -> tuple[list[Precision], dict[Precision, float]]:
        """Records the original at every precision. Returns those worth searching, and each one's loss."""
        run, wanted = self.run, self._precisions()
        losses, drops = dict[Precision, float](), dict[Precision, float]()
        for candidate in self._originals(recorder):
            precision = candidate.plan.precision
            earlier = (e for e in run.entries.values() if (e.network, e.precision) == (ORIGINAL, precision))
            entry = next(earlier, None) or recorder.record(candidate, ORIGINAL)
            losses[precision], drops[precision] = candidate.evaluation.loss, run.constraint.drop_of(entry)
        most = run.constraint.finite.max_drop + run.constraint.gain + self.settings.broken_precision
        return [p for p in wanted if drops[p] <= most] or wanted, losses

    def _search(self, recorder: Recorder, deadline: float) -> None:
        began, (precisions, losses) = clock.now(), self._baselines(recorder)
        overhead = (clock.now() - began) / 2
        run, builder, space, goal = self.run, recorder.builder, self.job.space, self.goal
        settings, sizes, target = self.settings, space.spread_of_sizes, recorder.target
        if target and clock.now() < deadline:
            progress.status("timing probes")
            seconds = settings.probes_share * goal.budget
            survey(self.latency, target, sizes(), precisions, seconds, settings.most_probes)
            cache_profile(space, self.latency.profile)
        if clock.now() >= deadline:
            return
        if (limit := run.constraint.max_latency) and target is self.target:  # a few probes prove nothing
            refuse_impossible_time(self.latency, target, precisions, limit)
        progress.status("filling the teacher cache")
        teacher = builder.converter.teacher
        teacher.prepare(settings.teacher_share * goal.budget)
        executor = self.cluster.given(builder) if self.cluster else builder
        expected = {precision: losses[precision] for precision in precisions}
        if lossy := self.job.task.uses_labels and expected.get("int8", 0) > settings.clearly * losses["fp32"]:
            expected["int8"] = losses["fp32"]  # training through the rounding mends it sooner than any cut
        proposer = Proposer(self.latency, target, goal, expected, settings)
        ladder = [space.shrinkage(size) for size in space.ladder]
        resizable = goal.minimize == "latency" and len(space.sizes(most=2)) > 1
        # Features would hold a child to the original, where the labels could take it further.
        matching = bool(teacher.head) and not teacher.has_more_to_learn(
            run.entries[ORIGINAL].val_accuracy or 0
        )
        ladder = ladder if resizable else ladder[:1]
        steps = RealSteps(builder, executor, proposer, recorder, ladder, deadline, matching, lossy)
        recipe = max(2 if len(teacher.split) >= settings.plenty_of_images else 1, settings.least_recipe)

        def outcome(entry: Entry) -> Outcome:
            plan, loss = stored_plan(run, entry), losses.get(entry.precision, 0)
            if entry.network != ORIGINAL and run.constraint.allows(entry):  # a resumed run may cut it
                loss = builder.evaluator.evaluate(stored_model(run, entry)).loss
            return Outcome(
                entry,
                recipe,
                loss=loss,
                saving=math.log(
                    cost(run.entries[ORIGINAL], goal.minimize)[0] / cost(entry, goal.minimize)[0]
                ),
                shrinkage=space.shrinkage(plan.size),
                pruned=plan.cuts,
            )

        recorded = list(map(outcome, run.entries.values()))
        log = Log(steps, recorded, run.constraint, goal.minimize, precisions, clock.now, overhead)
        follow_schedule(log, deadline, with_features(settings) if matching else settings)

    def _score_on(self, test: Split) -> None:
        """The choice is already saved. The rest of the front is scored for as long as the budget lasts."""
        progress.status("scoring on test")
        evaluator, run = Evaluator(self.original, self.job.task, test), self.run
        needed, last = {ORIGINAL: None, run.chosen.id: None}, 0.0
        for name in needed | dict.fromkeys(entry.id for entry in reversed(run.front)):
            if name in needed or clock.now() + 2 * last < self.end:
                began = clock.now()
                score_on_test(run, evaluator, run.entries[name])
                last = clock.now() - began
