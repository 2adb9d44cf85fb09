"""Training as a Lightning user meets it: callbacks, options, optimisers and loggers."""

import os
import signal
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch

from tests.helpers import (
    TINY,
    files,
    finish,
    meta,
    only_run,
    plan_of,
    reached,
    start,
    table,
    wait_for,
    weights,
    write,
)

TRAIN = ["train", *TINY, "eval.smoothness=false", "shift.grid=[]"]
STOP = [
    "+callbacks.stop._target_=pytorch_lightning.callbacks.EarlyStopping",
    "+callbacks.stop.monitor=val_mse_step2",
]
SOON = [*STOP, "+callbacks.stop.min_delta=100", "+callbacks.stop.patience=1"]
RMSPROP = "+optim.optimizer._target_=torch.optim.RMSprop"
ACCUMULATE = "+trainer.options.accumulate_grad_batches=2"


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["cpu", "ddp"])
def test_a_run_that_stops_early_is_finished_and_evaluated(cli, trainer):
    command = [*TRAIN, *SOON, "trainer.max_steps=100", f"trainer={trainer}"]
    assert "Stopped early, at training step 8" in cli(*command).out
    run = only_run()
    assert (meta(run)["status"], meta(run)["step"]) == ("finished", 8)
    assert list(table(run, "train")["step"]) == [4, 8]
    assert set(table(run)["shift_type"]) == {"train", "none", "scale"}
    assert "8 of 100 training steps" in cli("list").out
    assert "Reusing" in cli(*command).out


@pytest.mark.slow
def test_lightnings_watching_callbacks_work_and_change_nothing(cli, run):
    before = weights(run)
    watched = ["train", *TINY, "callbacks=[best_checkpoint,learning_rate]", "logger=csv"]
    assert "use retrain=true" in cli(*watched).err
    cli(*watched, "retrain=true")
    assert weights(only_run()) == before
    history = table(run, "train").set_index("step")
    best = torch.load(run / "checkpoints/best.ckpt", weights_only=True)
    assert best["global_step"] == history.filter(like="val_").mean(axis=1).idxmin()
    logged = pd.read_csv(run / "csv/version_1/metrics.csv").set_index("step")
    rates, plan = logged["lr-MuonAdamW/pg1"].dropna(), plan_of(*TINY)
    assert len(rates) == 3
    assert list(rates) == pytest.approx(
        [plan.optim.lr * plan.optim.factor(s, 12) for s in rates.index]
    )
    assert logged["val_mse_step2"].dropna().to_dict() == pytest.approx(
        history["val_mse_step2"].to_dict()
    )


