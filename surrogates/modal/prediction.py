"""Predicted fields, whose spreads are expanded only when they are asked for."""

import functools
from typing import TYPE_CHECKING

import numpy as np

from forward import engine
from forward.arrays import Array, Batch
from surrogates.modal.regression import Coefficients
from surrogates.modal.uncertainty import field_variances

if TYPE_CHECKING:
    from surrogates.modal.model import PodModel


class Prediction:
    """Each attribute maps a field's name to an array shaped like its snapshots.

    The squares of the sds `aleatoric`, `epistemic` and `truncation` add up to that of `std`.
    """

    def __init__(self, model: "PodModel", parameters: Batch) -> None:
        self._model, self._parameters = model, parameters
        coefficients = model.compiled_mean(parameters)
        flat = model.basis.expand(coefficients.reshape(-1, model.basis.rank))
        self._shape = (len(coefficients), -1, flat.shape[1])
        self.mean = self._by_field(flat.reshape(self._shape))

    @functools.cached_property
    def std(self) -> Batch:
        """The whole sd, calibrated on held-out runs."""
        return self._sds(sum(self._variances, start=self._truncation))

    @functools.cached_property
    def aleatoric(self) -> Batch:
        """What the regression cannot fit even at its training runs."""
        return self._sds(self._variances[0])

    @functools.cached_property
    def epistemic(self) -> Batch:
        """What it does not know between and beyond them."""
        return self._sds(self._variances[1])

    @functools.cached_property
    def truncation(self) -> Batch:
        """What the modes cannot represent."""
        shapes = {name: mean.shape for name, mean in self.mean.items()}
        sds = self._sds(self._truncation[None, None])
        return {name: np.broadcast_to(sds[name].ravel(), shapes[name]) for name in sds}

    @property
    def _truncation(self) -> Array:
        return (self._model.truncation**2).sum(axis=0)

    @functools.cached_property
    def _variances(self) -> tuple[Array, Array]:
        model, parts = self._model, []
        for start in range(0, self._shape[0], engine.BLOCK):
            block = {name: v[start : start + engine.BLOCK] for name, v in self._parameters.items()}
            coefficients = Coefficients(*model.compiled_coefficients(block))
            parts.append(field_variances(coefficients, model.basis.modes))
        aleatoric, epistemic = map(np.concatenate, zip(*parts, strict=True))
        for name, (_, factor) in model.calibration.items():
            epistemic[..., model.basis.columns(name)] *= factor**2
        return aleatoric, epistemic

    def _sds(self, variances: Array) -> Batch:
        fields = self._by_field(np.sqrt(variances))
        for name, sds in fields.items():
            sds *= self._model.calibration[name][0]
        return fields

    def _by_field(self, stacked: Array) -> Batch:
        basis, shaped = self._model.basis, stacked[:, 0] if self._model.times is None else stacked
        return {name: shaped[..., basis.columns(name)] for name in basis.sizes}
