import math

import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Normal, kl_divergence

from edgesel.models.flipout import FlipoutLinear, LatentClassifier

DRAWS = 6000


@pytest.fixture
def layer():
    torch.manual_seed(0)
    layer = FlipoutLinear(6, 4).requires_grad_(False)
    layer.raw_scale.uniform_(-2, 1)
    layer.bias.normal_()
    return layer


def test_mean_and_variance_equal_those_of_sampled_weights(layer):
    x = torch.randn(1, 6)
    weights = Normal(layer.weight, F.softplus(layer.raw_scale)).sample((DRAWS,))
    direct = weights @ x[0] + layer.bias
    flipped = torch.cat([layer(x) for _ in range(DRAWS)])
    assert ((flipped.mean(0) - direct.mean(0)).abs() < 4 * direct.std(0) * math.sqrt(2 / DRAWS)).all()
    torch.testing.assert_close(flipped.var(0), direct.var(0), rtol=0.1, atol=0)


def test_examples_in_one_batch_get_uncorrelated_weights(layer):
    twins = torch.randn(1, 6).expand(2, 6)
    outputs = torch.stack([layer(twins)[:, 0] for _ in range(DRAWS)], 1)
    assert abs(torch.corrcoef(outputs)[0, 1]) < 0.05  # one shared draw would give 1


def test_kl_is_that_from_the_prior(layer):
    posterior = Normal(layer.weight, F.softplus(layer.raw_scale))
    torch.testing.assert_close(layer.kl(), kl_divergence(posterior, Normal(0.0, 1.0)).sum())


@pytest.mark.parametrize("flipout", [True, False])
def test_only_uncertain_weights_make_epistemic_uncertainty(flipout):
    torch.manual_seed(0)
    classifier = LatentClassifier(5, 3, flipout=flipout).eval()
    result = classifier(3 * torch.randn(8, 5), torch.ones(8, 5))
    total = torch.distributions.Categorical(result["probabilities"]).entropy()
    torch.testing.assert_close(result["aleatoric"] + result["epistemic"], total)
    assert ((result["epistemic"] > 1e-4) == flipout).all()
