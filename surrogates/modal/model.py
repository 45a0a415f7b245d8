"""A surrogate of whole fields, and of sensors on them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from forward import engine
from forward.arrays import Array, Bounds
from forward.engine import Tensor, tf
from forward.functions import Moments, TensorModel
from forward.model import valid_batch
from forward.names import distinct, require_known
from forward.sensors import Sensor
from forward.snapshots.container import Snapshots
from surrogates.inputs import Inputs
from surrogates.modal.basis import Basis
from surrogates.modal.prediction import Prediction
from surrogates.modal.regression import Coefficients, Regression
from surrogates.protocol import Program, Programmed


@dataclass(frozen=True, eq=False)
class Readout:
    """Sensors folded into the modes, with one row per sensor, so that no mesh is needed."""

    names: tuple[str, ...]
    times: Array | None
    offsets: Array
    modes: Array
    truncation: Array
    calibration: Array


@dataclass(eq=False, repr=False)
class PodModel(Programmed, TensorModel):
    """POD modes with a regression for their coefficients."""

    inputs: Inputs
    bounds: Bounds
    """The range of each parameter in the snapshots."""
    basis: Basis
    regression: Regression
    truncation: Array
    calibration: dict[str, tuple[float, float]]
    """Each field's factor on all sds, and a further one on the epistemic sd."""
    held_out_error: dict[str, float]
    """Each field's mean relative error on runs that it was not trained on."""
    times: Array | None
    points: Array | None
    cells: Any
    readout: Readout | None = None
    retrain: Callable[[Snapshots], "PodModel | None"] | None = field(
        default=None, metadata={"saved": False}
    )
    sensors: Mapping[str, Sensor] = field(default_factory=dict, metadata={"saved": False})

    def __post_init__(self) -> None:
        self.parameters = tuple(self.inputs.shapes)
        self.outputs = self.readout.names if self.readout else ()
        self.fixed = self.retrain is None
        self.domain = dict.fromkeys(self.inputs.logarithmic, (0.0, np.inf))

    def __repr__(self) -> str:
        return (
            f"PodModel({list(self.parameters)} to {list(self.basis.sizes)}, rank {self.basis.rank})"
        )

    def predict(self, parameters: Mapping[str, ArrayLike]) -> Prediction:
        """The fields for n values of each parameter, as ``.mean[field]`` and ``.std[field]``."""
        return Prediction(self, valid_batch(self, parameters))

    def with_sensors(self, sensors: Mapping[str, Sensor]) -> "PodModel":
        """A copy whose outputs are these sensors, for a `Problem`."""
        names = distinct(sensors, "sensor")
        require_known(
            (each.field for each in sensors.values()), self.basis.sizes, "field", "the sensors"
        )
        folded = []
        for name, sensor in sensors.items():
            self._require_time(name, sensor.time)
            row = sensor.row(name, self.basis.sizes[sensor.field], self.points, self.cells)
            at = self.basis.columns(sensor.field).start + row.indices
            arrays = self.basis.mean, self.basis.modes, self.truncation
            mean, *rest = (each[..., at] @ row.data for each in arrays)
            folded.append([mean + sensor.offset, *rest, self.calibration[sensor.field]])
        times = (
            None
            if self.times is None
            else np.array([each.time for each in sensors.values()], float)
        )
        readout = Readout(names, times, *map(np.array, zip(*folded, strict=True)))
        return dataclasses.replace(self, readout=readout, sensors=dict(sensors))

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        readout = self.readout
        if readout is None:
            raise ValueError("the surrogate has no outputs; name some with .with_sensors({...}).")
        times, slot = None, np.zeros(len(readout.names), dtype=int)
        if readout.times is not None:
            times, slot = np.unique(readout.times, return_inverse=True)
        # Row s reads sensor s from the coefficients at all the sensors' times, laid end to end.
        fold = (np.eye(slot.max() + 1)[slot, :, None] * readout.modes[:, None]).reshape(
            len(slot), -1
        )
        mean, variance, deviations = self.coefficients(parameters, times)
        count = mean.shape[0]
        parts = [
            tf.sqrt(tf.reshape(variance, (count, 1, -1))) * fold,
            tf.einsum(
                "nkc,sc->nsk",
                tf.reshape(deviations, (count, -1, fold.shape[1])),
                tf.constant(fold * readout.calibration[:, 1:]),
            ),
            tf.tile(tf.constant(readout.truncation[None]), [count, 1, 1]),
        ]
        outputs = readout.offsets + tf.matmul(tf.reshape(mean, (count, -1)), fold.T)
        return Moments(outputs, tf.concat(parts, axis=2) * readout.calibration[:, :1])

    def program(self, growing: bool) -> Program:
        return Program(self, lambda _, parameters: self.moments(parameters), ())

    def refined(self, runs: Snapshots) -> "PodModel":
        """Trained again, with these runs added. A loaded surrogate has no snapshots, and cannot."""
        model = self.retrain and self.retrain(runs)
        if model is None:
            return self
        return model.with_sensors(self.sensors) if self.sensors else model

    @functools.cached_property
    def compiled_coefficients(self) -> Callable[..., Any]:
        """The coefficients and their error at all times."""
        return engine.batched(lambda batch: tuple(self.coefficients(batch, self.times)))

    @functools.cached_property
    def compiled_mean(self) -> Callable[..., Any]:
        """The coefficients alone."""
        return engine.batched(lambda batch: self.coefficients(batch, self.times).mean)

    def coefficients(self, parameters: Mapping[str, Tensor], times: Array | None) -> Coefficients:
        """Tensor code."""
        return self.regression(self.inputs.scaled(parameters, tf), times)

    def _require_time(self, name: str, time: float | None) -> None:
        if self.times is None and time is not None:
            raise ValueError(f"sensor {name!r} has a time, but the snapshots are steady.")
        if self.times is not None and (time is None or not self.times[0] <= time <= self.times[-1]):
            raise ValueError(
                f"sensor {name!r} has time={time}; the snapshots run from "
                f"{self.times[0]:g} to {self.times[-1]:g}."
            )
