"""Several runs that are explained by one set of parameters."""

from collections.abc import Mapping

import numpy as np

from forward.arrays import Batch
from forward.model import Solver, domain_of
from forward.names import distinct
from forward.outcomes import Run


class Events(Solver):
    """Models that share every parameter of the same name, such as floods with one roughness.

    The outputs are named ``event:output``. One full solve runs all the events.
    """

    has_fields = False

    def __init__(self, events: Mapping[str, Solver]) -> None:
        self.events = {name: events[name] for name in distinct(events, "event")}
        models = self.events.values()
        self.parameters = tuple(dict.fromkeys(name for each in models for name in each.parameters))
        self.outputs = tuple(f"{event}:{name}" for event, m in events.items() for name in m.outputs)
        self.domain = {name: limits for each in models for name, limits in domain_of(each).items()}
        self.shapes = {name: shape for each in models for name, shape in each.shapes.items()}
        self.may_crash = any(each.may_crash for each in models)
        self.travels = all(each.travels for each in models)
        if all(limits := [each.timeout or 0 for each in models]):
            self.timeout = sum(limits)
        self.floors = {
            f"{event}:{name}": floor
            for event, model in events.items()
            for name, floor in getattr(model, "floors", {}).items()
        }

    def solve(self, point: Batch) -> Run:
        runs = (each.solve({n: point[n] for n in each.parameters}) for each in self.events.values())
        return Run(np.concatenate([run.outputs for run in runs]))

    def identity(self) -> dict[str, object]:
        return {f"the event {name!r}": model.identity() for name, model in self.events.items()}
