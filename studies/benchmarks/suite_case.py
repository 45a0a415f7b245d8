"""A small inverse problem, and its reference posterior from NumPy and SciPy alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.optimize import brentq, least_squares
from scipy.special import erfinv, logsumexp, ndtr

type Distribution = tuple[Any, ...]
"""The name of one of `inverse`'s priors, and then its arguments."""

type Flaw = Callable[[np.ndarray, np.ndarray, np.random.Generator], Any]
"""What a solver returns, from the parameters, the right outputs and a source of chance."""

FROM_NORMAL = {
    "Normal": lambda z, mean, sd: mean + sd * z,
    "LogNormal": lambda z, mu, sigma: np.exp(mu + sigma * z),
    "Uniform": lambda z, low, high: low + (high - low) * ndtr(z),
    "LogUniform": lambda z, low, high: low * (high / low) ** ndtr(z),
    "HalfNormal": lambda z, sd: sd * np.sqrt(2) * erfinv(np.minimum(ndtr(z), 1 - 1e-16)),
    "HalfCauchy": lambda z, scale: scale * np.tan(np.pi / 2 * ndtr(z)),
}
BY_LOGARITHM = {"LogNormal", "LogUniform", "HalfCauchy"}
IMPOSSIBLE = -1e30
FEW_UNKNOWNS = 8


@dataclass
class Case:
    """A model, its priors and its readings.

    Args:
        function: takes one column (n, 1) per parameter, and returns outputs (n, readings).
        noise: the sd of the readings, or the scale of Student-t errors.
        truth: the parameters from which readings are simulated, where no `data` are given.
        noise_prior: if given, `noise` only simulates the readings, and the sd is inferred.
        flaw: what the solver does to the function's outputs. The reference does not see it.
        linear: the function is linear and the priors are standard normal, so a closed form holds.
        funnel: the readings can be fitted far within their noise, in a neck that tempering misses.
        log_normal: the errors are on the logarithms of the outputs.
        dof: the errors follow Student's t with so many degrees of freedom.
    """

    function: Callable[..., np.ndarray]
    priors: Sequence[Distribution]
    noise: float
    truth: Sequence[float] | None = None
    data: Sequence[float] | None = None
    noise_prior: Distribution | None = None
    flaw: Flaw | None = None
    linear: bool = False
    funnel: bool = False
    log_normal: bool = False
    dof: float | None = None

    def __post_init__(self) -> None:
        if self.data is None:
            clean, rng = self.outputs(np.array([self.truth], float))[0], np.random.default_rng(1)
            count = len(clean)
            errors = rng.standard_t(self.dof, count) if self.dof else rng.standard_normal(count)
            errors *= self.noise
            self.data = clean * np.exp(errors) if self.log_normal else clean + errors

    @property
    def unknowns(self) -> list[Distribution]:
        """The priors of the parameters, and then that of any inferred noise."""
        return [*self.priors, *([self.noise_prior] if self.noise_prior else [])]

    def outputs(self, parameters: np.ndarray) -> np.ndarray:
        """The flawless outputs for each row of parameters."""
        with np.errstate(all="ignore"):
            return self.function(*parameters.T[:, :, None])

    def values(self, z: np.ndarray) -> np.ndarray:
        """The unknowns at coordinates (n, unknowns) in which the prior is standard normal."""
        pairs = zip(z.T, self.unknowns, strict=True)
        return np.stack([FROM_NORMAL[kind](column, *rest) for column, (kind, *rest) in pairs], 1)

    def log_likelihood(self, values: np.ndarray) -> np.ndarray:
        """The flawless log-likelihood of each row of unknowns."""
        sd = values[:, -1] if self.noise_prior else self.noise
        outputs, data = self.outputs(values[:, : len(self.priors)]), np.asarray(self.data)
        with np.errstate(all="ignore"):
            errors = np.log(outputs / data) if self.log_normal else outputs - data
            if self.dof:
                scales = np.reshape(sd, (-1, 1))
                density = stats.t.logpdf(errors, self.dof, scale=scales).sum(1)
            else:
                volume = len(data) * np.log(np.sqrt(2 * np.pi) * sd)
                density = -(errors**2).sum(1) / (2 * sd**2) - volume
        if self.log_normal:
            density -= np.log(data).sum()
        return np.where(np.isfinite(density), np.maximum(density, IMPOSSIBLE), IMPOSSIBLE)

    def compared(self, values: np.ndarray) -> np.ndarray:
        """The unknowns, with logarithms of those whose prior is logarithmic or heavy-tailed."""
        logarithmic = [kind in BY_LOGARITHM for kind, *_ in self.unknowns]
        return np.where(logarithmic, np.log(abs(values) + 1e-300), values)


