"""Training a network further once its filters have been chosen."""

import copy
from dataclasses import replace

from edgesel.candidates.job import Job
from edgesel.graph.capture import capture
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.models.kernel_vae import KERNEL_LAYER, KernelVAE
from edgesel.training import supervised, variational
from edgesel.training.epochs import Schedule

RATE = supervised.FROM_SCRATCH.learning_rate / 10
FLIPOUT_RATE = variational.CLASSIFIER.learning_rate / 2
BATCH_SIZE = 32


def retrained(job: Job, network: Network, plan: Plan, epochs: int, lr: float | None, seed: int) -> Network:
    """On the labels. It ends with the epoch that did best on val, which may be none."""
    if isinstance(job.module, KernelVAE) and _cuts_only_kernels(plan):
        schedule = replace(variational.CLASSIFIER, epochs=epochs, learning_rate=lr or FLIPOUT_RATE, seed=seed)
        return _with_refitted_classifier(job, job.module, plan, schedule)
    schedule = Schedule(epochs, lr or RATE, BATCH_SIZE, seed=seed)
    supervised.fit(network, job.data, network.card.preprocessing, schedule, title="Retraining")
    return network


def _cuts_only_kernels(plan: Plan) -> bool:
    return plan.kept.keys() == {KERNEL_LAYER, "encoder.mean", "encoder.log_variance"}


def _with_refitted_classifier(job: Job, original: KernelVAE, plan: Plan, schedule: Schedule) -> Network:
    """Capture fixes the draws of the weights, so the ELBO has to train the module, before the surgery."""
    model, card = copy.deepcopy(original), job.original.card
    train, val = (
        variational.encode(model, split, card.preprocessing).only(plan.kept[KERNEL_LAYER])
        for split in (job.data.train, job.data.val)
    )
    variational.fit_classifier(model.classifier, train, val, schedule)
    return job.space.build(plan, capture(model, [x.cpu() for x in job.original.noise()], card).weights)
