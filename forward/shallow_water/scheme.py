"""One step of the scheme, for one cell or one edge.

Cell-centred finite volumes: a limited linear reconstruction, half a step of prediction (Hancock),
a hydrostatic HLLC flux (Audusse and others, 2004) and implicit friction.

Nothing here branches, so a name may be a number, under Numba, or a tensor of many cells and runs.
"""

from typing import Any

from forward.engine import tf

type Real = Any
type Reals = Any
"""A tuple of them."""

GRAVITY = 9.81
WALL, INFLOW, LEVEL, OUTFLOW = 0.0, 1.0, 2.0, 3.0
DRY = 1e-10
_STILL, _TINY = 1e-14, 1e-30
_COURANT = 0.9
# Dry land has no waves, and still needs a finite step.
_LEAST_SPEED = 0.5
# The limiter lets a side pass its neighbours by these shares of the depth and the speed. Smooth
# flow is then never clipped, which gives second order and lets steady runs settle.
_LEVEL_SLACK, _SPEED_SLACK = 0.01, 0.05
# Where the depth changes abruptly, as at a groyne, slopes would feed waves without end. They fade
# out as the least depth around falls between these shares of the greatest.
_FADING_LEVEL, _FADING_VELOCITY = (0.1, 0.4), (0.5, 0.9)
# A bore would overshoot and spoil the peak level, so slopes are halved where the velocity falls
# across a cell by these shares of the wave speed.
_BORE = (0.03, 0.15)
# An explicit step is stable up to this eddy viscosity, in wave speeds times inscribed radii.
_MOST_VISCOSITY = 0.15
# HLLC leaves shear across a still edge undamped, and eddies one cell wide would grow.
# Behind a bore they would also roughen the water.
_SHEAR_DAMPING, _BORE_DAMPING = 0.01, 4.0


def where(condition: Real, yes: Real, no: Real) -> Real:
    """The four operations that each driver provides."""
    return tf.where(condition, yes, no)


def larger(a: Real, b: Real) -> Real:
    """The maximum."""
    return tf.maximum(a, b)


def smaller(a: Real, b: Real) -> Real:
    """The minimum."""
    return tf.minimum(a, b)


def root(a: Real) -> Real:
    """The square root."""
    return tf.sqrt(a)


