"""DOLFINx, for the files that need it. Models import those files only when they are built."""

import functools
import tempfile
from typing import Any

try:
    import basix.ufl
    import dolfinx.fem.petsc  # noqa: F401 (makes fem.petsc available)
    import ufl
    from dolfinx import fem, geometry, mesh
    from mpi4py import MPI
except ImportError as error:
    raise ImportError(
        "Finite element models need DOLFINx, which pip cannot install. Run `make env` in the "
        "retrodict checkout and use .conda/bin/python, or add it to a conda environment: "
        "conda install -c conda-forge fenics-dolfinx petsc4py mpich"
    ) from error

__all__ = ["MPI", "basix", "compiled", "fem", "geometry", "jit_options", "mesh", "ufl"]


def compiled(form: Any) -> Any:
    """A form that is ready to be assembled."""
    return fem.form(form, jit_options=jit_options())


def jit_options() -> dict[str, str]:
    """In the form compiler's shared cache, a killed run leaves a lock that fails later ones."""
    return {"cache_dir": _private_cache().name}


@functools.cache
def _private_cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="retrodict-forms-")
