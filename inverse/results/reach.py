"""Whether an emulator, which was trained for one posterior, can be believed at other draws.

Far from that posterior its stated error is no guide alone. It gives remote solves little weight,
so that across a kink its variance can be a thousand times too small, and it cannot know what
happens beyond the last solve. So it is also compared with the solves around the draws.
"""

import warnings

import numpy as np

from forward import engine
from forward.arrays import Array, Batch, Indices, split
from forward.functions import error_variance
from forward.names import listing
from surrogates.emulator.model import Emulator
from surrogates.kernels import farthest_first

DRAWS = 2048
"""Enough to judge by."""
# Over the priors of five smooth models, the squared error was up to eight times the stated one.
_UNDERSTATED = 10
# Sixteen space-filling solves span ±1.9 sd of a normal. With this margin, 2% lies beyond them.
_MARGIN, _MOST_BEYOND = 0.1, 0.05
# Most solves crowd in the posterior, so only this many are compared, as far apart as can be.
_COMPARED = 16
_REMEDY = (
    "It is accurate near the posterior that it was trained for. Stay near that, or use the solver: "
    "sensitivity takes it as it is, and propagate takes surrogates.pod_gp of a forward.sweep."
)


def reliable_outputs(emulator: Emulator, draws: Batch, most: float) -> dict[str, float]:
    """The outputs of whose variance it may miss at `most` this share, and their own shares.

    A warning names the others, which the caller leaves out. If there are only those, it is refused.
    """
    shares = dict(zip(emulator.outputs, _unexplained(emulator, draws).tolist(), strict=True))
    reliable = {name: share for name, share in shares.items() if share <= most}
    if others := [name for name in shares if name not in reliable]:
        finding = (
            f"at these draws the emulator may be off by more than {most**0.5:.2g} sd, or is "
            f"undefined, in {listing(others)}. {_REMEDY}"
        )
        if not reliable:
            raise ValueError(finding)
        warnings.warn(f"Some outputs are left out: {finding}", stacklevel=3)
    return reliable


@np.errstate(all="ignore")
def _unexplained(emulator: Emulator, draws: Batch) -> Array:
    """Its stated variance, and its squared error at the solves around, over each output's."""
    values, true = emulator.solves
    solved = split(values, emulator.inputs.shapes)
    with engine.interpreted():
        (mean, factor), said = emulator.moments(draws), emulator.moments(solved).mean
        stated = error_variance(factor).mean(axis=0)
    drawn, inputs = (emulator.inputs.scaled(each, np) for each in (draws, solved))
    if (beyond := _beyond(drawn, inputs)).max() > _MOST_BEYOND:
        shares = split(beyond, emulator.inputs.shapes)
        name = max(shares, key=lambda name: shares[name].max())
        raise ValueError(
            f"{beyond.max():.0%} of the draws of {name!r} lie beyond all solves that the emulator "
            f"has seen. {_REMEDY}"
        )
    # The outputs count too, or the far corners of a box around a thin posterior would be near.
    distances = np.nanmax(abs(_in_box(np.hstack([inputs, said]), np.hstack([drawn, mean]))), axis=1)
    around = _around(drawn, inputs, distances)
    apart = around[farthest_first(_in_box(inputs[around], drawn), _COMPARED)]
    missed = np.ma.masked_invalid((true - said)[apart] ** 2).mean(axis=0).filled(np.inf)
    return (_UNDERSTATED * stated + missed) / mean.var(axis=0)


def _around(drawn: Array, inputs: Array, distances: Array) -> Indices:
    """The solves in the draws' box, and the next ones until they span the draws."""
    order, count = np.argsort(distances), max(int((distances <= 1 + 2 * _MARGIN).sum()), 2)
    while count < len(order) and _beyond(drawn, inputs[order[:count]]).max() > _MOST_BEYOND:
        count += 1 + count // 8
    return order[:count]


def _beyond(drawn: Array, inputs: Array) -> Array:
    """For each input, the share of the draws that lie outside the range of these solves."""
    return 1 - (abs(_in_box(drawn, inputs)) <= 1 + 2 * _MARGIN).mean(axis=0)


def _in_box(rows: Array, others: Array) -> Array:
    """Coordinates in which the others reach from -1 to 1."""
    low, high = np.fmin.reduce(others), np.fmax.reduce(others)
    return (2 * rows - low - high) / (high - low + 1e-9 * abs(high) + 1e-100)