def reconstruct(water: Reals, around: Reals, shape: Reals, step: Real) -> Reals:
    """At each of three sides, half a step on: depth, level, velocity, and the push of the slope.

    The force of the eddy viscosity follows them.

    Args:
        water: depth, velocity in x and y, depth times eddy viscosity, and the friction's drag.
        around: the first four of those, for each neighbour.
        shape: a row of `Geometry.shapes`.
    """
    h, u, v, mixing, drag = water[:5]
    (bed, bed_x, bed_y), rises, rx, ry = shape[:3], shape[3:6], shape[12:15], shape[15:18]
    a, b, c = around[:4], around[4:8], around[8:]
    depths, per_depth = (a[0], b[0], c[0]), 1 / (h + _TINY)
    levels = (
        _rise(a[0] + rises[0] - h, a[0] * per_depth),
        _rise(b[0] + rises[1] - h, b[0] * per_depth),
        _rise(c[0] + rises[2] - h, c[0] * per_depth),
    )
    us, vs = (a[1] - u, b[1] - u, c[1] - u), (a[2] - v, b[2] - v, c[2] - v)
    # A bore on a flat bed is harmless, and so is an even sheet on a slope.
    if_still = h - rises[0], h - rises[1], h - rises[2]
    evenness = larger(_evenness(h, depths), _evenness(h, if_still))
    squeeze = -(_dot(us, shape[6:9]) + _dot(vs, shape[9:12])) * root(_dot(rx, rx) + _dot(ry, ry))
    calm = 1 - _ramp(squeeze * root(per_depth / GRAVITY), _BORE) / 2
    slack, trust = _SPEED_SLACK * root(u * u + v * v), calm * _ramp(evenness, _FADING_VELOCITY)
    level_x, level_y = _slope(
        levels, shape, _LEVEL_SLACK * h, calm * _ramp(evenness, _FADING_LEVEL)
    )
    (ux, uy), (vx, vy) = _slope(us, shape, slack, trust), _slope(vs, shape, slack, trust)

    # Cutting the depth's slope bends the bed, and leaves the level alone.
    hx, hy = level_x - bed_x, level_y - bed_y
    share = smaller(h / larger(-_least(_at_sides(hx, hy, rx, ry)), _TINY), 1.0)
    hx, hy = share * hx, share * hy

    half = step / 2
    un = u - half * (u * ux + v * uy + GRAVITY * level_x)
    vn = v - half * (u * vx + v * vy + GRAVITY * level_y)
    kept = _after_friction(un, vn, half * drag)
    h, un, vn = larger(h - half * (u * hx + v * hy + h * (ux + vy)), 0.0), kept * un, kept * vn

    dh, dl = _at_sides(hx, hy, rx, ry), _at_sides(level_x, level_y, rx, ry)
    du, dv = _at_sides(ux, uy, rx, ry), _at_sides(vx, vy, rx, ry)
    h0, h1, h2 = larger(h + dh[0], 0.0), larger(h + dh[1], 0.0), larger(h + dh[2], 0.0)
    level = bed + h
    links = (
        shape[18] * smaller(mixing, a[3]),
        shape[19] * smaller(mixing, b[3]),
        shape[20] * smaller(mixing, c[3]),
    )
    return (
        h0, level + dl[0], un + du[0], vn + dv[0], GRAVITY / 2 * (h0 + h) * dl[0],
        h1, level + dl[1], un + du[1], vn + dv[1], GRAVITY / 2 * (h1 + h) * dl[1],
        h2, level + dl[2], un + du[2], vn + dv[2], GRAVITY / 2 * (h2 + h) * dl[2],
        _dot(links, us), _dot(links, vs),
    )  # fmt: skip


def _evenness(h: Real, others: Reals) -> Real:
    return smaller(_least(others), h) / (larger(_most(others), h) + _TINY)


def _ramp(value: Real, ends: Reals) -> Real:
    return smaller(larger((value - ends[0]) * (1 / (ends[1] - ends[0])), 0.0), 1.0)


def _rise(to_neighbour: Real, relative_depth: Real) -> Real:
    """A bank is no water level, and shallow water has little say."""
    return where(to_neighbour > 0, smaller(4 * relative_depth, 1.0) * to_neighbour, to_neighbour)


def _slope(changes: Reals, shape: Reals, slack: Real, most: Real) -> Reals:
    """By least squares, and cut so that no side passes the neighbours (Barth and Jespersen)."""
    x, y = _dot(changes, shape[6:9]), _dot(changes, shape[9:12])
    sides = _at_sides(x, y, shape[12:15], shape[15:18])
    up, down = _most(sides) + _TINY, _TINY - _least(sides)
    above, below = larger(_most(changes), 0.0) + slack, slack - smaller(_least(changes), 0.0)
    share = smaller(smaller(above * down, below * up) / (up * down), most)
    return share * x, share * y