def reference(case: Case) -> dict[str, Any]:
    """The moments of two reference runs together, and how far the two lie apart.

    ``runs_differ_by`` holds the largest difference in a mean (in sds) or an sd (as a share), and
    then the difference in the log evidence.
    """
    sampler = closed_form if case.linear else level_by_level if case.funnel else tempered
    runs, evidence = zip(*(sampler(case, np.random.default_rng(s)) for s in (0, 1)), strict=True)
    first, second = (case.compared(values) for values in runs)
    both = np.vstack([first, second])
    means_apart = abs(first.mean(0) - second.mean(0)) / both.std(0)
    sds_apart = abs(first.std(0) / second.std(0) - 1)
    return {
        "mean": [float(f"{value:.7g}") for value in both.mean(0)],
        "sd": [float(f"{value:.4g}") for value in both.std(0)],
        "log_evidence": round(float(np.mean(evidence)), 2),
        "runs_differ_by": [
            round(float(max(means_apart.max(), sds_apart.max())), 3),
            round(float(np.ptp(evidence)), 2),
        ],
    }


def closed_form(case: Case, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """The draws and the log evidence of a linear case."""
    identity, data = np.eye(len(case.unknowns)), np.asarray(case.data)
    matrix = case.outputs(identity).T
    total = matrix @ matrix.T + case.noise**2 * np.eye(len(matrix))
    gain = np.linalg.solve(total, matrix).T
    evidence = -(data @ np.linalg.solve(total, data) + np.linalg.slogdet(2 * np.pi * total)[1]) / 2
    return rng.multivariate_normal(gain @ data, identity - gain @ matrix, 100_000), evidence


def level_by_level(case: Case, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Quadrature over the noise's logarithm, with importance sampling about each level's mode."""
    size, count = len(case.priors), 20_000
    noise = stats.halfcauchy(scale=case.noise_prior[1])
    levels, step = np.linspace(-14, 6, 401, retstep=True)
    mode, values, log_weights = np.zeros(size), [], []

    def parameters(z: np.ndarray) -> np.ndarray:
        return case.values(np.pad(z, ((0, 0), (0, 1))))[:, :size]

    def residuals(z: np.ndarray, sd: float) -> np.ndarray:
        return np.r_[(case.outputs(parameters(z[None]))[0] - case.data) / sd, z]

    for sd in np.exp(levels[::-1]):
        fit = least_squares(residuals, mode, jac="3-point", args=(sd,))
        mode, root = fit.x, np.linalg.inv(np.linalg.qr(fit.jac, mode="r"))
        standard = stats.multivariate_t(np.zeros(size), df=4, seed=rng)
        z = mode + (drawn := standard.rvs(count)) @ root.T
        values.append(np.column_stack([parameters(z), np.full(count, sd)]))
        proposal = standard.logpdf(drawn) - np.linalg.slogdet(root)[1]
        prior = stats.norm.logpdf(z).sum(1) + noise.logpdf(sd) + np.log(sd * step)
        log_weights.append(case.log_likelihood(values[-1]) + prior - proposal - np.log(count))
    evidence = logsumexp(log_weights := np.concatenate(log_weights))
    rows = rng.choice(len(log_weights), 200_000, p=np.exp(log_weights - evidence))
    return np.vstack(values)[rows], evidence


def tempered(case: Case, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Draws and the log evidence, by tempered SMC with moves of differential evolution."""
    size = len(case.unknowns)
    count, moves = (12_000, 16) if size <= FEW_UNKNOWNS else (4000, 4 * size)
    z = rng.standard_normal((count, size))
    fit, heat, evidence, kept = case.log_likelihood(case.values(z)), 0.0, 0.0, []
    while len(kept) < 10:
        if heat < 1:
            rise = _rise(fit, 1 - heat)
            evidence += logsumexp(rise * fit) - np.log(count)
            weights = np.cumsum(np.exp(rise * fit - logsumexp(rise * fit)))
            rows = np.searchsorted(weights, (rng.random() + np.arange(count)) / count)
            rows = rows.clip(max=count - 1)
            z, fit, heat = z[rows], fit[rows], 1 if rise == 1 - heat else heat + rise
        for move in range(moves * (2 if heat == 1 else 1)):
            step = 2.38 / np.sqrt(2 * size)
            if size <= FEW_UNKNOWNS:  # steps of one cross between modes; small ones enter ridges
                step = 1 if move % 4 == 0 else step * 10 ** rng.uniform(-2, 0.2, (count, 1))
            proposed = z + step * (z[rng.permutation(count)] - z[rng.permutation(count)])
            new = case.log_likelihood(case.values(proposed))
            gain = heat * (new - fit) - (proposed**2 - z**2).sum(1) / 2
            taken = np.log(rng.random(count)) < gain
            z, fit = np.where(taken[:, None], proposed, z), np.where(taken, new, fit)
        if heat == 1:
            kept.append(z)
    return case.values(np.vstack(kept)), evidence


def _rise(fit: np.ndarray, most: float) -> float:
    """The rise in the likelihood's power that leaves half of the particles effective."""

    def spare(log_rise: float) -> float:
        weights = np.exp(log_rise) * fit
        return 2 * logsumexp(weights) - logsumexp(2 * weights) - np.log(len(fit) / 2)

    return most if spare(np.log(most)) > 0 else np.exp(brentq(spare, -80, np.log(most)))
