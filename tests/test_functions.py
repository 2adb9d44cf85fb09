import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import gevrey_ood as go
from examples.sines import Sines
from gevrey_ood.errors import UserError
from gevrey_ood.reporting.loss import simple_references
from gevrey_ood.settings import digest
from gevrey_ood.sweeps.report.card import score_cell
from gevrey_ood.tasks import LatentSpace
from gevrey_ood.tasks.functions.boosting import boosting
from tests.helpers import ROOT, table

RNG = np.random.default_rng
QUICK = {"n": 32, "distance": False, "hull": False, "references": False}
SHIFTS = "input_scale", "weight_scale", "skew", "subspace", "orthant", "label_noise", "new_tasks"
TINY_CARD = "trainer.max_steps=2", "eval.n=8", "logger=none", "hydra/launcher=basic", "name=card"


@pytest.mark.parametrize("name", ["sparse", "relu_net", "tree", "quadratic"])
def test_each_function_has_a_variance_of_1_and_takes_every_shift(name):
    task = go.make_task(name)
    chains = task.sample(RNG(0), 8192)
    assert (chains[:, -1] ** 2).mean() == pytest.approx(1, abs=0.12)
    tripled = go.make_shift("weight_scale", factor=3).sample(task, RNG(0), 8192)
    np.testing.assert_allclose(tripled[:, -1], 3 * chains[:, -1], atol=1e-12)
    go.check_task(task.changed(n_tasks=4), [go.make_shift(s) for s in (*SHIFTS, "drift", "length")])


def test_the_functions_have_their_closed_forms():
    x = np.array([[[1.0, -2], [-1, 2]]])

    def at(name, w, **settings):
        return list(go.make_task(name, dim=2, **settings).apply(np.array([w], float), x)[0])

    assert at("relu_net", [1, 1, 3], hidden=1) == [0, 3]
    assert at("quadratic", [2, 1]) == pytest.approx([6**0.5] * 2)
    assert at("tree", [1, 0, 0, 1, 0, 1, 10, 20, 30, 40], depth=2) == [30, 20]
    assert ((go.make_task("sparse").draw_functions(RNG(0), 99) != 0).sum(axis=1) == 2).all()


def test_a_users_function_gets_shifts_references_the_forecast_and_the_worst_shift():
    task = Sines(dim=2, n_demos=4, n_tasks=64)
    shifts = [go.make_shift("skew"), go.make_shift("worst", budget=0.1)]
    exact = task.references()["least_squares"]
    rows = go.evaluate(exact, task, shifts, **QUICK | {"references": True, "n": 8})
    assert {"boosting", "kernel_ridge", "nearest_neighbours"} <= set(rows["predictor"])
    assert rows.query("predictor == 'model'")["mse_forecast"].notna().sum() == 6


class InPlace(go.FunctionTask):
    name = "in_place"

    def draw_functions(self, rng, n):
        return rng.normal(size=(n, self.dim))

    def apply(self, w, x):
        w *= 2
        x **= 2
        return np.einsum("nkd,nd->nk", x, w)


def test_a_function_may_work_in_place():
    class Pure(InPlace):
        def apply(self, w, x):
            return super().apply(w.copy(), x.copy())

    shifts = [go.make_shift("drift"), go.make_shift("worst", budget=0.1)]
    rows = [
        go.evaluate(lambda seen: seen[:, -1], task(dim=2, n_demos=4, n_tasks=8), shifts, **QUICK)[
            "mse"
        ]
        for task in (InPlace, Pure)
    ]
    assert list(rows[0]) == list(rows[1])
    space, latents = LatentSpace(None, lambda w, noise: w.__imul__(2)), np.ones((1, 2))
    assert space.render(latents, np.empty((1, 0))).sum() == 2 * latents.sum() == 4


def test_whole_latents_a_reference_called_model_and_another_layout_are_refused():
    class Picks(InPlace):
        def draw_functions(self, rng, n):
            return rng.integers(self.dim, size=(n, 1))

        def apply(self, w, x):
            return np.take_along_axis(x, w[..., None], axis=2)[..., 0]

        def learners(self):
            return {"model": lambda seen: seen[:, 0]}

    with pytest.raises(UserError, match="any real numbers"):
        go.make_shift("worst").check(Picks())
    with pytest.raises(UserError, match="a reference is called model"):
        go.check_task(Picks())
    other = go.make_task("sparse", dim=3, n_demos=23)
    for predictor in (
        go.estimator_predictor(LinearRegression(), other),
        go.text_predictor(list, other),
    ):
        with pytest.raises(UserError, match="lays out its examples otherwise"):
            go.evaluate(predictor, go.make_task("sparse"))


@pytest.mark.parametrize(
    ("name", "estimator", "settings"),
    [
        ("kernel_ridge", KernelRidge(0.03, kernel="rbf", gamma=0.25 / 5), {}),
        ("boosting", GradientBoostingRegressor(n_estimators=40), {"dim": 1}),
        ("boosting", GradientBoostingRegressor(n_estimators=40), {"dim": 1, "n_demos": 1}),
    ],
)
def test_a_batched_baseline_answers_as_scikit_learn_does(name, estimator, settings):
    task = go.make_task("relu_net", **settings)
    prompts = task.sample(RNG(0), 12)[:, :-1]
    expected = go.estimator_predictor(estimator, task)(prompts)
    np.testing.assert_allclose(task.references()[name](prompts), expected, atol=1e-9)


