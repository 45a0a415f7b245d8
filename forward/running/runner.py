"""Full solves of one model: looked up in its store, run where the user said, and written down."""

import contextlib
import dataclasses
import functools
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from forward import progress
from forward.arrays import Batch, rows, stacked
from forward.outcomes import Failure, Run, SolveFailed, Unreachable, WrongOutputs
from forward.running import worker
from forward.running.executors import Dispatcher, Executor, is_cluster
from forward.running.fingerprint import digest
from forward.running.optional import allowing
from forward.running.pool import Lost
from forward.running.store import Location, Store, key_of

type Outcome = Run | Failure


class Runner:
    """Solves a model, as often as needed, with one store and one executor.

    Args:
        optional: the columns of the outputs that may be NaN, infinite or ``None`` in a run that
            has not failed. Such a value becomes NaN.

    Attributes:
        failures: every failed run so far.
        recalled: how many results came from the store.
    """

    def __init__(
        self,
        model: Any,
        store: Location | None = None,
        executor: Executor = None,
        *,
        optional: Sequence[int] = (),
    ) -> None:
        if not getattr(model, "travels", True):
            executor = _here_only(executor)
        self.model, self.executor, self._root, self.recalled = model, executor, self, 0
        self.optional = tuple(optional)
        self.failures: list[Failure] = []
        self.store = None if store is None else Store(store)
        if self.store:
            parts = model.identity() if hasattr(model, "identity") else {"the model": model}
            digests = {name: digest(part) for name, part in parts.items()}
            self.store.claim(model.parameters, model.outputs, digests)
        # A model that only takes batches gets them whole, unless it is to be stored or sent away.
        self._whole = not hasattr(model, "solve") and store is None and executor is None
        self._stores_here = is_cluster(executor)
        self._proven = bool(self.store and self.store.keys())
        self._unrecorded: list[Failure] = []
        self.dispatcher = Dispatcher(
            functools.partial(
                _attempt, model, self.optional, None if self._stores_here else self.store
            ),
            executor,
            isolate=getattr(model, "may_crash", False),
            timeout=getattr(model, "timeout", None),
        )

    def beside(self, model: Any, folder: str) -> "Runner":
        """For another kind of run of this model, which is stored apart but counted here."""
        store = self.store.path / folder if self.store else None
        other = Runner(model, store, self.executor, optional=self.optional)
        other._root, other.failures = self._root, self.failures
        return other

    def stored(self, key: str) -> tuple[Batch, Run] | None:
        """A solve in the store, unless it left an output undefined that is not optional here."""
        solved = self.store.load(key, False) if self.store else None
        usable = solved and isinstance(_checked(self.model, self.optional, *solved), Run)
        return solved if usable else None

    def outcomes(
        self,
        batch: Batch,
        *,
        fields: bool = False,
        on_failure: Callable[[Failure], None] | None = None,
    ) -> list[Outcome]:
        """One per run, in order. `on_failure` sees each failure at once, and may raise."""
        points, found = rows(batch), {}
        finished = self._at_once(batch) if self._whole else self._as_finished(points, fields)
        with progress.bar("full solves", len(points), "solve") as bar, contextlib.closing(finished):  # type: ignore[type-var]
            for index, outcome in finished:
                found[index] = outcome
                bar.update()
                if isinstance(outcome, Failure):
                    self.failures.append(outcome)
                    if on_failure:
                        on_failure(outcome)
                    if len(self.failures) == 1:
                        progress.say(f"Skipping a failed run: {outcome.error()}")
        return [found[index] for index in range(len(points))]

    def runs(self, batch: Batch, *, fields: bool = False) -> list[Run]:
        """As `outcomes`, where any failure stops the work."""

        def stop(failure: Failure) -> None:
            raise failure.error("Mend the model there, or narrow the parameters' range.")

        return self.outcomes(batch, fields=fields, on_failure=stop)  # type: ignore[return-value]

    def _at_once(self, batch: Batch) -> Iterator[tuple[int, Outcome]]:
        outputs = np.asarray(self.model.evaluate(batch), dtype=np.float64)
        for index, (point, row) in enumerate(zip(rows(batch), outputs, strict=True)):
            yield index, _checked(self.model, self.optional, point, Run(row))

    def _as_finished(self, points: Sequence[Batch], fields: bool) -> Iterator[tuple[int, Outcome]]:
        todo = []
        for index, point in enumerate(points):
            if outcome := self._recall(point, fields):
                self._root.recalled += 1
                yield index, outcome
            else:
                todo.append(index)
        jobs = [(points[index], fields) for index in todo]
        batched = hasattr(self.model, "solve_many") and self.model.batch and self.executor is None
        results = self._in_batches(jobs) if batched else self.dispatcher.as_finished(jobs)
        with contextlib.closing(results):  # type: ignore[type-var]
            for at, result in results:
                point = points[todo[at]]
                outcome = Failure(point, *result) if isinstance(result, Lost) else result
                self._record(point, outcome, fields)
                yield todo[at], outcome

    def _in_batches(self, jobs: Sequence[tuple[Batch, bool]]) -> Iterator[tuple[int, Outcome]]:
        """For a model that solves many runs at once, on the tensor engine of this process."""
        for start in range(0, len(jobs), self.model.batch):
            group = jobs[start : start + self.model.batch]
            try:
                runs = self.model.solve_many(stacked([point for point, _ in group]))
            except (ValueError, SolveFailed):
                runs = [None] * len(group)  # one by one, then, to tell which it was
            for at, (job, run) in enumerate(zip(group, runs, strict=True), start):
                yield at, _attempt(self.model, self.optional, self.store, job, run)

    def _recall(self, point: Batch, fields: bool) -> Outcome | None:
        if self.store is None:
            return None
        if solved := self.store.load(key_of(point), fields and _has_fields(self.model)):
            # Other outputs may have been optional when it was stored.
            return _checked(self.model, self.optional, point, solved[1])
        failure = self.store.failure(point)
        return None if failure and self._may_work_now(failure) else failure

    def _may_work_now(self, failure: Failure) -> bool:
        """Whether a stored failure may be due to optional outputs alone. Only its words tell."""
        if undefined := re.match(r"gave (?:nan|-?inf) for (.*)", failure.reason):
            names = (repr(self.model.outputs[at]) for at in self.optional)
            return undefined[1].startswith(tuple(names))
        # A None is refused as no real number, and earlier releases could not read a server's nan.
        unread = r"; expected \d+ real numbers|JSONDecodeError\('Expecting value"
        return bool(self.optional and re.search(unread, failure.reason))

    def _record(self, point: Batch, outcome: Outcome, fields: bool) -> None:
        if isinstance(outcome, Run):
            self._proven = True
            if self.store and self._stores_here:
                self.store.keep(point, outcome, fields)
        elif outcome.malformed and not self._proven:
            raise outcome.error("Mend the solver, or the list of outputs.")
        else:
            self._unrecorded.append(outcome)
        # Until one run has worked, the fault may be a licence or a path, and not the parameters.
        while self._proven and self._unrecorded:
            failure = self._unrecorded.pop()
            if self.store:
                self.store.keep_failure(failure)


