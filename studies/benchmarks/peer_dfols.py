"""DFO-LS for few_solves.py, with Laplace's approximation at the best mode that it finds."""

import dfols
import numpy as np
from es_mda import standard_normal
from peer_link import DRAWS, LADDER, Link

STARTS, RADIUS, LAST_RADIUS, DIFFERENCE = 4, 0.5, 1e-3, 1e-5


def fit(link: Link, budget: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The mode, its Jacobian and the solves left. Starts: the prior's median, and then draws."""
    rng, size, fits = np.random.default_rng(link.seed), link.size, []
    budget -= size
    for start in [np.zeros(size), *rng.standard_normal((STARTS - 1, size))]:
        if budget > size + 1:
            settings = {"rhobeg": RADIUS, "rhoend": LAST_RADIUS, "maxfun": budget}
            fits.append(dfols.solve(link.residuals, start, do_logging=False, **settings))
            budget -= fits[-1].nf
    best = min(fits, key=lambda each: each.obj)
    moved = np.array([link.residuals(z) for z in best.x + DIFFERENCE * np.eye(size)])
    return best.x, (moved - best.resid).T / DIFFERENCE, budget


def main() -> None:
    """One run for each budget, until all the starts fit into one."""
    link = Link()
    normal = standard_normal(DRAWS, link.size, np.random.default_rng(link.seed))
    for budget in (each for each in LADDER if each > 2 * link.size + 1):
        link.start_again()
        mode, jacobian, left = fit(link, budget)
        link.answer(mode + normal @ np.linalg.cholesky(np.linalg.inv(jacobian.T @ jacobian)).T)
        if left > link.size + 1:
            return


if __name__ == "__main__":
    main()
