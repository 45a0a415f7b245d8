"""What users call to make a model of their own forms. DOLFINx loads only then."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from forward.adjoint import Differentiable, Linearised
from forward.arrays import Batch


@dataclass(frozen=True, eq=False)
class Regions:
    """A parameter that is the value of a piecewise constant function in some of the cells.

    Args:
        function: of a ``("DG", 0)`` space. Cells outside all regions keep its present values.
        where: cell tags, an array with an entry per cell, or a function of the cells' midpoints x,
            shape (3, cells). Booleans make one scalar. Whole numbers make a vector, with one entry
            for each number that occurs, in ascending order; negative ones are left out.
        tag: makes one scalar, in the cells that have this number.
    """

    function: Any
    where: Any
    tag: int | None = None


def from_forms(
    residual: Any,
    unknown: Any,
    *,
    parameters: Mapping[str, Any],
    observations: Mapping[str, Any],
    bcs: Iterable[Any] = (),
) -> Any:
    """A model from a steady weak form in UFL, linear or not, with adjoint gradients.

    Args:
        residual: F(u; v), which the solution makes zero; or ``a == L``.
        unknown: the ``fem.Function`` u. Its present values are Newton's first guess in every run.
        parameters: for each name, the ``fem.Constant`` or ``fem.Function`` that stands for it in
            the forms or boundary conditions, or `Regions`.
        observations: for each name, the coordinates of a point at which u is read, or a functional
            such as ``u * ufl.ds``. A point of a vector gives ``name_0``, ``name_1`` and so on.
        bcs: Dirichlet conditions.
    """
    from forward.forms.building import build

    conditions = list(bcs) if isinstance(bcs, Iterable) else [bcs]
    return build(residual, unknown, conditions, parameters, observations)


class Rebuilt(Differentiable):
    """A model of forms that travels as the function that builds it."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build = build
        model = self._model
        if not isinstance(model, Differentiable):
            raise TypeError(f"the function returned {model!r}; expected a model of from_forms.")
        self.parameters, self.outputs, self.shapes = model.parameters, model.outputs, model.shapes

    def linearised(self, point: Batch) -> Linearised:
        return self._model.linearised(point)

    def nodes(self, parameter: str) -> Any:
        """Where the values of a parameter that is a field stand, for `GaussianField`."""
        return self._model.nodes(parameter)

    def identity(self) -> dict[str, object]:
        return self._model.identity()

    def layout(self) -> dict[str, Any]:
        return self._model.layout()

    @functools.cached_property
    def _model(self) -> Any:
        return self._build()


def built_by(build: Callable[[], Any]) -> Any:
    """The model that a function makes with `from_forms`, able to run on all cores or a cluster.

    DOLFINx's objects cannot be sent to a worker, so each calls the function for itself. It takes
    no arguments, and makes its own mesh.
    """
    rebuilt = Rebuilt(build)
    return rebuilt._model if rebuilt._model.travels else rebuilt
