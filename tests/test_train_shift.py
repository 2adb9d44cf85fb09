"""Training under a shift: its keys, its stream, and what it changes in the results."""

import re
from pathlib import Path

import numpy as np
import pytest

import gevrey_ood as go
from gevrey_ood.errors import UserError
from gevrey_ood.jobs.job import Job
from gevrey_ood.jobs.setup import new_member
from gevrey_ood.jobs.stacks import shape_of
from gevrey_ood.tasks.batches import Batches, training_scales
from gevrey_ood.tasks.mixture import continuing, mixture_of, users_code
from gevrey_ood.tasks.trained_on import is_disjoint, is_trained_on, why_no_distance
from gevrey_ood.training.feed import Draws
from tests.helpers import SMALL, TINY, all_runs, only_run, table, write
from tests.stacking import assert_same, plans_of, train

LINEAR = "task=linear task.n_demos=2"
CURRICULUM = f"{LINEAR} train_shift=dims train_shift.grid=[0.2,0.6] train_shift.weight=1"
ON_TASK = "train_shift=task train_shift.task"
SEVERAL = """
    defaults:
      - /shift@wide: input_scale
      - /shift@few: dims
    wide: {factor: 1000, weight: 0.25}
    few: {grid: [0.2]}
"""


def plan_with(overrides):
    return plans_of(overrides, [""])[0]


def batches_of(plan, count=10, size=8):
    return np.concatenate(list(Batches(plan.task, 0, size).blocks(0, count)))


def open_dims(chains):
    return (chains[..., :5] != 0).sum(axis=-1)


def test_each_batch_has_its_share_of_each_size():
    plan = plan_with(f"{LINEAR} train_shift=dims train_shift.grid=[0.2,0.6]")
    dims = open_dims(batches_of(plan))
    assert (np.sort(dims) == [1, 1, 3, 3, 5, 5, 5, 5]).all()
    assert len(np.unique(dims, axis=0)) > 1


def test_a_share_below_one_chain_a_batch_is_still_drawn():
    plan = plan_with(f"{LINEAR} train_shift=dims train_shift.share=0.2 train_shift.weight=0.05")
    dims = open_dims(batches_of(plan, 2000))
    assert set(dims.flat) == {1, 5}
    assert (dims == 1).mean() == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize(
    ("more", "each"),
    [
        ("", 1),
        ("+trainer.options.accumulate_grad_batches=3", 3),
        (
            "+callbacks.a._target_=pytorch_lightning.callbacks.GradientAccumulationScheduler "
            "+callbacks.a.scheduling={0:2}",
            2,
        ),
    ],
)
def test_a_curriculum_goes_through_its_grid_and_ends_on_the_plain_task(more, each):
    plan = plan_with(f"{CURRICULUM} train_shift.until=0.6 {more}")
    expected = np.repeat([1, 1, 1, 3, 3, 3, 5, 5, 5, 5], each)
    assert (open_dims(batches_of(plan, 10 * each)) == expected[:, None]).all()


@pytest.mark.parametrize("until", [0.05, 0.1, 0.25, 0.6, 1])
def test_a_size_counts_as_trained_on_only_if_a_curriculum_reaches_it(until):
    plan = plan_with(f"{CURRICULUM} train_shift.until={until}")
    drawn = [(open_dims(batches_of(plan)) == dims).mean() for dims in (1, 3, 5)]
    assert list(mixture_of(plan.task).shares) == pytest.approx(drawn)
    wider = go.make_shift("dims", share=0.6)
    assert is_trained_on(plan.task, plan.task, wider) == (drawn[1] > 0)


def test_yaml_lists_several_shifts_with_their_weights():
    write("train_shift/several.yaml", SEVERAL)
    chains = batches_of(plan_with(f"{LINEAR} train_shift=several"))
    assert ((open_dims(chains) == 1).sum(axis=1) == 4).all()
    assert ((np.abs(chains).max(axis=2) > 50).sum(axis=1) == 2).all()
    with pytest.raises(UserError, match=r"wide.weight \+ train_shift.few.weight is 1.05"):
        plan_with(f"{LINEAR} train_shift=several train_shift.weight=0.8")


