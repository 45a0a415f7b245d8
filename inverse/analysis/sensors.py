"""Where to measure next."""

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from forward.arrays import Array
from forward.names import require_known
from inverse.problem.noise import GaussianNoise, LogNormalNoise, StudentNoise
from inverse.results import verdicts
from inverse.results.result import storable

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import DataTree

_MOST_DRAWS = 8192
_NEIGHBOURS, _REPEATS = 48, 8


def rank_sensors(
    result: "DataTree", noise: float | Mapping[str, float] | GaussianNoise
) -> "DataFrame":
    """Candidate sensors, by what one reading of each is expected to teach. It costs no solve.

    The candidates are the outputs that were not observed, so give the model a sensor at every
    place in question. Each is judged alone: after measuring one, sample and rank again. One that is
    undefined at some draws is taken to teach nothing there.

    Args:
        result: of `sample`; or of `propagate` from a prior, before there are any data.
        noise: the sd of a reading's normal error; or one for each candidate that is to be ranked.
            For an error in proportion to the reading, give those as `LogNormalNoise`.

    Returns:
        A row per candidate, the best first: its expected ``information_gain`` in nats, the ``sd``
        of its output or of its logarithm, and its ``noise``. ``attrs`` has the ``verdict``.
    """
    from pandas import DataFrame

    verdicts.require_draws(result)
    if "predictions" not in result.children:
        raise ValueError(
            "the result predicts no unobserved output. Add candidate sensors to the model, and use "
            "sample or propagate."
        )
    candidates = result["predictions"].data_vars
    given = noise.sd if isinstance(noise, GaussianNoise) else noise
    if isinstance(noise, StudentNoise) or not isinstance(given, Real | Mapping):
        raise TypeError(f"noise is {noise!r}; expected known sds of a normal or log-normal error.")
    sds: Any = given if isinstance(given, Mapping) else dict.fromkeys(map(str, candidates), given)
    require_known(map(storable, sds), [*map(str, candidates)], "unobserved output", "the noise")
    rows = []
    for name, sd in sds.items():
        if not 0 < sd < np.inf:
            raise ValueError(f"the noise of {name!r} is {sd}; it must be positive.")
        draws = candidates[storable(name)].values.ravel()
        values = draws[np.isfinite(draws)]
        if len(values) < 2:
            rows.append((0.0, np.nan, sd))
            continue
        defined = len(values) / len(draws)
        if isinstance(noise, LogNormalNoise):
            if values.min() <= 0:
                raise ValueError(f"{name!r} can be {values.min():g}, so its noise is not relative.")
            values = np.log(values)
        values = values[:: len(values) // _MOST_DRAWS + 1]
        rows.append((defined * _information_gain(values / sd), values.std(), sd))
    table = DataFrame(rows, index=list(sds), columns=["information_gain", "sd", "noise"])
    table = table.rename_axis("sensor").sort_values("information_gain", ascending=False)
    table.attrs = verdicts.inherited(result)
    return table


def _information_gain(values: Array) -> float:
    """The entropy of a reading less that of its noise, for draws of an output in noise sds.

    A normal output of the same variance has a closed form, and teaches the most. What this one's
    shape takes away is estimated from the spacing of simulated readings, beside that twin's.
    """
    rng = np.random.default_rng(0)
    errors, normal = rng.standard_normal((_REPEATS, len(values))), rng.standard_normal(len(values))
    real, twin = (
        _log_spacing(np.sort((each + errors).ravel()))
        for each in (values - values.mean(), normal / normal.std() * values.std())
    )
    return float(max(np.log1p(values.var()) / 2 + min(real - twin, 0), 0))


def _log_spacing(ordered: Array) -> float:
    """The entropy, less a constant. The nearer side counts, so that no gap between modes does."""
    window = min(_REPEATS * _NEIGHBOURS, len(ordered) // 4)
    spans = np.pad(ordered[window:] - ordered[:-window], window, constant_values=np.inf)
    return float(np.log(np.minimum(spans[window:], spans[:-window])).mean())
