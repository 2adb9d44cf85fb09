import numpy as np
import pytest

import gevrey_ood as go
from gevrey_ood.errors import UserError
from gevrey_ood.measurements.agreement import Agreement
from gevrey_ood.tasks import Linear
from tests.helpers import SMALL, only_run, table


def distances(predictor, task, n=4096):
    return go.evaluate(predictor, task, table=Agreement(n=n)).set_index("reference")


def test_on_numbers_it_is_the_mean_squared_difference():
    task = go.make_task("linear", dim=2, n_demos=4)
    exact = task.references()["least_squares"]
    rows = distances(lambda seen: exact(seen) + 0.5 * seen[:, -1], task)
    distance, error = rows.loc["least_squares", ["distance", "distance_se"]]
    assert distance == pytest.approx(0.25, abs=3 * error)  # 0.25·x², with x standard normal
    assert error == pytest.approx(0.25 * (2 / 4096) ** 0.5, rel=0.15)
    assert distances(exact, task, 8).loc["least_squares", "distance"] == 0


def test_a_failed_answer_counts_as_the_constants_and_steps_are_averaged():
    task = go.make_task("cot", n_demos=2)
    failing = distances(lambda seen: np.full(len(seen), np.nan), task, 16)
    assert failing.loc["constant", "distance"] == 0
    solver, first = task.references()["solver"], task.shape[0]
    rows = distances(lambda seen: solver(seen) + 2 * (seen.shape[1] == first), task, 16)
    assert rows.loc["solver", "distance"] == pytest.approx(4 / task.shape[1])


@pytest.mark.slow
def test_a_slow_reference_answers_only_its_first_prompts():
    task = go.make_task("sparse", dim=2, n_demos=2)
    lasso = task.references()["lasso"]
    rows = distances(lambda seen: lasso(seen) + (np.arange(len(seen)) >= 256), task, 260)
    assert rows.loc["lasso", "distance"] == 0


def test_on_symbols_it_is_the_divergence_of_the_model_from_the_reference():
    task, model = go.make_task("markov", states=2, concentration=1e6), np.array([0.9, 0.1])
    rows = distances(lambda seen: np.tile(model, (len(seen), 1)), task, 8)
    # At this concentration `bayes` is uniform.
    expected = (0.5 * np.log(0.5 / model)).sum()
    assert rows.loc["bayes", "distance"] == pytest.approx(expected, rel=1e-4)


def test_a_reference_that_names_a_symbol_gives_it_all_the_probability():
    task = go.make_task("recall", keys=4, n_demos=3)
    rows = distances(lambda seen: np.full((len(seen), 8), 1 / 8), task, 8)
    assert rows.loc["nearest_demo", "distance"] == pytest.approx(np.log(8))
    with pytest.raises(UserError, match="the model gives no probabilities"):
        distances(lambda seen: seen[:, 0], task, 8)


@pytest.mark.slow
def test_every_snapshot_is_measured_against_one_set_of_answers(cli, monkeypatch):
    settings = [*SMALL, "task=linear", "task.n_tasks=4", "shift=length", "shift.grid=[]"]
    settings += ["model.max_length=256", "measure=agreement", "measure.agreement.n=23"]
    settings += ["eval.smoothness=false", "eval.forecast=false", "eval.bounds=false"]
    cli("train", *settings)
    calls, memorise = [], Linear.memorise
    monkeypatch.setattr(Linear, "memorise", lambda t, s: calls.append(len(s)) or memorise(t, s))
    cli("train", *settings, "trainer.snapshots=3")
    assert calls.count(23) == 2  # with and without the shift
    for _, rows in table(only_run(), "agreement", reference="memoriser").groupby("shift_id"):
        final, *snapshots = rows["distance"]
        assert list(rows["checkpoint"]) == ["final", *["snapshot"] * 3]
        assert rows["train_step"].iloc[-1] == 12
        assert final == snapshots[-1] and len(set(snapshots)) == 3