@pytest.mark.slow
def test_the_name_holds_what_is_trained_on_and_nothing_else():
    same = ["", "train_shift=none", "train_shift=scale train_shift.weight=0"]
    assert len({plan_with(each).id for each in same}) == 1
    others = ["", "train_shift.weight=1", "train_shift.until=0.5", "train_shift.grid=[2]"]
    names = [plan_with(f"train_shift=scale {each}").id for each in others]
    assert len({plan_with("").id, *names}) == 5
    assert plan_with("train_shift=scale beta=1.2 shift.grid=[3]").id == names[0]


def test_a_job_keeps_its_mixture_on_the_way_to_a_worker():
    plan = plan_with(f"{LINEAR} shift=task shift.task=tree train_shift=task train_shift.task=tree")
    job = Job.from_json(Job(plan, plan.shifts).to_json())
    assert job.shifts[0].id == plan.shift.id
    assert np.array_equal(batches_of(job.plan), batches_of(plan))


def test_another_task_takes_the_lengths_of_the_runs_own():
    shift, task = go.make_shift("task", task="quadratic"), go.make_task("linear", dim=3, n_demos=4)
    other = go.make_task("quadratic", dim=3, n_demos=4)
    rng = np.random.default_rng
    assert np.array_equal(shift.sample(task, rng(0), 5), other.sample(rng(0), 5))


def test_training_under_a_shift_keeps_the_noise_on_the_query():
    plan = plan_with(
        "task=linear task.dim=1 task.n_demos=1 task.noise=100 train_shift=drift "
        "train_shift.weight=1"
    )
    assert batches_of(plan, 50)[..., -1].std() == pytest.approx(100, rel=0.15)


def test_a_shift_of_a_file_never_trains_on_its_held_out_rows():
    write("shift/same.yaml", "_target_: same.Same")
    write(
        "same.py",
        """
        from gevrey_ood import Shift

        class Same(Shift):
            name = "same"

            def sample(self, task, rng, n):
                return task.sample(rng, n)
        """,
    )
    plan = plan_with("task=file task.path=chains.npy task.n_steps=2 train_shift=same")
    assert np.isin(batches_of(plan, 50), plan.task.training_rows()).all()
    assert [type(each).__name__ for each in users_code(plan.task)] == ["Same"]
    assert "same.py" in plan.training_code.hashes


def test_standardising_uses_all_that_training_sees():
    plan = plan_with(f"{LINEAR} train_shift=input_scale train_shift.factor=3")
    assert training_scales(plan.task)[1][0] == pytest.approx(np.sqrt((1 + 9) / 2), rel=0.02)


def test_members_of_a_stack_may_differ_in_what_they_train_on():
    plans = plans_of("", [LINEAR, f"{CURRICULUM} train_shift.until=0.6"])
    assert len(set(map(shape_of, plans))) == 1
    members = train(plans)[0]
    assert members[0].state.history != members[1].state.history
    assert_same(members[1], train(plans[1:])[0][0])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train_shift=dims", "train_shift=dims does not fit task=cot"),
        ("train_shift=length", "train_shift=length changes the length"),
        ("train_shift=worst", "train_shift=worst needs a trained model"),
        ("train_shift=scal", "train_shift=scal: no such option; allowed: .*scale"),
        ("train_shift=scale train_shift.weight=1.5", "train_shift.weight=1.5"),
        ("train_shift=scale train_shift.until=0", "train_shift.until=0"),
        ("train_shift=scale train_shift.grid=[-1]", "train_shift.grid holds"),
        ("train_shift=task", "train_shift.task is required"),
        ("train_shift=task train_shift.task=linear", "train_shift.task=linear has the shape"),
        ("train_shift=task train_shift.task=lin", "train_shift.task=lin: no such option"),
        ("shift=task shift.task=markov", "shift.task=markov has the shape"),
        ("train_shift=file train_shift.path=chains.npy", "train_shift.*chains.npy"),
    ],
)
def test_bad_input_names_its_key(overrides, message):
    with pytest.raises(UserError, match=message):
        plan_with(overrides)


@pytest.mark.slow
def test_evaluate_cannot_change_what_was_trained_on(cli):
    cli("train", *TINY, "train_shift=scale", "train_shift.grid=[]", "shift.grid=[]")
    run = only_run()
    cli("evaluate", f"run={run}", "beta=1.2", "train_shift=scale")
    for change in ("train_shift=none", "train_shift.weight=0.9"):
        assert "evaluating cannot change" in cli("evaluate", f"run={run}", change, status=1).err
    assert Path(go.load_run(run).path) == run


