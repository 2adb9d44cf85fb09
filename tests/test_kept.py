"""What callbacks and loggers write survives, and is what its name says."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import gevrey_ood as go
from tests.helpers import TINY, files, only_run, table, weights, write

TRAIN = ["train", *TINY, "eval.smoothness=false", "shift=none"]
BEST = [*TRAIN, "callbacks=best_checkpoint", "+callbacks.halt._target_=halt.Halt"]
AVERAGE = "+callbacks.mean._target_=pytorch_lightning.callbacks.EMAWeightAveraging"


@pytest.fixture(autouse=True)
def a_callback_that_logs_the_step_and_may_interrupt():
    write(
        "halt.py",
        """
        import pathlib, signal
        import pytorch_lightning as pl

        class Halt(pl.Callback):
            def on_train_batch_end(self, trainer, *_):
                if trainer.global_step == 6 and pathlib.Path("halt").exists():
                    pathlib.Path("halt").unlink()
                    signal.raise_signal(signal.SIGTERM)

            def on_validation_epoch_end(self, trainer, module):
                module.log("elapsed", float(trainer.global_step))
        """,
    )


def interrupted(cli, *command):
    Path("halt").touch()
    cli(*command, status=143)


def step_of(checkpoint):
    return torch.load(checkpoint, weights_only=True)["global_step"]


@pytest.mark.parametrize("again", ["retrain=true", "trainer.snapshots=2"])
@pytest.mark.parametrize("dirpath", ["null", "mine"])
@pytest.mark.slow
def test_a_finished_runs_best_checkpoint_survives_an_interrupted_training(cli, again, dirpath):
    command = [*BEST, "callbacks.best.monitor=elapsed", "+callbacks.best.mode=max"]
    command += [f"callbacks.best.dirpath={dirpath}"]
    cli(*command)
    folder = only_run() / "checkpoints" if dirpath == "null" else Path(dirpath)
    before, inode = files(folder), (folder / "best.ckpt").stat().st_ino
    interrupted(cli, *command, again)
    assert files(folder) == before
    assert "Resuming" in cli(*command, again).out
    assert step_of(folder / "best.ckpt") == 12
    assert ((folder / "best.ckpt").stat().st_ino != inode) == (again == "retrain=true")
    assert not list(only_run().glob("*.checkpoints"))


@pytest.mark.parametrize("retrain", ["false", "true"])
def test_a_moved_run_resumes_with_its_best_score(cli, retrain):
    command = [*BEST, "callbacks.best.monitor=elapsed", f"retrain={retrain}"]
    interrupted(cli, *command)
    shutil.move("runs", "moved")
    assert "Resuming" in cli(*command, "out=moved").out
    assert step_of(only_run("moved") / "checkpoints/best.ckpt") == 4
    assert not Path("runs").exists()


@pytest.mark.parametrize("task", ["cot", "linear"])
def test_a_snapshot_is_what_an_averaged_training_of_that_length_ends_on(cli, task):
    command = [*TRAIN, f"task={task}", AVERAGE, "+callbacks.mean.decay=0.9"]
    command += ["optim.warmup=0", "optim.decay=0"]
    cli(*command, "trainer.snapshots=3")
    cli(*command, "trainer.max_steps=4", "out=short")
    assert weights(only_run() / "snapshots/4") == weights(only_run("short"))


def test_averaging_leaves_the_positions_of_vector_tokens_alone(cli):
    command = [*TRAIN, "task=linear", AVERAGE, "+callbacks.mean.decay=0.9"]
    cli(*command)
    cli(*command, "+callbacks.mean.use_buffers=false", "out=weights_alone")
    model = go.load_run(only_run())
    np.testing.assert_array_equal(model.model.layout, model.task.token_layout())
    curves = (table(only_run(out), "train").to_numpy() for out in ("runs", "weights_alone"))
    np.testing.assert_allclose(*curves, rtol=1e-4)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's full device")
@pytest.mark.parametrize("name", ["metrics.csv", "hparams.yaml"])
def test_a_full_disk_under_the_csv_logger_is_named(cli, name):
    Path("logs/csv/version_0").mkdir(parents=True)
    Path("logs/csv/version_0", name).symlink_to("/dev/full")
    logger = ["logger=csv", "logger.save_dir=logs", "+logger.version=0"]
    (line,) = cli(*TRAIN, *logger, "trainer.progress=false", status=1).err.splitlines()
    assert "logs/csv/version_0" in line
    assert "No space left" in line
