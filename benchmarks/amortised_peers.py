"""The checks of sbi and BayesFlow, on arrays. Each returns a number that is larger for a worse fit.

sbi's public functions draw from a posterior object, so this calls the parts that follow the
drawing. Where a check has a test, the number is above 0 if that rejects at `ALPHA`.
"""

import importlib.util
import logging
import os

import numpy as np

ALPHA = 0.05
LC2ST_OBSERVATIONS = 20


def tensors(*arrays):
    import torch

    return [torch.as_tensor(array, dtype=torch.float32) for array in arrays]


def sbi_ranks(theta, y, draws):
    from sbi.diagnostics.sbc import _run_sbc, check_uniformity_frequentist

    ranks = _run_sbc(*tensors(theta, y, draws.swapaxes(0, 1)), show_progress_bar=False)
    p_values = check_uniformity_frequentist(ranks, draws.shape[1])
    return ALPHA - len(p_values) * float(p_values.min())


def sbi_sbc(arrays):
    return sbi_ranks(arrays.theta, arrays.y, arrays.draws)


def sbi_expected_coverage(arrays):
    return sbi_ranks(arrays.log_q_theta[:, None], arrays.y, arrays.log_q_draws[..., None])


def sbi_tarp(arrays):
    from sbi.diagnostics.tarp import _run_tarp, check_tarp, get_tarp_references

    theta, draws = tensors(arrays.theta, arrays.draws.swapaxes(0, 1))
    curve = _run_tarp(draws, theta, get_tarp_references(theta, draws), z_score_theta=True)
    return ALPHA - check_tarp(*curve, len(theta))[1]


def sbi_lc2st(arrays):
    """Return the mean statistic at some datasets. Its own test trains 100 more classifiers."""
    from sbi.diagnostics.lc2st import LC2ST

    theta, y, draws = tensors(arrays.theta, arrays.y.reshape(len(arrays.y), -1), arrays.draws)
    test = LC2ST(theta, y, draws[:, 0]).train_on_observed_data(seed=1, verbosity=0)
    at = range(LC2ST_OBSERVATIONS)
    return np.mean([test.get_statistic_on_observed_data(draws[i, 1:], y[i]) for i in at])


def bayesflow_log_gamma(arrays):
    """Test each element, and the log density as one more quantity."""
    from bayesflow.diagnostics.metrics import calibration_log_gamma

    truths = np.column_stack([arrays.theta, arrays.log_q_theta])
    draws = np.dstack([arrays.draws, arrays.log_q_draws])
    with np.errstate(divide="ignore"):
        found = calibration_log_gamma(draws, truths, quantile=ALPHA / truths.shape[1])
    return -found["values"].min()


def installed_peers():
    """Import and seed the peers that are installed, and return their checks by name."""
    peers = {}
    if importlib.util.find_spec("sbi"):
        import sbi.diagnostics  # noqa: F401
        import torch

        os.environ.setdefault("KERAS_BACKEND", "torch")
        torch.set_num_threads(1)
        torch.manual_seed(0)
        peers |= {
            "sbi SBC": sbi_sbc,
            "sbi TARP": sbi_tarp,
            "sbi expected coverage": sbi_expected_coverage,
            "sbi L-C2ST": sbi_lc2st,
        }
    if importlib.util.find_spec("bayesflow"):
        os.environ.setdefault("KERAS_BACKEND", "jax")
        import bayesflow  # noqa: F401

        logging.getLogger().setLevel(logging.WARNING)  # importing it turns on verbose logging
        np.random.seed(0)
        peers["BayesFlow log gamma"] = bayesflow_log_gamma
    return peers
