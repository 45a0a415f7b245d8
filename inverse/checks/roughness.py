"""A solver with noise of its own, whose posterior is that of its smooth part.

Its noise enters every solve's w, and would take a thousand solves to average there. The emulator
has averaged it already, and the Gaussian process says how well. That is believed only if pairs of
solves at nearly the same parameters show that the emulator's errors are such noise.
"""

from collections.abc import Callable

import numpy as np

from forward.arrays import Array
from inverse.checks.shift import Quantities
from inverse.problem.points import Points, spread_out
from inverse.problem.targets import EmulatorTarget

# As a share of the way to another draw. What changes over less averages out of any mean or sd.
_APART = 0.03
# The pairs give this many differences, and so the noise's variance to a quarter.
_DIFFERENCES, _FEWEST_PAIRS, _MOST_PAIRS = 32, 4, 16
# The share of the emulator's mean squared error that the noise must explain.
_MOSTLY = 0.6
_MOST_DRAWS, _SIMULATIONS = 256, 200


def pairs_among(draws: Points, readings: int, rng: np.random.Generator) -> Array:
    """Coordinates near some draws, and those of a close neighbour of each: shape (2, n, d)."""
    count = int(np.clip(_DIFFERENCES / readings, _FEWEST_PAIRS, _MOST_PAIRS))
    z = draws.z[spread_out(draws.z, count, rng)]
    # Both lie beside the draw, which a trial may have solved and must be able to leave out.
    z = z + _APART * (np.roll(z, 1, axis=0) - z) * 5
    return np.stack([z, z + _APART * (np.roll(z, 1, axis=0) - z)])


def is_noise(pairs: Array, errors: Array) -> bool:
    """From an emulator's errors at the pairs and at other solves, in units of the readings' sd."""
    first, second = np.split(pairs, 2)
    differences = (first - second)[np.isfinite(first - second)]
    return bool(differences.size and np.mean(differences**2) / 2 > _MOSTLY * np.mean(errors**2))


def odd_part(target: EmulatorTarget, claimed: Points, true: Array) -> Array:
    """Of w at each point: what changes its sign with the error in the observed outputs."""
    mirrored = 2 * claimed.outputs[:, target.observed] - true
    up, down = (target.problem.score(claimed.values, each) for each in (true, mirrored))
    with np.errstate(invalid="ignore"):
        return np.nan_to_num((up - down) / 2, posinf=0, neginf=0)


def averaged_bound(
    target: EmulatorTarget,
    draws: Points,
    reported: Callable[[Points], Array],
    risk: float,
    rng: np.random.Generator,
) -> float:
    """Of the shift of any mean or sd, from functions that the Gaussian process finds as likely."""
    from scipy.special import ndtri

    draws = draws[:: len(draws) // _MOST_DRAWS + 1]
    quantities = Quantities.of(said := reported(draws))
    own = target.with_outputs(draws.z, draws.outputs).log_likelihood
    shifts = [
        quantities.changes(other.log_likelihood - own, said, reported(other))
        for other in target.alternatives(draws, _SIMULATIONS, rng)
    ]
    sds = np.sqrt(np.mean(np.square(shifts), axis=0))
    return float(-ndtri(risk / (2 * np.count_nonzero(sds > 1e-9) or 1)) * sds.max())
