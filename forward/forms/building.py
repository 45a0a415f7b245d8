"""From the user's forms to the fastest kind of model that fits them, with all the checks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from forward.affine import AffineModel, AffineSystem
from forward.arrays import split
from forward.forms.equation import Equation, Integral
from forward.forms.fenics import fem, ufl
from forward.forms.model import FormModel
from forward.forms.parameters import Binding, values_of
from forward.forms.spaces import readings
from forward.names import distinct
from forward.outcomes import SolveFailed

# Each costs one assembly and one stored matrix.
_MOST_AFFINE_TERMS = 256


def build(
    residual: Any,
    unknown: Any,
    conditions: Sequence[Any],
    parameters: Mapping[str, Any],
    observations: Mapping[str, Any],
) -> AffineModel | FormModel:
    """See `from_forms`."""
    residual = _as_residual(residual, unknown)
    bindings = {
        name: Binding.of(name, parameters[name]) for name in distinct(parameters, "parameter")
    }
    _require_apart(bindings, unknown)
    equation = Equation(residual, unknown, conditions, bindings)
    observed = _observed(equation, observations)
    model = FormModel(equation, observed, "u" if unknown.name == "f" else unknown.name)
    _require_used(model)
    affine = _as_affine(model, any(isinstance(each, fem.Function) for each in parameters.values()))
    _require_regular(model)
    return affine or model


def _as_residual(form: Any, unknown: Any) -> Any:
    if not isinstance(unknown, fem.Function):
        raise TypeError(f"the unknown is a {type(unknown).__name__}; expected a fem.Function.")
    if unknown.function_space.mesh.comm.size > 1 or unknown.dtype != np.float64:
        raise ValueError("the forms must be real float64, on a mesh made with MPI.COMM_SELF.")
    if isinstance(form, ufl.equation.Equation):
        form = form.lhs - form.rhs if isinstance(form.rhs, ufl.Form) else form.lhs
    if not isinstance(form, ufl.Form):
        raise TypeError(f"the residual is a {type(form).__name__}; multiply it by ufl.dx.")
    if trial := [each for each in form.arguments() if each.number() == 1]:
        form = ufl.replace(form, dict.fromkeys(trial, unknown))
    if len(form.arguments()) != 1 or not any(each is unknown for each in form.coefficients()):
        raise ValueError("the residual must hold the unknown and its test function.")
    return form


def _require_apart(bindings: Mapping[str, Binding], unknown: Any) -> None:
    owners = {
        each.carrier: np.full(values_of(each.carrier).size, "", object)
        for each in bindings.values()
    }
    for name, binding in bindings.items():
        if binding.carrier is unknown:
            raise ValueError(f"the parameter {name!r} is the unknown itself; give it its own.")
        if other := max(owners[binding.carrier][binding.filled]):
            raise ValueError(f"{other!r} and {name!r} set the same values; keep them apart.")
        owners[binding.carrier][binding.filled] = name


def _observed(equation: Equation, observations: Mapping[str, Any]) -> dict[str, Any]:
    """A row for a point and for a functional that is a fixed linear reading; else an `Integral`."""
    found: dict[str, Any] = {}
    places = {name: at for name, at in observations.items() if not isinstance(at, ufl.Form)}
    for name, place in places.items():
        if isinstance(place, ufl.core.expr.Expr):
            raise TypeError(f"the observation {name!r} is no integral; multiply it by a measure.")
    rows = readings(equation.space, places)
    distinct([key for name in observations for key in rows.get(name, [name])], "output")
    for name in observations:
        if name in places:
            found |= rows[name]
            continue
        if observations[name].arguments():
            raise ValueError(f"the observation {name!r} holds a test or trial function; use u.")
        found[name] = functional = Integral(equation, observations[name])
        if (
            functional.is_linear
            and not functional.carriers
            and _is_homogeneous(equation, functional)
        ):
            found[name] = sparse.csr_array(functional.in_state().reshape(1, -1))
    return found


def _is_homogeneous(equation: Equation, functional: Integral) -> bool:
    without = ufl.replace(functional.form, {equation.unknown: ufl.zero(equation.unknown.ufl_shape)})
    return bool(without.empty())


def _require_used(model: FormModel) -> None:
    equation = model.equation
    used = [c for each in (equation.residual, *model.functionals.values()) for c in each.carriers]
    at_boundary = split(abs(equation.boundary_slopes).sum(axis=0), model.shapes)
    for name, binding in equation.bindings.items():
        if not any(each is binding.carrier for each in used) and not at_boundary[name].any():
            raise ValueError(
                f"nothing depends on the parameter {name!r}. Write that very object into the "
                "residual, a boundary condition or an observation, and not its value or a copy."
            )


def _require_regular(model: FormModel) -> None:
    """A solver may return a solution of a singular system if the load happens to suit it."""
    model.equation.set(model.equation.typical())
    if not np.isfinite(model.equation.residual.in_state().data).all():
        return  # these parameters are only a guess
    try:
        model.factorise()(np.random.default_rng(0).normal(size=len(model.free)))
    except SolveFailed as failure:
        raise ValueError(
            "the problem is singular: its solution is not unique. Add a boundary condition "
            "(bcs=) or a Robin term; for a nonlinear form, put a first guess into the unknown."
        ) from failure


def _as_affine(model: FormModel, has_field: bool) -> AffineModel | None:
    """The forms as plain matrices, which are quicker, travel to workers and have reduced bases."""
    equation, residual = model.equation, model.equation.residual
    count = equation.boundary_slopes.shape[1]
    simple = not model.functionals and not equation.boundary_slopes.nnz and not has_field
    if not (simple and count <= _MOST_AFFINE_TERMS and residual.is_linear and residual.is_affine):
        return None
    fixed, free = equation.fixed, np.isin(np.arange(len(equation.state)), model.free)
    terms: list[Any] = []
    loads: list[Any] = []
    # Far above the fixed term, whose subtraction then costs no digit; and exact in binary.
    for values in np.vstack([np.zeros(count), 2.0**100 * np.eye(count)]):
        equation.set(split(values, model.shapes))
        equation.state[free] = 0
        matrix, load = residual.in_state().copy(), -residual.value()
        # Fixed entries keep their own diagonal, which preserves each term's scale and sign.
        diagonal = matrix.diagonal() * ~free
        load[fixed] = (diagonal * equation.state)[fixed]
        matrix = matrix * free[:, None] * free + sparse.diags_array(diagonal)
        terms.append(sparse.csr_array(matrix - terms[0]) / 2.0**100 if terms else matrix.tocsr())
        loads.append((load - loads[0]) / 2.0**100 if loads else load)
    if not np.any([term.diagonal()[fixed] for term in terms], axis=0).all():
        return None  # a pinned pressure
    slopes = sparse.csr_array(np.stack(loads[1:]))
    system = AffineSystem(terms, loads[0], model.readout, slopes if slopes.nnz else None)
    return AffineModel(system, model.shapes, model.outputs, model.field, model.layout())
