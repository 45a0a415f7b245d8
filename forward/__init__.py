"""What computes: models, their runs, and the tensor engine."""

from forward.fin.model import ThermalFin
from forward.functions import from_function, from_tensor_function
from forward.model import Model, SolveFailed
from forward.snapshots import Snapshots, sweep

__all__ = [
    "Model",
    "Snapshots",
    "SolveFailed",
    "ThermalFin",
    "from_function",
    "from_tensor_function",
    "sweep",
]
