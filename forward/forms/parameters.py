"""How each named parameter enters the forms."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from forward.arrays import Array, Indices
from forward.forms.fenics import fem
from forward.forms.interface import Regions
from forward.forms.spaces import midpoints


@dataclass(frozen=True, eq=False)
class Binding:
    """A parameter's entries fill some of the values of a DOLFINx constant or function."""

    carrier: Any
    shape: tuple[int, ...]
    filled: Indices
    entries: Indices
    """The parameter's entry for each of those values."""

    @classmethod
    def of(cls, name: str, given: Any) -> "Binding":
        """From what the user wrote for this name."""
        if isinstance(given, Regions):
            return cls._by_region(name, given)
        if not isinstance(given, fem.Constant | fem.Function):
            raise TypeError(
                f"the parameter {name!r} is a {type(given).__name__}; expected the fem.Constant or "
                "fem.Function that stands for it in the form, or forward.Regions."
            )
        every = np.arange(values_of(given).size)
        scalar = isinstance(given, fem.Constant) and not given.ufl_shape
        return cls(given, () if scalar else every.shape, every, every)

    @classmethod
    def _by_region(cls, name: str, regions: Regions) -> "Binding":
        space = getattr(regions.function, "function_space", None)
        if space is None or space.dofmap.list.shape[1] != 1 or space.value_shape:
            raise TypeError(f'the regions of {name!r} need a fem.Function of a ("DG", 0) space.')
        dofs, labels = space.dofmap.list[:, 0], regions.where
        if callable(labels):
            labels = labels(midpoints(space.mesh).T)
        elif hasattr(labels, "indices") and labels.dim == space.mesh.topology.dim:
            tags, labels = labels, np.full(len(dofs), -1)
            labels[tags.indices] = tags.values
        labels = np.asarray(labels)
        if labels.shape != dofs.shape or (labels % 1).any():
            raise ValueError(
                f"the regions of {name!r} have shape {labels.shape}; expected tags of cells, or a "
                f"boolean or a whole number for each of the {len(dofs)} cells."
            )
        labels = labels if regions.tag is None else labels == regions.tag
        scalar = labels.dtype == bool
        if not (inside := labels if scalar else labels >= 0).any():
            raise ValueError(f"the region of {name!r} holds no cell; check where it lies.")
        found, entries = np.unique(labels[inside], return_inverse=True)
        return cls(regions.function, () if scalar else found.shape, dofs[inside], entries)

    def fill(self, values: Array, value: Array) -> None:
        """Write the parameter's value into an array of the carrier's values."""
        values[self.filled] = np.ravel(value)[self.entries]

    @property
    def size(self) -> int:
        """The parameter's number of entries."""
        return self.shape[0] if self.shape else 1

    @property
    def spread(self) -> Any:
        """The derivative of the carrier's values in the parameter's entries."""
        shape = values_of(self.carrier).size, self.size
        return sparse.csr_array((np.ones(len(self.filled)), (self.filled, self.entries)), shape)


def values_of(carrier: Any) -> Array:
    """A flat view of a constant's or a function's values."""
    return carrier.value.reshape(-1) if isinstance(carrier, fem.Constant) else carrier.x.array
