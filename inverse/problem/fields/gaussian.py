"""The prior of a whole field."""

import copy
import math
import warnings
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from forward import progress
from forward.arrays import Array
from forward.engine import Tensor
from forward.names import require_known
from forward.nodes import Nodes
from forward.threads import one_thread
from inverse.problem.fields.karhunen_loeve import MOST_MODES, leading_modes

_LEAST_KEPT = 0.9
_MOST_ENTRIES = 500_000_000


class TruncationWarning(UserWarning):
    """A field's modes hold much less than its variance."""


class GaussianField:
    """A Gaussian random field, as a sum of Karhunen-Loève modes with standard normal weights.

    Args:
        where: the ``fem.Function`` that is the parameter, ``model.nodes(name)``, a `forward.Mesh`,
            or coordinates with a row per value.
        length: ℓ in the correlation exp(−r²/2ℓ²), or in Matérn's, which at the default smoothness
            is (1 + √3 r/ℓ) exp(−√3 r/ℓ).
        mean: a number, or one per node.
        smoothness: Matérn's ν.
        modes: how many to keep, up to 1,000. By default, enough for the share `variance`, and
            more if the data inform them.

    Attributes:
        basis: each mode times its sd, shape (modes, nodes).
        kept: the modes' share of the variance.
        remainder: stands for what is left out: the next modes, scaled up to all the variance that
            is missing at each node.
        grows: whether `sample` may add modes.
    """

    @one_thread()
    def __init__(
        self,
        where: Any,
        *,
        sd: float,
        length: float,
        mean: ArrayLike = 0.0,
        kernel: Literal["matern", "squared_exponential"] = "matern",
        smoothness: float = 1.5,
        modes: int | None = None,
        variance: float = 0.98,
    ) -> None:
        from sklearn.gaussian_process.kernels import Matern

        require_known([kernel], ["matern", "squared_exponential"], "kernel", given_in="the field")
        self.nodes = nodes = Nodes.of(where)
        _require_valid(
            nodes, {"sd": sd, "length": length, "smoothness": smoothness}, modes, variance
        )
        if np.shape(mean) not in ((), nodes.masses.shape) or not np.isfinite(mean).all():
            raise ValueError(f"the field's mean must be 1 or {len(nodes.masses):,} finite numbers.")
        self.mean = np.broadcast_to(np.asarray(mean, dtype=np.float64), nodes.masses.shape).copy()
        self._correlation = Matern(length, nu=smoothness if kernel == "matern" else math.inf)
        self._whole_sd, self.grows = sd, modes is None
        self._cut(modes, variance)
        summary = f"{self.modes} modes keep {self.kept:.1%} of the field's variance"
        if modes is None and self.kept < min(variance, _LEAST_KEPT):
            raise ValueError(
                f"even {summary}. Raise length= or smoothness=, or accept a cut with modes=."
            )
        if self.kept < _LEAST_KEPT:
            warnings.warn(
                f"{summary}, so the posterior will be too sure of its finer features. Raise "
                f"{'variance=' if modes is None else 'modes=, or leave it out'}.",
                TruncationWarning,
                stacklevel=3,
            )
        else:
            progress.say(f"{summary}.")

    @property
    def modes(self) -> int:
        """The number of unknowns."""
        return len(self.basis)

    @property
    def most_modes(self) -> int:
        """That it could have."""
        return min(MOST_MODES, self.mean.size, _MOST_ENTRIES // self.mean.size)

    @property
    def sd(self) -> Array:
        """At each node, after the cut."""
        return np.sqrt(np.einsum("mn,mn->n", self.basis, self.basis))

    def expand(self, weights: Tensor) -> Tensor:
        """The field for the modes' weights along the last axis of an array or a tensor."""
        return weights @ self.basis + self.mean

    @one_thread()
    def with_modes(self, count: int) -> Self:
        """The same field with this many modes, or with all that round-off leaves."""
        other = copy.copy(self)
        other._cut(count, 1.0)
        return other

    def _cut(self, modes: int | None, variance: float) -> None:
        basis, shares, following = leading_modes(self.nodes, self._correlation, modes, variance)
        self.basis, self.kept = self._whole_sd * basis, float(shares.sum())
        missing = np.sqrt(np.maximum(self._whole_sd**2 - self.sd**2, 0))
        sizes = np.linalg.norm(following, axis=0)
        self.remainder: Array = following * missing / np.where(sizes > 0, sizes, 1)


def _require_valid(nodes: Nodes, positive: dict[str, float], modes: Any, variance: float) -> None:
    for name, value in positive.items():
        if not 0 < value < math.inf:
            raise ValueError(f"the field's {name} is {value}; it must be positive and finite.")
    if not 0 < variance < 1:
        raise ValueError(f"variance is {variance}; expected a share between 0 and 1.")
    most = min(MOST_MODES, len(nodes.masses))
    if modes is not None and not (isinstance(modes, int | np.integer) and 1 <= modes <= most):
        raise ValueError(f"modes is {modes!r}; expected an integer from 1 to {most}.")
    if len(nodes.masses) * (modes or 250) > _MOST_ENTRIES:
        raise ValueError(
            f"{len(nodes.masses):,} nodes times the modes is more than {_MOST_ENTRIES:,} numbers. "
            "Put the field on a coarser space, or ask for fewer modes."
        )
    if positive["length"] < (spacing := nodes.spacing):
        raise ValueError(
            f"the correlation length {positive['length']:g} is below the mesh size {spacing:.3g}, "
            "so the mesh cannot show such a field. Refine the mesh, or raise length=."
        )
