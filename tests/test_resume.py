"""Real processes, real signals."""

import os
import resource
import signal
import socket
import threading
import time
from functools import partial
from pathlib import Path

import pytest
from safetensors.torch import load

from gevrey_ood.runs.lock import locked
from tests.helpers import (
    TINY,
    files,
    finish,
    meta,
    only_run,
    output,
    reached,
    start,
    table,
    wait_for,
    weights,
)  # fmt: skip

TRAIN = [
    "train", *TINY, "shift=none", "eval.smoothness=false", "model.dropout=0.1",
    "trainer.max_steps=150", "trainer.log_every=7", "trainer.checkpoint_seconds=0",
]  # fmt: skip


def assert_as_if_never_stopped(cli):
    cli(*TRAIN, "trainer.checkpoint_seconds=100", "out=whole")
    assert weights(only_run()) == weights(only_run("whole"))
    assert table(only_run(), "train").equals(table(only_run("whole"), "train"))


@pytest.mark.slow
def test_a_run_stopped_in_every_way_ends_with_identical_weights(cli):
    for number, status in ((signal.SIGTERM, 143), (signal.SIGINT, 130), (signal.SIGKILL, -9)):
        step = max((meta(run)["step"] for run in reached(0)), default=0)
        process = start(*TRAIN)
        (run,) = wait_for(partial(reached, step + 10))
        os.kill(process.pid, number)
        assert finish(process) == status
        assert meta(run)["status"] == "incomplete"
        assert not (run / "model.safetensors").exists()
    assert "Traceback" not in output()
    assert "incomplete" in cli("list").out
    assert "Resuming" in cli(*TRAIN).out  # past the lock of the killed one
    assert_as_if_never_stopped(cli)


def stop_at(step, *extra):
    process = start(*TRAIN, *extra)
    (run,) = wait_for(partial(reached, step))
    process.terminate()
    assert finish(process) == 143
    return run


@pytest.mark.slow
def test_a_truncated_checkpoint_is_named_and_training_starts_again(cli):
    checkpoint = stop_at(10) / "last.ckpt"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-500])
    assert "last.ckpt is truncated" in cli(*TRAIN).err
    assert_as_if_never_stopped(cli)


@pytest.mark.slow
def test_a_full_disk_damages_nothing_that_was_finished(run):
    before = files(run)
    no_room = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (4000, 4000))
    for extra in ("retrain=true", "beta=1.3"):
        assert finish(start("train", *TINY, extra, prepare=no_room)) == 1
    assert output().count("error: cannot write") == 2
    after = files(run)
    assert before.items() <= after.items()
    assert {(p.parent.name, p.suffix) for p in after.keys() - before} <= {("measurements", ".json")}


def test_lost_weights_come_back_from_the_checkpoint(cli, run):
    cli("train", *TINY, "beta=1.3")
    before = weights(run)
    (run / "model.safetensors").write_bytes(before[:100])
    assert "delete model.safetensors" in cli("evaluate", f"run={run}", status=1).err
    (run / "model.safetensors").unlink()
    cli("train", *TINY)
    assert weights(run) == before
    assert len(table(run, shift_value=1.3)) == 20


@pytest.mark.slow
def test_jobs_that_need_one_model_train_it_once():
    processes = [start("train", *TINY, f"beta={beta}", "shift.grid=[]") for beta in (1.1, 1.2, 1.3)]
    assert list(map(finish, processes)) == [0, 0, 0]
    assert (output().count("Training cot"), output().count("Reusing")) == (1, 2)
    assert set(table(only_run(), shift_type="scale")["shift_value"]) == {1.1, 1.2, 1.3}


@pytest.mark.slow
def test_a_lock_is_held_past_its_lease_and_a_dead_nodes_is_taken_over(monkeypatch):
    monkeypatch.setattr("gevrey_ood.runs.lock.LEASE_SECONDS", 2.0)
    path, events = Path("lock"), []

    def wait():
        with locked(path):
            events.append("second")

    with locked(path):
        claim = path.read_text()
        waiter = threading.Thread(target=wait)
        waiter.start()
        time.sleep(3)
        events.append("first")
    waiter.join()
    path.write_text(claim.replace(os.uname().nodename, "another-node"))  # this process id is alive
    wait()
    assert events == ["first", "second", "second"]


