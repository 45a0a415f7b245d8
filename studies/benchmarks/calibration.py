"""Simulation-based calibration of the whole pipeline, on 200 data sets from the full model."""

import argparse

import fin_case
import numpy as np
from black_box_cases import SMALL
from harness import run_parts

import forward
import inverse
import surrogates


def _report(name: str, problem: inverse.Problem, **settings: object) -> None:
    result = inverse.check_calibration(problem, seed=0, **settings)
    coverage, p_values = (
        np.hstack([each.values for each in result[group].data_vars.values()]).round(3)
        for group in ("coverage", "p_value")
    )
    print(f"{name}: {result.attrs}\n  coverage {coverage}\n  p-values {p_values}")


def fin(options: argparse.Namespace) -> None:
    """Through a reduced basis that is built anew for each data set."""
    _report("The fin", fin_case.problem(forward.ThermalFin(4)))


def black_box(options: argparse.Namespace) -> None:
    """Through the emulator."""
    _report("A black box", SMALL["two modes"].problem())


def biased(options: argparse.Namespace) -> None:
    """A basis of four vectors, trusted as it is."""
    problem = fin_case.problem(forward.ThermalFin(4))
    basis = surrogates.greedy_basis(problem.model, problem.prior.bounds(), size=4, seed=0)
    basis.error_shape = 0 * basis.error_shape  # so that it does not even admit its error
    _report("Uncorrected", problem, surrogate=basis, correct=False)


if __name__ == "__main__":
    run_parts(__doc__, fin, black_box, biased)
