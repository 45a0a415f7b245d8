"""A covariance's leading modes in the mass-weighted norm, without its dense matrix.

The Nyström approximation C ≈ C[:, L] C[L, L]⁻¹ C[L, :] on landmarks L has low rank, so its
eigenproblem is small. Each mode is as smooth as the kernel, and the variance that the modes keep is
known exactly.
"""

from collections.abc import Callable, Iterator

import numpy as np

from forward import progress
from forward.arrays import Array
from forward.nodes import Nodes
from surrogates.kernels import farthest_first

type Correlation = Callable[[Array, Array], Array]

MOST_MODES = 1000
_LANDMARKS_PER_MODE, _FEWEST_LANDMARKS = 4, 512
# As many modes again as are kept show the remainder's shape; these limits keep it rich and small.
_FEWEST_FOLLOWING, _MOST_FOLLOWING = 32, 256
_ENTRIES_AT_ONCE = 2**22
_ROUND_OFF = 1e-12


def leading_modes(
    nodes: Nodes, correlation: Correlation, count: int | None, share: float
) -> tuple[Array, Array, Array]:
    """Modes times their sds, (modes, nodes); their shares of the variance; and the next modes.

    Without a `count`, as many as hold this `share`, up to `MOST_MODES`.
    """
    points, weights = nodes.points - nodes.points.mean(axis=0), nodes.masses / nodes.masses.sum()
    size = max(_FEWEST_LANDMARKS, _LANDMARKS_PER_MODE * (count or 0))
    while True:
        landmarks = points[farthest_first(points, size)]
        shares, combinations = _eigenpairs(points, weights, landmarks, correlation)
        needed = count or int(np.searchsorted(np.cumsum(shares), share)) + 1
        if len(landmarks) < size or size >= _LANDMARKS_PER_MODE * min(needed, MOST_MODES):
            break
        size = min(2 * size, _LANDMARKS_PER_MODE * MOST_MODES)
    count = min(needed, MOST_MODES)
    end = count + int(np.clip(count, _FEWEST_FOLLOWING, _MOST_FOLLOWING))
    parts = [
        (block @ combinations[:, :count], block @ combinations[:, count:end])
        for _, block in _blocks(points, landmarks, correlation)
    ]
    kept, following = (np.vstack(each).T.copy() for each in zip(*parts, strict=True))
    return kept, shares[:count], following


def _eigenpairs(
    points: Array, weights: Array, landmarks: Array, correlation: Correlation
) -> tuple[Array, Array]:
    """Eigenvalues, largest first, and each mode as a combination of the landmarks' columns."""
    values, vectors = np.linalg.eigh(correlation(landmarks, landmarks))
    sound = values > _ROUND_OFF * values[-1]
    root = vectors[:, sound] / np.sqrt(values[sound])
    gram = np.zeros((root.shape[1],) * 2)
    for rows, block in _blocks(points, landmarks, correlation):
        factor = block @ root * np.sqrt(weights[rows, None])
        gram += factor.T @ factor
    shares, rotation = np.linalg.eigh(gram)
    sound = np.flatnonzero(shares > _ROUND_OFF * shares[-1])[::-1]
    return shares[sound], root @ rotation[:, sound]


def _blocks(
    points: Array, landmarks: Array, correlation: Correlation
) -> Iterator[tuple[slice, Array]]:
    step = _ENTRIES_AT_ONCE // len(landmarks)
    with progress.bar("field modes", len(points), "node") as bar:
        for start in range(0, len(points), step):
            yield slice(start, start + step), correlation(points[start : start + step], landmarks)
            bar.update(min(step, len(points) - start))
