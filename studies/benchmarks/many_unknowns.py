"""The fin's conductivity field as a black box, with 200 unknowns and 40 readings.

The prior, the sensors and the noise are those of fin_field.py, on its coarse mesh. Errors are those
of the 200 weights: a mean's in the reference's sds, and an sd's as a share. The part `reference`
writes many_unknowns.json again.
"""

import argparse
import itertools
import json
import warnings
from typing import Any

import numpy as np
from es_mda import es_mda
from harness import HERE, run_parts, timed
from scipy.optimize import least_squares

import forward
import inverse

REFERENCE = HERE / "many_unknowns.json"
RESOLUTION, MODES, BUDGETS = 2, 200, (1000, 3000)
CHAINS, DRAWS, LEAPS = 4, 6000, 4
SCHEDULES = (2, 10), (2, 30), (2, 100), (3, 5), (3, 10), (4, 1), (4, 5)  # ES-MDA: steps and ratio


class Fin:
    """The sensors' temperatures for the modes' weights. `count` is the number of solves so far."""

    def __init__(self) -> None:
        from fin_field import NOISE, SENSORS, true_field

        self.model = forward.ThermalFin.with_field(RESOLUTION, sensors=SENSORS)
        self.sensors, self.noise, self.count = list(SENSORS), NOISE, 0
        self.rows = np.eye(len(self.model.outputs))[[self.model.outputs.index(s) for s in SENSORS]]
        nodes = self.model.nodes("log_k")
        basis = inverse.GaussianField(nodes, sd=0.5, length=0.8, modes=MODES).basis
        # The sign of an eigenvector depends on the linear algebra library.
        self.basis = basis * np.sign(basis @ np.cos(nodes.points @ [17, 29] + 1))[:, None]
        clean = self.rows @ self.model.solve({"log_k": true_field(nodes.points)}).outputs
        self.data = np.random.default_rng(0).normal(clean, NOISE)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        self.count += 1
        return self.rows @ self.model.solve({"log_k": x @ self.basis}).outputs

    def residuals(self, x: np.ndarray) -> np.ndarray:
        """In noise sds, for each row of weights."""
        return (np.array([self(each) for each in x]) - self.data) / self.noise

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        """Of the residuals, by adjoints. Only the reference may use it."""
        gradients = self.model.linearised({"log_k": x @ self.basis}).gradients
        return gradients(self.rows / self.noise) @ self.basis.T

    def potential(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The posterior's negative log-density and its gradient. Only the reference may use it."""
        run, gradients = self.model.linearised({"log_k": x @ self.basis})
        misses = (self.rows @ run.outputs - self.data) / self.noise
        (gradient,) = gradients(misses[None] @ self.rows / self.noise)
        return (misses @ misses + x @ x) / 2, self.basis @ gradient + x

    def problem(self) -> inverse.Problem:
        """With nothing but the function to go by."""
        return inverse.Problem(
            forward.from_function(lambda x: self(x), ["x"], self.sensors),
            inverse.Prior({"x": inverse.Normal(0, 1, size=MODES)}),
            inverse.Observations(dict(zip(self.sensors, self.data, strict=True)), self.noise),
        )


def errors(draws: np.ndarray) -> np.ndarray:
    """The worst mean and sd of draws (..., 200), and then the root mean square of each."""
    right, draws = json.loads(REFERENCE.read_text()), draws.reshape(-1, MODES)
    means = abs(draws.mean(0) - right["mean"]) / right["sd"]
    both = np.array([means, abs(draws.std(0, ddof=1) / right["sd"] - 1)])
    return np.r_[both.max(1), np.sqrt((both**2).mean(1))]


def _shown(error: np.ndarray) -> str:
    return "worst mean {:.3f} sd, worst sd {:.1%} (rms {:.3f} sd, {:.1%})".format(*error)


def _checked_fin() -> Fin:
    fin, right = Fin(), json.loads(REFERENCE.read_text())
    if abs(fin.residuals(np.array([right["mean"]])) - right["residuals_at_mean"]).max() > 0.01:
        raise SystemExit("The model or its modes have changed. Run the part `reference` again.")
    return fin


def _chain(fin: Fin, centre: np.ndarray, root: np.ndarray, count: int, seed: int) -> np.ndarray:
    """HMC on the solver, in which the Gaussian of `centre` and `root` moves exactly."""

    def beyond_gaussian(u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = fin.potential(centre + root @ u)
        return value - u @ u / 2, gradient @ root - u

    rng, kept = np.random.default_rng(seed), []
    here = np.zeros(MODES), *beyond_gaussian(np.zeros(MODES))
    for _ in range(count + count // 20):
        (u, value, gradient), p = here, rng.standard_normal(MODES)
        energy, step = value + (u @ u + p @ p) / 2, rng.uniform(1.2, 2) / LEAPS
        for _ in range(LEAPS):
            p = p - step / 2 * gradient
            u, p = np.cos(step) * u + np.sin(step) * p, np.cos(step) * p - np.sin(step) * u
            value, gradient = beyond_gaussian(u)
            p = p - step / 2 * gradient
        if value + (u @ u + p @ p) / 2 - energy < rng.exponential():
            here = u, value, gradient
        kept.append(here[0])
    return centre + np.array(kept[-count:]) @ root.T


def reference(options: argparse.Namespace) -> None:
    """Exact chains, whose metric is the mean Gauss-Newton Hessian of pilot runs."""
    import arviz as az

    fin, identity = Fin(), np.eye(MODES)
    draws = least_squares(
        lambda x: np.r_[fin.residuals(x[None])[0], x],
        np.zeros(MODES),
        lambda x: np.vstack([fin.jacobian(x), identity]),
    ).x[None]
    for seeds, count in (([CHAINS], 100), ([CHAINS + 1], 400), (range(CHAINS), DRAWS)):
        pilot = draws.reshape(-1, MODES)
        hessian = np.mean([each.T @ each for each in map(fin.jacobian, pilot)], 0) + identity
        root = np.linalg.cholesky(np.linalg.inv(hessian))
        draws = np.array([_chain(fin, pilot.mean(0), root, count, seed) for seed in seeds])
    mean, sd = draws.mean((0, 1)), draws.std((0, 1))
    found: dict[str, Any] = {"mean": mean, "sd": sd}
    found |= {f"{each}_error": az.mcse(draws, method=each) / sd for each in ("mean", "sd")}
    found |= {"residuals_at_mean": fin.residuals(mean.round(5)[None])[0]}
    found |= {"ess": az.ess(draws).min(), "r_hat": az.rhat(draws).max()}
    lines = (f'"{key}": {json.dumps(np.round(each, 5).tolist())}' for key, each in found.items())
    REFERENCE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(
        f"ESS {found['ess']:.0f}, R-hat {found['r_hat']:.4f}; Monte Carlo errors of at most "
        f"{found['mean_error'].max():.3f} sd and {found['sd_error'].max():.1%}"
    )


def ensemble(options: argparse.Namespace) -> None:
    """ES-MDA's median errors over the seeds, for several ways to spend each budget."""
    fin = _checked_fin()
    for budget, (steps, ratio) in itertools.product(BUDGETS, SCHEDULES):
        members, generators = budget // steps, map(np.random.default_rng, options.seeds)
        runs = [es_mda(fin.residuals, MODES, members, steps, ratio, rng) for rng in generators]
        error = np.median([errors(each) for each in runs], axis=0)
        print(f"ES-MDA, {budget} solves, {members} × {steps}, ratio {ratio}: {_shown(error)}")


def ours(options: argparse.Namespace) -> None:
    """`inverse.sample` at each budget."""
    fin = _checked_fin()

    def attempt(budget: int, seed: int) -> tuple[str, Any]:
        try:
            with warnings.catch_warnings(action="ignore"):
                result = inverse.sample(fin.problem(), seed=seed, executor=0, max_solves=budget)
        except inverse.NotConverged as error:
            return f"not converged ({error})", error.result
        return result.attrs["verdict"], result

    for budget, seed in itertools.product(BUDGETS, options.seeds):
        fin.count = 0
        (verdict, result), seconds = timed(lambda b=budget, s=seed: attempt(b, s))
        line = f"retrodict, {fin.count} of {budget} solves, seed {seed}, {seconds:.0f} s: {verdict}"
        if result is not None and "posterior" in result.children:
            error = errors(result["posterior"]["x"].values)
            line += f", bound {result.attrs.get('audit_bound', np.nan):.3f}, {_shown(error)}"
        print(line)


if __name__ == "__main__":
    run_parts(__doc__, reference, ensemble, ours)
