import numpy as np

from edgesel.selection.forward_selection import forward_order


def test_sixteen_features_take_136_fits():
    worth, fits = np.random.default_rng(0).permutation(16), []

    def trial(chosen, candidates):
        fits.extend(candidates)
        return [worth[[*chosen, candidate]].sum() for candidate in candidates]

    assert forward_order(16, trial, 16) == np.argsort(-worth).tolist()
    assert len(fits) == 136


def test_each_choice_depends_on_the_ones_before():
    covers = [{1, 2, 3}, {1, 2, 3, 4}, {5, 6}, {4}]

    def trial(chosen, candidates):
        return [len(set().union(*(covers[i] for i in [*chosen, candidate]))) for candidate in candidates]

    assert forward_order(4, trial, 2)[:2] == [1, 2]
    assert forward_order(4, trial, 2, most_steps=1)[:2] == [1, 0]