def marked(rows):
    """The shifts that the model's rows call trained on."""
    return set(rows.loc[rows["trained_on"] & (rows["predictor"] == "model"), "shift_id"])


@pytest.mark.filterwarnings("ignore:beta=1 maps")
@pytest.mark.slow
def test_rows_that_training_drew_from_are_marked_everywhere(cli):
    mixture = "train_shift=scale", "train_shift.grid=[0.6,1.3]", "shift.grid=[1,1.2,1.3]"
    printed = cli("train", *TINY, *mixture).out
    run, seen = only_run(), {"none", "scale(beta=1.0)", "scale(beta=1.3)"}
    rows = table(run, predictor="model", mode="autoregressive", step=2).set_index("shift_id")
    assert marked(table(run)) == marked(table(run, "by_demo")) == seen | {"train"}
    assert "scale(beta=1.3) (trained on)" in printed and "1.5) (trained on)" not in printed
    # 1.2 times the value 1 is 0.6 times the value 2.
    assert list(rows["disjoint"][[f"scale(beta={b})" for b in (1.2, 1.3, 1.5)]]) == [0, 0, 1]
    assert rows[["w1_paper", "bound_paper", "bound_residual"]].isna().all(axis=None)

    model = go.load_run(run)
    shifts = [go.make_shift("scale", beta=beta) for beta in (1, 1.3, 1.5)]
    found = go.evaluate(
        model, go.make_task("cot", n_demos=2), shifts, n=8, distance=False, hull=False
    )
    assert marked(found) == seen
    lines = go.plot(found).axes[0].lines
    assert {x for line in lines if line.get_label() == "trained on" for x in line.get_xdata()} == {
        1,
        1.3,
    }


@pytest.mark.parametrize(
    ("overrides", "trained_on", "disjoint"),
    [
        ("shift=permute", False, True),
        ("shift=permute train_shift=permute", True, False),
        ("shift=permute train_shift=scale train_shift.grid=[3]", False, True),
        (
            "task=compose shift=unseen_pairs train_shift=unseen_pairs train_shift.share=0.1",
            True,
            False,
        ),
        (
            f"{LINEAR} task.n_tasks=4 shift=new_tasks train_shift=new_tasks train_shift.share=0.5",
            True,
            False,
        ),
        (f"{LINEAR} shift=none train_shift=dims train_shift.weight=1", False, None),
        (f"{CURRICULUM} shift=none train_shift.until=0.5", True, None),
        (
            f"{LINEAR} shift=task shift.task=tree train_shift=task train_shift.task=tree",
            True,
            False,
        ),
        (
            f"{LINEAR} shift=task shift.task=tree train_shift=task train_shift.task=sparse",
            False,
            None,
        ),
        (f"shift=permute {ON_TASK}=cot +train_shift.options.alpha=0", True, False),
        (f"shift=permute {ON_TASK}=cot +train_shift.options.split_seed=1", True, False),
        (f"shift=permute {ON_TASK}=cot +train_shift.options.noise=0.1", False, None),
        # (2, 2, 2) is kept, and (1, 1, 1) is held out.
        ("shift=permute train_shift=scale train_shift.grid=[0.5]", True, False),
        (f"{LINEAR} task.n_tasks=4 shift=new_tasks {ON_TASK}=linear", True, False),
        (f"{LINEAR} task.n_tasks=4 shift=new_tasks {ON_TASK}=tree", False, None),
        (f"task=markov task.n_tasks=4 shift=new_tasks {ON_TASK}=markov", True, False),
        (f"task=compose shift=unseen_pairs {ON_TASK}=compose", True, False),
        ("task=compose shift=unseen_pairs train_shift=corrupt", True, False),
        ("task=compose shift=unseen_pairs", False, True),
    ],
)
def test_what_training_saw_is_not_held_out(overrides, trained_on, disjoint):
    plan = plan_with(overrides)
    assert is_trained_on(plan.task, plan.task, plan.shift) is trained_on
    assert is_disjoint(plan.task, plan.task, plan.shift) is disjoint


