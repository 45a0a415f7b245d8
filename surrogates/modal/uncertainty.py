"""From the coefficients' error to the fields': expansion, truncation and calibration."""

from collections.abc import Iterable

import numpy as np

from forward.arrays import Array
from forward.snapshots.container import Snapshots
from surrogates.modal.basis import Basis, stacked_blocks
from surrogates.modal.regression import Coefficients

LEVEL = 0.95
HALF_WIDTH = 1.959964
"""Of a normal distribution's central 95%, in sds."""
_TRUNCATION_RANK = 12
_NODES_CHECKED = 2000
_VALUES_CHECKED = 500_000


def field_variances(coefficients: Coefficients, modes: Array) -> tuple[Array, Array]:
    """The aleatoric and the epistemic variance, shape (n, times, nodes), in closed form."""
    aleatoric = coefficients.variance @ modes**2
    epistemic = np.zeros_like(aleatoric)
    for total, deviations in zip(epistemic, coefficients.deviations, strict=True):
        fields = (deviations.reshape(-1, len(modes)) @ modes).reshape(-1, *total.shape)
        np.einsum("ktn,ktn->tn", fields, fields, out=total)
    return aleatoric, epistemic


def truncation_factor(basis: Basis, runs: Snapshots, rng: np.random.Generator) -> Array:
    """A factor (rank, nodes) of the covariance of what the modes miss in these runs.

    A random sketch gives the correlations, and is then scaled to each node's exact variance.
    """
    sketch, squares, count = np.zeros((_TRUNCATION_RANK, len(basis.mean))), 0.0, 0
    for block in stacked_blocks(runs):
        missed = block.reshape(-1, len(basis.mean))
        missed -= basis.expand(basis.project(missed))
        sketch += rng.standard_normal((_TRUNCATION_RANK, len(missed))) @ missed
        squares, count = squares + np.einsum("sn,sn->n", missed, missed), count + len(missed)
    return sketch * np.sqrt(squares / count / ((sketch**2).sum(axis=0) + 1e-300))


def calibration(
    basis: Basis,
    truncation: Array,
    held_out: Iterable[tuple[Snapshots, Coefficients]],
    rng: np.random.Generator,
) -> dict[str, tuple[float, float]]:
    """For each field, the factors at which 95% intervals hold: on all sds, and on the epistemic."""
    nodes = {name: rng.permutation(size)[:_NODES_CHECKED] for name, size in basis.sizes.items()}
    samples: dict[str, list[Array]] = {name: [] for name in nodes}
    count = 0
    for runs, predicted in held_out:
        count += len(runs)
        for name, own in nodes.items():
            at = basis.columns(name).start + own
            mean = basis.mean[at] + predicted.mean @ basis.modes[:, at]
            errors = runs.fields[name][..., own].reshape(mean.shape) - mean
            aleatoric, epistemic = field_variances(predicted, basis.modes[:, at])
            others = aleatoric + (truncation[:, at] ** 2).sum(axis=0)
            values = np.reshape([(errors / HALF_WIDTH) ** 2, others, epistemic], (3, -1))
            samples[name].append(values[:, :: values.shape[1] // _VALUES_CHECKED + 1])
    return {name: _factors(np.hstack(parts), count) for name, parts in samples.items()}


def _factors(variances: Array, runs: int) -> tuple[float, float]:
    from scipy import stats

    needed, others, epistemic = variances
    overall = np.quantile(needed / (others + epistemic + 1e-300), LEVEL)
    # Few runs determine a factor poorly, which widens the interval as in Student's t.
    widening = float(stats.t.ppf((1 + LEVEL) / 2, runs) / HALF_WIDTH)
    if overall <= 1 or not epistemic.all():
        return widening * float(np.sqrt(overall)), 1.0
    # Error beyond that of the training runs is, by its nature, lack of knowledge.
    return widening, float(np.sqrt(np.quantile((needed - others) / epistemic, LEVEL)))
