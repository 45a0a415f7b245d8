"""Twelve calibration problems from other fields, with simulated readings.

They were fixed before `inverse.sample` was first run on any of them. Do not adjust one to suit it.
"""

import numpy as np
from suite_case import Case, Distribution

from forward.arrays import Array

# A made-up calibration curve, with a plateau like that of the early Iron Age.
CALENDAR_AGES = np.arange(2200, 3001, 50)
CARBON_AGES = [2190, 2260, 2240, 2370, 2440, 2430, 2465, 2500, 2470]
CARBON_AGES += [2520, 2480, 2610, 2710, 2760, 2800, 2830, 2900]
STATIONS = np.array(
    [(5, 10), (18, -6), (27, 22), (41, 3), (60, -25), (85, 40), (120, 5), (150, -30)]
)
NIGHTS = np.array([0, 1.1, 3, 4.9, 8, 12.1, 13, 19.9, 27, 28.1, 33, 41.9, 47, 55.1, 56, 62.9])


def radiocarbon(age: Array) -> Array:
    """The radiocarbon age of a sample, as three laboratories measure it."""
    return np.interp(age, CALENDAR_AGES, CARBON_AGES) * np.ones(3)


def enzyme(fastest: Array, affinity: Array, inhibition: Array) -> Array:
    """The initial rates of an enzyme that its own substrate inhibits (Haldane)."""
    substrate = np.geomspace(0.2, 20, 10)
    return fastest * substrate / (affinity + substrate + substrate**2 / inhibition)


def oral_dose(absorption: Array, elimination: Array, volume: Array) -> Array:
    """Plasma concentrations after 500 mg. With another volume, the two rates may change places."""
    hours = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24])
    slower, gap = np.minimum(absorption, elimination), abs(absorption - elimination) + 1e-12
    return 500 / volume * absorption * np.exp(-slower * hours) * -np.expm1(-gap * hours) / gap


def fatigue(coefficient: Array, exponent: Array, first: Array) -> Array:
    """A crack's length in mm by Paris's law, at a stress range of 80 MPa. It ends at 50 mm."""
    cycles, power = np.linspace(0, 450_000, 10), 1 - exponent / 2
    growth = coefficient * (80 * np.sqrt(np.pi)) ** exponent * cycles
    remaining = np.maximum((first / 1e3) ** power + power * growth, 0.05**power)
    return 1e3 * remaining ** (1 / power)


def dose_response(bottom: Array, top: Array, half_dose: Array, slope: Array) -> Array:
    """Hill's curve in duplicate, at doses that stop short of its upper plateau."""
    doses = np.repeat(np.geomspace(0.01, 10, 7), 2)
    return bottom + (top - bottom) / (1 + (half_dose / doses) ** slope)


def ring_down(amplitude: Array, frequency: Array, damping: Array, phase: Array) -> Array:
    """A damped oscillator's free vibration."""
    angle = 2 * np.pi * frequency * np.linspace(0, 2, 41)
    return amplitude * np.exp(-damping * angle) * np.cos(np.sqrt(1 - damping**2) * angle + phase)


def earthquake(east: Array, north: Array, depth: Array, origin: Array, speed: Array) -> Array:
    """First arrivals, all to one side: the direct wave, or the one along the Moho at 30 km."""
    distance, mantle = np.hypot(east - STATIONS[:, 0], north - STATIONS[:, 1]), 8.0
    refracted = distance / mantle + (60 - depth) * np.sqrt(1 / speed**2 - 1 / mantle**2)
    return origin + np.minimum(np.hypot(distance, depth) / speed, refracted)


def gravity(
    place: Array, depth: Array, radius: Array, contrast: Array, level: Array, trend: Array
) -> Array:
    """The anomaly in mGal over a buried sphere, on a regional trend per km."""
    stations = np.linspace(-600, 600, 17)
    mass = 4 / 3 * np.pi * radius**3 * contrast
    anomaly = 6.674e-6 * mass * depth / np.hypot(stations - place, depth) ** 3
    return anomaly + level + trend * stations / 1e3


def rating_curve(
    channel: Array, zero: Array, exponent: Array, bank: Array, floodplain: Array
) -> Array:
    """The logarithms of gauged discharges. A floodplain adds to them above the bank."""
    stages = np.array([0.45, 0.52, 0.6, 0.71, 0.85, 0.98, 1.2, 1.45, 1.7, 2.05, 2.4, 2.9])
    over_bank = floodplain * np.maximum(stages - bank, 0) ** (5 / 3)
    return np.log(channel * (stages - zero) ** exponent + over_bank)


def radial_velocity(
    period: Array,
    amplitude: Array,
    eccentricity: Array,
    periastron: Array,
    phase: Array,
    offset: Array,
) -> Array:
    """A star's velocity under one planet. `phase` is the mean anomaly on the first night."""
    mean = 2 * np.pi * NIGHTS / period + phase
    eccentric = mean + eccentricity * np.sin(mean)
    for _ in range(4):  # Newton's method on Kepler's equation
        residual = eccentric - eccentricity * np.sin(eccentric) - mean
        eccentric -= residual / (1 - eccentricity * np.cos(eccentric))
    cosine, root = np.cos(eccentric), np.sqrt(1 - eccentricity**2)
    along = root * cosine * np.cos(periastron) - np.sin(eccentric) * np.sin(periastron)
    return offset + amplitude * root * along / (1 - eccentricity * cosine)


