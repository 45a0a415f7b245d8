"""A generated river: a winding channel in its flood plain, under a bridge on three piers."""

import numpy as np

import forward

LENGTH, WIDTH, SLOPE = 2000.0, 420.0, 5e-4
BRIDGE, PIERS = 1000.0, (-35.0, 0.0, 35.0)
OUTLET_LEVEL = 103.7
PLAIN_MANNING = 0.06


def centre_line(x: np.ndarray) -> np.ndarray:
    """The channel's y."""
    return 45 * np.sin(2 * np.pi * x / LENGTH) ** 3


def bed(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A channel 3 m deep, uneven plains that rise away from it, and the bridge's ramps."""
    across = abs(y - centre_line(x))
    bank = 0.5 + 0.5 * np.tanh((across - 62) / 14)
    plain = 3 + 0.013 * np.maximum(across - 70, 0) + 0.2 * np.sin(x / 130) * np.cos(y / 90)
    ramps = 1.5 * np.exp(-(((x - BRIDGE) / 70) ** 2))
    return 100 + SLOPE * (LENGTH - x) + bank * (plain + ramps)


def mesh(resolution: int = 6) -> forward.Mesh:
    """600 resolution² triangles, less the piers'; the zones are ``channel`` and ``plain``."""
    x, y = np.linspace(0, LENGTH, 25 * resolution + 1), np.linspace(0, WIDTH, 12 * resolution + 1)
    whole = forward.Mesh.grid(x, y - WIDTH / 2, bed)
    along, across = whole.centres.T
    in_pier = (abs(along - BRIDGE) < 40 / 3) & (abs(across[:, None] - PIERS).min(axis=1) < 35 / 6)
    river = forward.Mesh(whole.points, whole.triangles[~in_pier], bed, tags=whole.tags)
    return river.with_zones({"channel": lambda x, y: abs(y - centre_line(x)) < 70})


GAUGES = {
    f"km{x / 1000:g}": (x, float(centre_line(np.array(x))) + 17.0)
    for x in (100, 400, 700, 900, 1100, 1300, 1600, 1900)
}


def steady(resolution: int = 6, manning: float | str = "n") -> forward.ShallowWater:
    """The discharge ``Q``, and the channel's roughness, to depths and gauges."""
    typical = {"Q": 1000.0} | ({manning: 0.03} if isinstance(manning, str) else {})
    return forward.ShallowWater(
        mesh(resolution),
        manning={"channel": manning, ...: PLAIN_MANNING},
        boundaries=[forward.Inflow("left", "Q"), forward.Level("right", OUTLET_LEVEL)],
        initial_level=lambda x, y: OUTLET_LEVEL + SLOPE * (LENGTH - x),
        gauges=GAUGES,
        warm_start=typical,
    )


def dam_break(resolution: int = 6, times: int = 100) -> forward.ShallowWater:
    """A gate 300 m above the bridge, with the water behind it ``rise`` metres higher, gives way."""
    return forward.ShallowWater(
        mesh(resolution),
        manning={"channel": 0.03, ...: PLAIN_MANNING},
        boundaries=[forward.Level("right", OUTLET_LEVEL)],
        initial_level=lambda x, y, rise: OUTLET_LEVEL + rise * (x < BRIDGE - 300),
        until=100,
        times=np.linspace(0, 100, times + 1)[1:],
    )
