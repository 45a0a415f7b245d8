"""What computes: models, their runs, and the tensor engine."""

from forward.burgers.model import Burgers
from forward.events import Events
from forward.fin.model import ThermalFin
from forward.forms.interface import Regions, built_by, from_forms
from forward.functions import from_function, from_tensor_function
from forward.meshes.mesh import Mesh
from forward.meshes.reading import read_mesh
from forward.model import Model
from forward.outcomes import SolveFailed
from forward.sensors import Sensor
from forward.shallow_water.conditions import Hydrograph, Inflow, Level, Outflow, Source
from forward.shallow_water.model import ShallowWater
from forward.snapshots.container import Snapshots
from forward.sweeps import read_store, sweep
from forward.wrappers.command import Command as from_command  # noqa: N813
from forward.wrappers.server import Server as from_umbridge  # noqa: N813

__all__ = [
    "Burgers",
    "Events",
    "Hydrograph",
    "Inflow",
    "Level",
    "Mesh",
    "Model",
    "Outflow",
    "Regions",
    "Sensor",
    "ShallowWater",
    "Snapshots",
    "SolveFailed",
    "Source",
    "ThermalFin",
    "built_by",
    "from_command",
    "from_forms",
    "from_function",
    "from_tensor_function",
    "from_umbridge",
    "read_mesh",
    "read_store",
    "sweep",
]
