"""What computes: models, their runs, and the tensor engine."""

from forward.burgers.model import Burgers
from forward.fin.model import ThermalFin
from forward.functions import from_function, from_tensor_function
from forward.model import Model, SolveFailed
from forward.sensors import Sensor
from forward.snapshots.container import Snapshots
from forward.sweeps import sweep

__all__ = [
    "Burgers",
    "Model",
    "Sensor",
    "Snapshots",
    "SolveFailed",
    "ThermalFin",
    "from_function",
    "from_tensor_function",
    "sweep",
]
