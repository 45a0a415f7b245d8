"""Error against solves on six problems of the suite: ours, PyVBMC, GPry, DFO-LS and ES-MDA.

Each method adds its missing runs to few_solves.jsonl, and `report` makes the table and the plot. A
checkpoint holds the solves, the worst error of a mean in sds, and that of an sd as a share. The
peers work in the coordinates in which the prior is standard normal.
"""

import argparse
import contextlib
import functools
import json
import logging
import os
import pickle
import signal
import subprocess
import tempfile
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import suite
from es_mda import es_mda
from harness import HERE, peer
from peer_link import LADDER, TARGET

PROBLEMS = "curved", "cooling", "lotka_volterra", "epidemic", "wall", "layers_30"
LABELS = {"ours": "retrodict", "pyvbmc": "PyVBMC", "gpry": "GPry"}
LABELS |= {"dfols": "DFO-LS and Laplace", "es_mda": "ES-MDA"}
SEEDS = dict.fromkeys(LABELS, 5) | {"pyvbmc": 3, "gpry": 3}
NEVER, NO_ANSWER = 4000, 1000  # the solves and the error that stand for these
# ES-MDA's steps, and the ratio by which its inflation falls.
SCHEDULES = (2, 30), (2, 300), (3, 10), (4, 1), (4, 4), (4, 20), (6, 3), (8, 2), (16, 1.5)

type Checkpoint = tuple[int, float, float]


@dataclass
class Run:
    """One seed of one method. `end` says why it has no more checkpoints."""

    method: str
    problem: str
    seed: int
    end: str = "finished"
    spent: int = 0
    seconds: float = 0
    checkpoints: list[Checkpoint] = field(default_factory=list)

    @property
    def reached(self) -> int | None:
        """The solves of the first checkpoint from which both errors stay within the target."""
        first = None
        for solves, *errors in self.checkpoints:
            first = (first or solves) if max(errors) <= TARGET else None
        return first

    @property
    def settled(self) -> bool:
        """Whether the last two checkpoints are within the target."""
        return self.reached is not None and self.reached < self.checkpoints[-1][0]

    @property
    def cut_short(self) -> bool:
        """Whether a time limit or a crash may have kept it from the target."""
        return self.reached is None and self.end.startswith(("out of time", "crashed"))


def _worst(checkpoint: Checkpoint) -> float:
    return max(checkpoint[1:])


def residuals(problem: str, z: np.ndarray) -> np.ndarray:
    """In noise sds, for each row of standard normal coordinates."""
    case = suite.CASES[problem]
    return (case.outputs(case.values(z)) - case.data) / case.noise


def scored(problem: str, solves: int, z: np.ndarray) -> Checkpoint:
    """For draws in standard normal coordinates."""
    case, right = suite.CASES[problem], suite.references()[problem]
    values = case.compared(case.values(z))
    means, sds = values.mean(0) - right["mean"], values.std(0, ddof=1) - right["sd"]
    errors = np.fmin((abs(np.array([means, sds])) / right["sd"]).max(1), NO_ANSWER)
    return solves, *errors.round(3).tolist()


def run_ours(run: Run, seconds: int) -> None:
    """One call for each budget, until one is audited with solves to spare."""
    for budget in LADDER:
        row, _ = suite.run(run.problem, run.seed, max_solves=budget)
        print(" ", row)
        run.end, run.spent = row.verdict, row.solves
        errors = [NO_ANSWER] * 2 if row.mean_error is None else [row.mean_error, row.sd_error]
        run.checkpoints.append((row.solves, *np.round(errors, 3).tolist()))
        if row.verdict in suite.VERDICTS and row.solves < budget:
            return


def run_peer(run: Run, seconds: int) -> None:
    """Serve a peer's process until it ends or has settled; see peer_link.py."""
    size = len(suite.CASES[run.problem].priors)
    command = peer(run.method, f"peer_{run.method}.py", run.problem, size, run.seed, seconds)
    environment = os.environ | dict.fromkeys(suite.THREAD_LIMITS, "1")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=environment, stderr=log, **pipes) as process,
    ):
        with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
            while not run.settled:
                reply = _reply(run, *pickle.load(process.stdout))
                os.write(process.stdin.fileno(), pickle.dumps(reply))
            process.kill()
        log.seek(0)
        if run.settled:
            run.end = "settled"
        elif process.wait() == -signal.SIGXCPU:
            run.end = f"out of time at {seconds} s"
        elif process.returncode:
            run.end = "crashed: " + log.read().strip().rpartition("\n")[2][:200]


def _reply(run: Run, kind: str, content: np.ndarray) -> np.ndarray | float | None:
    if kind == "solve":
        run.spent += 1
        return np.r_[residuals(run.problem, content[None])[0], content]
    if kind == "answer":
        answers = [scored(run.problem, run.spent, content)]
        if run.checkpoints and run.checkpoints[-1][0] == run.spent:
            answers.append(run.checkpoints.pop())
        run.checkpoints.append(min(answers, key=_worst))
        return _worst(answers[0])
    run.spent = 0
    return None


def run_es_mda(run: Run, seconds: int) -> None:
    """One ensemble for each budget."""
    run.checkpoints = [_best_ensembles(run.problem, budget)[run.seed] for budget in LADDER]
    run.spent = run.checkpoints[-1][0]


