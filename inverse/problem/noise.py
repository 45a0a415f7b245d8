"""How measurements scatter about the model's outputs: what the user states."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from forward.arrays import Array


@dataclass(frozen=True, eq=False)
class GaussianNoise:
    """Additive normal errors.

    Args:
        sd: one sd, one per observation (a mapping or a sequence), a covariance matrix in the
            observations' order, or a prior. Left out, it is the file's ``sd`` column. A string in
            place of a number names an unknown sd, whose prior stands in the `Prior`.
        scale: a prior for an unknown factor on every sd.

    Whichever is given a prior is inferred, under the name ``noise``.
    """

    sd: Any = None
    _: KW_ONLY
    scale: Any = None


@dataclass(frozen=True, eq=False)
class LogNormalNoise(GaussianNoise):
    """Multiplicative errors: as `GaussianNoise`, on the natural logarithm of each output."""


@dataclass(frozen=True, eq=False)
class StudentNoise(GaussianNoise):
    """Independent heavy-tailed errors, which tolerate outliers. `sd` is the t's scale."""

    dof: float = 4.0

    def __post_init__(self) -> None:
        if not 0 < self.dof < float("inf"):
            raise ValueError(f"the noise's dof is {self.dof}; it must be positive and finite.")


def correlated(
    positions: ArrayLike, *, sd: ArrayLike, length: float, independent: float = 0.0
) -> Array:
    """A covariance for ``noise=``, whose correlation falls as exp(−distance / length).

    Args:
        positions: each observation's time or distance along a reach, or its coordinates.
        independent: the sd of a further error that no two readings share.
    """
    from scipy.spatial.distance import cdist

    if not length > 0:
        raise ValueError(f"the correlation length is {length}; it must be positive.")
    places = np.column_stack([np.asarray(positions, np.float64)])
    shared = np.outer(np.asarray(sd), np.asarray(sd)) * np.exp(-cdist(places, places) / length)
    return shared + independent**2 * np.eye(len(places))
