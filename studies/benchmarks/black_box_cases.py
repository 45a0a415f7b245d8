"""Black boxes with known posteriors. Peers import this too, so it needs NumPy and SciPy alone."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solveh_banded


@dataclass(frozen=True)
class Case:
    """A function of a vector x, its data and noise sd, and one prior for every entry of x."""

    function: Callable[[Any], Any]
    data: Sequence[float]
    noise: float
    size: int
    limits: tuple[float, float] | None = None
    """Of a uniform prior; without them it is standard normal."""
    window: Sequence[tuple[float, float]] = ()
    """A box that holds the posterior, for quadrature."""

    def problem(self, function: Callable[[Any], Any] | None = None) -> Any:
        """The case as a retrodict problem, perhaps with a function that counts its calls."""
        import forward
        import inverse

        names, solve = [f"y{i}" for i in range(len(self.data))], function or self.function
        kind, settings = (inverse.Uniform, self.limits) if self.limits else (inverse.Normal, (0, 1))
        return inverse.Problem(
            forward.from_function(lambda x: solve(x), ["x"], names),
            inverse.Prior({"x": kind(*settings, size=self.size)}),
            inverse.Observations(dict(zip(names, self.data, strict=True)), self.noise),
        )

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Unnormalised, inside the prior's limits, for x of shape (size, ...)."""
        pairs = zip(self.function(x), self.data, strict=True)
        misfit = sum((output - value) ** 2 for output, value in pairs) / self.noise**2
        return -0.5 * (misfit + (0 if self.limits else (x**2).sum(axis=0)))

    def bounded_log_density(self, x: np.ndarray) -> float:
        """At one point, anywhere."""
        low, high = self.limits or (-np.inf, np.inf)
        return self.log_density(x) if ((low < x) & (x < high)).all() else -np.inf

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """The midpoints (n, size) of a grid on the window, and their posterior weights."""
        cells = {1: 4000, 2: 800, 3: 120}[self.size]
        axes = [low + (high - low) * (np.arange(cells) + 0.5) / cells for low, high in self.window]
        x = np.reshape(np.meshgrid(*axes), (self.size, -1))
        weights = np.exp((density := self.log_density(x)) - density.max())
        return x.T, weights / weights.sum()

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The posterior's means and sds."""
        x, weights = self.quadrature()
        return weights @ x, np.sqrt(weights @ (x - weights @ x) ** 2)


def _dip(x: Any) -> Any:
    """A narrow valley near (1.3, 1.2), which a first design hardly sees."""
    return np.exp(-((x[0] - 1.3) ** 2 + (x[1] - 1.2) ** 2) / (2 * 0.3**2))


SMALL = {
    "curved": Case(
        lambda x: [np.sinh(x[0]), x[1] - 2 * np.sin(x[0]) ** 2, 0.3 * np.exp(x[0] * x[1] / 2)],
        [0.1, 0.0, 0.3], 0.2, 2, window=[(-2, 2), (-2, 3)],
    ),
    "two modes": Case(
        lambda x: [np.cosh(x[0]) + 0.2 * x[1], np.tanh(x[1] - 0.4 * x[0]), 0.04 * x[0]],
        [1.8, 0.2, 0.02], 0.05, 2, window=[(-2, 2), (-1.5, 1.5)],
    ),
    "at a bound": Case(
        lambda x: [np.exp(-x[0]) + x[1] * x[2], (x[1] + 0.5)**0.5 + x[0], np.sin(2 * x[2]) + x[1]],
        [1.25, 0.95, 1.2], 0.04, 3, (0, 1), [(0, 0.3), (0, 1), (0, 1)],
    ),
    "an underrated mode": Case(
        lambda x: [(x[0] + 1) * (1 - 1.1 * _dip(x)), x[1] - x[0] * _dip(x) + 0.1 * x[0]],
        [0.0, 0.0], 0.1, 2, (-2, 2), [(-2, 2), (-2, 2)],
    ),
    "a millionth": Case(
        lambda x: [np.exp(x[0]) + np.sin(2 * x[1]), x[1] ** 3 + x[1] - x[0], np.cos(x[0] + x[1])],
        [np.exp(0.6) + np.sin(-0.8), -1.064, np.cos(0.2)], 0.002, 2, (-2, 2),
        [(0.585, 0.615), (-0.415, -0.385)],
    ),
}  # fmt: skip

_CELLS = 20


@functools.cache
def _modes() -> np.ndarray:
    """Twenty Karhunen-Loève modes at the cells' centres; the covariance is a product."""
    centres = (np.arange(_CELLS) + 0.5) * 2 / _CELLS
    values, vectors = np.linalg.eigh(np.exp(-((centres[:, None] - centres) ** 2) / (2 * 0.2**2)))
    lines = (vectors * np.sign(vectors[0]) * np.sqrt(abs(values))).T[::-1]
    pairs = sorted(
        itertools.product(range(8), repeat=2), key=lambda p: -values[-1 - p[0]] * values[-1 - p[1]]
    )
    return np.stack([np.outer(lines[i], lines[j]) for i, j in pairs[:20]], axis=-1)


def diffusion(x: np.ndarray) -> np.ndarray:
    """−∇·(eᵍ∇u) = 0 on 20×20 bilinear elements, from u = 1 at the left to 0 at the right."""
    k = np.pad(np.exp(_modes() @ x), ((0, 0), (1, 1)))
    columns = k[:, :-1] + k[:, 1:]  # the two cells beside each node, in each column of cells
    bands = np.zeros((_CELLS + 3, _CELLS - 1, _CELLS + 1))
    bands[0] = 4 * (columns[:-1] + columns[1:])
    bands[1] = -(k[:-1, 1:] + k[1:, 1:])
    bands[_CELLS:] = -2 * k[1:, :-1], -columns[1:], -2 * k[1:, 1:]
    load = np.zeros(bands.shape[1:])
    load[0] = 3 * columns[0]
    u = solveh_banded(bands.reshape(len(bands), -1), load.ravel(), lower=True, check_finite=False)
    return u.reshape(load.shape)[3::4, 4:-1:4].ravel()


@functools.cache
def diffusion_case() -> Case:
    """With 4×4 sensors, a true field of its own, and noise of sd 0.01."""
    rng = np.random.default_rng(0)
    return Case(diffusion, rng.normal(diffusion(rng.normal(size=20)), 0.01), 0.01, 20)


def diffusion_log_density(x: np.ndarray) -> float:
    """For the peers."""
    return diffusion_case().log_density(x)


def lynx_hare_log_density(populations: Callable[..., Any], pelts: list, x: np.ndarray) -> float:
    """For the peers, in the logarithms of all eight unknowns."""
    values = np.exp(x)
    misses = np.log(populations(*values[:6]).reshape(-1, 2) / pelts) / values[6:]
    rates = (values[:4] - [1, 0.05, 1, 0.05]) / [0.5, 0.05, 0.5, 0.05]
    squares = (
        (misses**2).sum() + rates @ rates + ((x[4:] - np.repeat([np.log(10), -1], 2)) ** 2).sum()
    )
    return x[:4].sum() - len(pelts) * x[6:].sum() - squares / 2
