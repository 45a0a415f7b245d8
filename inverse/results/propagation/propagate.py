"""`propagate`: a prior or a posterior, through a surrogate."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from forward import engine, progress
from forward.arrays import Array, Batch, Indices
from forward.engine import Tensor
from forward.functions import Scaled
from forward.model import valid_batch
from forward.names import listing, positions, require_known
from inverse.problem.fields.expansion import weights_name
from inverse.problem.fields.summaries import expanded, field_names
from inverse.problem.prior import Prior
from inverse.results import reach, verdicts
from inverse.results.emulator import came_through
from inverse.results.propagation import spreads
from inverse.results.propagation.spreads import Spreads
from inverse.results.result import FORMAT_VERSION, storable
from surrogates.emulator.model import Emulator
from surrogates.modal.model import PodModel
from surrogates.protocol import Surrogate

if TYPE_CHECKING:
    from xarray import DataTree

_MOST_DRAWS = 100_000_000
_VALUES_AT_ONCE = 2**21
_MOST_FIELD_VALUES = 2**27
_MOST_OUTSIDE = 0.02
# An error of 0.1 sd, which is the default tolerance of an audit.
_MOST_UNEXPLAINED = 0.01


def propagate(
    surrogate: Surrogate,
    source: "Prior | DataTree",
    *,
    seed: int,
    draws: int = 65_536,
    quantiles: Sequence[float] = (0.05, 0.5, 0.95),
    above: Mapping[str, float] | None = None,
    kept: int = 2048,
) -> "DataTree":
    """What the uncertainty of the parameters, and the surrogate's own, does to each prediction.

    Args:
        surrogate: any. That of `emulator_of` is judged at the draws, unless it was audited there.
            Outputs in which it may be off by 0.1 sd are left out, with a warning.
        source: a prior, or a result of `sample`.
        draws: of a prior; a posterior gives those that it has, up to this many. Draws of a
            field are limited to a gigabyte.
        above: a threshold for any field or output, whose probability of being passed is wanted.
        kept: the draws that give quantiles and probabilities, and that the result holds.

    Returns:
        Groups ``mean``, ``sd_ups`` (the spread of the predictions), ``sd_up`` (with the surrogate's
        error), ``quantiles`` and ``exceedance``, with a variable for each field and output. For
        ArviZ, ``posterior`` has the kept parameters and ``predictions`` their outputs. ``attrs``
        has the ``verdict`` of the source, with any ``audit_bound``.
    """
    if not isinstance(surrogate, Surrogate):
        raise TypeError(
            f"a {type(surrogate).__name__} is no surrogate; train one on a sweep of it."
        )
    if not 1 < draws <= _MOST_DRAWS or kept < 1 or not all(0 <= q <= 1 for q in quantiles):
        raise ValueError(
            f"expected 2 to {_MOST_DRAWS:,} draws, kept >= 1, and quantiles in [0, 1]."
        )
    rng, above = np.random.default_rng(seed), dict(above or {})
    fields = [*surrogate.basis.sizes] if isinstance(surrogate, PodModel) else []
    require_known(above, [*fields, *surrogate.outputs], "field or output", given_in="above=")
    batch = _drawn(surrogate, source, draws, rng)
    attrs = {} if isinstance(source, Prior) else verdicts.inherited(source)
    outputs = surrogate.outputs
    if isinstance(surrogate, Emulator) and not came_through(source, surrogate):
        judged = spreads.first(batch, reach.DRAWS)
        outputs = tuple(reach.reliable_outputs(surrogate, judged, _MOST_UNEXPLAINED))
    few = spreads.first(batch, kept)
    report = _Report(quantiles, above, order=rng.permutation(len(few[surrogate.parameters[0]])))
    for name, values in few.items():
        report.add_draws("posterior", name, values)
    found = spreads.over(surrogate, batch)
    if outputs:
        _add_outputs(report, surrogate, outputs, found["outputs"], few, rng)
    if isinstance(surrogate, PodModel):
        _add_fields(report, surrogate, found["fields"], few, rng)
    count = len(batch[surrogate.parameters[0]])
    return report.tree(draws=count, seed=seed, format_version=FORMAT_VERSION, **attrs)


@dataclass
class _Report:
    """The groups of the result, as they are filled in."""

    quantiles: Sequence[float]
    above: Mapping[str, float]
    order: Indices
    """Of the kept draws. Neighbours in a Sobol sequence would look like a chain's."""
    times: Array | None = None
    groups: dict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))

    def add_draws(self, group: str, name: str, values: Array) -> None:
        dims = ("chain", "draw", f"{name}_dim_0")[: values.ndim + 1]
        self.groups[group][storable(name)] = dims, values[None, self.order]

    def add(
        self, name: str, dims: tuple[str, ...], found: Spreads, blocks: Iterable[Array]
    ) -> None:
        key, shape, groups = storable(name), found.mean.shape, self.groups
        groups["mean"][key] = dims, found.mean
        groups["sd_ups"][key] = dims, np.sqrt(found.of_means)
        groups["sd_up"][key] = dims, np.sqrt(found.of_means + found.own)
        if len(self.quantiles) or name in self.above:
            threshold = self.above.get(name, np.inf)
            rows = np.hstack([_tails(each, self.quantiles, threshold) for each in blocks])
            groups["quantiles"][key] = ("quantile", *dims), rows[:-1].reshape(-1, *shape)
            if name in self.above:
                groups["exceedance"][key] = dims, rows[-1].reshape(shape), {"above": threshold}

    def tree(self, **attrs: Any) -> "DataTree":
        import xarray as xr

        coords: dict[str, Any] = {"quantile": list(self.quantiles), "time": self.times}
        coords |= {"chain": [0], "draw": np.arange(len(self.order))}
        tree = xr.DataTree()
        for group, variables in self.groups.items():
            data = xr.Dataset(variables)
            tree[group] = data.assign_coords({k: v for k, v in coords.items() if k in data.dims})
        tree.attrs.update(attrs)
        return tree


