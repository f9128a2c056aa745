"""Print false alarm rates, power and fits to stop: `python -m benchmarks.calibration [part ...]`.

The parts "right", "wrong", "claims", "stops", "weights" and "truth" go through the public API.
"ranks" tests simulated ranks at larger sizes, and needs ArviZ 1.x (Python 3.12 or newer).
"""

import re
import sys
from collections import Counter

import numpy as np
from scipy.special import ndtri

from benchmarks import scenarios
from benchmarks.simulated_ranks import DRAWS, count, faults, null_ranks, sticky_ranks
from sbcframe.maths.bands import gamma_threshold
from sbcframe.maths.gamma import log_gamma
from sbcframe.maths.sequential import Evidence
from sbcframe.maths.uniformity import robust_p, uniformity_p
from sbcframe.tables.rejections import ARRAYS_SHARE, DEPENDENCE_SHARE

API_RUNS = 400
RUNS = 2000
ALPHA, EARLY = 0.05, 0.01
OWN_SHARE = 1 - DEPENDENCE_SHARE - ARRAYS_SHARE  # the least that a variable's own ranks get
SIZES = [(20, 9), (20, 99), (20, 999), (100, 99), (1000, 9), (1000, 99), (5000, 999)]
STUDY = [
    (name, 3)
    for name in ("prior only", "uncorrelated", "small bias", "one missing", "non-monotone")
]
STUDY += [("one missing", 20)]
LAYOUTS = [(1, 0), (8, 0), (8, 0.8), (500, 0), (500, 0.8)]  # variables, and their correlation


