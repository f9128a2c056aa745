"""Backends that declare a log density, each with its simulator."""

import sbcframe as sbc


class Density(sbc.Backend):
    """`log_density(data, **parameters)` takes parameters with a leading axis of points."""

    def __init__(self, log_density, shapes, **options):
        self.log_density, self.shapes, self.options = log_density, shapes, options

    def fit(self, generated, *, rng, cores):
        raise AssertionError("nothing should be fitted")

    def model_density(self, generated):
        return sbc.LogDensity(lambda points: self.log_density(generated, **points), self.shapes)

    def chain_target(self, generated):
        return (
            sbc.DensityTarget(self.model_density(generated), **self.options)
            if self.options
            else None
        )


def simulated(simulate, n_sims, seed=1, **attributes):
    def wrapped(rng):
        variables, generated = simulate(rng)
        return {"variables": variables, "generated": generated, "var_attributes": attributes}

    return sbc.generate_datasets(sbc.FunctionGenerator(wrapped), n_sims, seed=seed)


def run(simulate, backend, n_sims, seed=1, **options):
    return sbc.compute_sbc(
        simulated(simulate, n_sims, seed), sbc.FromTruth(backend), n_jobs=1, **options
    )


def simulate_normal(rng):
    mu = rng.normal()
    return {"mu": mu}, {"y": rng.normal(mu, 1, 3)}


def normal(data, mu, prior_sd=1, sd=1):
    return -0.5 * (mu / prior_sd) ** 2 - 0.5 * (((data["y"] - mu[:, None]) / sd) ** 2).sum(axis=1)


NORMAL = Density(normal, {"mu": ()})