@functools.cache
def _best_ensembles(problem: str, budget: int) -> list[Checkpoint]:
    """Each seed's checkpoint, on the schedule that in hindsight has the least median error."""
    size, solve = len(suite.CASES[problem].priors), functools.partial(residuals, problem)

    def checkpoint(steps: int, ratio: float, seed: int) -> Checkpoint:
        members, z = budget // steps, np.full((2, size), np.nan)
        with contextlib.suppress(np.linalg.LinAlgError):
            z = es_mda(solve, size, members, steps, ratio, np.random.default_rng(seed))
        return scored(problem, members * steps, z)

    tried = [
        [checkpoint(steps, ratio, seed) for seed in range(SEEDS["es_mda"])]
        for steps, ratio in SCHEDULES
        if budget // steps > 2
    ]
    return min(tried, key=lambda seeds: np.median(list(map(_worst, seeds))))


def _select(runs: list[Run], method: str, problem: str) -> list[Run]:
    return [run for run in runs if (run.method, run.problem) == (method, problem)]


def _title(problem: str) -> str:
    return f"{problem}, {len(suite.CASES[problem].priors)} parameters"


def table(runs: list[Run]) -> str:
    """The median solves to the target, and their geometric means over the problems."""
    methods = [each for each in LABELS if all(_select(runs, each, p) for p in PROBLEMS)]
    columns = [["Problem", "---", *map(_title, PROBLEMS), "**Geometric mean**"]]
    columns[0].append("The same, had each † got there with its next solve")
    for method in methods:
        cells, medians = [], []
        for own in (_select(runs, method, problem) for problem in PROBLEMS):
            solves = [run.reached or NEVER for run in own]
            least = [run.spent + 1 if run.cut_short else run.reached or NEVER for run in own]
            medians.append(np.median([solves, least], axis=1))
            missed = sum(run.reached is None for run in own)
            note = f" (never in {missed} of {len(own)})" * bool(missed)
            cells.append(f"{medians[-1][0]:,.0f}{note}{' †' * any(run.cut_short for run in own)}")
        mean, least = np.exp(np.log(medians).mean(0))
        columns.append([LABELS[method], "---:", *cells, f"**{mean:,.0f}**", f"{least:,.0f}"])
    lines = [f"| {' | '.join(row)} |" for row in zip(*columns, strict=True)]
    note = f"A run that never gets there counts as {NEVER:,}. † A time limit or a crash ended one."
    return "\n".join([*lines, "", note])


def plot(runs: list[Run], path: Path) -> None:
    """The median over the seeds of the larger error. A run that has ended keeps its last."""
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(
        2, 3, figsize=(9, 5.4), sharex=True, sharey=True, layout="constrained"
    )
    colours = dict(zip(LABELS, ["k", "#0072b2", "#009e73", "#d55e00", "#cc79a7"], strict=True))
    lines = {}
    for axes, problem in zip(panels.flat, PROBLEMS, strict=True):
        for method, label in LABELS.items():
            if not (own := [run for run in _select(runs, method, problem) if run.checkpoints]):
                continue
            last = max(run.checkpoints[-1][0] for run in own)
            budgets = [*(budget for budget in LADDER if budget < last), last]
            errors = [np.median([_error_at(run, budget) for run in own]) for budget in budgets]
            style = {"color": colours[method], "linewidth": 2.2 if method == "ours" else 1.3}
            (lines[label],) = axes.loglog(budgets, errors, ".-", **style)
            if any(run.cut_short for run in own):
                axes.plot(last, min(errors[-1], 25), "x", markersize=8, **style)
        axes.axhline(TARGET, color="grey", linestyle=":")
        axes.set(title=_title(problem), xlim=(8, 5000), ylim=(0.005, 30))
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter("{x:,g}")
    (lines["time limit or crash"],) = axes.plot([], [], "x", color="grey")
    figure.supxlabel("Solves", size="medium")
    figure.supylabel("Worst error of a mean or an sd, in posterior sds", size="medium")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(path, dpi=100)


def _error_at(run: Run, budget: int) -> float:
    errors = [_worst(each) for each in run.checkpoints if each[0] <= budget]
    return errors[-1] if errors else np.inf


def main() -> None:
    """Do what the command line asks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=[*LABELS, "report"])
    parser.add_argument("problems", nargs="*", choices=PROBLEMS, help="by default all")
    parser.add_argument("--seeds", type=int, nargs="+", choices=range(5))
    parser.add_argument("--seconds", type=int, default=600, help="of CPU time for a peer's run")
    parser.add_argument("--rows", type=Path, default=HERE / "few_solves.jsonl")
    parser.add_argument("--plot", type=Path, default=HERE.parents[1] / "docs" / "few_solves.png")
    given = parser.parse_args()
    logging.getLogger("retrodict").setLevel(os.environ.get("LOG_LEVEL", "WARNING"))
    warnings.simplefilter("ignore")
    lines = given.rows.read_text().splitlines() if given.rows.exists() else []
    runs, method = [Run(**json.loads(line)) for line in lines], given.method
    if method == "report":
        print(table(runs))
        plot(runs, given.plot)
        return
    for problem in given.problems or PROBLEMS:
        for seed in given.seeds or range(SEEDS[method]):
            if any(run.seed == seed for run in _select(runs, method, problem)):
                continue
            run, started = Run(method, problem, seed), time.perf_counter()
            {"ours": run_ours, "es_mda": run_es_mda}.get(method, run_peer)(run, given.seconds)
            run.seconds = round(time.perf_counter() - started)
            print(f"{problem}, seed {seed}: {run.reached or 'never'}; {run.end}", flush=True)
            with given.rows.open("a") as file:
                print(json.dumps(vars(run), separators=(",", ":")), file=file)


if __name__ == "__main__":
    main()
