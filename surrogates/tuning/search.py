"""scikit-optimize's Bayesian search, in rounds of trials that run side by side."""

import functools
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from forward import progress
from forward.names import require_known
from forward.running.executors import Dispatcher, Executor
from forward.running.fingerprint import digest
from forward.running.pool import Lost, end_idle_workers
from forward.running.store import Location, Store
from forward.snapshots.container import Snapshots
from forward.threads import one_thread
from surrogates.modal.basis import pod
from surrogates.modal.runs import trainable
from surrogates.modal.samples import divided
from surrogates.networks.fitting import Lesson
from surrogates.networks.layers import ACTIVATIONS
from surrogates.networks.optimisers import OPTIMISERS
from surrogates.networks.training import Training
from surrogates.tuning.trial import Trial, run_trial, training_of

type Space = Mapping[str, Sequence[Any]]

SPACE: Space = {
    "activation": tuple(ACTIVATIONS),
    "optimiser": tuple(OPTIMISERS),
    "learning_rate": (1e-4, 3.0),
    "depth": (1, 8),
    "width": (8, 160),
    "batch_size": (8, 512),
    "epochs": (30, 10_000),
}
_MAX_TRIALS = 500
_RANDOM_TRIALS = 10
_HOPELESS_FACTOR = 4


@dataclass(frozen=True, eq=False)
class Search:
    """The trials in order, and the `Training` of the one with the least held-out error."""

    best: Training
    trials: tuple[Trial, ...] = field(repr=False)
    space: Space = field(repr=False)

    def plot_convergence(self) -> Any:
        """A Matplotlib figure of each trial's error, and of the best so far."""
        from matplotlib import pyplot

        figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
        errors, endings = (
            np.array(each) for each in zip(*(t[1::2] for t in self.trials), strict=True)
        )
        numbers = np.arange(1, len(errors) + 1)
        for ending, marker in (("finished", "o"), ("hopeless", "."), ("diverged", "x")):
            axes.semilogy(
                numbers[endings == ending], errors[endings == ending], marker, label=ending
            )
        axes.step(numbers, np.minimum.accumulate(errors), "k", where="post", label="best so far")
        axes.set(xlabel="trial", ylabel="held-out error")
        axes.legend()
        return figure

    def plot_dependence(self) -> Any:
        """A figure of the modelled error along each setting, averaged over the others."""
        from matplotlib import pyplot
        from skopt.plots import partial_dependence_1D

        optimiser = _informed(self.space, self.trials, seed=0, random_trials=1)
        space, varied = optimiser.space, _varied(self.space)
        others = space.transform(space.rvs(200, random_state=0))
        figure = pyplot.figure(figsize=(12, 6), layout="constrained")
        panels = figure.subplots(2, math.ceil(len(varied) / 2), sharey=True, squeeze=False).ravel()
        for at, (axes, name) in enumerate(zip(panels, varied, strict=False)):
            values, scores = partial_dependence_1D(space, optimiser.models[-1], at, others)
            named = isinstance(self.space[name][0], str)
            axes.plot(
                self.space[name] if named else values, 10 ** np.array(scores), "o" if named else "-"
            )
            axes.axvline(min(self.trials, key=_error).settings[name], color="black", linestyle=":")
            axes.set(xlabel=name, yscale="log", **{} if named else {"xscale": "log"})
            axes.tick_params("x", which="minor", labelbottom=False)
        for axes in panels[len(varied) :]:
            axes.remove()
        figure.suptitle("Partial dependence of the held-out error (dotted: the best trial)")
        return figure