def _here_only(executor: Executor) -> int:
    if executor not in (None, 0):
        raise TypeError(
            "DOLFINx's forms cannot be sent to other processes. Build the model in a function "
            "without arguments, and use forward.built_by(that function) as the model."
        )
    return 0


def _has_fields(model: Any) -> bool:
    return hasattr(model, "layout") and bool(getattr(model, "has_fields", True))


def _attempt(
    model: Any,
    optional: Sequence[int],
    store: Store | None,
    job: tuple[Batch, bool],
    run: Run | None = None,
) -> Outcome:
    """One run, stored by the process that made it, so that a kill has no time to lose it."""
    point, fields = job
    try:
        if run is None:
            with allowing(model.outputs[at] for at in optional):
                run = solve_one(model, point)
    except Unreachable:
        raise
    except (Exception, SystemExit) as error:
        ours = isinstance(error, WrongOutputs | ChildProcessError | SolveFailed)
        log = worker.printed() + ("" if ours else traceback.format_exc(-3))
        reason = f"failed: {error if ours else repr(error)}"
        return Failure(point, reason, log, isinstance(error, WrongOutputs))
    with worker.uninterrupted():
        outcome = _checked(model, optional, point, run if fields else Run(run.outputs))
        if isinstance(outcome, Failure):
            return dataclasses.replace(outcome, log=worker.printed())
        if store:
            store.keep(point, outcome, fields)
    return outcome


def solve_one(model: Any, point: Batch) -> Run:
    """One run of any model, even one that takes only batches."""
    if hasattr(model, "solve"):
        return model.solve(point)
    batch = {name: np.asarray(value)[None] for name, value in point.items()}
    return Run(np.array(model.evaluate(batch), dtype=np.float64)[0])


def _checked(model: Any, optional: Sequence[int], point: Batch, run: Run) -> Outcome:
    if (undefined := ~np.isfinite(run.outputs)).any():
        if len(needed := np.setdiff1d(np.flatnonzero(undefined), optional)):
            return Failure(point, f"gave {run.outputs[needed[0]]} for {model.outputs[needed[0]]!r}")
        run = run._replace(outputs=np.where(undefined, np.nan, run.outputs))
    for name, values in run.fields.items():
        if not np.isfinite(values).all():
            return Failure(point, f"gave a value that is not finite in {name!r}")
    return run
