"""Choosing which channels go when their number is given, and making the network that is left."""

from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal

import numpy as np

from edgesel.candidates.job import Job, Subject
from edgesel.candidates.sensitivity import Sensitivity
from edgesel.core.errors import InputError
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.models.kernel_vae import KERNEL_LAYER, KERNELS, KernelVAE
from edgesel.ranking.magnitude import magnitudes
from edgesel.recovery.detector_teacher import teacher_for
from edgesel.recovery.distillation import distil_for_epochs
from edgesel.recovery.teacher import TeacherCache
from edgesel.selection.channel_gains import forward_removals
from edgesel.selection.filter_ga import evolve
from edgesel.selection.kernel_orders import klds_order, sfs_order
from edgesel.selection.removal_fitness import fitness_on_val, kept_after
from edgesel.selection.retraining import retrained
from edgesel.training.variational import encode

Method = Literal["klds", "ga", "sfs", "saliency", "magnitude", "random"]
WITHOUT_DATA = ("magnitude", "random")
SENSITIVITY_IMAGES = 512


def removal_counts(subject: Subject, share: float, layers: str | None = None) -> list[int]:
    """How many channels each group loses. `layers` are patterns with commas between them."""
    groups = subject.channels.groups
    patterns = (layers or (KERNEL_LAYER if isinstance(subject.module, KernelVAE) else "*")).split(",")
    named = set()
    for pattern in map(str.strip, patterns):
        found = [group.name for group in groups if any(fnmatchcase(layer, pattern) for layer in group.layers)]
        if not found:
            raise InputError(
                f"--layers {pattern} matches no layer that can shrink. "
                f"`edgesel inspect` lists them, such as {', '.join(group.layers[0] for group in groups[:3])}."
            )
        named |= set(found)
    counts = [min(len(group) - 1, int(share * len(group) + 0.5)) * (group.name in named) for group in groups]
    if not any(counts):
        raise InputError(f"{share:.1%} of each group is less than one channel. Remove a larger share.")
    return counts


class Selector:
    """Gathers what a method needs when it is first asked for, so that several methods can share it."""

    def __init__(self, subject: Subject, seed: int) -> None:
        self.subject, self.channels, self.seed = subject, subject.channels, seed

    @property
    def job(self) -> Job:
        assert isinstance(self.subject, Job), "only the methods WITHOUT_DATA work on a bare model"
        return self.subject

    @property
    def retrains_on_labels(self) -> bool:
        return self.job.task.is_plain_accuracy

    @cached_property
    def teacher(self) -> TeacherCache:
        return teacher_for(self.job.space, self.job.task, self.job.data.train, self.seed)

    @cached_property
    def sensitivity(self) -> Sensitivity:
        return Sensitivity(self.job.space, self.job.original, Plan(), self.teacher, SENSITIVITY_IMAGES)

    def plan(self, method: Method, counts: list[int]) -> Plan:
        orders = self._least_useful_first(method, counts)
        removal = tuple(tuple(order[:count]) for order, count in zip(orders, counts, strict=True))
        return self.channels.plan(kept_after(removal, self.channels))

    def network(
        self, plan: Plan, *, repair: bool = False, retrain: int = 0, lr: float | None = None
    ) -> Network:
        space = self.subject.space
        network = self.sensitivity.parent.repaired(space, self.teacher, plan) if repair else space.build(plan)
        if not retrain:
            return network
        if self.retrains_on_labels:
            return retrained(self.job, network, plan, retrain, lr, self.seed)
        return distil_for_epochs(network, self.teacher, retrain)

    def _least_useful_first(self, method: Method, counts: list[int]) -> list:
        groups, channels = self.channels.groups, self.channels
        if method in WITHOUT_DATA:
            chance = np.random.default_rng(self.seed).random(channels.count)
            scores = (
                chance
                if method == "random"
                else magnitudes(channels.network, channels, channels.everything())
            )
            return [np.argsort(scores[group.tokens], kind="stable") for group in groups]
        if method == "ga":
            widths = [len(group) for group in groups]
            return list(evolve(widths, counts, fitness_on_val(self.job, self.seed), seed=self.seed).winner)
        labelled = self.job.data.kind == "classes"
        cut = [group.name for group, count in zip(groups, counts, strict=True) if count]
        if (
            method != "saliency"
            and labelled
            and isinstance(self.job.module, KernelVAE)
            and cut == [KERNEL_LAYER]
        ):
            return [self._by_latents(self.job.module, method, sum(counts))] * len(groups)
        if method == "sfs":
            return forward_removals(self.job, counts, self.seed)
        return self.sensitivity.orders("klds" if method == "klds" else "saliency")

    def _by_latents(self, model: KernelVAE, method: Method, count: int) -> list[int]:
        data, preprocessing = self.job.data, self.job.original.card.preprocessing
        train = encode(model, data.train, preprocessing)
        if method == "klds":
            return klds_order(train, self.seed)[::-1]
        return sfs_order(train, encode(model, data.val, preprocessing), self.seed, KERNELS - count)[::-1]
