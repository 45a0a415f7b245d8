"""Sequential Monte Carlo from the prior to the posterior, so that separate modes are found."""

from dataclasses import dataclass

import numpy as np

from forward import progress
from forward.arrays import Array
from inverse.problem.budget import Stalled
from inverse.problem.points import Points, effective_size, resample
from inverse.problem.targets import Target
from inverse.samplers.mixture import Mixture, jump

_KEPT_PER_STAGE = 0.4
_MAX_STAGES = 300
# Moves at one temperature end when the average particle has been replaced this many times.
_REFRESHMENTS = 1.5


@dataclass(frozen=True, eq=False)
class Ladder:
    """Sets of points from the prior to the posterior: tempered particles, or what a guide gives."""

    stages: list[Points]
    """Each is `Points.bare`."""
    posterior: Points
    """The last stage, with its outputs."""
    log_evidence: float
    guide: Mixture | None = None
    """The fit that the last stage was drawn from, where it was not tempered."""


def temper(target: Target, rng: np.random.Generator, *, rough: bool = False) -> Ladder:
    """Carry draws of the prior to the posterior, in steps that each keep enough of them."""
    count = 2048 if target.cheap and not rough else 512
    points = target.evaluate(target.problem.unknowns.draw_coordinates(count, rng))
    if np.isinf(points.log_density()).all():
        raise Stalled(
            f"the likelihood is zero or undefined at all {count} draws of the prior. Check that "
            "the model's outputs are finite there, and positive under log-normal noise."
        )
    stages, temperature, log_evidence, step = [points.bare], 0.0, 0.0, 0.5
    with progress.bar("tempering", None, unit="stage") as bar:
        while temperature < 1:
            if len(stages) > _MAX_STAGES:
                raise Stalled(
                    f"tempering did not reach the posterior in {_MAX_STAGES} stages: the data lie "
                    "very far from the prior. Check their units, the noise and the prior."
                )
            log_likelihood = np.where(
                np.isinf(points.log_density()), -np.inf, points.log_likelihood
            )
            rise = _rise(log_likelihood, most=1 - temperature)
            temperature = 1.0 if rise == 1 - temperature else temperature + rise
            log_evidence += np.logaddexp.reduce(rise * log_likelihood) - np.log(count)
            points = points[resample(rise * log_likelihood, count, rng)]
            points, step = _refresh(target, points, temperature, step, rng)
            stages.append(points.bare)
            bar.update()
    return Ladder(stages, points, log_evidence)


def _rise(log_likelihood: Array, most: float) -> float:
    """The largest rise in temperature whose weights keep enough effective particles."""
    from scipy.optimize import brentq

    finite = log_likelihood[np.isfinite(log_likelihood)]

    def surplus(log_rise: float) -> float:
        return effective_size(np.exp(log_rise) * finite) - _KEPT_PER_STAGE * len(finite)

    if surplus(np.log(most)) >= 0:
        return most
    return float(np.exp(brentq(surplus, -np.log(np.ptp(finite)) - 5, np.log(most), xtol=0.01)))


def _refresh(
    target: Target, points: Points, temperature: float, step: float, rng: np.random.Generator
) -> tuple[Points, float]:
    """Move the particles until their repeats have come apart; also returns the tuned step."""
    mixture = Mixture.fit(points.z, rng)
    refreshed = 0.0
    for _ in range(6 + points.z.shape[1] // 2):
        points, accepted = jump(target, points, mixture, rng, temperature=temperature)
        refreshed += accepted.mean()
        if accepted.mean() < 0.4:
            points, accepted = jump(
                target, points, mixture, rng, step=step, temperature=temperature
            )
            refreshed += accepted.mean() * (1 - np.sqrt(1 - step**2))
            step = min(1.0, step * np.exp(2 * (accepted.mean() - 0.35)))
        if refreshed >= _REFRESHMENTS:
            break
    return points, step
