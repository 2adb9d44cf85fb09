"""Snapshots, and the trajectory that they give."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gevrey_ood as go
from tests.helpers import (
    TINY,
    as_dict,
    files,
    finish,
    of_kind,
    only_run,
    plan_of,
    reached,
    start,
    table,
    wait_for,
    wandb_runs,
    weights,
)

FEW = [*TINY, "shift.grid=[]"]
SPEC = plan_of().trainer


def steps_of(run):
    return sorted(table(run, "trajectory")["train_step"].unique())


def assert_ends_at_the_results(run):
    last = table(run, "trajectory", train_step=steps_of(run)[-1])
    both = last.merge(table(run, predictor="model"), on=["shift_id", "mode", "step"])
    assert len(both) == len(last) and both["mse_x"].equals(both["mse_y"])


@given(st.integers(1, 200), st.integers(0, 10**6) | st.integers(0, 300))
def test_there_are_as_many_distinct_steps_as_were_asked_for(count, spare):
    steps = SPEC.model_copy(
        update={"snapshots": count, "max_steps": count + spare}
    ).snapshot_steps()
    assert steps == sorted(set(steps)) and len(steps) == count
    assert steps[0] >= 1 and steps[-1] == count + spare


def test_the_default_steps_show_the_start():
    steps = plan_of("trainer.snapshots=12").trainer.snapshot_steps()
    assert 400 in steps and sum(step <= 100 for step in steps) == 4


@pytest.mark.slow
def test_snapshots_change_nothing_and_trace_every_shift(cli, run):
    cli("train", *FEW, "trainer.snapshots=4", "out=traced", "eval.figures=true", "logger=wandb")
    traced = only_run("traced")
    assert (traced.name, weights(traced)) == (run.name, weights(run))
    assert len(steps_of(traced)) == 4
    assert_ends_at_the_results(traced)
    (records,) = wandb_runs("traced")
    logged = [as_dict(record.item) for record in of_kind(records, "history")]
    key = "trajectory/scale_beta_1_5/autoregressive/step2/mse"
    rows = table(traced, "trajectory", shift_value=1.5, mode="autoregressive", step=2)
    assert [(row["trajectory/train_step"], row[key]) for row in logged if key in row] == list(
        zip(rows["train_step"], rows["mse"], strict=True)
    )
    before = (traced / "trajectory.png").read_bytes()
    cli("evaluate", f"run={traced}", "beta=1.3", "logger=none")
    assert len(table(traced, "trajectory", shift_value=1.3)) == 4 * 4
    assert (traced / "trajectory.png").read_bytes() != before
    assert "Evaluating" not in cli("evaluate", f"run={traced}", "logger=none").out


@pytest.mark.slow
def test_a_snapshot_is_the_model_of_that_step(cli):
    constant = [*FEW, "optim.decay=0", "optim.warmup=0"]
    path = go.train(*constant, "trainer.snapshots=4").path
    step = int(steps_of(path)[2])
    short, snapshot = go.train(*constant, f"trainer.max_steps={step}"), go.load_run(path, step=step)
    prompts = short.task.sample(np.random.default_rng(0), 8)[:, :-2]
    assert np.array_equal(snapshot.rollout(prompts), short.rollout(prompts))
    assert np.array_equal(go.load_run(short.path, step=step)(prompts), short(prompts))
    with pytest.raises(ValueError, match=rf"step=11: .* allowed: 1, 3, {step}, 12"):
        go.load_run(path, step=11)
    with pytest.raises(ValueError, match=r"trainer\.snapshots"):
        go.load_run(short.path, step=1)
    shutil.copy(path / "model.safetensors", path / "snapshots" / str(step))
    with pytest.raises(ValueError, match="checksum"):
        go.load_run(path, step=step)


@pytest.mark.slow
def test_a_stored_run_gets_snapshots_and_loses_nothing(cli, run):
    before = files(run)
    assert "training command" in cli("evaluate", f"run={run}", "trainer.snapshots=3", status=1).err
    assert "training is repeated" in cli("train", *FEW, "trainer.snapshots=3").out
    first = steps_of(run)
    assert not cli("train", *FEW, "trainer.snapshots=3").err
    cli("train", *FEW, "trainer.snapshots=4")
    del (
        before[run / "measurements/index.json"],
        before[run / ".figures.json"],
    )  # both list what is new
    assert before.items() <= files(run).items()
    assert len(first) == 3 and set(first) < set(steps_of(run))
    assert_ends_at_the_results(run)
    cli("train", *FEW, "retrain=true")
    assert not list(run.glob("*snapshots")) and not list(run.glob("trajectory*"))


@pytest.mark.slow
def test_a_repeat_that_ends_elsewhere_replaces_the_weights_and_keeps_the_old_run(cli):
    """A member of a stack has other dropout masks than the same run alone."""
    train = ["train", *FEW, "model.dropout=0.1"]
    cli(*train, "-m", "seed=1,0", "trainer.stack=2")
    run = go.train(*train[1:]).path
    before, rows, old = weights(run), table(run), go.load_run(run).origin["weights_id"]
    assert "ended with other weights" in cli(*train, "trainer.snapshots=3").err
    assert weights(run) == weights(run / "snapshots/12") != before
    assert_ends_at_the_results(run)
    earlier = go.load_run(run / "other" / f"run-{old}").path
    assert weights(earlier) == before and table(earlier).equals(rows)


@pytest.mark.slow
def test_a_training_that_began_without_snapshots_gets_them_all(cli):
    train = ["train", *FEW, "trainer.max_steps=80", "eval.smoothness=false"]
    process = start(*train, "trainer.checkpoint_seconds=0")
    wait_for(partial(reached, 10))
    process.terminate()
    assert finish(process) == 143
    assert "starts again beside it" in cli(*train, "trainer.snapshots=5").err
    assert len(steps_of(only_run())) == 5
    assert [path.name for path in only_run().glob("*.ckpt")] == ["last.ckpt"]
    assert_ends_at_the_results(only_run())


@pytest.mark.slow
def test_a_run_that_stops_early_ends_its_trajectory_there(cli):
    stop = ["callbacks=early_stopping", "callbacks.stop.patience=1", "+callbacks.stop.min_delta=99"]
    train = ["train", *FEW, *stop, "trainer.max_steps=100", "trainer.snapshots=6"]
    cli(*train)
    assert (
        steps_of(only_run())[-1] == json.loads((only_run() / "meta.json").read_text())["step"] == 8
    )
    assert "Reusing" in cli(*train).out


@pytest.mark.parametrize(
    ("count", "named"), [(13, "up to trainer.max_steps=12"), (-1, "greater than or equal to 0")]
)
def test_a_bad_count_is_named(cli, count, named):
    said = cli("train", *TINY, f"trainer.snapshots={count}", status=1).err
    assert f"trainer.snapshots={count}" in said and named in said
