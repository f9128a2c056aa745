"""A 10-dimensional posterior that is known exactly, and five wrong versions of it.

`theta ~ MVN(0, S)`, and each of four observations is `MVN(theta, S)`. Among the first eight
elements `S[i, j] = 0.5 ** |i - j|`; the last two are independent of all others.
"""

from typing import NamedTuple

import numpy as np

FAULTS = ("none", "shift", "width", "correlation", "data ignored", "nonlinear dependence")
DIM, N_OBS = 10, 4
MEDIAN_SIZE = 0.6744897501960817  # of a standard normal

COVARIANCE = np.eye(DIM)
COVARIANCE[:8, :8] = 0.5 ** abs(np.arange(8) - np.arange(8)[:, None])
ROOT = np.linalg.cholesky(COVARIANCE).T


class Arrays(NamedTuple):
    """What every method gets. The log densities are the faulty posterior's, up to a constant."""

    theta: np.ndarray  # (simulations, DIM)
    y: np.ndarray  # (simulations, N_OBS, DIM)
    draws: np.ndarray  # (simulations, draws, DIM)
    log_q_theta: np.ndarray
    log_q_draws: np.ndarray


def simulate(fault, seed, n_sims=1000, n_draws=99):
    rng = np.random.default_rng([FAULTS.index(fault), seed])
    theta = rng.normal(size=(n_sims, DIM)) @ ROOT
    y = theta[:, None] + rng.normal(size=(n_sims, N_OBS, DIM)) @ ROOT
    used = y[:, :-1] if fault == "data ignored" else y
    mean, sd = used.sum(axis=1, keepdims=True) / (used.shape[1] + 1), (used.shape[1] + 1) ** -0.5
    root, noise = sd * ROOT, rng.normal(size=(n_sims, n_draws, DIM))
    if fault == "shift":
        mean[..., 0] += 0.12 * sd
    elif fault == "width":
        root *= 0.97
    elif fault == "correlation":
        root[8, 9], root[9, 9] = 0.2 * sd, (1 - 0.2**2) ** 0.5 * sd
    elif fault == "nonlinear dependence":
        # In half of the draws, element 9 is above its mean just where element 8 is far from its
        # own. Both stay normal, and uncorrelated.
        bent = rng.random((n_sims, n_draws)) < 0.5
        noise[..., 9] *= np.where(bent, _on_the_v(noise), 1)

    def log_q(noise):
        bend = np.log1p(0.5 * _on_the_v(noise)) if fault == "nonlinear dependence" else 0
        return bend - 0.5 * (noise**2).sum(axis=-1)

    true_noise = (theta - mean[:, 0]) @ np.linalg.inv(root)
    return Arrays(theta, y, mean + noise @ root, log_q(true_noise), log_q(noise))


def _on_the_v(noise):
    return np.sign(noise[..., 9] * (abs(noise[..., 8]) - MEDIAN_SIZE))