def flux(left: Reals, right: Reals, edge: Reals) -> Reals:
    """What leaves each of two cells through their edge: mass, momentum, wave speed, and open depth.

    Pressures count from each cell's own, so that still water feels nothing.

    Args:
        edge: the unit normal and the length.
    """
    nx, ny, length = edge
    sill = larger(left[1] - left[0], right[1] - right[0])
    hl, hr = smaller(left[1] - sill, left[0]), smaller(right[1] - sill, right[0])
    hl, hr = where(hl > DRY, hl, 0 * sill), where(hr > DRY, hr, 0 * sill)
    ul, ur = left[2] * nx + left[3] * ny, right[2] * nx + right[3] * ny
    tl, tr = left[3] * nx - left[2] * ny, right[3] * nx - right[2] * ny

    cl, cr = root(GRAVITY * hl), root(GRAVITY * hr)
    # Einfeldt's speeds, from Roe's averages.
    mean, c = (cl * ul + cr * ur) / (cl + cr + _TINY), root(GRAVITY / 2 * (hl + hr))
    slow = smaller(where(hl > DRY, smaller(ul - cl, mean - c), mean - 2 * cr), 0.0)
    fast = larger(where(hr > DRY, larger(ur + cr, mean + c), mean + 2 * cl), 0.0)

    ql, qr, spread = hl * ul, hr * ur, 1 / (fast - slow + _TINY)
    mass = (fast * ql - slow * qr + slow * fast * (hr - hl)) * spread
    jump = GRAVITY / 2 * (hr - hl) * (hr + hl)
    normal = (fast * ql * ul - slow * (qr * ur + jump) + slow * fast * (qr - ql)) * spread
    least = smaller(hl, hr)
    damping = smaller(_SHEAR_DAMPING * least + _BORE_DAMPING * abs(hr - hl), least / 2)
    along = mass * where(mass > 0, tl, tr) + damping * c * (tl - tr)
    fx, fy = normal * nx - along * ny, normal * ny + along * nx
    speed = larger(fast, -slow)
    # A slope pushes only through the part of the side that is open.
    pl, pr = left[4] * hl / (left[0] + _TINY), right[4] * hr / (right[0] + _TINY) - jump
    return (
        length * mass, length * (fx + pl * nx), length * (fy + pl * ny), length * speed, hl,
        -length * mass, -length * (fx + pr * nx), -length * (fy + pr * ny), length * speed, hr,
    )  # fmt: skip


def boundary_flux(inside: Reals, edge: Reals, kind: Real, value: Real) -> Reals:
    """As `flux`, where `value` is an inflow per unit of length, or a level."""
    h, level, u, v = inside[:4]
    nx, ny, length = edge
    out, c = u * nx + v * ny, root(GRAVITY * h)

    # A level holds only against slow flow, and cannot lie below the bed.
    held = (kind == LEVEL) & (out <= c)
    ghost = where(held, larger(h + value - level, 0.0), h)
    ghost_c = root(GRAVITY * ghost)
    # The wave that leaves keeps its invariant. Nothing may enter through a free outflow.
    ghost_out = where(held, larger(out + 2 * (c - ghost_c), -ghost_c), abs(out))
    turn = where(kind == WALL, -out, ghost_out) - out
    passed = flux(inside, (ghost, level - h + ghost, u + turn * nx, v + turn * ny, 0 * h), edge)

    # An inflow stands as deep as the wave that leaves says, and at least at its critical depth.
    critical = _cube_root(value * value / GRAVITY + _TINY)
    depth = larger(h + (value + h * out) / (c + abs(out) + root(GRAVITY * critical)), critical)
    push = length * (value * value / depth + GRAVITY / 2 * (depth - h) * (depth + h) + inside[4])
    fed = (kind == INFLOW) & (value > 0)
    shut = (kind == WALL) | (kind == INFLOW)
    return (
        where(fed, -length * value, where(shut, 0 * h, passed[0])),
        where(fed, push * nx, passed[1]),
        where(fed, push * ny, passed[2]),
        where(fed, length * (value / depth + root(GRAVITY * depth)), passed[3]),
        passed[4],
    )


def supply(h: Real, fluxes: Reals, step: Real, sizes: Reals) -> Real:
    """The share of its outflow that a cell can afford, so that no depth becomes negative."""
    out = larger(fluxes[0], 0.0) + larger(fluxes[5], 0.0) + larger(fluxes[10], 0.0)
    step = _own_step(step, h, fluxes, sizes)
    return smaller((h + _TINY) / (step * sizes[0] * out + _TINY), 1.0)


