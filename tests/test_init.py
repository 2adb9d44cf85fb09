"""`init=RUN` starts a new run from a stored run's weights."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import gevrey_ood as go
from gevrey_ood.errors import UserError
from gevrey_ood.tasks.batches import Batches
from tests import stacking
from tests.helpers import (
    ROOT,
    SMALL,
    TINY,
    all_runs,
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

LOSSES = [f"eval.{key}=false" for key in ("smoothness", "hull", "bounds", "distance", "references")]
QUICK = [*TINY, *LOSSES, "shift=none"]
STILL = ["optim.lr=1e-12", "trainer.max_steps=2"]
"""A training that leaves the weights as they are."""


def assert_same_answers(model, other):
    prompts = model.task.sample(np.random.default_rng(0), 16)[:, : model.shape[0]]
    np.testing.assert_allclose(model.rollout(prompts), other.rollout(prompts), rtol=0, atol=1e-5)


def on_file(path, *more):
    given = [*SMALL, *LOSSES, "task=file", f"task.path={path}", "task.n_steps=1", "shift=none"]
    return go.train(*given, *more)


def test_a_run_goes_on_from_the_stored_weights_and_then_needs_no_source(cli, run):
    source = shutil.move(run, "odd (1), $x's é")
    before = files(source)
    wider = ["train_shift=scale", "train_shift.grid=[3]", "model.dropout=0.1"]
    cli("train", *QUICK, *STILL, *wider, f"init={source}")
    assert files(source) == before
    old = go.load_run(source)
    shutil.rmtree(source)
    assert_same_answers(go.load_run(only_run()), old)
    cli("evaluate", f"run={only_run()}", "shift=scale", "beta=1.2", "shift.grid=[]")
    assert len(table(only_run(), shift_type="scale"))
    assert "cannot change" in cli("evaluate", f"run={only_run()}", "init=null", status=1).err


def test_the_name_follows_the_weights_and_not_their_path(run):
    name = plan_of(*QUICK, f"init={run}").id
    assert name != plan_of(*QUICK).id
    assert plan_of(*QUICK, f"init={shutil.move(run, 'moved')}").id == name
    shutil.rmtree("moved")
    shutil.move(go.train(*QUICK, "trainer.max_steps=2").path, "moved")
    assert plan_of(*QUICK, "init=moved").id != name


def test_a_continued_run_draws_new_chains(run):
    second = go.train(*QUICK, *STILL, f"init={run}")
    third = go.train(*QUICK, *STILL, f"init={second.path}")
    tasks = go.load_run(run).task, second.task, go.load_run(third.path).task
    assert len({Batches(task.as_trained(), 0, 4).block(0).tobytes() for task in tasks}) == 3


def test_other_data_keeps_the_stored_scales_and_centre(caplog):
    rows = np.random.default_rng(0).normal(size=(2, 100, 4))
    np.save("a.npy", 1e7 + rows[0]), np.save("b.npy", 1e7 + 30 + 2 * rows[1])
    old = on_file("a.npy")
    new = on_file("b.npy", *STILL, f"init={old.path}")
    assert meta(new.path)["centre"] == meta(old.path)["centre"] is not None
    assert_same_answers(new, old)
    assert "keeps its stored mean and spread" in caplog.text


@pytest.mark.parametrize(
    "case", ["model=gru", "model.backbone=looped.Looped task=recall model.positions=coupled"]
)
def test_a_users_network_goes_on(case):
    given = [*(word for word in QUICK if word != "model.layers=1"), *case.split()]
    old = go.train(*given, config_dir=ROOT / "examples")
    new = go.train(*given, *STILL, "seed=1", f"init={old.path}", config_dir=ROOT / "examples")
    assert_same_answers(new, old)


def test_a_run_of_an_older_format_is_only_read():
    shutil.copytree(Path(__file__).with_name("released") / "format1/cot", "old")
    before = files("old")
    new = go.train(*QUICK, *STILL, f"init={only_run('old')}")
    assert files("old") == before
    assert_same_answers(go.load_run(new.path), go.load_run(only_run("old")))


@pytest.mark.slow
def test_a_stack_starts_each_member_from_its_own_source(run):
    other = go.train(*QUICK, "seed=1").path
    plans = stacking.plans_of("task.n_demos=2", [f"init={run}", f"init={other}", ""])
    assert len(set(map(stacking.shape_of, plans))) == 1
    members = stacking.train(plans)[0]
    assert len({member.state.history[0]["train_loss"] for member in members}) == 3
    stacking.assert_same(members[1], stacking.train(plans[1:2])[0][0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("model.width=16", "for model.width=8, and not for model.width=16"),
        ("model.activation=relu", "model.activation=gelu"),
        ("model.standardise=false", "model.standardise=True"),
        ("task.n_demos=3", "task.n_demos=2, with chains of shape"),
        ("task=recall", "it learnt task=cot, with chains"),
        ("task.train_demos=1", "lengths that this task holds out"),
        ("init=nowhere", "no stored run there"),
    ],
)
def test_weights_that_do_not_fit_are_refused(run, given, message):
    with pytest.raises(UserError, match=f"^init=.*{message}"):
        go.train(*QUICK, f"init={run}", given)
    assert all_runs() == [run]


@pytest.mark.slow
def test_latents_that_an_earlier_run_trained_on_are_not_held_out(cli, run):
    second = go.train(*QUICK, *STILL, f"init={run}", "seed=1").path
    given = [*TINY, *LOSSES, *STILL, "shift=permute"]
    for command in (
        ["sweep", *given, f"init={run}", "seed=1,0"],
        ["train", *given, f"init={second}", "seed=1"],
        ["evaluate", f"run={second}", "shift=permute"],
    ):
        told = cli(*command, status=1).err
        assert "init=" in told and "held-out latents" in told and "split_seed=0" in told
    assert len(all_runs()) == 2
    cli("train", *given, f"init={run}", "seed=1", "split_seed=0")


def marked(rows):
    return set(rows[rows["trained_on"].eq(True)]["shift_id"]) - {"train", "none"}


def test_shifts_that_an_earlier_run_trained_on_are_marked_without_it():
    old = go.train(*QUICK, *STILL, "train_shift=scale", "train_shift.grid=[2]").path
    second = go.train(*QUICK, *STILL, f"init={old}").path
    tested = ["shift=scale", "shift.grid=[2]", "eval.distance=true"]
    given = [word for word in QUICK if word != "shift=none"]
    assert table(go.train(*given, *STILL, *tested).path)["w1_upper"].notna().any()
    third = go.train(*given, *STILL, *tested, f"init={second}").path
    shutil.rmtree(old), shutil.rmtree(second)
    assert marked(table(third)) == {"scale(beta=2.0)"}
    assert table(third)["w1_upper"].isna().all()
    model, shifts = go.load_run(third), [go.make_shift("scale", beta=beta) for beta in (2, 3)]
    with pytest.warns(UserWarning, match="maps a training value onto another"):
        rows = go.evaluate(model, model.task, shifts, n=8, references=False)
    assert marked(rows) == {"scale(beta=2.0)"}


@pytest.mark.slow
def test_an_earlier_runs_task_and_file_are_marked(cli):
    given = [word for word in QUICK if word != "shift=none"]
    old = go.train(*QUICK, *STILL, "task=quadratic").path
    new = go.train(
        *given, *STILL, "task=linear", "shift=task", "shift.task=quadratic", f"init={old}"
    )
    assert len(marked(table(new.path))) == 1
    for name, rows in zip("ab", np.random.default_rng(0).normal(size=(2, 100, 4)), strict=True):
        np.save(f"{name}.npy", rows)
    old = on_file("a.npy", *STILL).path
    new = on_file("b.npy", *STILL, f"init={old}")
    shutil.rmtree(old)
    told = cli("evaluate", f"run={new.path}", "shift=file", "shift.path=a.npy").err
    assert "prompts are in the training part" in told and len(marked(table(new.path))) == 1


def test_an_edit_to_what_an_earlier_run_trained_on_is_noticed():
    code = """
        from gevrey_ood import Shift

        class Stretch(Shift):
            name = "stretch"

            def sample(self, task, rng, n):
                return 2 * task.sample(rng, n)
        """
    write("mine/stretching.py", code)
    write("mine/shift/stretch.yaml", "_target_: stretching.Stretch")
    old = go.train(*QUICK, *STILL, "train_shift=stretch", config_dir="mine").path
    new = go.train(*QUICK, *STILL, f"init={old}", config_dir="mine").path
    write("mine/stretching.py", code.replace("2 *", "20 *"))
    del sys.modules["stretching"]
    with pytest.raises(UserError, match=r"stretching\.py changed since"):
        go.load_run(new)


def test_rows_that_an_earlier_run_trained_on_are_not_held_out():
    np.save("a.npy", np.random.default_rng(0).normal(size=(100, 4)))
    old = on_file("a.npy", *STILL, "task.split=rows").path
    with pytest.raises(UserError, match=r"^init=.*trained on \d+ of these \d+ held-out rows"):
        on_file("a.npy", *STILL, "task.split=rows", f"init={old}", "seed=1")


@pytest.mark.slow
def test_a_sweep_goes_on_from_each_source_and_two_processes_match_one(cli, run):
    other = shutil.move(go.train(*QUICK, "seed=1").path, "other (b)")
    cli("sweep", *QUICK, f"init={run},{other},null", "out=swept")
    curves = [table(own, "train") for own in all_runs("swept")]
    assert len({curve["train_loss"][0] for curve in curves}) == 3
    cli("train", *QUICK, f"init={other}", "trainer=ddp", "trainer.devices=2", "out=two")
    alone = table(Path("swept", only_run("two").name), "train")
    np.testing.assert_allclose(table(only_run("two"), "train"), alone, rtol=1e-3)


@pytest.mark.slow
def test_a_continued_run_resumes_exactly_though_its_source_has_moved(cli, run):
    given = ["train", *QUICK, "trainer.max_steps=150", "trainer.checkpoint_seconds=0"]
    source = shutil.move(run, "source")
    process = start(*given, f"init={source}")
    wait_for(lambda: reached(10))
    process.terminate()
    assert finish(process) == 143
    assert "Resuming" in cli(*given, f"init={shutil.move(source, 'moved')}").out
    cli(*given, "init=moved", "trainer.checkpoint_seconds=100", "out=whole")
    assert weights(only_run()) == weights(only_run("whole"))


def test_other_tokens_are_refused():
    old = go.train(*QUICK, "task=linear", "task.tokens=interleaved", *STILL).path
    with pytest.raises(UserError, match=r"^init=.*task.tokens=interleaved, whose tokens"):
        go.train(*QUICK, "task=linear", f"init={old}")


def test_damaged_weights_are_refused(run):
    with (run / "model.safetensors").open("ab") as file:
        file.write(b" ")
    with pytest.raises(UserError, match=r"^init=.*does not match its checksum"):
        go.train(*QUICK, f"init={run}")
    assert all_runs() == [run]
