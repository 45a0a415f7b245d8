"""Score `inverse.sample` on small inverse problems that have independent references.

Parameters with a logarithmic or heavy-tailed prior are compared by their logarithms. A run is wrong
if its verdict is `audited` or `exact`, and a mean is off by 0.2 sd, or an sd by 20% plus the
reference's own scatter.
"""

import argparse
import contextlib
import json
import logging
import multiprocessing
import os
import signal
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import suite_cases
import suite_more_cases
from suite_case import Case, reference

import forward
import inverse

if TYPE_CHECKING:
    from xarray import DataTree

CASES = suite_cases.CASES | suite_more_cases.CASES
REFERENCES = Path(__file__).with_name("suite_references.json")
VERDICTS, BOUNDED = ("audited", "exact"), ("audited", "approximate")
WRONG_MEAN, WRONG_SD = 0.2, 0.2
STANDARD_ERRORS = 4
RUNS_PER_WORKER = 20  # TensorFlow never frees a compiled program
THREAD_LIMITS = [f"{each}_NUM_THREADS" for each in ("OMP", "OPENBLAS", "MKL", "NUMBA")]
THREAD_LIMITS += ["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"]


@dataclass
class Row:
    """One run. What does not apply to it is ``None``.

    Attributes:
        verdict: the result's; or "not converged", "out of time" or an exception's name.
        solves: as the solver counted them.
        mean_error: the worst against the reference, in its sds.
        sd_error: the same, as a share.
        shift: see `true_shift`.
        exceeds: whether an audited or approximate run is further off than its `audit_bound`.
    """

    name: str
    seed: int
    options: dict[str, Any] = field(default_factory=dict)
    verdict: str = ""
    message: str = ""
    solves: int = 0
    rounds: int | None = None
    mean_error: float | None = None
    sd_error: float | None = None
    audit_bound: float | None = None
    shift: float | None = None
    exceeds: bool | None = None
    seconds: float = 0.0
    wrong: bool = False

    def __str__(self) -> str:
        return (
            f"{self.name:18}{self.seed:4} {self.verdict:14}{self.solves:6} solves"
            f"{_shown(self.rounds, 'd'):>5} rounds  mean {_shown(self.mean_error, '.2f'):>5} sd"
            f"  sd {_shown(self.sd_error, '.0%'):>4}  bound {_shown(self.audit_bound, '.3f'):>5}"
            f"  shift {_shown(self.shift, '.3f'):>5}{self.seconds:5.0f} s"
            f"{'  EXCEEDS' * bool(self.exceeds)}{'  WRONG' * self.wrong}  {self.message}"
        ).rstrip()


class CountingSolver:
    """A case's solver, with any flaw. `count` is the number of its solves so far."""

    def __init__(self, case: Case) -> None:
        self.case, self.count = case, 0
        self.parameters = [f"p{index}" for index in range(len(case.priors))]
        self.outputs = [f"y{index}" for index in range(len(case.data))]
        self._rng = np.random.default_rng(5)

    def __call__(self, **values: float) -> Any:
        self.count += 1
        point = np.array([values[name] for name in self.parameters], float)
        clean = self.case.outputs(point[None])[0]
        return self.case.flaw(point, clean, self._rng) if self.case.flaw else clean


class OutOfTime(BaseException):
    """The time limit. An ordinary exception inside the solver would pass for a failed solve."""


def build(case: Case) -> tuple[inverse.Problem, CountingSolver]:
    """The case's problem, and its solver, which counts the solves made in this process."""
    solver = CountingSolver(case)
    priors = [getattr(inverse, kind)(*rest) for kind, *rest in case.unknowns]
    noise = priors.pop() if case.noise_prior else case.noise
    if case.log_normal:
        noise = inverse.LogNormalNoise(noise)
    elif case.dof:
        noise = inverse.StudentNoise(noise, dof=case.dof)
    problem = inverse.Problem(
        forward.from_function(solver, solver.parameters, solver.outputs),
        inverse.Prior(dict(zip(solver.parameters, priors, strict=True))),
        inverse.Observations(dict(zip(solver.outputs, case.data, strict=True)), noise),
    )
    return problem, solver


