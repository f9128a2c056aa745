"""Gamma thresholds, histories and the verdict, each from cold memo caches."""

import numpy as np
import pandas as pd

import sbcframe as sbc
from benchmarks.harness import Row, best_time, r_seconds
from sbcframe.maths import band_coverage, bands, scores, uniformity

R_SIZES = range(50, 1000, 100)  # the middle of each hundred


def cold_time(work):
    def forget_and_work():
        for module in band_coverage, bands, scores, uniformity:
            for member in vars(module).values():
                if hasattr(member, "cache_clear"):
                    member.cache_clear()
        work()

    return best_time(forget_and_work)


def uniform_ranks(n_sims, n_variables, max_rank):
    return pd.DataFrame(
        {
            "variable": np.tile([f"x[{i}]" for i in range(n_variables)], n_sims),
            "rank": np.random.default_rng(1).integers(max_rank + 1, size=n_sims * n_variables),
            "max_rank": max_rank,
        }
    )


def many_means(n_sims, n_variables, n_obs):
    def simulate(rng):
        mu = rng.normal(size=n_variables)
        return {"variables": {"mu": mu}, "generated": {"y": rng.normal(mu, 1, (n_obs, len(mu)))}}

    def fit(generated, rng):
        mean = generated["y"].sum(axis=0) / (n_obs + 1)
        return {"mu": rng.normal(mean, (n_obs + 1) ** -0.5, (99, n_variables))}

    datasets = sbc.generate_datasets(sbc.FunctionGenerator(simulate), n_sims, seed=1)
    return sbc.compute_sbc(datasets, sbc.FunctionBackend(fit, iid_draws=True), keep_fits=False)


def rows():
    yield Row(
        "one threshold, 1,000 simulations, `max_rank` 999",
        cold_time(lambda: sbc.gamma_threshold(1000, 999)),
        "R SBC",
        r_seconds("SBC:::adjust_gamma(N = 1000, L = 1, K = 1000)"),
        target=100,
    )

    table = uniform_ranks(1000, 8, 99)
    sample = r_seconds(f"for (n in c{tuple(R_SIZES)}) SBC:::adjust_gamma(N = n, L = 1, K = 100)")
    yield Row(
        "gamma history of 8 quantities with thresholds for 1..1,000 simulations",
        cold_time(lambda: sbc.log_gamma_history(table)),
        "R SBC",
        sample and sample * 1000 / len(R_SIZES),
        target=200,
        note=f"R: thresholds alone, scaled from {len(R_SIZES)} sizes; ours interpolated past 50",
    )

    for max_rank in 99, 999:
        wide = uniform_ranks(1000, 2000, max_rank)
        yield Row(
            f"verdict on 1,000 simulations of 2,000 variables, `max_rank` {max_rank}",
            cold_time(lambda wide=wide: sbc.check_calibration(wide)),
        )

    results = many_means(1000, 2000, 5)
    yield Row(
        "the same with `max_rank` 99, against 10,000 numbers in each dataset",
        cold_time(lambda: results[:].check()),
    )