def test_a_file_that_was_trained_on_is_not_held_out():
    files = "task=file task.path=chains.npy task.n_steps=2 shift=file train_shift=file"
    rows = np.random.default_rng(1).normal(size=(40, 5))
    for name, part in {"seen": rows[:30], "part": rows[:20], "new": rows[30:]}.items():
        np.save(name, part)
    for name, expected in {"part": True, "new": False}.items():
        plan = plan_with(f"{files} train_shift.path=seen.npy shift.path={name}.npy")
        assert is_trained_on(plan.task, plan.task, plan.shift) is expected
    with pytest.raises(UserError, match=r"train_shift.path.* task=file holds out"):
        plan_with(f"{files} train_shift.path=chains.npy shift.path=new.npy")


def test_a_continued_run_has_seen_what_its_source_saw():
    source = plan_with("train_shift=scale train_shift.grid=[1.3]").task
    task = continuing(plain := plan_with("").task, source)
    assert is_trained_on(task, task, go.make_shift("scale", beta=1.3))
    assert why_no_distance(task) and not why_no_distance(continuing(source, plain))


def test_no_function_is_new_after_a_run_without_a_pool():
    plan = plan_with(f"{LINEAR} task.n_tasks=4 shift=new_tasks")
    assert not is_trained_on(plan.task, plan.task, plan.shift)
    task = continuing(plan.task, plan_with(LINEAR).task)
    assert is_trained_on(task, task, plan.shift)


def test_only_the_trained_lengths_count_as_trained_on(cli):
    cli("train", *TINY, "task.train_demos=1", "shift=none")
    assert not marked(table(only_run()))
    rows = table(only_run(), "by_demo")
    assert (rows["trained_on"] == (rows["demos"] <= 1)).all()


def test_the_distance_the_hull_and_the_constant_refer_to_the_mixture(cli):
    """Half of training is moved by 20 in each of 4 inputs, which is a distance of 40."""
    common = (
        "train",
        *SMALL,
        "task=mean_square",
        "k=19.5",
        "shift.grid=[]",
        "eval.distance_pairs=4096",
    )
    cli(*common, "eval.smoothness=false")
    plain = only_run()
    cli(*common, "eval.smoothness=false", "train_shift=range", "train_shift.grid=[19.5]")
    (mixed,) = set(all_runs()) - {plain}
    before, after = (
        table(run, predictor="constant", mode="teacher_forced", step=1).set_index("shift_type")
        for run in (plain, mixed)
    )
    assert before["w1_upper"]["range"] == pytest.approx(40)
    for name in ("none", "range"):
        assert after.loc[name, ["w1_lower", "w1_upper"]].tolist() == pytest.approx(
            [20, 20], rel=0.1
        )
        assert after["mse"][name] == pytest.approx(10**2, rel=0.15)
    assert before["hull_distance"]["range"] > 5 > 0.1 > after["hull_distance"]["range"]


def test_a_run_keeps_the_file_that_it_trained_on(cli):
    np.save("mine.npy", go.make_task("mean_square").sample(np.random.default_rng(0), 20) * 2)
    file = "train_shift=file", "train_shift.path=mine.npy"
    cli("train", *SMALL, "task=mean_square", "shift=none", "eval.smoothness=false", *file)
    Path("mine.npy").rename("moved.npy")
    cli("evaluate", f"run={only_run()}", "shift=file", "shift.path=moved.npy")
    assert table(only_run(), shift_type="file")["trained_on"].tolist()[0]


@pytest.mark.slow
def test_a_sweep_names_its_lines_by_what_they_train_on(cli):
    swept = "sweep", "train_shift=none,scale", "train_shift.grid=[2]", "dry_run=true"
    for weights, names in {
        "0.3": [""],
        "0.3,1": [" train_shift.weight=0.3", " train_shift.weight=1"],
    }.items():
        found = re.findall(
            "train_shift=.*", cli(*swept, f"train_shift.weight={weights}", "name=a").out
        )
        assert found == ["train_shift=none", *(f"train_shift=scale{name}" for name in names)]


def test_a_resume_and_each_rank_get_their_part_of_the_same_stream():
    member = new_member(plan_with(f"{CURRICULUM} train_shift.weight=0.5 train_shift.until=0.9"))
    whole = next(Draws(member, 8).chunks(0)).chains
    resumed = next(Draws(member, 8, rank=1, world_size=2).chunks(3)).chains
    assert np.array_equal(resumed[:20], whole[3:23, 4:])
    assert set(open_dims(resumed[:6]).flat) == {1, 3, 5}
