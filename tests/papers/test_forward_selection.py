import numpy as np
import pytest

from edgesel.evolution.forward_selection import RIDGE, LinearProbe, forward_order


def test_sixteen_features_take_136_fits():
    worth, fits = np.random.default_rng(0).permutation(16), []

    def trial(chosen, candidates):
        fits.extend(candidates)
        return [worth[[*chosen, candidate]].sum() for candidate in candidates]

    assert forward_order(16, trial) == np.argsort(-worth).tolist()
    assert len(fits) == 136


@pytest.fixture
def examples():
    """Four classes. Channels 1 and 3 tell one half of the story, 4 the other, 0 is noise and 2 is dead."""
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=600)
    values = 0.1 * rng.normal(size=(600, 5))
    values[:, 1] += labels % 2
    values[:, 2], values[:, 3] = 0, values[:, 1]
    values[:, 4] += labels // 2
    return values[:400], labels[:400], values[400:], labels[400:]


def test_a_copy_of_a_chosen_channel_is_passed_over(examples):
    assert set(forward_order(5, LinearProbe(*examples), steps=2)[:2]) in ({1, 4}, {3, 4})


def test_the_probes_updates_equal_a_fresh_ridge_regression(examples):
    train, labels, val, _ = examples
    probe, chosen = LinearProbe(*examples), [4, 0, 1]
    probe(chosen[:2], [])
    train, val = ((x[:, chosen] - train[:, chosen].mean(0)) / train[:, chosen].std(0) for x in (train, val))
    wanted = np.eye(4)[labels]
    weights = np.linalg.solve(train.T @ train + RIDGE * 400 * np.eye(3), train.T @ wanted)
    np.testing.assert_allclose(probe.predicted_with(1), val @ weights + wanted.mean(0), atol=1e-9)
