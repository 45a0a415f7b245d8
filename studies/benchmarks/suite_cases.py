"""Ordinary calibration problems, by what makes each hard. suite.py scores `inverse.sample`."""

import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import erfc, exp1
from suite_case import Case, Distribution, Flaw

from forward.arrays import Array

CUP_TIMES = np.linspace(0.5, 8, 10)
CUP_PRIORS = (("LogUniform", 0.05, 2), ("Normal", 90, 10), ("Normal", 20, 5))
RIVER_PRIORS = (("LogNormal", np.log(700), 0.35), ("LogNormal", np.log(0.03), 0.2))
STANDARD = ("Normal", 0, 1)

# The task lotka_volterra of sbibm (Lueckmann and others, 2021; MIT licence).
PREY = [31.783262, 1.1971166, 0.29703617, 0.71145046, 2.9415865]
PREY += [11.482614, 36.09036, 0.46229604, 0.38081983, 0.9173736]
HUNTERS = [0.8910395, 27.039942, 4.356176, 0.78444487, 0.17100818]
HUNTERS += [0.1325878, 8.727008, 16.97251, 2.7902339, 0.47567415]


def cooling(rate: Array, start: Array, room: Array, times: Array = CUP_TIMES) -> Array:
    """Newton's law of cooling."""
    return room + (start - room) * np.exp(-rate * times)


def cup(
    noise: float,
    priors: Sequence[Distribution] = CUP_PRIORS,
    function: Callable[..., Array] = cooling,
    **more: Any,
) -> Case:
    """A cooling cup, of which several cases are variants."""
    return Case(function, priors, noise, [0.4, 85, 22], **more)


def curved(a: Array, b: Array) -> Array:
    """Three outputs whose posterior is bent."""
    return np.hstack([np.sinh(a), b - 2 * np.sin(a) ** 2, 0.3 * np.exp(a * b / 2)])


def product(a: Array, b: Array) -> Array:
    """Outputs that tell only the product of two parameters."""
    return np.arange(1, 5) / (a * b)


def march(slope: Callable[[Array], Array], u: Array, dt: float, steps: int, readings: int) -> Array:
    """Runge-Kutta with `steps` between readings. The states are rows, the readings come last."""
    path = []
    for _ in range(readings):
        for _ in range(steps):
            a = slope(u)
            b = slope(u + dt / 2 * a)
            c = slope(u + dt / 2 * b)
            u = u + dt / 6 * (a + 2 * b + 2 * c + slope(u + dt * c))
        path.append(u)
    return np.concatenate(path, axis=-1)


def epidemic(
    contact: Array, incubation: Array, recovery: Array, first: Array, reported: Array
) -> Array:
    """The logarithm of the reported infections in an SEIR model, every five days."""

    def slope(u: Array) -> Array:
        new = contact * u[0] * u[2]
        return np.array([-new, new - incubation * u[1], incubation * u[1] - recovery * u[2]])

    infectious = march(slope, np.array([1 - 2 * first, first, first]), 1.0, 5, 16)[2]
    return np.log(abs(reported * infectious))


def predators(alpha: Array, beta: Array, gamma: Array, delta: Array) -> Array:
    """The logarithms of ten counts of prey, and then of ten of hunters."""

    def slope(u: Array) -> Array:
        prey, hunters = np.exp(np.minimum(u, 12))
        return np.array([alpha - beta * hunters, delta * prey - gamma])

    start = np.array([np.log(30) + 0 * alpha, 0 * alpha])
    path = np.concatenate([start, march(slope, start, 0.1, 21, 9)], axis=-1)
    return np.clip(np.hstack(path), np.log(1e-10), np.log(1e4))


def arrhenius(factor: Array, energy: Array) -> Array:
    """A reaction's rate over a narrow range of temperatures."""
    return factor * np.exp(-energy * 1e3 / 8.314 / np.linspace(600, 660, 7))


def pumping_test(transmissivity: Array, storativity: Array) -> Array:
    """Theis's drawdown, 30 m from a well."""
    argument = 225 * storativity / (transmissivity * np.geomspace(60, 1e5, 12))
    return 0.01 / (4 * np.pi * transmissivity) * exp1(argument)


def growth(start: Array, rate: Array) -> Array:
    """Exponential growth."""
    return start * np.exp(rate * np.linspace(1, 20, 10))


def mirror(x: Array, y: Array, strength: Array) -> Array:
    """A source seen by sensors on a line, which cannot tell its side."""
    return strength / ((x - np.array([-3, -1, 1, 3])) ** 2 + y**2 + 0.1)