def assert_close_to_one_process(cli, *extra):
    cli("train", *TINY, *extra, "out=alone")
    together, alone = load(weights(only_run())), load(weights(only_run("alone")))
    assert meta(only_run())["world_size"] == 2
    for name in alone:
        # A key's bias has no true gradient, so Adam turns its rounding noise into steps.
        assert name.endswith("c_attn.bias") or (together[name] - alone[name]).abs().max() < 2e-5
    assert list(table(only_run())["mse"]) == pytest.approx(
        list(table(only_run("alone"))["mse"]), rel=1e-3
    )
    assert table(only_run(), "train").values == pytest.approx(
        table(only_run("alone"), "train").values, rel=1e-4
    )


@pytest.mark.slow
def test_two_processes_match_one_across_a_stop(cli):
    longer = ["trainer.max_steps=40", "trainer.checkpoint_seconds=0"]
    process = start("train", *TINY, *longer, "trainer=ddp")
    wait_for(partial(reached, 3))
    process.terminate()
    assert finish(process) == 143
    assert "Resuming" in cli("train", *TINY, *longer, "trainer=ddp", "trainer.devices=2").out
    assert_close_to_one_process(cli, *longer)


SWITCHED = ["model=normfree", "model.conv=2", "model.mlp=gated", "model.mixer=gru"]


@pytest.mark.slow
def test_mini_resumes_exactly(cli):
    stop_at(10, *SWITCHED)
    assert "Resuming" in cli(*TRAIN, *SWITCHED).out
    cli(*TRAIN, *SWITCHED, "trainer.checkpoint_seconds=100", "out=whole")
    assert weights(only_run()) == weights(only_run("whole"))


@pytest.mark.slow
def test_mini_on_two_processes_matches_one(cli):
    cli("train", *TINY, *SWITCHED, "trainer=ddp", "trainer.devices=2")
    assert_close_to_one_process(cli, *SWITCHED)


@pytest.mark.slow
def test_mixed_lengths_resume_exactly_and_match_on_two_processes(cli):
    mixed = [word for word in TRAIN if word not in ("task.n_demos=2", "model.dropout=0.1")]
    mixed += ["task=compose", "task.n_steps=4", "trainer.max_steps=60"]
    process = start(*mixed)
    wait_for(partial(reached, 5))
    process.terminate()
    assert finish(process) == 143
    assert "Resuming" in cli(*mixed).out
    cli(*mixed, "out=whole")
    assert weights(only_run()) == weights(only_run("whole"))
    cli(*mixed, "out=two", "trainer=ddp", "trainer.devices=2")
    together, alone = (table(only_run(out), "train").values for out in ("two", "whole"))
    assert together == pytest.approx(alone, rel=1e-3)


def as_rank(rank, port):
    """What torchrun sets on each of two nodes."""
    place = {
        "RANK": rank,
        "GROUP_RANK": rank,
        "LOCAL_RANK": 0,
        "WORLD_SIZE": 2,
        "MASTER_PORT": port,
    }
    os.environ.update({key: str(value) for key, value in place.items()}, MASTER_ADDR="127.0.0.1")


def two_nodes(*differences):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    processes = [
        start("train", *TINY, "trainer.num_nodes=2", own, prepare=partial(as_rank, rank, port))
        for rank, own in enumerate(differences)
    ]
    return list(map(finish, processes))


@pytest.mark.slow
def test_two_nodes_match_one_process_and_then_reuse_the_run(cli):
    assert two_nodes("seed=0", "seed=0") == [0, 0]
    assert_close_to_one_process(cli)
    assert two_nodes("beta=1.2", "beta=1.2") == [0, 0]
    assert (output().count("Training cot"), output().count("Reusing")) == (1, 1)


@pytest.mark.slow
def test_ranks_with_different_settings_train_nothing():
    assert two_nodes("seed=0", "seed=1")[0] == 1
    assert "rank 1 would train" in output()
    assert not reached(1)
