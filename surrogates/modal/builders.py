"""From snapshots to a calibrated surrogate: a network, an ensemble, a BNN or a GP."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forward import engine, progress
from forward.arrays import Array
from forward.snapshots.container import Snapshots
from forward.threads import one_thread
from surrogates.inputs import Inputs
from surrogates.kernels import fit_kernel
from surrogates.modal import runs as runs_of
from surrogates.modal.basis import Basis, pod
from surrogates.modal.gaussian_process import MAX_RUNS, GaussianProcess
from surrogates.modal.model import PodModel
from surrogates.modal.regression import Coefficients, NetworkRegression, Regression
from surrogates.modal.samples import coefficients, divided
from surrogates.modal.uncertainty import calibration, truncation_factor
from surrogates.networks import bayes
from surrogates.networks.fitting import fit_means, with_variances
from surrogates.networks.training import SINGLE_STEPS, Training
from surrogates.validation import mean_error, relative_errors

_FOLDS = 5
_IGNORANCE_RANK = 4


def pod_network(
    snapshots: Snapshots,
    *,
    seed: int,
    tolerance: float | None = None,
    rank: int | None = None,
    training: Training | None = None,
) -> PodModel:
    """One network: the quickest to train, with error bars that ignore gaps between the runs.

    `tolerance` and `rank` are those of `pod`. A fifth of the runs is held out.
    """
    fit = functools.partial(
        _fit_networks, members=1, training=training or Training(steps=SINGLE_STEPS)
    )
    return _build(snapshots, fit, _Settings(seed, tolerance, rank))


def pod_ensemble(
    snapshots: Snapshots,
    *,
    seed: int,
    members: int = 5,
    tolerance: float | None = None,
    rank: int | None = None,
    training: Training | None = None,
) -> PodModel:
    """Networks trained as one batch, whose disagreement shows where they do not know."""
    if members < 2:
        raise ValueError(f"members is {members}; an ensemble needs at least two.")
    fit = functools.partial(_fit_networks, members=members, training=training or Training())
    return _build(snapshots, fit, _Settings(seed, tolerance, rank))


def pod_bnn(
    snapshots: Snapshots,
    *,
    seed: int,
    tolerance: float | None = None,
    rank: int | None = None,
    training: Training | None = None,
) -> PodModel:
    """A Bayesian network, as 16 frozen draws of its weights."""
    training = training or Training(steps=SINGLE_STEPS)
    fit = functools.partial(_fit_networks, members=1, training=training, bayesian=True)
    return _build(snapshots, fit, _Settings(seed, tolerance, rank))


def pod_gp(
    snapshots: Snapshots, *, seed: int, tolerance: float | None = None, rank: int | None = None
) -> PodModel:
    """A Gaussian process, for few runs. It trains on all, and calibrates by cross-validation."""
    if len(snapshots) > MAX_RUNS:
        raise ValueError(
            f"pod_gp takes up to {MAX_RUNS} runs, not {len(snapshots)}; use pod_ensemble."
        )
    return _build(snapshots, _fit_gaussian_process, _Settings(seed, tolerance, rank))


@dataclass(frozen=True)
class _Settings:
    seed: int
    tolerance: float | None
    rank: int | None

    def decompose(self, runs: Snapshots) -> Basis:
        return pod(runs, seed=self.seed, tolerance=self.tolerance, rank=self.rank)


@dataclass(frozen=True, eq=False)
class _Fit:
    inputs: Inputs
    basis: Basis
    regression: Regression
    truncated: Snapshots
    """The runs that show what the basis misses."""
    checks: Sequence[tuple[Snapshots, Regression]]
    """Runs, each set with a regression that has not seen it."""


type Fitter = Callable[[Snapshots, _Settings, np.random.Generator], _Fit]


def _build(snapshots: Snapshots, fitter: Fitter, settings: _Settings) -> PodModel:
    runs, rng = runs_of.trainable(snapshots), np.random.default_rng(settings.seed)
    fit = fitter(runs, settings, rng)
    truncation = truncation_factor(fit.basis, fit.truncated, rng)
    errors: dict[str, list[Array]] = {name: [] for name in runs.fields}

    def held_out() -> Iterator[tuple[Snapshots, Coefficients]]:
        for unseen, regression in fit.checks:
            for part in runs_of.in_parts(unseen):
                with engine.interpreted():
                    predicted = regression(fit.inputs.scaled(part.parameters, np), runs.times)
                stacked = fit.basis.expand(predicted.mean)
                for name, truth in part.fields.items():
                    mean = stacked[..., fit.basis.columns(name)]
                    errors[name].append(relative_errors(mean, truth[:].reshape(mean.shape)).ravel())
                yield part, predicted

    def retrain(new: Snapshots) -> PodModel | None:
        more = runs_of.extended(runs, new)
        return None if more is None else _build(more, fitter, settings)

    model = PodModel(
        inputs=fit.inputs,
        bounds={name: (float(v.min()), float(v.max())) for name, v in runs.parameters.items()},
        basis=fit.basis,
        regression=fit.regression,
        truncation=truncation,
        calibration=calibration(fit.basis, truncation, held_out(), rng),
        held_out_error={name: mean_error(parts) for name, parts in errors.items()},
        times=runs.times,
        points=runs.points,
        cells=runs.cells,
        retrain=retrain,
    )
    worst = max(model.held_out_error, key=model.held_out_error.__getitem__)
    progress.say(
        f"Trained on {len(runs)} runs with {fit.basis.rank} modes. The held-out error is "
        f"{100 * model.held_out_error[worst]:.2g}% in {worst!r}."
    )
    return model.with_sensors(runs.sensors) if runs.sensors else model


def _fit_networks(
    runs: Snapshots,
    settings: _Settings,
    rng: np.random.Generator,
    members: int,
    training: Training,
    bayesian: bool = False,
) -> _Fit:
    parts = divided(runs, settings.decompose, rng)
    inputs, basis, data, unseen = parts.inputs, parts.basis, parts.lesson.samples, parts.unseen
    with one_thread():
        weights = fit_means(parts.lesson, members, training, rng)
        if bayesian:
            weights, sds = bayes.fit_posterior(weights, data, training, rng)
        networks = with_variances(weights, data, training.activation, rng)
    if bayesian:
        networks = bayes.frozen_draws(networks, sds, rng)
    box = np.quantile(inputs.scaled(runs.parameters, np), [0, 1], axis=0)
    signs = rng.choice([-1.0, 1.0], (_IGNORANCE_RANK, basis.rank)) / np.sqrt(_IGNORANCE_RANK)
    regression = NetworkRegression(networks, runs.times, box, signs * data.targets.std(axis=0))
    return _Fit(inputs, basis, regression, unseen, [(unseen, regression)])


def _fit_gaussian_process(runs: Snapshots, settings: _Settings, rng: np.random.Generator) -> _Fit:
    inputs, basis = Inputs.fit(runs.parameters), settings.decompose(runs)
    anchors, values = inputs.scaled(runs.parameters, np), coefficients(basis, runs)
    with one_thread():
        kernel = fit_kernel(anchors, (values - values.mean(axis=0)).reshape(len(runs), -1))

    def given(rows: NDArray[np.bool_]) -> GaussianProcess:
        return GaussianProcess.conditioned(kernel, anchors[rows], values[rows], runs.times)

    fold = rng.permutation(len(runs)) % _FOLDS
    checks = [(runs.take(fold == each), given(fold != each)) for each in np.unique(fold)]
    return _Fit(inputs, basis, given(fold >= 0), runs, checks)
