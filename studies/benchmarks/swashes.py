"""Closed-form flows from the SWASHES collection (Delestre and others, 2013)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import integrate, optimize

import forward

G = 9.81


def dam_break(x: np.ndarray, time: float, left: float, right: float) -> np.ndarray:
    """Stoker's depth, or on a dry bed Ritter's, for a dam at zero."""
    c0, ratio = np.sqrt(G * left), x / time
    fan = np.clip((2 * c0 - ratio) / 3, 0, c0) ** 2 / G
    if not right:
        return fan

    def mismatch(h: float) -> float:
        return 2 * (c0 - np.sqrt(G * h)) - (h - right) * np.sqrt(G * (h + right) / (2 * h * right))

    middle = optimize.brentq(mismatch, right, left, xtol=1e-15)
    shock = 2 * (c0 - np.sqrt(G * middle)) * middle / (middle - right)
    return np.where(ratio < shock, np.maximum(fan, middle), right)


def irregular(x: np.ndarray, y: np.ndarray, bed: Any = None) -> forward.Mesh:
    """A grid whose inner nodes are shaken, so that no error cancels by symmetry."""
    grid = forward.Mesh.grid(x, y)
    low, high = grid.points.min(axis=0), grid.points.max(axis=0)
    shaken = np.random.default_rng(0).uniform(-0.15, 0.15, grid.points.shape)
    inner = (low < grid.points) & (grid.points < high)
    points = grid.points + inner * shaken * [x[1] - x[0], y[1] - y[0]]
    return forward.Mesh(points, grid.triangles, bed, tags=grid.tags)


def strip(length: float, cells: int, bed: Any = None) -> forward.Mesh:
    """A channel four cells wide."""
    return irregular(np.linspace(0, length, cells + 1), np.arange(5) * length / cells, bed)


@dataclass(frozen=True)
class Case:
    """A mesh for a number of cells along it, a model's settings, and the true final depth."""

    mesh: Callable[[int], forward.Mesh]
    depth: Callable[[np.ndarray, np.ndarray], np.ndarray]
    settings: Callable[[forward.Mesh], dict] = field(default=lambda mesh: {})

    def model(self, cells: int, **more: Any) -> forward.ShallowWater:
        """Without parameters."""
        mesh = self.mesh(cells)
        return forward.ShallowWater(mesh, **{"manning": 0} | self.settings(mesh) | more)

    def error(self, cells: int) -> float:
        """Of the depth, relative, in the L1 norm."""
        model = self.model(cells)
        true, areas = self.depth(*model.mesh.centres.T), model.mesh.areas
        return areas @ abs(model.solve({}).fields["depth"] - true) / (areas @ true)


def _dam(right: float) -> Case:
    return Case(
        lambda cells: strip(10, cells),
        lambda x, y: dam_break(x - 5, 6, 0.005, right),
        lambda mesh: {"initial_level": halves(mesh, 0.005, right), "until": 6},
    )


def halves(mesh: forward.Mesh, left: float, right: float) -> np.ndarray:
    """A level for each half of a grid, so that the dam lies along edges."""
    return np.where(np.arange(len(mesh.areas)) < len(mesh.areas) / 2, left, right)


def macdonald_depth(x: np.ndarray, y: object = None) -> np.ndarray:
    """The undulating channel of 5 km."""
    return 9 / 8 + np.sin(10 * np.pi * x / 5000) / 4


def macdonald_bed(x: np.ndarray, y: object = None) -> np.ndarray:
    """The bed on which that depth is steady, at 2 m²/s and n = 0.03."""

    def energy(x: np.ndarray) -> np.ndarray:
        return macdonald_depth(x) + 4 / (2 * G * macdonald_depth(x) ** 2)

    fine = np.linspace(0, 5000, 200_001)
    lost = integrate.cumulative_simpson(
        0.06**2 / macdonald_depth(fine) ** (10 / 3), x=fine, initial=0
    )
    return energy(5000) - energy(x) + np.interp(x, fine, lost[-1] - lost)


def _macdonald(mesh: forward.Mesh) -> dict:
    ends = [forward.Inflow("left", 2 * mesh.points[:, 1].max()), forward.Level("right", 9 / 8)]
    return {"manning": 0.03, "boundaries": ends, "tolerance": 1e-8}


def bowl(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Thacker's bed."""
    return 0.1 * ((x - 2) ** 2 + (y - 2) ** 2 - 1)


def _thacker(level: Callable[..., np.ndarray], until: float, velocity: tuple) -> Case:
    return Case(
        lambda cells: irregular(*[np.linspace(0, 4, cells + 1)] * 2, bowl),
        lambda x, y: np.maximum(level(x, y) - bowl(x, y), 0),
        lambda mesh: {"initial_level": level, "initial_velocity": velocity, "until": until},
    )


def _radial(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return 0.1 * (1.25 - 1 - ((x - 2) ** 2 + (y - 2) ** 2) * (1.25**2 - 1))


CASES = {
    "Stoker": _dam(0.001),
    "Ritter": _dam(0.0),
    "MacDonald": Case(lambda cells: strip(5000, cells, macdonald_bed), macdonald_depth, _macdonald),
    "Thacker, radial": _thacker(_radial, 6.72855, (0, 0)),
    "Thacker, planar": _thacker(lambda x, y: 0.1 * (x - 2.25), 13.4571, (0, 0.7003571)),
}
