import numpy as np
import pytest

import forward
import surrogates
from surrogates.modal.samples import divided
from surrogates.tuning import search, trial

X = np.linspace(0, 1, 20)
SMALL = {"depth": (1, 2), "width": (8, 16), "batch_size": (64, 64), "epochs": (300, 300)}
SETTINGS = {name: low for name, (low, _) in SMALL.items()} | {"activation": "tanh", "width": 16}


@pytest.fixture(scope="module")
def runs():
    a = np.random.default_rng(0).uniform(1, 3, 80)
    return forward.Snapshots({"a": a}, {"u": np.sin(3 * a[:, None] * X)})


@pytest.fixture(scope="module")
def lesson(runs):
    return divided(runs, surrogates.pod, np.random.default_rng(0)).lesson


@pytest.mark.both_engines
@pytest.mark.parametrize(
    ("optimiser", "rate"), [("adam", 0.03), ("rmsprop", 0.01), ("adadelta", 3)]
)
def test_each_optimiser_learns(lesson, optimiser, rate):
    settings = SETTINGS | {
        "optimiser": optimiser,
        "learning_rate": rate,
        "epochs": 1500,
        "depth": 2,
    }
    result = trial.run_trial(lesson, (settings, np.inf, 0))
    assert result.ending == "finished"
    assert result.error < 0.25


def test_a_diverging_trial_is_scored_and_a_hopeless_one_stops_early(lesson):
    wild = trial.run_trial(lesson, (SETTINGS | {"learning_rate": 1e30}, np.inf, 0))
    assert (wild.ending, wild.error) == ("diverged", 1)
    stopped, whole = (trial.run_trial(lesson, (SETTINGS, bar, 0)) for bar in (1e-9, np.inf))
    assert (stopped.ending, whole.ending) == ("hopeless", "finished")
    assert whole.error < stopped.error / 1.5


def test_the_search_finds_a_known_optimum_and_resumes_exactly(runs, tmp_path, monkeypatch):
    tried = []

    def bowl(lesson, job):
        tried.append(settings := job[0])
        distance = (
            np.log10(settings["learning_rate"] / 0.02) ** 2 + np.log(settings["width"] / 30) ** 2
        )
        return trial.Trial(settings, 1e-3 * (1 + 10 * distance), None, "finished")

    monkeypatch.setattr(search, "run_trial", bowl)
    space = SMALL | {
        "depth": (2, 2),
        "width": (8, 160),
        "activation": ["tanh"],
        "optimiser": ["adam"],
    }
    settings = {"seed": 0, "space": space, "executor": 0}
    whole = surrogates.tune(runs, trials=24, **settings)
    by_chance = surrogates.tune(runs, trials=24, method="random", **settings)
    late, lucky = (np.median([t.error for t in s.trials[12:]]) for s in (whole, by_chance))
    assert late < lucky / 3
    assert 0.01 < whole.best.learning_rate < 0.04

    tried.clear()
    surrogates.tune(runs, trials=14, store=tmp_path, **settings)
    assert surrogates.tune(runs, trials=24, store=tmp_path, **settings).trials == whole.trials
    assert len(tried) == 24
    assert len(whole.plot_dependence().axes) == 2
    assert whole.plot_convergence().axes[0].lines[-1].get_ydata()[-1] == min(
        t.error for t in whole.trials
    )


def test_trials_run_on_a_cluster_and_the_best_serves_a_network(runs, client):
    found = surrogates.tune(
        runs, trials=2, space=SMALL | {"learning_rate": (0.01, 0.1)}, seed=0, executor=client
    )
    model = surrogates.pod_network(runs, training=found.best, seed=0)
    assert model.held_out_error["u"] < 2 * min(each.error for each in found.trials) < 1


@pytest.mark.parametrize(
    ("space", "message"),
    [({"layers": (1, 2)}, "'layers' in the space"), ({"width": (9, 3)}, "low <= high")],
)
def test_a_wrong_space_is_refused(runs, space, message):
    with pytest.raises(ValueError, match=message):
        surrogates.tune(runs, space=space, seed=0)
