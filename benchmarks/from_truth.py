"""What it costs to find a planted bug from the truth, and by full SBC at the engine's defaults.

Run `python -m benchmarks.from_truth [gradients] [time]`. Both ways rank the log-likelihood too.
"""

import sys
import tempfile

import numpy as np
import psutil

import sbcframe as sbc
from benchmarks.planted_bugs import BIG_BUGS, BUGS

N_SUBSETS = 100
WARMUP_PER_DRAW = {"Stan": 1, "PyMC": 1, "NumPyro": 0.5}


def sims_for_power(results):
    """Return the size at which 80% of random subsets fail, or NaN if that is over half the run."""
    rng, below = np.random.default_rng(0), (0, 0.0)
    for size in np.unique(np.rint(1.3 ** np.arange(2, 40)).astype(int)):
        if size > len(results) / 2:
            break
        subsets = (rng.choice(len(results), size, replace=False) for _ in range(N_SUBSETS))
        power = np.mean([results[subset].check().status == "fail" for subset in subsets])
        if power >= 0.8:
            return np.interp(0.8, [below[1], power], [below[0], size])
        below = size, power
    return np.nan


def cpu_seconds():
    return sum(psutil.Process().cpu_times()[:4])  # with Stan's child processes


def measure(bug, backend, n_sims):
    """Return the results, and the seconds of a simulation without compiling."""
    datasets, seconds = bug.datasets(n_sims), []
    for part in datasets[:1], datasets[:1], datasets:  # the first fills caches on disk
        started = cpu_seconds()
        results = sbc.compute_sbc(part, backend, dquants=bug.dquants(), n_jobs=1, progress=False)
        seconds.append(cpu_seconds() - started)
    return results, (seconds[2] - seconds[1]) / (n_sims - 1)


def compare(bug):
    """Yield the simulations, gradients and seconds of full SBC, then from the truth."""
    with tempfile.TemporaryDirectory() as folder:
        backend = bug.backend(folder)
    full, seconds = measure(bug, backend, bug.n_sims)
    # Warm-up is counted at the cost of sampling, which is too low.
    sampled = [
        full.draws(i).sample_stats["n_steps"].sum()
        for i in range(len(full))
        if i not in full.errors
    ]
    yield sims_for_power(full), np.mean(sampled) * (1 + WARMUP_PER_DRAW[bug.engine]), seconds
    chains, seconds = measure(bug, sbc.FromTruth(backend), 2 * bug.n_sims)
    yield sims_for_power(chains), chains.backend_diagnostics["n_gradients"].mean(), seconds


def table(bugs):
    print("| bug | engine | simulations | gradients each | ms each | fewer gradients | less time |")
    print("|---" * 7 + "|")
    for bug in bugs:
        (n, gradients, seconds), (own_n, own_gradients, own_seconds) = compare(bug)
        print(
            f"| {bug.name} | {bug.engine} | {n:,.0f}; {own_n:,.0f} "
            f"| {gradients:,.0f}; {own_gradients:,.0f} "
            f"| {1000 * seconds:,.0f}; {1000 * own_seconds:,.0f} "
            f"| {n * gradients / own_n / own_gradients:,.0f}x "
            f"| {n * seconds / own_n / own_seconds:,.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    for topic in sys.argv[1:] or ["gradients", "time"]:
        table({"gradients": BUGS, "time": BIG_BUGS}[topic])
