"""pyMOR's weak greedy basis: ``peer_pymor.py FOLDER DESIGN POINTS``.

The folder holds the fin's matrices, test parameters and true outputs. It prints the seconds to
build, the outputs per second, and the worst error at each size.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np
from pymor.algorithms.greedy import rb_greedy
from pymor.core.logger import set_log_levels
from pymor.models.basic import StationaryModel
from pymor.operators.constructions import LincombOperator
from pymor.operators.numpy import NumpyMatrixOperator
from pymor.parameters.functionals import MinThetaParameterFunctional, ProjectionParameterFunctional
from pymor.reductors.coercive import CoerciveRBReductor
from scipy import sparse

SIZE = 40


def main(folder: Path, design: str, points: int) -> None:
    """Its estimator is ours: the energy norm at the box's centre, and the min-θ bound."""
    set_log_levels({"pymor": "ERROR"})
    data = np.load(folder / "fin.npz")
    terms = [sparse.csc_matrix(sparse.load_npz(folder / f"term{q}.npz")) for q in range(6)]
    thetas = [1.0, *(ProjectionParameterFunctional("k", 5, j) for j in range(5))]
    full = StationaryModel(
        LincombOperator(list(map(NumpyMatrixOperator, terms)), thetas),
        NumpyMatrixOperator(data["load"][:, None]),
        output_functional=NumpyMatrixOperator(data["readout"]),
    )
    shares = np.random.default_rng(0).uniform(-1, 1, (points, 5))
    if design == "grid":
        shares = np.array([*itertools.product(np.linspace(-1, 1, round(points**0.2)), repeat=5)])
    training, test = ([full.parameters.parse(k) for k in ks] for ks in (10**shares, data["k"]))

    started = time.perf_counter()
    reductor = CoerciveRBReductor(
        full,
        product=NumpyMatrixOperator(sum(terms)),
        coercivity_estimator=MinThetaParameterFunctional(thetas, full.parameters.parse([1] * 5)),
    )
    rom = rb_greedy(full, reductor, training, max_extensions=SIZE)["rom"]
    built = time.perf_counter()
    for mu in test:
        rom.output(mu)
    figures = {"seconds": built - started, "rate": len(test) / (time.perf_counter() - built)}
    figures["errors"] = []
    for n in range(1, SIZE + 1):
        smaller = reductor.reduce(n)
        outputs = [smaller.output(mu).ravel() for mu in test]
        figures["errors"].append(np.linalg.norm(outputs - data["truth"], axis=1).max())
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
