"""One ANUGA run on both cores: ``peer_anuga.py CASE.npz SCHEME OUT.npz``.

The case has a mesh, its bed, each triangle's first level, Manning's n and the times to report. For
a river it also has the open edges, the discharge and the outlet's level. It saves the seconds so
far and the depths at each of those times, and the greatest depths.
"""

import sys
import time

import anuga
import numpy as np


def main(path: str, scheme: str, out: str) -> None:
    """Everything is timed but the import and the building of the domain."""
    case = dict(np.load(path))
    points, triangles = case["points"], case["triangles"]
    tags = dict.fromkeys(map(tuple, case["outer"]), "exterior")
    tags |= dict.fromkeys(map(tuple, case.get("outlet", [])), "outlet")
    domain = anuga.Domain(points, triangles, tags)
    domain.set_flow_algorithm(scheme)
    domain.set_store(False)
    anuga.set_omp_num_threads(2)
    domain.set_quantity("elevation", case["bed"][triangles], location="vertices")
    bed, stage = (domain.quantities[name].centroid_values for name in ("elevation", "stage"))
    domain.set_quantity("stage", np.maximum(case["level"], bed), location="centroids")
    domain.set_quantity("friction", float(case["manning"]))
    boundaries = {"exterior": anuga.Reflective_boundary(domain)}
    if "outlet" in case:
        held = anuga.Transmissive_n_momentum_zero_t_momentum_set_stage_boundary
        boundaries["outlet"] = held(domain, lambda _: float(case["outlet_level"]))
        inlet = anuga.Region(domain, indices=case["inlet"])
        anuga.Inlet_operator(domain, inlet, Q=float(case["discharge"]))
    domain.set_boundary(boundaries)

    started, frames, seconds, peak = time.perf_counter(), [], [], stage - bed
    for _ in domain.evolve(yieldstep=float(case["interval"]), finaltime=float(case["until"])):
        peak = np.maximum(peak, stage - bed)
        frames, seconds = (
            [*frames[-200:], stage - bed],
            [*seconds[-200:], time.perf_counter() - started],
        )
    np.savez(out, depths=frames, seconds=seconds, peak=peak)


if __name__ == "__main__":
    main(*sys.argv[1:])
