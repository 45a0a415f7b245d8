"""A reduced model plus a network's prediction of its error."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from forward import engine
from forward.arrays import Bounds, columns
from forward.engine import Tensor, tf
from forward.functions import Moments, TensorModel
from forward.model import Shaped, domain_of, shapes_of, valid_batch
from forward.names import require_known
from forward.running.executors import Executor
from forward.running.store import Location
from forward.snapshots.container import Snapshots
from surrogates.modal.builders import pod_ensemble, pod_network
from surrogates.modal.model import PodModel
from surrogates.networks.training import SINGLE_STEPS, Training
from surrogates.protocol import Reduced, ReducedState
from surrogates.tuning.search import Search, tune

INPUTS = ("parameters", "coordinates", "residual")
_USUAL_INPUTS = INPUTS[:2]


@dataclass(eq=False)
class CorrectedModel(Shaped, TensorModel):
    """Its stated error is what the network misses, calibrated on held-out runs."""

    reduced: Reduced
    network: PodModel
    inputs: tuple[str, ...]
    bounds: Bounds
    """The range of each parameter in the runs."""
    search: Search | None = field(default=None, repr=False, metadata={"saved": False})
    """The tuning, if there was any."""

    def __post_init__(self) -> None:
        self.parameters, self.outputs = self.reduced.parameters, self.network.outputs
        self.domain, self.shapes = domain_of(self.reduced), shapes_of(self.reduced)

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        state = self.reduced.state(parameters)
        error = self.network.moments(_features(self.reduced, self.inputs, parameters, state))
        at = np.array([self.reduced.outputs.index(name) for name in self.outputs])
        return Moments(tf.gather(state.outputs, at, axis=1) + error.mean, error.factor)


def learn_error(
    rom: Reduced,
    runs: Snapshots,
    *,
    seed: int,
    trials: int = 0,
    members: int = 3,
    inputs: Sequence[str] = _USUAL_INPUTS,
    training: Training | None = None,
    store: Location | None = None,
    executor: Executor = None,
) -> CorrectedModel:
    """A reduced model whose output error is predicted by a network, and added back.

    Args:
        runs: a sweep of the full model. The result has those of its outputs that `rom` has too.
        trials: of `tune`, which also takes `store` and `executor`; none by default.
        members: of the ensemble; one network is three times as fast, and a third less accurate.
        inputs: any of the ``"parameters"``, the reduced ``"coordinates"`` and the norm of the
            ``"residual"``. The last has a kink at every snapshot, and measures worse.
    """
    if not isinstance(rom, Reduced):
        raise TypeError(
            f"learn_error corrects the result of greedy_basis, not a {type(rom).__name__}. To "
            "correct a cheaper model of your own, pass it to inverse.sample as surrogate=."
        )
    if trials and training:
        raise ValueError("trials= searches for a training, so leave out either it or training=.")
    inputs = (inputs,) if isinstance(inputs, str) else tuple(inputs)
    require_known(inputs or [""], INPUTS, "input", given_in="inputs=")
    errors = error_runs(rom, runs, inputs)
    search = None
    if trials:
        search = tune(errors, seed=seed, trials=trials, store=store, executor=executor)
        training = search.best
    train = pod_network if members == 1 else functools.partial(pod_ensemble, members=members)
    # Another seed, so that the error bars are not set by the very runs that chose the training.
    network = train(errors, seed=seed + 1, training=training or Training(steps=SINGLE_STEPS))
    bounds = {name: (float(v.min()), float(v.max())) for name, v in runs.parameters.items()}
    return CorrectedModel(rom, network, inputs, bounds, search)


def error_runs(rom: Reduced, runs: Snapshots, inputs: Sequence[str] = _USUAL_INPUTS) -> Snapshots:
    """Full minus reduced outputs, with the network's inputs as their parameters."""
    if not (shared := [name for name in rom.outputs if name in runs.outputs]):
        raise ValueError("the runs have none of the reduced model's outputs; use forward.sweep.")

    def reduced(parameters: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        state = rom.state(parameters)
        return state.outputs, _features(rom, inputs, parameters, state)

    outputs, features = engine.batched(reduced)(valid_batch(rom, runs.parameters))
    errors = {name: runs.outputs[name] - outputs[:, rom.outputs.index(name)] for name in shared}
    return Snapshots(
        {name: features[name] for name in inputs}, {}, names=runs.names, outputs=errors
    )


def _features(
    rom: Reduced, inputs: Sequence[str], parameters: Mapping[str, Tensor], state: ReducedState
) -> dict[str, Tensor]:
    features = {
        "parameters": tf.math.log(columns(parameters, rom.parameters, tf)),
        "coordinates": state.coordinates,
        "residual": state.residual[:, None],
    }
    return {name: features[name] for name in inputs}
