"""The KLDS paper's two orders of kernel-vae's kernels, each with the most relevant first."""

import numpy as np
import torch

from edgesel.core import progress
from edgesel.models.flipout import LatentClassifier
from edgesel.models.kernel_vae import KERNELS
from edgesel.ranking.klds import class_moments, relevance
from edgesel.selection.forward_selection import forward_order
from edgesel.training.devices import seeded
from edgesel.training.epochs import Schedule
from edgesel.training.variational import Latents, fit_classifier

# Forward selection fits up to 136 classifiers, and only has to compare them.
TRIAL = Schedule(epochs=1, learning_rate=2e-2, batch_size=128)
TRIAL_EXAMPLES = 16_000


def klds_order(train: Latents, seed: int = 0) -> list[int]:
    """On samples, not means: an unused latent then looks like the prior, and not like a narrow outlier."""
    samples = train.sample(torch.Generator().manual_seed(seed)).cpu().numpy()
    return np.argsort(-relevance(*class_moments(samples, train.labels.numpy())), kind="stable").tolist()


def sfs_order(train: Latents, val: Latents, seed: int = 0, steps: int = KERNELS) -> list[int]:
    # Repeats a small set, so that every trial takes as many steps.
    sample = train[np.resize(np.random.default_rng(seed).permutation(len(train.labels)), TRIAL_EXAMPLES)]

    def accuracy(kernels: list[int]) -> float:
        with seeded(seed, train.mean.device), progress.listening(progress.Listener()):
            classifier = LatentClassifier(KERNELS, int(train.labels.max()) + 1).to(train.mean.device)
            return fit_classifier(classifier, sample.only(kernels), val.only(kernels), TRIAL).best

    return forward_order(KERNELS, lambda chosen, others: [accuracy([*chosen, k]) for k in others], steps)