def impedance(series: Array, diffusion: Array, *arcs: Array) -> Array:
    """A battery's impedance in mΩ, real and then imaginary: a resistor, Warburg's tail, two arcs.

    Each arc has a resistance, a time constant and the exponent of its constant-phase element.
    """
    angular = 2 * np.pi * np.geomspace(0.05, 2000, 14)
    total = series + diffusion * (1 - 1j) / np.sqrt(angular)
    for resistance, time, exponent in (arcs[:3], arcs[3:]):
        total = total + resistance / (1 + (angular * time) ** exponent * 1j**exponent)
    return np.hstack([total.real, total.imag])


def spectrum(level: Array, tilt: Array, *peaks: Array) -> Array:
    """Lorentzian peaks, each with a height, a centre and a half width, on a sloping baseline."""
    shifts = np.linspace(1300, 1700, 50)
    total = level + tilt * (shifts - 1500) / 200
    for height, centre, width in zip(peaks[::3], peaks[1::3], peaks[2::3], strict=True):
        total += height / (1 + ((shifts - centre) / width) ** 2)
    return total


def peak(centre: float) -> list[Distribution]:
    """The priors of a peak whose centre is roughly known."""
    return [("HalfNormal", 1), ("Normal", centre, 10), ("LogNormal", np.log(20), 0.5)]


def arc(shortest: float, longest: float) -> list[Distribution]:
    """The priors of an arc whose time constant lies in this range."""
    return [("LogUniform", 1, 100), ("LogUniform", shortest, longest), ("Uniform", 0.5, 1)]


CASES = {
    # Smooth, with ridges
    "enzyme": Case(
        enzyme, [("LogUniform", 1, 1000), *[("LogUniform", 0.01, 100)] * 2], 1.0, [100, 4, 3]
    ),
    "gravity": Case(
        gravity,
        [
            ("Uniform", -500, 500),
            ("Uniform", 150, 600),
            ("Uniform", 20, 150),
            ("Uniform", 200, 1500),
            ("Normal", 0, 0.5),
            ("Normal", 0, 0.5),
        ],
        0.015,
        [70, 220, 95, 700, 0.12, -0.2],
    ),
    "impedance": Case(
        impedance,
        [("LogUniform", 1, 100), ("LogUniform", 0.1, 50), *arc(1e-4, 1e-2), *arc(1e-2, 1)],
        0.15,
        [22, 3, 6, 1.5e-3, 0.8, 12, 0.04, 0.85],
    ),
    "spectrum": Case(
        spectrum,
        [("Normal", 0, 0.3), ("Normal", 0, 0.1), *peak(1350), *peak(1580), *peak(1620)],
        0.02,
        [0.1, 0.03, 0.7, 1347, 28, 1.0, 1584, 18, 0.25, 1615, 12],
    ),
    # Several modes
    "radiocarbon": Case(radiocarbon, [("Uniform", 2200, 3000)], 20, [2560]),
    "oral_dose": Case(
        oral_dose,
        [("LogNormal", 0, 1), ("LogNormal", np.log(0.2), 1), ("LogNormal", np.log(30), 0.8)],
        0.1,
        [0.55, 0.17, 38],
        log_normal=True,
    ),
    "ring_down": Case(  # the phase's posterior lies at both ends of its prior
        ring_down,
        [
            ("LogUniform", 0.1, 10),
            ("Uniform", 1, 8),
            ("LogUniform", 0.002, 0.3),
            ("Uniform", -np.pi, np.pi),
        ],
        0.1,
        [1.2, 3.3, 0.04, 3.1],
    ),
    "radial_velocity": Case(
        radial_velocity,
        [
            ("LogUniform", 10, 40),
            ("LogUniform", 1, 100),
            ("Uniform", 0, 0.7),
            *[("Uniform", 0, 2 * np.pi)] * 2,
            ("Normal", 0, 20),
        ],
        3,
        [17.3, 25, 0.3, 2.2, 3.6, 4],
    ),
    # Kinks
    "fatigue": Case(
        fatigue,
        [("LogUniform", 1e-13, 1e-10), ("Uniform", 2.2, 4.5), ("LogNormal", np.log(2), 0.3)],
        0.15,
        [1e-11, 3, 2.2],
    ),
    "earthquake": Case(
        earthquake,
        [
            ("Uniform", -100, 100),
            ("Uniform", -100, 100),
            ("Uniform", 0, 30),
            ("Uniform", -10, 10),
            ("Normal", 6, 0.2),
        ],
        0.1,
        [-12, 4, 11, 0.5, 6.1],
        dof=3,
    ),
    # Inferred noise
    "dose_response": Case(
        dose_response,
        [
            ("Normal", 0, 10),
            ("Uniform", 50, 200),
            ("LogUniform", 0.001, 1000),
            ("LogNormal", 0, 0.5),
        ],
        4,
        [3, 100, 4, 1.2],
        noise_prior=("HalfNormal", 10),
    ),
    "rating_curve": Case(
        rating_curve,
        [
            ("LogNormal", np.log(20), 0.5),
            ("Uniform", -0.2, 0.4),
            ("Normal", 5 / 3, 0.1),
            ("Uniform", 1, 3),
            ("LogNormal", np.log(50), 1),
        ],
        0.05,
        [17, 0.21, 1.62, 1.85, 65],
        noise_prior=("HalfNormal", 0.1),
    ),
}