def table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def final_p(rng, n_variables, n_sims, max_rank, correlation):
    """Return the corrected p-value of each null run, computed for many runs at once."""
    batch = max(2000 // n_variables, 1)
    smallest = []
    for _ in range(RUNS // batch):
        runs = [null_ranks(rng, n_variables, n_sims, max_rank, correlation) for _ in range(batch)]
        p = uniformity_p(count(np.concatenate(runs), max_rank))
        smallest.append(p.reshape(batch, n_variables).min(axis=1))
    return np.concatenate(smallest) * n_variables


def false_alarms(rng):
    for n_sims, max_rank in SIZES:
        p = [final_p(rng, variables, n_sims, max_rank, rho) for variables, rho in LAYOUTS]
        yield n_sims, max_rank, *(f"{(runs <= ALPHA).mean():.1%}" for runs in p)


def stopping_points(ranks, max_rank, p_values=Evidence.p_values):
    """Return where each run stops, or infinity, for ranks shaped (runs, variables, n)."""
    n_runs, n_variables, n_sims = ranks.shape
    stops = np.full(n_runs, np.inf)
    batch = max(500 // n_variables, 1)
    for start in range(0, n_runs, batch):
        rows = ranks[start : start + batch].reshape(-1, n_sims)
        evidence, stopped = Evidence(len(rows)), stops[start : start + batch]
        variable, max_ranks = np.arange(len(rows)), np.full(len(rows), max_rank)
        for n, column in enumerate(rows.T, start=1):
            evidence.add(variable, column, max_ranks)
            alarm = p_values(evidence).reshape(-1, n_variables).min(axis=1) * n_variables <= EARLY
            stopped[alarm & (stopped > n)] = n
            if (stopped <= n).all():
                break
    return stops


def two_stage_rates(ranks, max_rank, p_values=Evidence.p_values, final_test=uniformity_p):
    n_runs, n_variables, n_sims = ranks.shape
    early = np.isfinite(stopping_points(ranks, max_rank, p_values))
    runs = np.array_split(ranks.reshape(-1, n_sims), n_variables)
    p = np.concatenate([final_test(count(rows, max_rank)) for rows in runs])
    final = p.reshape(n_runs, n_variables).min(axis=1) * n_variables <= ALPHA - EARLY
    return f"{early.mean():.1%}", f"{(early | final).mean():.1%}"


def early_false_alarms(rng):
    cases = [(1, 0, 20, 9), (1, 0, 1000, 99), (1, 0, 5000, 999), (8, 0, 100, 9), (8, 0, 1000, 99)]
    cases += [(8, 0.8, 1000, 99), (500, 0, 20, 99), (500, 0.8, 20, 99)]
    for n_variables, rho, n_sims, max_rank in cases:
        ranks = np.array([null_ranks(rng, n_variables, n_sims, max_rank, rho) for _ in range(RUNS)])
        name = "iid draws, correlated variables" if rho else "iid draws"
        yield name, n_variables, n_sims, max_rank, *two_stage_rates(ranks, max_rank)
    for coefficient, n_variables, n_sims in (0.9, 1, 1000), (0.99, 1, 1000), (0.99, 8, 20):
        ranks = sticky_ranks(rng, (RUNS, n_variables, n_sims), coefficient)
        rates = two_stage_rates(ranks, DRAWS, Evidence.robust_p_values, robust_p)
        yield f"AR({coefficient}) draws, robust tests", n_variables, n_sims, DRAWS, *rates


def our_test(rng, counts):
    return uniformity_p(counts) <= ALPHA * OWN_SHARE


def gamma_test(rng, counts):
    return log_gamma(counts) < np.log(gamma_threshold(counts[0].sum(), DRAWS, 1 - ALPHA))


def arviz_test(rng, counts):
    from arviz_stats.base import array_stats

    counts = counts[:RUNS]  # it is far slower than the others
    ranks = np.array([np.repeat(np.arange(DRAWS + 1), row) for row in counts])
    pit = (ranks + rng.random(ranks.shape)) / (DRAWS + 1)
    return array_stats.uniformity_test(pit)[0] <= ALPHA


def sims_for_power(rng, test, probabilities):
    """Return the size at which `test` has 80% power, from a line through three sizes near it."""

    def power_z(n, runs):
        counts = rng.multinomial(round(n), probabilities / probabilities.sum(), runs)
        return ndtri(np.clip(test(rng, counts).mean(), 0.01, 0.99))

    n = 10.0
    while power_z(n, 200) < ndtri(0.75):
        n *= 1.25
    sizes = np.round(n * np.array([0.75, 1, 1.3]))
    slope, intercept = np.polyfit(np.sqrt(sizes), [power_z(size, 8000) for size in sizes], 1)
    return ((ndtri(0.8) - intercept) / slope) ** 2


def power(rng):
    tests = our_test, gamma_test, arviz_test
    for name, probabilities in faults().items():
        sizes = [sims_for_power(rng, t, probabilities) for t in tests]
        yield name, *(f"{size:,.0f}" for size in sizes), f"{sizes[0] / sizes[1]:.2f}"
    null = rng.multinomial(200, np.full(DRAWS + 1, 1 / (DRAWS + 1)), (5, RUNS))
    rates = [np.mean([test(rng, counts) for counts in null]) for test in tests]
    yield "none: false alarms at 200 simulations", *(f"{rate:.1%}" for rate in rates), ""


def shares(rng, scenario, n_sims, runs=API_RUNS):
    found = Counter(scenario(rng, n_sims).check().status for _ in range(runs))
    return [f"{found[status] / runs:.1%}" for status in ("fail", "inconclusive", "pass")]


def claims(rng):
    """Plant the very faults that a pass says it could have missed, and count the failures."""
    for name, n_sims, model in (
        ("independent draws", 50, scenarios.normal),
        ("independent draws", 400, scenarios.normal),
        ("MCMC, ESS 5%", 200, lambda **fault: scenarios.mcmc(0.9, **fault)),
    ):
        verdict = next(v for _ in range(99) if (v := model()(rng, n_sims).check()))
        shift, low, high, correlation = map(float, re.findall(r"\d\.\d+", verdict.notes[0]))
        planted = {
            f"a bias of {shift}": {"shift": shift},
            f"sd {low} times": {"scale": low},
            f"sd {high} times": {"scale": high},
            f"a correlation of {correlation}": {"correlation": correlation},
        }
        for fault, size in planted.items():
            yield name, n_sims, fault, shares(rng, model(**size), n_sims, API_RUNS // 2)[0]


def fits_to_stop(rng, runs=61):
    cases = {
        "a flat prior": scenarios.stopping(sd=np.inf),
        "returns the prior": scenarios.stopping(first=3),
        "the first of 3 observations is ignored": scenarios.stopping(first=1),
    }
    for name, n_obs in STUDY:
        cases[f"the study: {name}, of {n_obs} observations"] = scenarios.study(name, n_obs)
    for name, scenario in cases.items():
        yield name, f"{np.median([len(scenario(rng, 600)) for _ in range(runs)]):.0f}"


def on_ranks(rng):
    rngs = rng.spawn(3)
    layouts = [f"{n} correlated" if rho else f"{n} independent" for n, rho in LAYOUTS[1:]]
    header = ["simulations", "`max_rank`", "1 variable", *layouts]
    table("False alarms", header, false_alarms(rngs[0]))
    header = ["sampler", "variables", "simulations", "`max_rank`", "stopped", "stopped or failed"]
    table("False alarms with early stopping", header, early_false_alarms(rngs[1]))
    header = ["fault", "sbcframe", "gamma", "ArviZ", "sbcframe / gamma"]
    table("Simulations for 80% power", header, power(rngs[2]))


def verdicts(title, cases, rng, runs):
    rows = ((name, n, *shares(rng, scenario, n, runs)) for name, (scenario, n) in cases.items())
    table(title, ["case", "simulations", "fail", "inconclusive", "pass"], rows)


PARTS = {
    "right": lambda rng: verdicts("Right fits", scenarios.RIGHT, rng, API_RUNS),
    "wrong": lambda rng: verdicts("Wrong fits", scenarios.WRONG, rng, API_RUNS // 2),
    "claims": lambda rng: table("Claims", ["draws", "simulations", "fault", "found"], claims(rng)),
    "stops": lambda rng: table("Fits until a stop", ["fault", "median"], fits_to_stop(rng)),
    "ranks": on_ranks,
    "weights": lambda rng: verdicts("Weighted draws", scenarios.WEIGHTED, rng, API_RUNS),
    "truth": lambda rng: verdicts("From the truth", scenarios.FROM_TRUTH, rng, API_RUNS),
}

if __name__ == "__main__":
    for number, (name, part) in enumerate(PARTS.items()):
        if name in (sys.argv[1:] or PARTS):
            part(np.random.default_rng([1, number]))
