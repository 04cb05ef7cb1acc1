import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

from edgesel.ranking.klds import class_moments, relevance


def test_a_case_worked_out_on_paper():
    # KL(p || q) = ln(sq / sp) + (sp^2 + (mp - mq)^2) / (2 sq^2) - 1/2
    # Class 0 has kernels N(0, 1), N(2, 1), N(0, 4). Class 1 has N(1, 1), N(0, 1), N(0, 1).
    ln2 = math.log(2)
    class_0 = [2 + (ln2 - 3 / 8), 2 + (ln2 + 1 / 8), (3 / 2 - ln2) + (7 / 2 - ln2)]
    class_1 = [1 / 2 + 1 / 2, 1 / 2, 1 / 2]
    expected = (np.array(class_0) + class_1) / 6  # three kernels, the zero self-term included; two classes

    samples = np.array([[-1, 1, -2], [1, 3, 2], [0, -1, -1], [2, 1, 1]], float)
    assert relevance(*class_moments(samples, np.array([0, 0, 1, 1]))) == pytest.approx(expected)


def test_equals_the_papers_loops_over_pairs():
    rng = np.random.default_rng(0)
    means, deviations = torch.tensor(rng.normal(size=(4, 6))), torch.tensor(rng.uniform(0.3, 2, (4, 6)))
    tested, other = (
        Normal(means[..., None], deviations[..., None]),
        Normal(means[:, None], deviations[:, None]),
    )
    expected = kl_divergence(tested, other).mean((0, 2))
    assert relevance(means.numpy(), deviations.numpy() ** 2) == pytest.approx(expected.numpy())


def test_a_constant_kernel_comes_last():
    samples = np.random.default_rng(0).normal(size=(40, 4))
    samples[:, 2] = 7
    assert relevance(*class_moments(samples, np.arange(40) % 2)).argmin() == 2
