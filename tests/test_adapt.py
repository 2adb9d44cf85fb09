from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import gevrey_ood as go
from gevrey_ood.adapters.residual import affine_fit
from gevrey_ood.errors import UserError
from gevrey_ood.measurements.adapted import given_prompts
from tests.helpers import ROOT, SMALL, TINY, all_runs, only_run, parts, table, weights

RNG = np.random.default_rng
QUICK = {"n": 64, "distance": False, "hull": False, "forecast": False, "references": False}
COT = go.make_task("cot", n_demos=6)


def last(rows):
    return rows.query("mode == 'autoregressive'").groupby(["shift_type", "predictor"])["mse"].last()


def test_residual_removes_an_error_that_is_affine_in_the_input():
    solver = COT.references()["solver"]

    def biased(seen):
        return solver(seen) + 3 + 2 * seen[:, 18]

    chains = COT.sample(RNG(0), 50)
    adapted = go.adapt(biased, COT, "residual")
    np.testing.assert_allclose(adapted(chains[:, :19]), chains[:, 19], atol=5e-3)
    forced, free = adapted.both_modes(chains)
    np.testing.assert_allclose(forced, chains[:, 19:], atol=5e-3)
    np.testing.assert_allclose(forced[:, 1], adapted(chains[:, :20]))
    np.testing.assert_allclose(free, adapted.rollout(chains[:, :19]))


def test_with_a_model_that_says_nothing_residual_is_its_control():
    loss = last(go.evaluate(lambda seen: 0 * seen[:, 0], COT, adapt="residual", **QUICK))["none"]
    assert loss["model+residual"] == pytest.approx(loss["local_linear"])
    assert loss["local_linear"] < 1e-2 * loss["model"]


def test_the_fit_leaves_out_failed_answers():
    x = np.tile([[0.0], [1], [2]], (2, 1, 1))
    found = affine_fit(x, np.full((2, 1), 4.0), np.array([[1, np.nan, 5], [np.nan] * 3]))
    np.testing.assert_allclose(found, [3 + 6 / 1.001, np.nan])


def test_rescale_makes_a_predictor_scale_free():
    task = go.make_task("linear")
    exact = task.references()["least_squares"]
    shifts = [go.make_shift(name, factor=30) for name in ("input_scale", "weight_scale")]
    rows = go.evaluate(lambda seen: exact(seen).clip(-1, 1), task, shifts, adapt="rescale", **QUICK)
    nmse = rows.groupby("predictor")["nmse"].agg(["min", "max"])
    assert nmse["min"]["model+rescale"] == pytest.approx(nmse["max"]["model+rescale"])
    assert nmse["max"]["model"] > 0.9 > 0.3 > nmse["max"]["model+rescale"]
    chains = shifts[0].sample(task, RNG(0), 8)
    np.testing.assert_allclose(go.adapt(exact, task, "rescale")(chains[:, :-1]), chains[:, -1])


@pytest.mark.slow
def test_the_querys_steps_change_no_adapted_answer():
    model = go.train(*SMALL, "task=linear", "task.n_demos=3", "shift=none")
    chains = go.make_shift("input_scale").sample(model.task, RNG(0), 16)
    changed, before = chains + (np.arange(24) == 23), model(chains[:, :-1])
    for name in ("residual", "rescale", "finetune"):
        answers = []
        for rows in (chains, changed):
            tuning = {"prompts": rows, "steps": 3} if name == "finetune" else {}
            answers.append(go.adapt(model, model.task, name, **tuning).both_modes(rows)[1])
        np.testing.assert_array_equal(*answers)
        assert not np.allclose(answers[0][:, 0], before)
    labelled = (
        go.adapt(model, model.task, "finetune", rows, labels=True, steps=3)(chains[:, :-1])
        for rows in (chains, changed)
    )
    assert not np.array_equal(*labelled)
    np.testing.assert_array_equal(model(chains[:, :-1]), before)


class Spy(go.Adapter):
    """Right on the prompts that it got, and 1 too high on any other."""

    name = "spy"
    n: int = 20
    widths: ClassVar[list[int]] = []

    def adapt(self, predictor, task, prompts, rng):
        self.widths.append(prompts.shape[1])
        known = {bytes(row[:19]) for row in prompts}
        return lambda seen: predictor(seen) + np.array([bytes(r[:19]) not in known for r in seen])


def test_no_scored_row_was_tuned_on():
    np.save("twice.npy", np.tile(COT.sample(RNG(0), 50), (2, 1)))
    shifts = [go.make_shift("scale"), go.make_shift("file", path="twice.npy")]
    rows = go.evaluate(COT.references()["solver"], COT, shifts, adapt=Spy(), **QUICK)
    spied = rows.query("predictor == 'model+spy' and step == 1")
    np.testing.assert_allclose(spied["mse"], 1)
    assert Spy.widths == [19] * 3
    counts = rows.query("shift_type == 'file'").groupby("predictor")["n"].first()
    assert counts.to_dict() == {"model": 100, "model+none": 60, "model+spy": 60}
    with pytest.raises(UserError, match=r"adapt\.n=49: the shift's file has 50 distinct prompts"):
        given_prompts(Spy(n=49), COT, shifts[1], 0)


