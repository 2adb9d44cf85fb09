"""The forecast, files of prompts alone, and single samples."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gevrey_ood as go
from gevrey_ood.evaluation.forecast import held_out
from gevrey_ood.tasks import ChainOfThought
from tests.helpers import ROOT, SMALL, TINY, as_dict, of_kind, only_run, table, wandb_runs

COT = ChainOfThought(n_demos=19, noise=0.5)
FORECAST = ["mse_forecast", "mse_forecast_se"]
QUICK = {"distance": False, "bounds": False, "hull": False}


def chains(task=COT, n=400):
    return task.sample(np.random.default_rng(0), n)


def last_seen(seen):
    return seen[:, -1]


def test_repeating_prompts_does_not_shrink_the_forecasts_error():
    once, often = (go.forecast(last_seen, COT, chains().repeat(n, axis=0)) for n in (1, 9))
    assert often.mse == pytest.approx(once.mse) and often.se == pytest.approx(once.se, rel=0.01)


def test_a_demonstration_becomes_the_query_and_is_not_among_the_others():
    task, prompt = ChainOfThought(n_demos=3, n_steps=1), np.array([[10, 11, 20, 21, 30, 31, 40.0]])
    assert held_out(task, prompt, 1).tolist() == [[10, 11, 10, 11, 30, 31, 20, 21]]
    assert held_out(task, prompt).tolist() == [[20, 21, 20, 21, 30, 31, 10, 11]]


def test_it_is_the_loss_on_the_first_demonstration():
    rows = chains()
    squares = (rows[:, :1] - rows[:, 1:3]) ** 2
    found = go.forecast(last_seen, COT, rows[:, :-2])
    assert found.mse == pytest.approx(squares.mean(axis=0))
    assert found.se == pytest.approx(squares.std(axis=0, ddof=1) / 20)
    assert found.low is None
    assert go.forecast(COT.references()["solver"], COT, rows).mse.max() < 1e-28


def test_it_never_reads_the_querys_steps():
    rows, spoilt = chains(), chains()
    spoilt[:, -2:] = np.nan
    for a, b in zip(*(go.forecast(last_seen, COT, r, 0.5) for r in (rows, spoilt)), strict=True):
        assert np.array_equal(a, b)
    spoilt[:, -2:] = 1000
    found = []
    for name, numbers in (("a.npy", rows), ("b.npy", spoilt), ("c.npy", rows[:, :-2])):
        np.save(name, numbers)
        result = go.evaluate(last_seen, COT, go.make_shift("file", path=name), n=8, **QUICK)
        found.append(result[result["shift_type"] == "file"])
    assert found[0][FORECAST].notna().all(axis=None)
    assert all(found[0][FORECAST].equals(other[FORECAST]) for other in found)
    assert found[1]["mse"].median() > 1e5 and found[2]["mse"].isna().all()


@pytest.mark.parametrize("level", [0.5, 0.9, 0.95])
def test_an_interval_covers_as_its_rank_says(level):
    """Errors that are exchangeable over 19 demonstrations and the query give rank / 20."""
    task = ChainOfThought(n_demos=19, n_steps=1)
    rows = chains(task, 4000)
    found = go.forecast(lambda seen: np.sin(seen[:, -1]), task, rows, level)
    assert ((found.low <= rows[:, -1:]) & (rows[:, -1:] <= found.high)).mean() == pytest.approx(
        level, abs=0.025
    )


@pytest.mark.parametrize(
    ("task", "level", "width", "named"),
    [
        (COT, 0.99, 58, "needs 99 demonstrations, and these prompts have 19; allowed: up to 0.95"),
        (COT, 90, 58, "between 0 and 1"),
        (COT, "0.9", 58, "between 0 and 1"),
        (COT, None, 59, r"shape \(n, 58\)"),
        (ChainOfThought(n_demos=1), None, 4, "one demonstration"),
        (go.make_task("mean_square"), None, 4, "no demonstrations"),
    ],
)
def test_bad_input_is_named(task, level, width, named):
    with pytest.raises(ValueError, match=named):
        go.forecast(last_seen, task, np.ones((3, width)), level)


def test_a_predictor_that_needs_distinct_demonstrations_keeps_its_losses(caplog):
    def picky(seen):
        return np.where(seen[:, 0] == seen[:, 3], np.nan, 0)

    rows = go.evaluate(picky, COT, n=8).query("predictor == 'model'")
    assert rows["mse"].notna().all() and rows["mse_forecast"].isna().all()
    assert "model has no forecast" in caplog.text


@pytest.mark.slow
def test_it_is_shown_and_logged_and_can_be_turned_off(cli):
    train = ["train", *TINY, "shift.grid=[]"]
    assert "forecast" not in cli(*train, "eval.forecast=false").out
    assert table(only_run())["mse_forecast"].isna().all()
    said = cli(*train, "logger=wandb").out
    row = table(only_run(), shift_value=1.5, predictor="model", mode="autoregressive", step=2)
    assert table(only_run())[FORECAST].notna().all(axis=None)
    assert f"{row['mse_forecast'].item():.3g} ±" in said
    logged = [as_dict(record.item) for record in of_kind(wandb_runs()[0], "history")]
    assert row["mse_forecast"].item() in [
        r.get("scale/autoregressive/step2/mse_forecast") for r in logged
    ]
    cli(*train, "eval.forecast=false", "eval.again=true")
    assert table(only_run())[FORECAST].notna().all(axis=None)
    unlabelled = table(only_run()).assign(mse=np.nan)
    assert "forecast" in [text.get_text() for text in go.plot(unlabelled).legends[0].texts]


def test_prompts_alone_are_read_however_they_are_saved():
    task = ChainOfThought(n_demos=2)
    prompts = chains(task, 20)[:, :7]
    frame = pd.DataFrame(prompts, columns=[f"x{i}" for i in range(1, 8)])
    frame.to_csv("named.csv", index=False)
    frame.to_csv("bare.csv", index=False, header=False)
    frame.iloc[:, ::-1].assign(note="a").to_csv("reordered.csv")
    frame.assign(step1=None, step2=None).to_csv("empty.csv", index=False)
    frame.to_parquet("p.parquet")
    Path("j.jsonl").write_text("\n".join(json.dumps({"input": row}) for row in prompts.tolist()))
    for path in Path().iterdir():
        shift = go.make_shift("file", path=path)
        shift.check(task)
        assert not shift.has_steps(task) and np.array_equal(shift.rows(task)[:, :7], prompts), path
    frame.assign(temp=1.5, score=2.5).to_csv("extra.csv", index=False)
    assert "temp, score are read as" in go.make_shift("file", path="extra.csv").notes(task)[0]
    frame.rename(columns={"x7": "step1"}).to_csv("short.csv", index=False)
    with pytest.raises(ValueError, match="or 7 for prompts alone"):
        go.make_shift("file", path="short.csv").check(task)


@pytest.mark.slow
def test_a_run_is_evaluated_on_prompts_alone(cli, run):
    np.savetxt("p.csv", 1.3 * chains(ChainOfThought(n_demos=2), 40)[:, :7], delimiter=",")
    file = ["shift=file", "shift.path=p.csv", "shift.lipschitz=3", "eval.samples=5"]
    result = cli("evaluate", f"run={run}", *file, "eval.figures=true")
    assert "prompts with no steps" in result.err and "nan" not in result.out
    rows = table(run, shift_type="file", predictor="model", mode="autoregressive")
    assert rows[["mse", "bound_residual"]].isna().all(axis=None) and list(rows["n"]) == [40, 40]
    assert rows[[*FORECAST, "w1_upper", "bound_repaired"]].notna().all(axis=None)
    samples = table(run, "samples", shift_type="file")
    assert samples["target"].isna().all() and samples["prediction"].count() == 10
    assert "Evaluating" not in cli("evaluate", f"run={run}", *file).out
    cli("sweep", *TINY, *file, "name=x", "hydra/launcher=basic")
    assert f"forecast {rows['mse_forecast'].iloc[1]:.2e}" in Path("runs/x/report.html").read_text()


@pytest.mark.slow
def test_a_task_with_no_demonstrations_says_so_and_gives_the_rest(cli):
    np.savetxt("p.csv", 3 + chains(go.make_task("mean_square"), 40)[:, :4])
    train = ["train", "task=mean_square", *SMALL, "shift=file", "shift.path=p.csv"]
    assert "No forecast: task=mean_square has no demo" in cli(*train, "eval.figures=true").out
    assert (table(only_run(), shift_type="file")["w1_lower"] > 3).all()
    assert "Evaluating" not in cli(*train).out


@pytest.mark.slow
def test_samples_are_the_scored_prompts_with_their_latents(cli, run):
    evaluate = ["evaluate", f"run={run}", "shift.grid=[]"]
    cli(*evaluate, "eval.samples=32")
    rows = table(run, "samples", shift_value=1.5)
    losses = table(run, shift_value=1.5, predictor="model", mode="autoregressive")["mse"]
    assert list(rows.groupby("step")["squared_error"].mean()) == pytest.approx(list(losses))
    assert list((rows["prediction"] - rows["target"]) ** 2) == pytest.approx(rows["squared_error"])
    first = rows[rows["step"] == 1]
    inside = np.array([eval(row.query) + eval(row.latent)[1] for row in first.itertuples()])
    assert list(first["target"]) == pytest.approx(np.maximum(inside, inside / 2), abs=1e-4)
    assert table(run, "samples", shift_type="none")["latent"].notna().all()
    cli(*evaluate, "eval.samples=50")
    assert len(table(run, "samples", shift_value=1.5, n=50)) == 100


@pytest.mark.slow
def test_a_users_task_gets_a_forecast_latents_and_the_worst_shift(cli):
    shutil.copytree(ROOT / "examples", "mine", ignore=shutil.ignore_patterns("__pycache__"))
    Path("mine/regression.py").rename("mine/searched.py")
    given = ["task=regression", "task._target_=searched.Regression", "shift=worst"]
    said = cli("train", "--config-dir", "mine", *given, *SMALL, "eval.samples=4").out
    assert "of the mass moves" in said
    assert table(only_run(), predictor="solver")["mse_forecast"].max() < 1e-28
    for row in table(only_run(), "samples").itertuples():
        assert row.target == pytest.approx(eval(row.latent) * eval(row.query), rel=1e-4)
