"""Two classifiers of truths against draws.

Each is trained on standardised points shaped (simulations, points, elements), with the truth last,
and on covariates shaped (simulations, covariates). It keeps only arrays, so it hashes by content.
"""

import itertools
import warnings

import numpy as np

from sbcframe.maths.arrays import Array

_MEAN_SIZE = (2 / np.pi) ** 0.5  # of a standard normal
_SD_OF_SIZE = (1 - 2 / np.pi) ** 0.5
_MAX_TRIPLE_ELEMENTS = 20
_EFFECT_VARIANCES = 0.1 * 4.0 ** np.arange(7)
_BATCH = 100  # simulations

_NETWORK_DRAWS = 6
_NETWORK_COVARIATES = 5  # principal components
_HIDDEN_UNITS = 64
_EPOCHS = 20


class ProductClassifier:
    """A linear discriminant on products of two terms, whose weights are shrunk by empirical Bayes.

    One term is an element or its size. The other is 1, another of those, a product of two
    elements, or a covariate. So it sees shifts, widths, correlations, bends and ignored data.
    """

    def __init__(self, z: Array, covariates: Array) -> None:
        n_elements = z.shape[2]
        self._pairs = np.triu_indices(n_elements if n_elements <= _MAX_TRIPLE_ELEMENTS else 0, 1)
        contrast, variance = np.zeros((2, 1, 1))
        signs = np.append(np.full(z.shape[1] - 1, -1 / (z.shape[1] - 1)), 1)[:, None]
        for start in range(0, len(z), _BATCH):
            own, given = self._own_terms(z[start : start + _BATCH]), covariates[start:][:_BATCH]
            others = _rows(self._other_terms(own))
            signed, squared = signs * own, own**2 / z.shape[1]
            contrast = contrast + np.vstack([others.T @ _rows(signed), given.T @ signed.sum(1)])
            variance = variance + np.vstack(
                [others.T**2 @ _rows(squared), given.T**2 @ squared.sum(1)]
            )
        error = np.sqrt(np.where(variance > 0, variance * (signs**2).sum(), np.inf))
        t = contrast / error
        # Each kind of product has its own prior, so that many idle ones do not hide a few others.
        rows = np.cumsum([0, 1, n_elements, n_elements, len(self._pairs[0]), covariates.shape[1]])
        columns = np.cumsum([0, n_elements, n_elements, 1])
        for row, column in itertools.product(*map(itertools.pairwise, (rows, columns))):
            block = slice(*row), slice(*column)
            t[block] = _shrunk(t[block])
        self._weights, self._covariate_weights = np.split(t / error, [rows[-2]])

    def __call__(self, z: Array, covariates: Array) -> Array:
        """Return the score of each of one simulation's points."""
        own = self._own_terms(z)
        slopes = self._other_terms(own) @ self._weights + covariates @ self._covariate_weights
        score: Array = np.einsum("ij,ij->i", slopes, own)
        return score

    def _own_terms(self, z: Array) -> Array:
        """Return the elements, their sizes, and the sum of the sizes."""
        sizes = (abs(z) - _MEAN_SIZE) / _SD_OF_SIZE
        return np.concatenate([z, sizes, sizes.sum(-1, keepdims=True) / z.shape[-1] ** 0.5], -1)

    def _other_terms(self, own: Array) -> Array:
        products = own[..., self._pairs[0]] * own[..., self._pairs[1]]
        return np.concatenate([np.ones((*own.shape[:-1], 1)), own[..., :-1], products], -1)


def _rows(terms: Array) -> Array:
    """Return one row for each point of each simulation."""
    return terms.reshape(-1, terms.shape[-1])


def _shrunk(t: Array) -> Array:
    """Return the posterior means of effects, each measured with a standard normal error.

    The prior is that a share of them is normal and the rest are 0. The share and the variance are
    averaged over a grid, which has as much prior weight in all as no effects at all.
    """
    if not t.size:
        return t
    shares = 0.2 ** np.arange(np.log(t.size) / np.log(5) + 1)
    log_evidence, means = [np.log(len(shares) * len(_EFFECT_VARIANCES))], [0 * t]
    for variance in _EFFECT_VARIANCES:
        kept = variance / (1 + variance)
        ratio = np.exp(np.minimum(kept * t**2 / 2, 500)) / np.sqrt(1 + variance)
        for share in shares:
            mixture = 1 - share + share * ratio
            log_evidence.append(np.log(mixture).sum())
            means.append((kept * t * share * ratio / mixture).astype(np.float32))
    weights = np.exp(np.array(log_evidence) - max(log_evidence))
    return np.asarray(sum(w * mean for w, mean in zip(weights / weights.sum(), means, strict=True)))


class NetworkClassifier:
    """A small neural network, for errors that are no simple product."""

    def __init__(self, z: Array, covariates: Array, rng: np.random.Generator) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier

        z = z[:, -_NETWORK_DRAWS - 1 :]
        n_sims, n_points, n_elements = z.shape
        _, axes = np.linalg.eigh(covariates.T @ covariates)
        axes = axes[:, ::-1][:, :_NETWORK_COVARIATES]
        # Smaller inputs make it slower to tell the training simulations apart by their data.
        axes = axes / (4 * (covariates @ axes).std(axis=0).clip(1))
        inputs = np.hstack([_rows(z), (covariates @ axes).repeat(n_points, axis=0)])
        is_truth = np.tile(np.arange(n_points) == n_points - 1, n_sims)
        network = MLPClassifier(
            (_HIDDEN_UNITS,),
            alpha=0.01,
            batch_size=min(256, len(inputs)),
            learning_rate_init=0.01,
            max_iter=_EPOCHS,
            random_state=int(rng.integers(2**32)),
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(inputs, is_truth)
        self._weights, given = np.split(network.coefs_[0], [n_elements])
        self._covariate_weights, self._bias = axes @ given, network.intercepts_[0]
        self._output = network.coefs_[1][:, 0]

    def __call__(self, z: Array, covariates: Array) -> Array:
        """Return the score of each of one simulation's points."""
        hidden = z @ self._weights + (covariates @ self._covariate_weights + self._bias)
        score: Array = np.maximum(hidden, 0) @ self._output
        return score
