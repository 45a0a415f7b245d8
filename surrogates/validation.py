"""A surrogate against runs that it has not seen."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from forward import engine, progress
from forward.arrays import Array, Batch
from forward.names import require_known
from forward.snapshots.container import Snapshots, same_times
from surrogates.modal.basis import stacked_blocks
from surrogates.modal.model import PodModel
from surrogates.modal.runs import in_parts, with_fields
from surrogates.modal.uncertainty import HALF_WIDTH
from surrogates.protocol import Surrogate

# The half-widths, in sds, at which coverage is counted. The first is that of 95%.
_WIDTHS = np.array([HALF_WIDTH, *np.linspace(0, 3, 16)])


@dataclass(frozen=True, eq=False)
class Validation:
    """Measures by field, or by output for a surrogate that has no fields."""

    error: dict[str, float]
    """The mean over snapshots of ‖prediction − truth‖ / ‖truth‖."""
    coverage: dict[str, float]
    """The share of values within their 95% interval."""
    floor: dict[str, float]
    """The error of the truth's own projection on the modes, which no regression improves."""
    run_errors: Batch = field(repr=False)
    coverage_curves: Batch = field(repr=False)

    def __str__(self) -> str:
        return "\n".join(
            f"{name}: error {100 * error:.3g}%, 95% intervals cover {self.coverage[name]:.1%}"
            + (f", projection floor {100 * self.floor[name]:.2g}%" if name in self.floor else "")
            for name, error in self.error.items()
        )

    def plot(self) -> Any:
        """A Matplotlib figure of each run's error, and of real against stated coverage."""
        from matplotlib import pyplot
        from scipy.special import erf

        figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
        for name, errors in self.run_errors.items():
            (line,) = left.semilogy(np.sort(errors), ".", label=name.replace("$", r"\$"))
            if self.floor.get(name):
                left.axhline(self.floor[name], color=line.get_color(), linestyle=":")
            right.plot(erf(_WIDTHS[1:] / np.sqrt(2)), self.coverage_curves[name], ".-")
        left.set(
            xlabel="runs, sorted", ylabel="relative error", title="Error (dotted: projection floor)"
        )
        left.legend()
        right.axline((0, 0), slope=1, color="black", linewidth=1)
        right.set(xlabel="stated", ylabel="observed", title="Coverage of the intervals")
        return figure


def validate(surrogate: Surrogate, snapshots: Snapshots) -> Validation:
    """The surrogate's error, coverage and projection floor on these runs."""
    errors, floors, covered = defaultdict(list), defaultdict(list), defaultdict(list)
    compare = _fields if isinstance(surrogate, PodModel) else _outputs
    for name, truth, mean, sd, projection in compare(surrogate, snapshots):  # type: ignore[arg-type]
        errors[name].append(relative_errors(mean, truth))
        if projection is not None:
            floors[name].append(relative_errors(projection, truth))
        # Round-off is no miss, where a field is constant and its sd is zero.
        misses = np.maximum(abs(mean - truth) - 1e-12 * abs(truth).max(), 0)
        covered[name].append([(misses <= width * sd).mean(axis=(1, 2)) for width in _WIDTHS])
    shares = {name: np.hstack(parts).mean(axis=1) for name, parts in covered.items()}
    return Validation(
        error={name: mean_error(parts) for name, parts in errors.items()},
        coverage={name: float(each[0]) for name, each in shares.items()},
        floor={name: mean_error(parts) for name, parts in floors.items()},
        run_errors={
            name: np.array([mean_error([run]) for run in np.vstack(parts)])
            for name, parts in errors.items()
        },
        coverage_curves={name: each[1:] for name, each in shares.items()},
    )


def relative_errors(predicted: Array, truth: Array) -> Array:
    """One per snapshot; NaN where the truth is zero throughout."""
    sizes = np.linalg.norm(truth, axis=-1)
    return np.linalg.norm(predicted - truth, axis=-1) / np.where(sizes > 0, sizes, np.nan)


def mean_error(parts: list[Array]) -> float:
    """The mean of the relative errors that are defined."""
    errors = np.concatenate(parts)
    return float(np.nansum(errors) / max(np.isfinite(errors).sum(), 1))


type _Comparison = tuple[str, Array, Array, Array, Array | None]
"""A name, then the truth, mean, sd and projection, each of shape (runs, times, nodes)."""


def _fields(model: PodModel, snapshots: Snapshots) -> Iterator[_Comparison]:
    snapshots, basis = with_fields(snapshots), model.basis
    require_known(basis.sizes, snapshots.fields, "snapshots' field", given_in="the surrogate")
    leading = () if model.times is None else (len(model.times),)
    for name, size in basis.sizes.items():
        if (shape := snapshots.fields[name].shape[1:]) != (*leading, size):
            raise ValueError(
                f"{name!r} has shape {shape} per run; the surrogate's is {(*leading, size)}."
            )
    if not same_times(model.times, snapshots.times):
        raise ValueError("the snapshots have other times than the surrogate.")
    with progress.bar("validating", len(snapshots), unit="run") as bar:
        for part in in_parts(snapshots):
            part.fields = {name: part.fields[name] for name in basis.sizes}
            truth = np.concatenate(list(stacked_blocks(part)))
            projection, prediction = (
                basis.expand(basis.project(truth)),
                model.predict(part.parameters),
            )
            for name in basis.sizes:
                true, projected = (
                    truth[..., basis.columns(name)],
                    projection[..., basis.columns(name)],
                )
                mean, sd = (
                    each[name].reshape(true.shape) for each in (prediction.mean, prediction.std)
                )
                yield name, true, mean, sd, projected
            bar.update(len(part))


def _outputs(surrogate: Surrogate, snapshots: Snapshots) -> Iterator[_Comparison]:
    require_known(
        surrogate.outputs, snapshots.outputs, "snapshots' output", given_in="the surrogate"
    )
    mean, factor = engine.batched(surrogate.moments)(snapshots.parameters)
    sd = np.zeros_like(mean) if factor is None else np.linalg.norm(factor, axis=2)
    for index, name in enumerate(surrogate.outputs):
        columns = snapshots.outputs[name], mean[:, index], sd[:, index]
        truth, predicted, stated = (column[:, None, None] for column in columns)
        yield name, truth, predicted, stated, None