def _add_outputs(
    report: _Report,
    surrogate: Surrogate,
    names: Sequence[str],
    found: Spreads,
    few: Batch,
    rng: np.random.Generator,
) -> None:
    draws, factor = engine.batched(lambda x: _by_row(*surrogate.moments(x)))(few)
    if factor is not None:
        draws = draws + (factor @ rng.standard_normal((len(draws), factor.shape[2], 1)))[..., 0]
    for at, name in zip(positions(names, surrogate.outputs), names, strict=True):
        report.add(name, (), Spreads(*(each[at] for each in found)), [draws[None, :, at]])
        report.add_draws("predictions", name, draws[:, at])


def _add_fields(
    report: _Report, model: PodModel, found: Spreads, few: Batch, rng: np.random.Generator
) -> None:
    report.times, steady = model.times, model.times is None
    for name in model.basis.sizes:
        if name in model.outputs:
            continue  # runs without fields have one for each output, which is reported already
        at = 0 if steady else slice(None), model.basis.columns(name)
        dims = ("time", f"{storable(name)}_place")[steady:]
        blocks = _field_draws(model, few, name, found.own, rng)
        report.add(name, dims, Spreads(*(each[at] for each in found)), blocks)
    for name, dims in (("points", ("node", "axis")), ("cells", ("cell", "corner"))):
        if (array := getattr(model, name)) is not None:
            report.groups["mesh"][name] = dims, array


def _by_row(mean: Tensor, factor: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if isinstance(factor, Scaled):
        return mean, factor.whole()
    return mean, None if factor is None else factor + 0 * mean[..., None]


def _drawn(surrogate: Any, source: Any, count: int, rng: np.random.Generator) -> Batch:
    if isinstance(source, Prior):
        count = min(count, _fitting(sum(each.mean.size for each in source.fields.values())))
        values = source.draw(count, rng)
    else:
        verdicts.require_draws(source)
        posterior = source["posterior"].data_vars
        values = {n: np.concatenate(each.values) for n, each in posterior.items()}
        fields = [name for name in field_names(source) if name in surrogate.parameters]
        count = min(count, _fitting(sum(source["fields"][name].sizes["node"] for name in fields)))
        rows = rng.permutation(len(next(iter(values.values()))))[:count]
        values = {name: each[rows] for name, each in values.items()}
        values |= {n: expanded(source, n, values[weights_name(n)]) for n in fields}
    if missing := [name for name in surrogate.parameters if name not in values]:
        raise ValueError(
            f"the surrogate needs {listing(missing)}; the source has {listing(values)}."
        )
    batch = valid_batch(surrogate, {name: values[name] for name in surrogate.parameters})
    for name, (low, high) in getattr(surrogate, "bounds", {}).items():
        outside = abs(batch[name] - (low + high) / 2) > 0.55 * (high - low)
        if outside.mean() > _MOST_OUTSIDE:
            progress.say(
                f"{outside.mean():.0%} of the draws of {name!r} lie outside the training range, "
                f"{low:g} to {high:g}. Only sd_up allows for that; better train on a wider one."
            )
    return batch


def _fitting(nodes: int) -> int:
    """The most draws of fields with this many nodes."""
    return _MOST_FIELD_VALUES // nodes + 2 if nodes else _MOST_DRAWS


def _field_draws(
    model: PodModel, batch: Batch, name: str, own: Array, rng: np.random.Generator
) -> Iterator[Array]:
    """Blocks (places, draws), time after time, with the surrogate's mean error at each place."""
    coefficients, columns = model.compiled_mean(batch), model.basis.columns(name)
    errors, size = rng.standard_normal(len(coefficients)), _VALUES_AT_ONCE // len(coefficients) + 1
    for time, variances in enumerate(own):
        for start in range(columns.start, columns.stop, size):
            at = slice(start, min(start + size, columns.stop))
            block = model.basis.modes[:, at].T @ coefficients[:, time].T
            yield block + model.basis.mean[at, None] + np.sqrt(variances[at, None]) * errors


def _tails(samples: Array, quantiles: Sequence[float], threshold: float) -> Array:
    """Each row's quantiles, and then the share above the threshold."""
    levels = np.quantile(np.sort(samples), quantiles, axis=1, overwrite_input=True)
    return np.vstack([levels, (samples > threshold).mean(axis=1)])
