"""A model of fields, seen as a model of their modes' weights. All inference works on this."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from forward.adjoint import Differentiable, Linearised
from forward.arrays import Array, Batch, columns, split
from forward.engine import Tensor
from forward.functions import Moments, TensorFunction, TensorModel
from forward.model import Model, Solver, domain_of, shapes_of
from forward.outcomes import Run
from forward.running.runner import solve_one
from inverse.problem.fields.gaussian import GaussianField
from surrogates.protocol import Surrogate


def weights_name(field: str) -> str:
    """What a field's unknowns are called, in a result too."""
    return f"{field}_modes"


@dataclass(frozen=True, eq=False)
class Expansion:
    """From the unknowns to a model's own parameters."""

    names: tuple[str, ...]
    fields: Mapping[str, GaussianField]

    @property
    def unknowns(self) -> tuple[str, ...]:
        return tuple(weights_name(name) if name in self.fields else name for name in self.names)

    def __call__(self, unknowns: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: self.fields[name].expand(unknowns[own]) if name in self.fields else unknowns[own]
            for name, own in zip(self.names, self.unknowns, strict=True)
        }


def on_weights(model: Any, fields: Mapping[str, GaussianField]) -> Any:
    """A model or surrogate of the same kind; itself if it takes none of these fields."""
    taken = {name: field for name, field in fields.items() if name in model.parameters}
    if not taken:
        return model
    expansion = Expansion(tuple(model.parameters), taken)
    if isinstance(model, Surrogate):
        surrogate = _Surrogate(model, expansion)
        if not isinstance(model, TensorFunction):
            return surrogate
        return TensorFunction(
            lambda **x: surrogate.moments(x).mean, expansion.unknowns, model.outputs
        )
    return (_Differentiable if isinstance(model, Differentiable) else _Solver)(model, expansion)


def takes_weights(model: object, fields: Mapping[str, GaussianField]) -> bool:
    """Whether this is a model or surrogate of a field's weights, which suits only one cut."""
    names = model.parameters if isinstance(model, Model | Surrogate) else ()
    return any(weights_name(name) in names for name in fields)


class _Surrogate(TensorModel):
    def __init__(self, surrogate: Surrogate, expansion: Expansion) -> None:
        self.surrogate, self.expansion = surrogate, expansion
        self.parameters, self.outputs = expansion.unknowns, surrogate.outputs
        self.bounds = getattr(surrogate, "bounds", {})

    def moments(self, parameters: Mapping[str, Tensor]) -> Moments:
        return self.surrogate.moments(self.expansion(parameters))


class _Solver(Solver):
    has_fields = False

    def __init__(self, model: Any, expansion: Expansion) -> None:
        self.model, self.expansion = model, expansion
        self.parameters, self.outputs = expansion.unknowns, model.outputs
        self.domain = {n: at for n, at in domain_of(model).items() if n not in expansion.fields}
        self.floors = getattr(model, "floors", {})
        if isinstance(model, Solver):
            self.may_crash, self.travels, self.timeout = (
                model.may_crash,
                model.travels,
                model.timeout,
            )

    def solve(self, point: Batch) -> Run:
        return Run(solve_one(self.model, self.expansion(point)).outputs)

    def identity(self) -> dict[str, object]:
        own = self.model.identity() if isinstance(self.model, Solver) else {"the model": self.model}
        fields = self.expansion.fields.items()
        return own | {f"the prior of {name!r}": (each.mean, each.basis) for name, each in fields}


class _Differentiable(_Solver, Differentiable):
    def linearised(self, point: Batch) -> Linearised:
        run, gradients = self.model.linearised(self.expansion(point))

        def in_unknowns(weights: Array) -> Array:
            parts = split(gradients(weights), shapes_of(self.model))
            parts |= {name: parts[name] @ f.basis.T for name, f in self.expansion.fields.items()}
            return columns(parts, self.expansion.names)

        return Linearised(Run(run.outputs), in_unknowns)