def tune(
    snapshots: Snapshots,
    *,
    seed: int,
    trials: int = 50,
    space: Space | None = None,
    method: Literal["bayes", "random"] = "bayes",
    at_once: int = 4,
    store: Location | None = None,
    executor: Executor = None,
) -> Search:
    """Search for the `Training` that suits these runs, for any of the networks.

    Trials are scored on a fifth of the runs, so keep a test set out of `snapshots`. The first
    trial is the default training, where the space allows it.

    Args:
        space: entries that replace those of `SPACE`: names to choose from, or the limits of a
            range that is searched logarithmically. Equal limits fix a setting.
        at_once: trials per round. Raise it to fill a cluster.
        store: a folder from which a search resumes, or goes on to more trials.
        executor: as for `forward.sweep`.
    """
    space = _valid_space(space or {})
    if not 1 <= trials <= _MAX_TRIALS or at_once < 1 or method not in ("bayes", "random"):
        raise ValueError(
            f"expected 1 to {_MAX_TRIALS} trials, at_once >= 1, and the method 'bayes' or "
            f"'random'; received {trials}, {at_once} and {method!r}."
        )
    runs, rng = trainable(snapshots), np.random.default_rng(seed)
    lesson = divided(runs, functools.partial(pod, seed=seed), rng).lesson
    folder, name = None if store is None else Store(store), "search-"
    name += digest([*lesson.samples, seed, space, method, at_once])[:16]
    dispatcher = Dispatcher(functools.partial(run_trial, lesson), executor, isolate=True)
    done: list[Trial] = []
    with progress.bar("tuning", trials, unit="trial") as bar:
        for start in range(0, trials, at_once):
            numbers, round_seed = (
                range(start, min(start + at_once, trials)),
                int(rng.integers(2**31)),
            )
            found = {n: Trial(*t) for n in numbers if folder and (t := folder.note(f"{name}/{n}"))}
            if todo := [number for number in numbers if number not in found]:
                proposed = _proposed(space, done, at_once, method, round_seed)
                earlier = [each.early_error for each in done if each.early_error is not None]
                hopeless = _HOPELESS_FACTOR * min(earlier, default=math.inf)
                jobs = [(proposed[number - start], hopeless, seed) for number in todo]
                for at, trial in dispatcher.as_finished(jobs):
                    if isinstance(trial, Lost):
                        raise ChildProcessError(f"a trial {trial.reason}.\n{trial.log}")
                    found[todo[at]] = trial
                    if folder:
                        folder.keep_note(f"{name}/{todo[at]}", trial)
            done += [found[number] for number in numbers]
            bar.update(len(numbers))
    end_idle_workers()  # each holds a tensor engine
    return _concluded(done, space, lesson)


def _concluded(trials: Sequence[Trial], space: Space, lesson: Lesson) -> Search:
    best = min(trials, key=_error)
    if best.ending == "diverged":
        raise ValueError("no trial did better than the runs' mean. Widen the space, or add runs.")
    search = Search(training_of(best.settings, lesson), tuple(trials), space)
    progress.say(f"Best of {len(trials)} trials, with an error of {best.error:.2%}: {search.best}")
    return search


def _error(trial: Trial) -> float:
    return trial.error


def _valid_space(changes: Space) -> Space:
    require_known(changes, SPACE, "setting", given_in="the space")
    space = {name: tuple(values) for name, values in {**SPACE, **changes}.items()}
    for name, values in space.items():
        if isinstance(SPACE[name][0], str):
            require_known(values or [""], SPACE[name], name, given_in="the space")
        elif len(values) != 2 or not 0 < values[0] <= values[1] < math.inf:
            raise ValueError(f"{name!r} in the space is {values}; expected 0 < low <= high.")
    if not _varied(space):
        raise ValueError("the space fixes every setting, so there is nothing to search.")
    return space


def _varied(space: Space) -> list[str]:
    return [name for name, values in space.items() if len(set(values)) > 1]


@one_thread()
def _proposed(
    space: Space, done: Sequence[Trial], count: int, method: str, seed: int
) -> list[dict[str, Any]]:
    """A round's settings depend on the earlier trials alone, so a search resumes exactly."""
    optimiser = _informed(
        space, done, seed, _RANDOM_TRIALS if method == "bayes" else 2 * _MAX_TRIALS
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a repeated point, which it replaces by a random one
        points = optimiser.ask(count)
    fixed = {name: values[0] for name, values in space.items()}
    plain = ([np.asarray(value).item() for value in point] for point in points)
    proposed = [fixed | dict(zip(_varied(space), point, strict=True)) for point in plain]
    usual = {name: getattr(Training(), name, values[-1]) for name, values in space.items()}
    if not done and [usual[name] for name in _varied(space)] in optimiser.space:
        proposed[0] = fixed | {name: usual[name] for name in _varied(space)}
    return proposed


def _informed(space: Space, trials: Sequence[Trial], seed: int, random_trials: int) -> Any:
    from skopt import Optimizer
    from skopt.space import Categorical, Integer, Real
    from skopt.utils import cook_estimator

    def dimension(name: str) -> Any:
        if isinstance(SPACE[name][0], str):
            return Categorical(space[name])
        return (Real if name == "learning_rate" else Integer)(*space[name], prior="log-uniform")

    dimensions = [dimension(name) for name in _varied(space)]
    optimiser = Optimizer(
        dimensions,
        # Its default, which it fails to build by itself on scikit-learn 1.10.
        cook_estimator("GP", dimensions, random_state=seed),
        n_initial_points=random_trials,
        acq_func="EI",
        acq_optimizer="sampling",
        acq_optimizer_kwargs={"n_points": 4000},
        random_state=seed,
    )
    if trials:
        points = [[trial.settings[name] for name in _varied(space)] for trial in trials]
        optimiser.tell(points, [math.log10(trial.error + 1e-12) for trial in trials])
    return optimiser
