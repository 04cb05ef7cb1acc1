"""KL-divergence selection: Algorithm 1 of Mendonça, Mostafa, Morgado-Dias and Ravelo-García (2023)."""

import numpy as np

VARIANCE_FLOOR = 1e-4  # of the mean variance; a near-constant kernel would otherwise swamp every score


def relevance(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Each kernel's mean KL(kernel || other) over all kernels and classes, from Gaussian fits.

    Both arguments are (classes, kernels). A kernel that never varies differs from all the others and yet
    says nothing, so it scores -1.
    """
    floor = VARIANCE_FLOOR * variances.mean() + 1e-30
    constant = (variances.max(0) <= floor) & (means.var(0) <= floor)
    scores = np.full(means.shape[1], -1.0)
    if constant.all():
        return scores
    mean = means[:, ~constant].astype(np.float64)
    variance = np.maximum(variances[:, ~constant], floor).astype(np.float64)

    def over_others(values: np.ndarray) -> np.ndarray:
        return values.mean(1, keepdims=True)

    # The closed form, expanded so that no kernels-by-kernels table is needed.
    spread = (variance + mean**2) * over_others(1 / variance)
    offset = over_others(mean**2 / variance) - 2 * mean * over_others(mean / variance)
    log_ratio = over_others(np.log(variance)) - np.log(variance)
    scores[~constant] = 0.5 * (spread + offset + log_ratio - 1).mean(0)
    return scores


def class_moments(values: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and variances, (classes, kernels), of `values` (examples, kernels).

    A class with a single example has no variance, so it is left out; if all are, they count as one class.
    """
    classes, counts = np.unique(labels, return_counts=True)
    members = [values[labels == label] for label in classes[counts > 1]] or [values]
    return np.stack([rows.mean(0) for rows in members]), np.stack([rows.var(0) for rows in members])