def two_decays(first: Array, first_rate: Array, second: Array, second_rate: Array) -> Array:
    """Two exponentials, which may change places."""
    times = np.geomspace(0.05, 10, 20)
    return first * np.exp(-first_rate * times) + second * np.exp(-second_rate * times)


def aliases(frequency: Array) -> Array:
    """A wave that is read too seldom."""
    return np.cos(frequency * np.arange(1, 13))


def thin_film(thickness: Array, contrast: Array) -> Array:
    """The fringes in a film's reflectance."""
    return 0.2 + 0.1 * contrast * np.cos(4 * np.pi * 1.46 * thickness / np.linspace(400, 800, 15))


def stress(modulus: Array, strength: Array, hardening: Array) -> Array:
    """A tensile test that passes the yield point."""
    strain = np.linspace(0.0002, 0.004, 15)
    plastic = strength + hardening * (1e3 * strain - strength / modulus)
    return np.minimum(1e3 * modulus * strain, plastic)


def runoff(loss: Array, share: Array, power: Array) -> Array:
    """The runoff of eight storms, after an initial loss."""
    return share * np.maximum(0, np.array([2, 5, 8, 12, 15, 20, 30, 45.0]) - loss) ** power


def front(speed: Array, dispersion: Array) -> Array:
    """A tracer's sharp arrival."""
    hours = np.arange(1, 31.0)
    return 0.5 * erfc((10 - speed * hours) / (2 * np.sqrt(dispersion * hours)))


def levee(discharge: Array, roughness: Array) -> Array:
    """Depths behind a levee, which most floods leave dry."""
    return np.maximum(0, (discharge * roughness / 1.6) ** 0.6 - 7.3) * np.array([1, 0.8, 0.5, 0.3])


def spill(x: Array, y: Array, strength: Array) -> Array:
    """A narrow plume at three wells, to three decimals."""
    squares = (x - np.array([80, 86, 83])) ** 2 + (y - np.array([100, 100, 106])) ** 2
    return (strength * np.exp(-squares / (2 * 3**2))).round(3)


def decays(centre: Array, spread: Array, *offsets: Array) -> Array:
    """Experiments whose logarithmic rates scatter about a common centre."""
    times = np.array([0.5, 1, 2, 4])
    return np.hstack([np.exp(-np.exp(centre + spread * each) * times) for each in offsets])


def wall(*conductivities: Array) -> Array:
    """Nine layers, heated at the left by a unit flux; five sensors at eight times."""
    links = np.repeat(np.hstack(conductivities), 2, axis=1) * 18**2
    root = np.sqrt(np.r_[0.5, np.ones(17)])
    difference = (np.eye(18) - np.eye(18, k=1)) / root
    rates, shapes = np.linalg.eigh(difference.T @ (links[..., None] * difference))
    rise = 1 - np.exp(-rates[..., None] * np.geomspace(0.02, 1.5, 8))
    modes = rise * (18 * shapes[:, 0] / root[0] / rates)[..., None]
    return ((shapes / root[:, None])[:, [0, 4, 8, 11, 15]] @ modes).reshape(len(links), 40)


def layers(count: int) -> Case:
    """Twenty blurred readings of the layers' resistances."""
    distances = np.linspace(0, 1, 20)[:, None] - (np.arange(count) + 0.5) / count
    weights = np.exp(-(distances**2) / 0.02)
    weights /= weights.sum(1, keepdims=True)
    truth = np.exp(0.3 * np.random.default_rng(0).standard_normal(count))
    priors = [("LogNormal", 0, 0.3)] * count
    return Case(lambda *each: 1 / np.hstack(each) @ weights.T, priors, 0.02, truth)


def linear(count: int) -> Case:
    """A random matrix, with twice as many readings as parameters."""
    rng = np.random.default_rng(0)
    matrix, truth = rng.standard_normal((2 * count, count)), rng.standard_normal(count)
    return Case(lambda *x: np.hstack(x) @ matrix.T, [STANDARD] * count, 0.5, truth, linear=True)


def printed(digits: int) -> Flaw:
    """A solver that prints so many digits."""
    return lambda x, clean, rng: [float(f"{value:.{digits}g}") for value in clean]


def jitter(sd: float) -> Flaw:
    """The same error whenever the parameters are the same, as an adaptive solver has."""
    return lambda x, clean, rng: np.random.default_rng(zlib.crc32(x.tobytes())).normal(clean, sd)


def stochastic(sd: float) -> Flaw:
    """A new error in every solve."""
    return lambda x, clean, rng: rng.normal(clean, sd)


