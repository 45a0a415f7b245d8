"""One network trained at one point of the search space."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from forward.arrays import Array
from forward.threads import one_thread
from surrogates.networks.fitting import Lesson, fit_means, layer_sizes
from surrogates.networks.training import SINGLE_STEPS, Training

_FEWEST_STEPS = 100
_JUDGED_AFTER = 0.25
# A step's fixed cost per layer, in multiplications.
_LAYER_OVERHEAD = 150_000


class Trial(NamedTuple):
    """Settings, and the mean held-out error that they reached, as a share of the data's spread."""

    settings: dict[str, Any]
    error: float
    early_error: float | None
    """After a quarter of the steps."""
    ending: str
    """``"finished"``, ``"hopeless"`` or ``"diverged"``."""


def training_of(settings: Mapping[str, Any], lesson: Lesson) -> Training:
    """Epochs become steps, but never more work than training with the defaults."""
    shape = Training(**{name: value for name, value in settings.items() if name != "epochs"})
    wanted = settings["epochs"] * max(len(lesson.samples.inputs) / shape.batch_size, 1)
    affordable = SINGLE_STEPS * _step_cost(Training(), lesson) / _step_cost(shape, lesson)
    return replace(shape, steps=max(round(min(wanted, affordable)), _FEWEST_STEPS))


def _step_cost(training: Training, lesson: Lesson) -> float:
    """Counted and not timed, so that one seed gives one search."""
    sizes, batch = layer_sizes(training, lesson), min(training.batch_size, len(lesson.samples[0]))
    before, after = np.array(sizes[:-1]), np.array(sizes[1:])
    rotations = 3 * (before + after) * (training.optimiser == "soap")
    per_layer = before * after * (3 * batch + rotations + 60) + 100 * batch * after
    return float((per_layer + _LAYER_OVERHEAD).sum())


@one_thread()
def run_trial(lesson: Lesson, job: tuple[dict[str, Any], float, int]) -> Trial:
    """Train with some settings, an early error above which to give up, and a seed."""
    settings, hopeless, seed = job
    least, early = math.inf, None

    def hopeful(share: float, errors: Array) -> bool:
        nonlocal least, early
        least = min(least, float(np.nan_to_num(errors[0], nan=np.inf)))
        if early is None and share >= _JUDGED_AFTER:
            early = least
        return early is None or early <= hopeless

    spread = float(np.linalg.norm(lesson.held_out.targets, axis=1).mean()) or 1.0
    try:
        fit_means(lesson, 1, training_of(settings, lesson), np.random.default_rng(seed), hopeful)
    except FloatingPointError:
        least = math.inf
    # No score is worse than predicting the mean, or one disaster would flatten all the others.
    if not least < spread:
        return Trial(settings, 1.0, None, "diverged")
    stopped = early is not None and early > hopeless
    return Trial(settings, least / spread, early, "hopeless" if stopped else "finished")
