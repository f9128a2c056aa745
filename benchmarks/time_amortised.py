"""Power and CPU time against sbi and BayesFlow, on the same arrays with planted faults."""

import functools
import importlib.util
import time
from collections import defaultdict

import numpy as np

import sbcframe as sbc
from benchmarks.amortised_peers import ALPHA, installed_peers
from benchmarks.harness import Row
from benchmarks.planted_faults import FAULTS, simulate

RUNS = 100  # of each fault, and twice as many with none
CALIBRATED = "sbi L-C2ST"  # its threshold comes from the runs with no fault
RECIPE, DEFAULT = "sbcframe, recipe", "sbcframe, default"


def results_of(arrays, **options):
    truths, draws = {"theta": arrays.theta}, {"theta": arrays.draws}
    return sbc.results_from_draws(
        truths, draws, generated={"y": arrays.y}, iid_draws=True, **options
    )


def default(arrays):
    return results_of(arrays).check(ALPHA).status == "fail"


def recipe(arrays):
    """Do as docs/learned-quantity.md recommends, and stop at a failure."""
    results = results_of(arrays, log_density=(arrays.log_q_theta, arrays.log_q_draws))
    if results.check(0.8 * ALPHA).status == "fail":
        return True
    half = len(results) // 2
    held_out = results[half:].recompute(sbc.learned_quantity(results[:half]))
    return held_out.check(0.2 * ALPHA).status == "fail"


@functools.cache
def measure():
    """Return whether each run was rejected, and its CPU seconds, by method and fault."""
    methods = {DEFAULT: default} | installed_peers()
    if importlib.util.find_spec("sklearn"):
        methods = {RECIPE: recipe} | methods
    values, seconds = (defaultdict(lambda: defaultdict(list)) for _ in range(2))
    for fault in FAULTS:
        for run in range(2 * RUNS if fault == "none" else RUNS):
            arrays = simulate(fault, run)
            for name, method in methods.items():
                start = time.process_time()
                values[name][fault].append(float(method(arrays)))
                seconds[name][fault].append(time.process_time() - start)
    rejected = {}
    for name, found in values.items():
        limit = np.quantile(found["none"], 1 - ALPHA) if name == CALIBRATED else 0
        rejected[name] = {fault: np.array(found[fault]) > limit for fault in FAULTS}
    return rejected, seconds


def rows():
    rejected, seconds = measure()
    peers = [name for name in rejected if name not in (RECIPE, DEFAULT)]
    for fault in FAULTS[1:]:
        best = max(peers, key=lambda name: rejected[name][fault].mean(), default=None)
        peer_seconds = np.mean(seconds[best][fault]) if best else None
        for name in (name for name in rejected if name not in peers):
            ours, peer = np.mean(seconds[name][fault]), best or "sbi and BayesFlow"
            yield Row(fault, ours, peer, peer_seconds, 2, name.removeprefix("sbcframe, "))


def table():
    """Return the percentage of runs rejected, with its standard error, and the time of a pass."""
    rejected, seconds = measure()
    header = ["method", *FAULTS, "CPU ms, no fault", "first call"]
    lines = [header, ["---"] * len(header)]
    for name, found in rejected.items():
        rates = [
            f"{100 * x.mean():.0f} ± {100 * x.std() / len(x) ** 0.5:.0f}" for x in found.values()
        ]
        times = np.median(seconds[name]["none"]), seconds[name]["none"][0]
        lines.append([name, *rates, *(f"{1000 * t:,.0f}" for t in times)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