def update(
    water: Reals, fluxes: Reals, shares: Reals, step: Real, given: Reals, elapsed: Real
) -> Reals:
    """The new `water` of `reconstruct`, and the longest stable step.

    Args:
        fluxes: `flux` at the three sides, and the eddy viscosity's force.
        shares: the cell's `supply`, and its three neighbours'.
        given: one over the area, the perimeter, and a row of `Forcing.cells`.
        elapsed: the seconds for which a source has been changing.
    """
    h, u, v = water[:3]
    per_area, perimeter, _, manning, mixing, source, source_rate = given
    source, step = source + elapsed * source_rate, _own_step(step, h, fluxes, given)
    paid = (
        where(fluxes[0] > 0, shares[0], shares[1]),
        where(fluxes[5] > 0, shares[0], shares[2]),
        where(fluxes[10] > 0, shares[0], shares[3]),
    )
    rate = step * per_area
    depth = larger(h - rate * _dot(paid, (fluxes[0], fluxes[5], fluxes[10])) + step * source, 0.0)
    qx = h * u + rate * (fluxes[15] - _dot(paid, (fluxes[1], fluxes[6], fluxes[11])))
    qy = h * v + rate * (fluxes[16] - _dot(paid, (fluxes[2], fluxes[7], fluxes[12])))

    per_depth, waves = 1 / larger(depth, DRY), fluxes[3] + fluxes[8] + fluxes[13]
    drag = GRAVITY * manning * manning * per_depth * _cube_root(per_depth)
    u, v = qx * per_depth, qy * per_depth
    # What is left in a cell that has just drained must not outrun the waves that drained it.
    speed = root(u * u + v * v + _TINY)
    most = 2 * waves / (perimeter * speed)
    # The faint forerunners of a wave would underflow, which slows a processor tenfold.
    moving = (depth > DRY) & (speed > _STILL)
    kept = where(moving, smaller(_after_friction(u, v, step * drag), most), 0 * h)
    # The eddy viscosity is `mixing` times the friction velocity times the depth.
    stable = _MOST_VISCOSITY * 2 * GRAVITY**0.5 / (per_area * perimeter)
    eddies = depth * root(depth) * smaller(mixing * root(drag) * kept * speed * depth, stable)
    return depth, kept * u, kept * v, eddies, drag, _stable_step(larger(h, depth), fluxes, given)


def _stable_step(h: Real, fluxes: Reals, sizes: Reals) -> Real:
    least = sizes[1] * larger(root(GRAVITY * h), _LEAST_SPEED)
    # A side that is deeper than its cell moves the cell's water faster.
    per_depth = 1 / (h + _TINY)
    waves = (
        fluxes[3] * larger(fluxes[4] * per_depth, 1.0)
        + fluxes[8] * larger(fluxes[9] * per_depth, 1.0)
        + fluxes[13] * larger(fluxes[14] * per_depth, 1.0)
    )
    return 2 * _COURANT / (sizes[0] * larger(waves, least))


def _own_step(step: Real, h: Real, fluxes: Reals, sizes: Reals) -> Real:
    """An infinite step asks for local time steps, at each cell's pace."""
    return where(step > 1e300, sizes[2] * _stable_step(h, fluxes, sizes), step)


def watch(depth: Real, records: Reals, time: Real) -> Reals:
    """The greatest depth, and the last time at which the water had yet to pass a mark."""
    peak, arrival, mark = records[:3]
    return larger(peak, depth), where(peak > mark, arrival, time + 0 * arrival)


def _after_friction(u: Real, v: Real, drag: Real) -> Real:
    """The share of a velocity that is left, from backward Euler solved exactly."""
    return 2 / (1 + root(1 + 4 * drag * root(u * u + v * v)))


def _cube_root(a: Real) -> Real:
    """From roots and Halley's iteration, which vectorise where a power does not."""
    fourth = root(root(a))
    sixteenth = root(root(fourth))
    guess = fourth * sixteenth * root(root(sixteenth))
    for _ in range(2):
        cube = guess * guess * guess
        guess = guess * (cube + 2 * a) / (2 * cube + a)
    return guess


def _at_sides(x: Real, y: Real, rx: Reals, ry: Reals) -> Reals:
    return x * rx[0] + y * ry[0], x * rx[1] + y * ry[1], x * rx[2] + y * ry[2]


def _dot(a: Reals, b: Reals) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _most(a: Reals) -> Real:
    return larger(larger(a[0], a[1]), a[2])


def _least(a: Reals) -> Real:
    return smaller(smaller(a[0], a[1]), a[2])