def run(
    name: str, seed: int, *, seconds: float = 0, **options: Any
) -> tuple[Row, "DataTree | None"]:
    """Sample one case in this process, and score it. An exception becomes the row's verdict.

    Args:
        seconds: the time limit, which needs the main thread; 0 sets none.
        options: for `inverse.sample`.
    """
    case, row, result = CASES[name], Row(name, seed, options), None
    problem, solver = build(case)
    started = time.perf_counter()
    try:
        with _time_limit(seconds):
            result = inverse.sample(problem, seed=seed, **{"executor": 0} | options)
        row.verdict = result.attrs["verdict"]
    except inverse.NotConverged as error:
        row.verdict, row.message, result = "not converged", str(error), error.result
    except OutOfTime:
        row.verdict = "out of time"
    except Exception as error:
        row.verdict, row.message = _described(error)
    row.solves, row.seconds = solver.count, round(time.perf_counter() - started, 1)
    if result is not None:
        if (rounds := result.attrs.get("rounds")) is not None:
            row.rounds = int(rounds)
        if (bound := result.attrs.get("audit_bound")) is not None:
            row.audit_bound = float(bound)
        if "posterior" in result.children:
            _judge(row, case, problem, result)
    return row, result


def references() -> dict[str, dict[str, Any]]:
    """What `suite_case.reference` gave for each case."""
    return json.loads(REFERENCES.read_text())


def draws(problem: inverse.Problem, result: "DataTree") -> np.ndarray:
    """The values of the unknowns, shape (chain, draw, unknowns)."""
    return np.stack([result["posterior"][name].values for name in problem.unknowns.names], -1)


def true_shift(case: Case, problem: inverse.Problem, result: "DataTree") -> float:
    """How far the surrogate has moved any mean (in sds) or sd (as a share).

    The result's own draws are weighted by the true likelihood over the surrogate's, so that the
    chains' Monte Carlo error cancels. Mass that the draws miss cannot be seen in this way.
    """
    values = draws(problem, result).reshape(-1, len(case.unknowns))
    log_prior = np.asarray(problem.decode(problem.unknowns.encode(values))[1])
    surrogate = result["sample_stats"]["lp"].values.ravel() - log_prior
    # A draw that has been rounded onto a prior's limit has no coordinates.
    values, surrogate = values[np.isfinite(surrogate)], surrogate[np.isfinite(surrogate)]
    log_weights = case.log_likelihood(values) - surrogate
    weights, compared = np.exp(log_weights - log_weights.max()), case.compared(values)
    mean = np.average(compared, axis=0, weights=weights)
    sd = np.sqrt(np.average((compared - mean) ** 2, axis=0, weights=weights))
    own_mean, own_sd = compared.mean(0), compared.std(0)
    return float(max((abs(mean - own_mean) / own_sd).max(), abs(sd / own_sd - 1).max()))


def _judge(row: Row, case: Case, problem: inverse.Problem, result: "DataTree") -> None:
    """Fill in the row's errors against the reference, and against the audit's bound."""
    import arviz as az

    compared, right = case.compared(draws(problem, result)), references()[row.name]
    scatter = right["runs_differ_by"][0]
    errors = {
        "mean": abs(compared.mean((0, 1)) - right["mean"]) / right["sd"],
        "sd": abs(compared.std((0, 1)) / right["sd"] - 1),
    }
    row.mean_error, row.sd_error = (float(each.max()) for each in errors.values())
    close = row.mean_error <= WRONG_MEAN and row.sd_error <= WRONG_SD + scatter
    row.wrong = row.verdict in VERDICTS and not close
    if row.verdict in BOUNDED and row.audit_bound is not None:
        row.shift = true_shift(case, problem, result)
        beyond_chance = max(
            (error - STANDARD_ERRORS * az.mcse(compared, method=moment) / right["sd"]).max()
            for moment, error in errors.items()
        )
        row.exceeds = bool(max(row.shift, beyond_chance - scatter) > row.audit_bound)


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise OutOfTime

    if not seconds:
        yield
        return
    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds, 5)  # repeated, in case it is swallowed
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _described(error: BaseException) -> tuple[str, str]:
    return type(error).__name__, " ".join(str(error).split())


def _quiet_run(name: str, seed: int, seconds: float, options: dict[str, Any]) -> Row:
    logging.getLogger("retrodict").setLevel(os.environ.get("LOG_LEVEL", "WARNING"))
    warnings.simplefilter("ignore")
    return run(name, seed, seconds=seconds, **options)[0]