def dry_flag(x: Array, clean: Array, rng: np.random.Generator) -> Array:
    """A huge number that stands for no value, far from the posterior."""
    return np.where((x[0] > 1) & (CUP_TIMES > 6), -1e30, clean)


CASES = {
    # Smooth
    "cooling": cup(0.5),
    "curved": Case(curved, [STANDARD] * 2, 0.2, data=[0.1, 0, 0.3]),
    "product": Case(product, [("Uniform", 0.5, 5)] * 2, 0.002, [2, 1.5]),
    "epidemic": Case(
        epidemic,
        [
            ("LogNormal", np.log(median), sigma)
            for median, sigma in ((0.6, 0.3), (0.25, 0.3), (0.15, 0.3), (1e-3, 1), (0.3, 0.5))
        ],
        0.1,
        [0.62, 0.24, 0.18, 1.1e-3, 0.23],
    ),
    # Wide priors, and outputs over many decades
    "lotka_volterra": Case(
        predators,
        [("LogNormal", -0.125, 0.5), ("LogNormal", -3, 0.5)] * 2,
        0.1,
        data=np.log(PREY + HUNTERS),
    ),
    "arrhenius": Case(
        arrhenius, [("LogUniform", 1e5, 1e15), ("Uniform", 50, 200)], 0.02, [1e10, 120]
    ),
    "cauchy": cup(0.5, [("HalfCauchy", 1), ("HalfCauchy", 50), ("HalfCauchy", 20)]),
    "pumping_test": Case(pumping_test, [("LogUniform", 1e-6, 0.1)] * 2, 0.02, [2e-3, 3e-4]),
    "growth": Case(growth, [("LogUniform", 0.1, 100), ("Uniform", 0, 2)], 5, [3, 0.25]),
    # Several modes
    "mirror": Case(
        mirror,
        [("Uniform", -5, 5), ("Uniform", -5, 5), ("LogUniform", 1, 100)],
        0.03,
        [0.6, 1.8, 10],
    ),
    "two_decays": Case(
        two_decays, [("Uniform", 0, 2), ("LogUniform", 0.05, 20)] * 2, 0.01, [1, 0.3, 0.7, 3]
    ),
    "aliases": Case(aliases, [("Uniform", 0.5, 20)], 0.1, [2.2]),
    "thin_film": Case(thin_film, [("Uniform", 50, 5000), ("Uniform", 0, 2)], 0.01, [2300, 1]),
    # Kinks, and outputs that are flat over most of the prior
    "yield": Case(
        stress,
        [("Uniform", 150, 250), ("Uniform", 200, 600), ("LogUniform", 0.5, 20)],
        5,
        [205, 355, 4],
    ),
    "runoff": Case(
        runoff, [("Uniform", 0, 40), ("Uniform", 0.05, 1), ("Uniform", 1, 2)], 0.5, [14, 0.3, 1.3]
    ),
    "front": Case(front, [("LogUniform", 0.1, 10), ("LogUniform", 0.001, 1)], 0.02, [0.8, 0.02]),
    "levee": Case(levee, RIVER_PRIORS, 0.05, [1500, 0.034]),
    "spill": Case(
        spill,
        [("Uniform", 0, 200), ("Uniform", 0, 200), ("Uniform", 0.5, 2)],
        0.05,
        data=[0.52, 0.44, 0.41],
    ),
    # Flawed solvers. The reference is the flawless one's posterior
    "four_digits": cup(0.1, flaw=printed(4)),
    "jitter": cup(0.5, flaw=jitter(0.025)),
    "stochastic": cup(0.5, flaw=stochastic(0.15)),
    "dry_flag": cup(0.5, flaw=dry_flag),
    # Funnels
    "four_readings": cup(
        0.5,
        function=functools.partial(cooling, times=np.array([1, 2, 4, 8])),
        noise_prior=("HalfCauchy", 1),
        funnel=True,
    ),
    "levee_noise": Case(levee, RIVER_PRIORS, 0.05, [1500, 0.034], noise_prior=("HalfCauchy", 0.1)),
    "hierarchy": Case(
        decays,
        [("Normal", -0.5, 1), ("HalfNormal", 0.5), *[STANDARD] * 4],
        0.02,
        data=decays(0, 1, -0.9, -0.6, -0.4, -1.1) + np.random.default_rng(0).normal(0, 0.02, 16),
    ),
    # Many parameters
    "wall": Case(
        wall, [("LogNormal", 0, 0.7)] * 9, 0.01, [1.1, 0.9, 1.6, 1.1, 0.7, 1.3, 2.5, 1.9, 0.6]
    ),
    "layers_10": layers(10),
    "layers_30": layers(30),
    "linear_64": linear(64),
}
