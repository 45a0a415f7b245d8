"""GPry for few_solves.py. Its stopping rule is off, as PyVBMC's is."""

import numpy as np
from gpry import Runner
from peer_link import LADDER, Link

LIMIT, WALKERS, MOVES = 4, 500, 300
# GPry leaves out points more than 20 sds below its best. It then needs twice the solves on
# `cooling`, and over 1,500 for its first points on `lotka_volterra`. On `curved` and `epidemic`
# that default is the better.
THRESHOLDS = {"cooling": "100s", "lotka_volterra": "100s"}


def surrogate_draws(runner: Runner, rng: np.random.Generator) -> np.ndarray:
    """Differential evolution from the best training points, in place of slow nested sampling."""
    best = runner.surrogate.X[np.argsort(-runner.surrogate.y)[: 2 * runner.d]]
    z = rng.choice(best, WALKERS) + rng.normal(0, 1e-3, (WALKERS, runner.d))
    density, kept = runner.logp(z), []
    for _ in range(MOVES):
        step = 2.38 / np.sqrt(2 * runner.d) * rng.uniform(0.2, 1.2, (WALKERS, 1))
        proposed = z + step * (rng.permutation(z) - rng.permutation(z))
        new = np.where((abs(proposed) < LIMIT).all(1), runner.logp(proposed), -np.inf)
        taken = new > density - rng.exponential(size=WALKERS)
        z, density = np.where(taken[:, None], proposed, z), np.where(taken, new, density)
        kept.append(z)
    return np.vstack(kept[MOVES // 3 :: 3])


def main() -> None:
    """Answer after the last batch that fits each step of the ladder."""
    link = Link()
    rng, threshold = np.random.default_rng(link.seed), THRESHOLDS.get(link.problem, "20s")

    def checkpoint(runner: Runner) -> None:
        spent = runner.surrogate.n_total
        if any(spent <= budget < spent + runner.n_points_per_acq for budget in LADDER):
            link.answer(surrogate_draws(runner, rng))

    Runner(
        lambda z: link.log_density(z),
        bounds=[[-LIMIT, LIMIT]] * link.size,
        ref_bounds=[[-1, 1]] * link.size,
        surrogate={"infinities_classifier": {"svm": {"threshold": threshold}}},
        gp_acquisition="BatchOptimizer",
        convergence_criterion=False,
        options={"max_initial": LADDER[-1], "max_total": LADDER[-1]},
        callback=checkpoint,
        seed=link.seed,
        verbose=1,
    ).run()


if __name__ == "__main__":
    main()