def run_all(
    runs: Sequence[tuple[str, int]], workers: int, seconds: float, options: dict[str, Any]
) -> Iterator[Row]:
    """The row of each name and seed as it finishes, from single-threaded worker processes."""
    os.environ.update(dict.fromkeys(THREAD_LIMITS, "1"))
    context = multiprocessing.get_context("spawn")
    # Each worker has a pool to itself, so that a crash costs only its own run.
    waiting, idle, busy = list(runs), [], {}
    while waiting or busy:
        while waiting and len(busy) < workers:
            pool, used = idle.pop() if idle else (ProcessPoolExecutor(1, context), 0)
            name, seed = waiting.pop(0)
            busy[pool.submit(_quiet_run, name, seed, seconds, options)] = name, seed, pool, used + 1
        for future in wait(busy, return_when=FIRST_COMPLETED).done:
            name, seed, pool, used = busy.pop(future)
            error = future.exception()
            row = Row(name, seed, options, *_described(error)) if error else future.result()
            yield row
            if error or row.verdict == "out of time" or used == RUNS_PER_WORKER:
                pool.shutdown()
            else:
                idle.append((pool, used))
    for pool, _ in idle:
        pool.shutdown()


def summary(rows: Sequence[Row]) -> str:
    """The totals, and a Markdown table by case, whose errors are of the runs with a verdict."""
    passed = [row for row in rows if row.verdict in (*VERDICTS, *BOUNDED)]
    exceeds = [row.exceeds for row in rows if row.exceeds is not None]
    share = np.mean(exceeds) if exceeds else None
    solves = np.exp(np.mean([np.log(max(row.solves, 1)) for row in passed])) if passed else None
    lines = [
        f"Runs: {len(rows)}",
        f"Wrong: {sum(row.wrong for row in rows)}",
        f"Without a verdict: {len(rows) - len(passed)}",
        f"Approximate: {sum(row.verdict == 'approximate' for row in rows)}",
        f"Runs beyond their bound: {sum(exceeds)} of {len(exceeds)} ({_shown(share, '.1%')})",
        f"Geometric mean of solves, over the runs with a verdict: {_shown(solves, '.0f')}",
        f"Median rounds: {np.median([row.rounds or 0 for row in rows]):.0f}",
        "",
        "| Case | Median solves | Worst mean (sds) | Worst sd | Median seconds | Verdicts |",
        "|---|---:|---:|---:|---:|---|",
    ]
    for name in CASES:
        if not (own := [row for row in rows if row.name == name]):
            continue
        judged = [row for row in passed if row.name == name]
        verdicts = Counter(f"{row.verdict}{' but WRONG' * row.wrong}" for row in own)
        cells = [
            f"`{name}`",
            f"{np.median([row.solves for row in own]):.0f}",
            _shown(max((row.mean_error for row in judged), default=None), ".2f"),
            _shown(max((row.sd_error for row in judged), default=None), ".0%"),
            f"{np.median([row.seconds for row in own]):.0f}",
            ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _shown(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def write_references(names: Sequence[str]) -> None:
    """Compute these cases' references again, and keep the others."""
    known = references()
    for name in names:
        known[name] = reference(CASES[name])
        print(name, known[name]["runs_differ_by"], flush=True)
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in known.items())
        REFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    """Do what the command line asks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=CASES, metavar="name", help="%(choices)s")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--max-solves", type=int)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=300, help="the limit for one run")
    parser.add_argument("--out", type=Path, help="a file of JSON lines to add to and resume from")
    parser.add_argument("--references", action="store_true", help="compute them; score nothing")
    given = parser.parse_args()
    if given.workers < 1:
        parser.error("--workers must be at least 1")
    names = given.names or list(CASES)
    if given.references:
        write_references(names)
        return
    options = {name: value for name in ("max_solves", "batch") if (value := vars(given)[name])}
    runs = dict.fromkeys((name, seed) for seed in given.seeds for name in names)
    if given.out and given.out.exists():
        for row in (Row(**json.loads(line)) for line in given.out.read_text().splitlines()):
            if (row.name, row.seed) in runs and row.options == options:
                runs[row.name, row.seed] = row
    missing = [key for key, row in runs.items() if row is None]
    for row in run_all(missing, given.workers, given.seconds, options):
        runs[row.name, row.seed] = row
        print(row, flush=True)
        if given.out:
            with given.out.open("a") as file:
                print(json.dumps(vars(row)), file=file)
    print(f"\n{summary(list(runs.values()))}")


if __name__ == "__main__":
    main()