def test_tensorboard_gets_the_curves_and_the_results(cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cli(*TRAIN, "logger=tensorboard")
    run = only_run()
    events = EventAccumulator(str(run / "tensorboard/version_0")).Reload()
    curve = {event.step: event.value for event in events.Scalars("train_loss")}
    assert curve == pytest.approx(table(run, "train").set_index("step")["train_loss"].to_dict())
    (tag,) = [
        t for t in events.Tags()["scalars"] if "1.5" in t and t.endswith("autoregressive/step2/mse")
    ]
    (stored,) = table(run, shift_value=1.5, predictor="model", mode="autoregressive", step=2)["mse"]
    assert events.Scalars(tag)[0].value == pytest.approx(stored)


def test_a_users_callback_lies_in_their_config_dir_and_may_log(cli):
    write(
        "mine/zeroing.py",
        """
        import pytorch_lightning as pl

        class Zeroing(pl.Callback):
            def on_validation_epoch_end(self, trainer, module):
                module.log("mine", float(trainer.global_step))

            def on_train_end(self, trainer, module):
                module.model.read_out.weight.data.zero_()
        """,
    )
    own = ["+callbacks.zero._target_=zeroing.Zeroing", *STOP, "callbacks.stop.monitor=mine"]
    cli(*TRAIN, "--config-dir", "mine", *own, "+callbacks.stop.patience=1")
    assert meta(only_run())["step"] == 8
    losses = table(only_run(), predictor="model", shift_type="none", step=2)["mse"]
    assert losses.nunique() == 1  # it ignores its input, so both modes agree


def test_averaging_the_weights_leaves_the_training_loss_alone(cli, run):
    average = "+callbacks.mean._target_=pytorch_lightning.callbacks.EMAWeightAveraging"
    cli(*TRAIN, average, "out=averaged")
    averaged = only_run("averaged")
    assert table(averaged, "train")["train_loss"].equals(table(run, "train")["train_loss"])
    assert weights(averaged) != weights(run)


@pytest.mark.slow
def test_accumulation_counts_optimiser_steps(cli):
    same_stream = ["task.n_demos=3", "task.n_steps=3"]  # 16 numbers, so the blocks line up
    cli(*TRAIN, *same_stream, ACCUMULATE, "trainer.batch_size=2", "out=halves")
    cli(*TRAIN, *same_stream)
    halves, whole = only_run("halves"), only_run()
    assert (meta(halves)["step"], meta(halves)["batches"]) == (12, 24)
    assert table(halves, "train").values == pytest.approx(table(whole, "train").values, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "extra",
    [
        [RMSPROP, "+optim.optimizer.momentum=0.5"],
        ["+trainer.options.accumulate_grad_batches=3", "model.dropout=0.1"],
        [*STOP, "+callbacks.stop.min_delta=100", "+callbacks.stop.patience=12"],
    ],
)
def test_resume_is_exact(cli, extra):
    command = [*TRAIN, "trainer.max_steps=100", "trainer.log_every=7", *extra]
    process = start(*command, "trainer.checkpoint_seconds=0")
    wait_for(partial(reached, 15))
    os.kill(process.pid, signal.SIGTERM)
    assert finish(process) == 143
    assert "Resuming" in cli(*command).out
    cli(*command, "out=whole")
    assert weights(only_run()) == weights(only_run("whole"))
    assert table(only_run(), "train").equals(table(only_run("whole"), "train"))


def test_a_users_optimiser_takes_the_steps_and_keeps_the_schedule(cli):
    cli(*TRAIN, RMSPROP, "optim.decay=0", "optim.lr=0.002")
    (state,) = torch.load(only_run() / "last.ckpt", weights_only=True)["optimizer_states"]
    assert [group["lr"] for group in state["param_groups"]] == [0.002]
    assert "square_avg" in state["state"][0]


@pytest.mark.slow
def test_whatever_can_change_the_weights_changes_the_name():
    changing = [[], STOP, SOON, [RMSPROP], [RMSPROP, "+optim.optimizer.alpha=0.5"], [ACCUMULATE]]
    changing += [[*STOP, "trainer.log_every=9"], ["+trainer.options.gradient_clip_val=0.1"]]
    assert len({plan_of(*overrides).id for overrides in changing}) == len(changing)
    harmless = ["callbacks=best_checkpoint", "logger=csv", "+trainer.options.profiler=simple"]
    assert plan_of(*harmless).id == plan_of().id
    assert plan_of(RMSPROP, "optim.muon_lr=1").id == plan_of(RMSPROP).id


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        (["+callbacks.x._target_=no.Such"], "callbacks.x._target_=no.Such"),
        (["+callbacks.x._target_=pathlib.Path"], "callbacks.x._target_=pathlib.Path"),
        (["+callbacks.x.monitor=val_mse"], "callbacks.x needs a `_target_`"),
        ([STOP[0], "+callbacks.stop.monitor=val_loss"], "callbacks.stop.monitor=val_loss"),
        ([*STOP, "+callbacks.stop.mode=up"], "callbacks.stop"),
        (["callbacks=learning_rate"], "callbacks.rate needs a logger"),
        (["+trainer.options.max_epochs=2"], "trainer.options.max_epochs is set by the pipeline"),
        (["+trainer.options.acumulate_grad_batches=2"], "did you mean accumulate_grad_batches"),
        (["+trainer.options.accumulate_grad_batches=0"], "accumulate_grad_batches=0"),
        (["+trainer.options.profiler=fancy"], "trainer.options.profiler=fancy"),
        (["trainer.options.benchmark=true"], "needs a plus"),
        (["+optim.optimizer._target_=torch.optim.Adamm"], "optim.optimizer._target_"),
        ([RMSPROP, "+optim.optimizer.beta=1"], "optim.optimizer"),
        ([RMSPROP, "+optim.optimizer.lr=1"], "optim.lr"),
        (["+optim.optimizer._target_=torch.optim.SparseAdam"], "optim.optimizer"),
        (["logger=csv", "logger._target_=no.Such"], "logger._target_"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_run(cli, run, overrides, named):
    before = files(Path())
    (line,) = cli("train", *TINY, "retrain=true", *overrides, status=1).err.splitlines()
    assert named in line
    assert files(Path()) == before
