"""Two-parameter problems whose surrogates are wrong on purpose, and their quadrature posteriors."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

import forward
import inverse
from forward.engine import tf

NOISE = 0.1
PRIOR_MEAN = 0.3
OUTPUTS = ("a", "b", "c")

type Outputs = Callable[[ModuleType, Any, Any], list[Any]]
"""Three outputs from x and y, computed with NumPy or with the tensor engine."""


def curved(xp: ModuleType, x: Any, y: Any) -> list[Any]:
    """One bent mode near the origin."""
    return [x, y - 2 * x**2, 0 * x]


def two_modes(xp: ModuleType, x: Any, y: Any) -> list[Any]:
    """Modes at x = ±1, with 65% and 35% of the mass, and no way between them."""
    return [x**2 - 1, y - 0.5 * x, 0 * x]


@dataclass(frozen=True)
class Case:
    """Every output is observed as zero; the surrogate adds `error` to the true outputs."""

    truth: Outputs
    error: Outputs

    def problem(self, on_solve: Callable[[], Any] = lambda: None) -> inverse.Problem:
        """The problem, with a black box for its model."""

        def solve(x: float, y: float) -> list[float]:
            on_solve()
            return self.truth(np, x, y)

        prior = inverse.Prior({name: inverse.Normal(PRIOR_MEAN, 1) for name in "xy"})
        data = inverse.Observations(dict.fromkeys(OUTPUTS, 0.0), noise=NOISE)
        return inverse.Problem(forward.from_function(solve, ["x", "y"], OUTPUTS), prior, data)

    def surrogate(self) -> Any:
        """The wrong surrogate, which claims to have no error."""

        def predict(x: Any, y: Any) -> list[Any]:
            pairs = zip(self.truth(tf, x, y), self.error(tf, x, y), strict=True)
            return [true + error for true, error in pairs]

        return forward.from_tensor_function(predict, ["x", "y"], OUTPUTS)

    def quadrature(self, of_surrogate: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Grid points (n, 2) and their posterior weights."""
        x, y = np.mgrid[-2:2:801j, -2:2:801j].reshape(2, -1)
        errors = self.error(np, x, y) if of_surrogate else [0, 0, 0]
        misfit = sum((t + e) ** 2 for t, e in zip(self.truth(np, x, y), errors, strict=True))
        squares = misfit / NOISE**2 + (x - PRIOR_MEAN) ** 2 + (y - PRIOR_MEAN) ** 2
        weights = np.exp((squares.min() - squares) / 2)
        return np.column_stack([x, y]), weights / weights.sum()

    def moments(self, of_surrogate: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The posterior's means and sds."""
        points, weights = self.quadrature(of_surrogate)
        mean = weights @ points
        return mean, np.sqrt(weights @ (points - mean) ** 2)


def biased(truth: Outputs, sds: float) -> Case:
    """Off by a constant and by a bend, of `sds` noise sds."""
    return Case(truth, lambda xp, x, y: [sds * NOISE * (1 + 0.3 * xp.sin(3 * y)), 0.0, 0.0])


def everywhere(rng: np.random.Generator) -> Case:
    """Wrong by a third of a noise sd to six of them."""
    return biased(curved, rng.choice([-1, 1]) * np.exp(rng.uniform(np.log(0.3), np.log(6))))


def one_mode(rng: np.random.Generator) -> Case:
    """Right but for a patch on one of two modes, which moves that mode or suppresses it."""
    side, size = rng.choice([-1, 1]), NOISE * np.exp(rng.uniform(np.log(1), np.log(12)))
    output = np.eye(3)[rng.integers(3)]

    def error(xp: ModuleType, x: Any, y: Any) -> list[Any]:
        return [size * xp.exp(-(((x - side) / 0.6) ** 4)) * weight for weight in output]

    return Case(two_modes, error)


def hidden_tail(rng: np.random.Generator) -> Case:
    """Right but for a strip across one tail, where it finds no mass at all."""
    angle, start = rng.uniform(0, 2 * np.pi), rng.uniform(0.7, 1.7)

    def error(xp: ModuleType, x: Any, y: Any) -> list[Any]:
        along = (np.cos(angle) * x + np.sin(angle) * (y - 2 * x**2)) / NOISE
        return [0.0, 0.0, xp.tanh(10 * (along - start)) - xp.tanh(10 * (along - 5))]

    return Case(curved, error)


def past_threshold(rng: np.random.Generator) -> Case:
    """A mean shifted by 0.055 to 0.16 sd, about the audit's tolerance of 0.1."""
    return biased(curved, rng.choice([-1, 1]) * rng.uniform(0.055, 0.16))


FAMILIES = (everywhere, one_mode, hidden_tail, past_threshold)