def test_a_text_model_is_told_its_calls_first_and_may_fail(caplog):
    asked = []

    def complete(prompts):
        assert "up to 336 calls" in caplog.text
        asked.extend(prompts)
        return ["no" if prompt[-1] == "7" else "1" for prompt in prompts]

    caplog.set_level("INFO", "gevrey_ood")
    adapted = go.adapt(go.text_predictor(complete, COT), COT, "residual")
    rows = go.evaluate(adapted, COT, **QUICK | {"n": 16})
    assert 200 < len(asked) <= 336
    assert 0 < rows["failed_share"].max() < 0.5 and rows["mse"].max() < 0.1


@pytest.mark.slow
def test_adapters_stand_beside_the_model_and_change_no_run(cli, run):
    before, stored = weights(run), parts(run)
    given = ["--config-dir", ROOT / "examples", "adapt=[residual,finetune,clip]", "adapt.steps=3"]
    shown = cli("train", *TINY, *given, "shift.grid=[]", "eval.figures=true", "logger=csv").out
    names = {"model+residual", "local_linear", "model+finetune", "model+clip"}
    assert only_run() == run and weights(run) == before and stored.items() <= parts(run).items()
    for shift in ("none", "scale(beta=1.5)"):
        assert names <= set(table(run, shift_id=shift)["predictor"])
    assert names <= set(table(run, "loss_vs_scale")["line"])
    assert "model+finetune" in set(table(run, "by_demo")["predictor"])
    assert table(run, predictor="model+finetune", shift_value=1.5)["unshifted_loss"].notna().all()
    logged = next(run.glob("csv/*/metrics.csv")).read_text()
    assert all(name in shown and name in logged for name in names)
    sweep = ["sweep", *TINY, "adapt=residual", "beta=1.5", "seed=0,1", "hydra/launcher=basic"]
    cli(*sweep, "name=both")
    assert "model+residual" in (run.parent / "both/table.tex").read_text()
    assert "scale(beta=1.5), model+residual" in cli("compare", *all_runs()).out


def test_finetune_with_labels_serves_symbols_and_says_so(cli):
    given = [
        "task=compose",
        "task.n_steps=2",
        "shift=length",
        "adapt=finetune",
        "adapt.labels=true",
    ]
    cli("train", *SMALL, *given, "adapt.steps=60", "adapt.lr=0.02")
    loss = (
        table(only_run(), shift_type="length", step=1).groupby("predictor")["cross_entropy"].first()
    )
    assert loss["model+finetune_with_labels"] < 0.9 * loss["model"]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("adapt=residual task.n_demos=1", "task.n_demos=1: adapt=residual needs 2"),
        ("adapt=residual task=recall", "adapt=residual has no meaning"),
        ("adapt=rescale", "adapt=rescale would change task=cot"),
        ("adapt=finetune task=mean_square", "adapt.labels=true"),
        ("adapt=finetune model=gru", "adapt=finetune needs a network's weights"),
        ("adapt=finetune adapt.n=0", "adapt.n=0"),
        ("adapt=residual adapt.n=8", "adapt.n=8: no chosen adapter has this key"),
    ],
)
def test_bad_input_names_the_key_before_training(cli, tmp_path, overrides, cause):
    assert (
        cause in cli("train", "--config-dir", ROOT / "examples", *overrides.split(), status=1).err
    )
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.slow
def test_unlike_settings_are_never_one_line_and_a_slow_model_sets_the_prompts(cli, run):
    for beta, steps in ((1.2, 1), (1.3, 2)):
        given = [f"beta={beta}", f"adapt.steps={steps}", "shift.grid=[]", "eval.figures=true"]
        cli("evaluate", f"run={run}", "adapt=finetune", *given)
    drawn = table(run, "loss_vs_scale").query("x != 1").groupby("line")["x"].agg(set)
    assert (drawn["model+finetune steps=1"], drawn["model+finetune steps=2"]) == ({1.2}, {1.3})
    assert "1 incomplete" in cli("sweep", *TINY, "adapt=finetune", "adapt.n=3", "dry_run=true").out
    slow = go.estimator_predictor(LinearRegression(), COT, most_prompts=4)
    assert set(go.evaluate(slow, COT, adapt="residual", **QUICK)["n"]) == {4}


def _silence(predictor):
    for weight in predictor.model.parameters():
        weight.data *= 0
    return predictor


class Silence(go.Adapter):
    name = "silence"

    def adapt(self, predictor, task, prompts, rng):
        return _silence(predictor)


class Silenced(go.Measurement):
    name = "silenced"

    def measure(self, predictor, task, shift, rng):
        return pd.DataFrame({"parameters": [len(list(_silence(predictor).model.parameters()))]})


def test_an_adapter_or_a_measurement_that_changes_weights_changes_its_own_copy(run):
    model = go.load_run(run)
    chains, shift = model.task.sample(RNG(0), 8), go.make_shift("scale")
    before = model.both_modes(chains)[1]
    assert (go.adapt(model, model.task, Silence()).both_modes(chains)[1] != before).all()
    go.evaluate(model, model.task, shift, adapt=Silence(), **QUICK)
    go.evaluate(model, model.task, shift, table=Silenced(), **QUICK)
    assert (model.both_modes(chains)[1] == before).all()


def test_an_adapter_that_returns_nothing_or_diverges_is_named(run):
    class Forgetful(Silence):
        def adapt(self, predictor, task, prompts, rng):
            pass

    model = go.load_run(run)
    with pytest.raises(UserError, match="adapt=silence: `adapt` must return a predictor"):
        go.adapt(model, model.task, Forgetful())
    with pytest.raises(UserError, match=r"lower adapt\.lr"):
        go.adapt(model, model.task, "finetune", model.task.sample(RNG(0), 8), steps=5, lr=1e30)