def test_boosting_finds_the_features_that_matter_and_never_splits_equal_values():
    x = RNG(0).integers(2, size=(20, 200, 5)).astype(float)
    y = 4 * x[..., 3] + 2 * x[..., 1] + x[..., 4]
    found, mean = boosting(x[:, 1:], y[:, 1:], x[:, 0]), y[:, 1:].mean(axis=1)
    np.testing.assert_allclose(found, y[:, 0] + 0.9**40 * (mean - y[:, 0]))


@pytest.mark.parametrize("name", ["tree", "sparse"])
def test_every_simple_baseline_answers_all_the_models_prompts(name):
    task, options = go.make_task(name, n_demos=3), {"references": True, "n": 300}
    rows = go.evaluate(lambda seen: seen[:, 0], task, **QUICK | options)
    simple = simple_references(rows)
    assert {"boosting", "kernel_ridge"} <= set(simple["predictor"]) and set(simple["n"]) == {300}


def test_an_estimator_learns_in_context_and_a_slow_one_gets_fewer_prompts():
    task = go.make_task("linear", dim=2, n_demos=4)
    fitted = go.estimator_predictor(LinearRegression(), task, most_prompts=5)
    rows = go.evaluate(fitted, task, go.make_shift("input_scale"), **QUICK)
    assert rows["mse"].max() < 1e-20 and set(rows["n"]) == {5}
    assert set(rows["model"]) == {"LinearRegression"}
    three = go.estimator_predictor(KNeighborsRegressor(3), task)
    prompts = task.sample(RNG(0), 8)[:, :-1]
    np.testing.assert_allclose(three(prompts), task.references()["nearest_neighbours"](prompts))
    assert list(go.evaluate(three, task, table="by_demo", **QUICK)["failed_share"]) == [
        0,
        1,
        1,
        0,
        0,
    ]
    with pytest.raises(UserError, match="KNeighborsRegressor cannot fit a prompt's 4 demo"):
        go.evaluate(go.estimator_predictor(KNeighborsRegressor(5), task), task, **QUICK)
    with pytest.raises(UserError, match="has no demonstrations"):
        go.estimator_predictor(LinearRegression(), go.make_task("mean_square"))


@pytest.mark.parametrize(
    ("losses", "verdict"),
    [
        ([0.1, 0.2, 0.15], "won"),
        ([3, 4, 5], "lost"),
        ([0.1, 9, 1], "undecided"),
        ([0.9], "undecided"),
        ([0.5], "won"),
        ([0.1, np.inf], "diverged"),
    ],
)
def test_a_cell_is_judged_against_the_best_simple_reference(losses, verdict):
    rows = pd.DataFrame(
        {"predictor": name, "seed": seed, "mse": mse, "mse_se": 0.1 * mse, "accuracy": np.nan}
        | {"failed_share": float(np.isinf(mse))}
        for seed, loss in enumerate(losses)
        for name, mse in {"model": loss, "solver": 0, "constant": 9, "nearest_demo": 1}.items()
    )
    cell = score_cell(rows)
    assert (cell["reference"], cell["reference_score"], cell["verdict"]) == (
        "nearest_demo",
        1,
        verdict,
    )
    assert cell["score"] == pytest.approx(np.mean(losses))


def test_a_change_to_the_suite_needs_a_new_version():
    suite = yaml.safe_load((ROOT / "conf/experiment/suite.yaml").read_text())
    assert (suite["card"], digest([suite["overrides"], suite["parts"]])) == ("2", "75dfaa55")


@pytest.mark.slow
def test_a_users_mixer_gets_a_card_that_says_what_cannot_run(cli, tmp_path):
    mixer = ["--config-dir", ROOT / "examples", "model=mini", "model.mixer=averaging.Decaying"]
    shown = cli("sweep", "experiment=suite", *mixer, "objective=curvature", *TINY_CARD)
    assert "left off the card: objective=curvature has no meaning on task=recall" in shown.err
    card, results = (table(tmp_path / "runs/card", name) for name in ("card", "results"))
    assert card["task"].nunique() == 8 and set(results["model"]) == {"mini"}
    assert set(card.query("verdict == 'cannot run'")["task"]) == {"markov", "recall", "compose"}
    assert set(card["version"]) == {"2, changed by trainer.max_steps=2 eval.n=8"}
    scored = (
        results.query("task == 'cot' and predictor == 'model'").groupby("shift_id")["mse"].last()
    )
    del scored["train"]
    assert card.query("task == 'cot'").set_index("shift_id")["score"].to_dict() == scored.to_dict()
    assert card.query("task == 'cot'")["parameters"].gt(0).all()
    assert (tmp_path / "runs/card/card.png").exists()


@pytest.mark.slow
def test_a_card_says_that_a_training_diverged(cli, tmp_path):
    cli("sweep", "experiment=suite", "only=cot", "optim.lr=8e-3,1e30", *TINY_CARD, status=1)
    card = table(tmp_path / "runs/card", "card")
    diverged = card["verdict"] == "diverged"
    assert diverged.mean() == 0.5 and card.loc[diverged, "model"].nunique() == 1
    assert card["score"].isna().equals(diverged)
