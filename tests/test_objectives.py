"""Objectives, and the curvature that they change."""

import math
import shutil
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

import gevrey_ood as go
from gevrey_ood.evaluation.curvature import measure_curvature
from gevrey_ood.jobs.setup import new_member
from gevrey_ood.predictors import as_predictor
from gevrey_ood.training.objectives import Curvature, Mixup
from gevrey_ood.training.stack import Stack
from tests.helpers import (
    ROOT,
    SMALL,
    TINY,
    all_runs,
    finish,
    only_run,
    plan_of,
    reached,
    start,
    table,
    wait_for,
    weights,
    write,
)
from tests.test_resume import assert_close_to_one_process

PLAIN = ["shift=none", "eval.smoothness=false"]


class Normal(go.Task):
    """x is normal with spread 2, and the step is 3x, with spread 6."""

    name = "normal"

    @property
    def shape(self):
        return 1, 1

    def sample(self, rng, n):
        return rng.normal(size=(n, 1)) * [2, 6]


def curvature(function):
    (row,) = measure_curvature(as_predictor(function, (1, 1)), Normal())
    return row


def test_a_line_has_no_curvature():
    assert curvature(lambda seen: 5 - 7 * seen[:, 0])["curvature"] < 1e-14


def test_a_quadratic_has_its_known_curvature():
    """The second difference of x² is 2δ², and E δ⁴ = E u⁴ · 3·(2·2²)² = 192/5."""
    row = curvature(lambda seen: seen[:, 0] ** 2)
    assert row["curvature"] == pytest.approx(
        2 * math.sqrt(192 / 5) / 6, abs=3 * row["curvature_se"]
    )
    assert row["curvature_se"] < 0.12 * row["curvature"]


class Squares(torch.nn.Module):
    """Predicts the square of the number before."""

    def __init__(self, spread):
        super().__init__()
        self.spread = spread

    def forward(self, tokens, bf16=False):
        return tokens**2, 0.0


def stack_of(*overrides):
    plan = plan_of(*TINY, *overrides)
    return Stack([new_member(plan)], plan.trainer, torch.device("cpu"))


def batch_of(stack, rank=0, world=1, index=0):
    return next(islice(stack.batches(False, rank, world), index, None))


def test_the_penalties_are_their_formulas():
    for name, weight in (("curvature", 0.03), ("mixup", 0.2)):
        given = f"objective={name}", f"objective.weight={weight}", "trainer.batch_size=9"
        stack = stack_of(*given)
        stack.loss.network, at = Squares(stack.network.spread), stack.members[0].task.labels()
        chains, spread = (batch := batch_of(stack)).chains.numpy(), stack.network.spread[0].item()
        errors = (chains[:, at - 1] ** 2 - chains[:, at]) / spread
        if name == "curvature":
            delta = (chains[9::2] - chains[10::2]) / 2
            assert (chains[9::2] + chains[10::2]) / 2 == pytest.approx(chains[:9:3], abs=1e-5)
        terms = 2 * delta[:, at - 1] ** 2 / spread if name == "curvature" else errors[9:]
        expected = [(errors[:9] ** 2).mean(), weight * (terms**2).mean()]
        loss, (parts,) = stack.losses(batch)
        assert [*parts.tolist(), loss.item()] == pytest.approx([*expected, sum(expected)], rel=1e-3)


@pytest.mark.parametrize(("fade", "step", "share"), [(0.5, 6, 1), (0.5, 9, 0.5), (0, 11, 1)])
def test_the_penalty_fades_over_the_last_steps(fade, step, share):
    given = "objective=curvature", "objective.weight=9", f"objective.fade={fade}"
    stack = stack_of(*given)
    stack.make_optimizer()
    stack.schedule(step)
    loss, ((error, penalty),) = stack.losses(batch_of(stack))
    assert (loss - error).item() == pytest.approx(share * penalty.item(), rel=1e-3)


def test_probes_lie_on_the_line_to_another_chain_within_their_range():
    chains, shares = np.eye(300), []
    for objective in (Curvature(weight=1, reach=0.5), Mixup(weight=1)):
        rows, probes = objective.probes(chains, np.random.default_rng(0))
        assert ((probes != 0).sum(axis=2) == 2).all()
        assert probes.sum(axis=2) == pytest.approx(1)
        shares.append(probes[np.arange(len(rows)), 0, rows])
    ends = [end for share in shares for end in (share.min(), share.max())]
    assert ends == pytest.approx([1, 1.5, -0.5, 1.5], abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["curvature", "mixup"])
def test_any_number_of_ranks_averages_to_the_same_loss(name):
    """With six ranks, four have no row that the curvature penalty takes."""
    stack = stack_of("trainer.batch_size=6", f"objective={name}")
    whole = stack.losses(batch_of(stack, index=5))[1]
    for world in (2, 3, 6):
        parts = [stack.losses(batch_of(stack, rank, world, 5))[1] for rank in range(world)]
        assert torch.allclose(torch.stack(parts).mean(0), whole, rtol=1e-4)


@pytest.mark.slow
def test_a_resume_is_exact_and_keeps_its_snapshots_across_a_kill(cli):
    train = ["train", *TINY, *PLAIN, "objective=curvature", "trainer.max_steps=90"]
    train += ["trainer.snapshots=5", "model.dropout=0.1"]
    process = start(*train, "trainer.checkpoint_seconds=0")
    wait_for(partial(reached, 10))
    process.kill()
    assert finish(process) == -9
    result = cli(*train)
    assert "Resuming" in result.out and "warning" not in result.err
    cli(*train, "out=whole")
    assert weights(only_run()) == weights(only_run("whole"))
    for name in ("train", "trajectory"):
        assert table(only_run(), name).equals(table(only_run("whole"), name))
    assert table(only_run(), "trajectory")["train_step"].nunique() == 5
    assert (table(only_run(), "train")["train_penalty"] > 0).all()


@pytest.mark.slow
def test_two_processes_match_one(cli):
    extra = ["objective=curvature", "trainer.batch_size=8", "trainer.snapshots=2", *PLAIN]
    assert finish(start("train", *TINY, *extra, "trainer=ddp")) == 0
    assert_close_to_one_process(cli, *extra)
    assert list(table(only_run(), "trajectory")["mse"]) == pytest.approx(
        list(table(only_run("alone"), "trajectory")["mse"]), rel=1e-3
    )


@pytest.mark.slow
def test_the_penalty_flattens_a_model_and_is_logged_apart(cli):
    longer = [*TINY, "trainer.max_steps=60", "shift=none"]
    for out, weight in (("light", 0), ("heavy", 10)):
        cli("train", *longer, "objective=curvature", f"objective.weight={weight}", f"out={out}")
    light, heavy = (table(only_run(out), "smoothness")["curvature"] for out in ("light", "heavy"))
    assert (heavy < light / 3).all()
    cli("train", *longer)
    plain, unweighted = table(only_run(), "train"), table(only_run("light"), "train")
    assert "train_penalty" not in plain and not unweighted["train_penalty"].any()
    assert list(unweighted["train_loss"]) == pytest.approx(list(plain["train_loss"]), rel=1e-3)


def test_the_hash_holds_the_objective_and_no_shift():
    given = ["objective=mse", "objective=mixup", "objective=curvature"]
    given += [f"objective=curvature objective.{key}=0.5" for key in ("weight", "reach")]
    names = [plan_of(*overrides.split()).id for overrides in given]
    assert names[0] == plan_of().id and len(set(names)) == 5
    assert plan_of("objective=curvature", "beta=1.1", "trainer.snapshots=3").id == names[2]


@pytest.mark.slow
def test_a_file_task_takes_an_objective(cli):
    cli("export", "task=mean_square", "path=my.csv", "n=60")
    cli("train", "task=file", "task.path=my.csv", "task.n_steps=2", *SMALL, "objective=mixup")
    assert (table(only_run(), "train")["train_penalty"] > 0).all()
    assert (table(only_run(), "smoothness")["curvature"] > 0).all()


@pytest.mark.slow
def test_a_users_objective_trains_and_its_run_opens_without_its_code(cli):
    shutil.copytree(ROOT / "examples", "mine", ignore=shutil.ignore_patterns("__pycache__"))
    train = ["train", "--config-dir", "mine", *TINY, *PLAIN, "objective=slope"]
    assert finish(start(*train)) == 0
    assert (table(only_run(), "train")["train_penalty"] > 0).all()
    Path("mine/slopes.py").write_text(Path("mine/slopes.py").read_text() + "# an edit\n")
    assert finish(start(*train)) == 0
    assert "Reusing" in Path("output.txt").read_text()
    shutil.rmtree("mine")
    assert "scale(beta=1.2) *" in cli("evaluate", f"run={only_run()}", "beta=1.2").out
    assert "use train" in cli("evaluate", f"run={only_run()}", "objective=mse", status=1).err


OWN = {
    "mean": ("def penalty(self, o, y): return o.square().mean()", "takes the mean"),
    "detached": ("def penalty(self, o, y): return o.detach().mean((1, 2))", "no gradient"),
    "across": ("def penalty(self, o, y): return (o - o.mean(0))[:, 0, 0] ** 2", "that row alone"),
    "idle": ("def probes(self, c, rng): return np.arange(1), c[:1, None]", "without a `penalty`"),
    "unseeded": (
        "def penalty(self, o, y): return o[:, 1, 0]\n"
        "    def probes(self, c, rng): return np.arange(1), c[:1, None] + np.random.rand()",
        "the generator",
    ),
    "flat": (
        "def penalty(self, o, y): return o[:, 1, 0]\n"
        "    def probes(self, c, rng): return np.arange(len(c)), c",
        "shape (4, k, 9)",
    ),
}


def own_objective(name, body):
    head = "import numpy as np\nimport gevrey_ood as go\nclass Own(go.Objective):\n    name = 'own'"
    write(f"mine/own_{name}.py", f"{head}\n    {body}\n")
    write("mine/objective/own.yaml", f"_target_: own_{name}.Own")
    return ["train", "--config-dir", "mine", *TINY, *PLAIN, "objective=own"]


@pytest.mark.parametrize("name", OWN)
def test_an_objective_that_would_mislead_is_refused(cli, name):
    assert OWN[name][1] in cli(*own_objective(name, OWN[name][0]), status=1).err
    assert not all_runs()


@pytest.mark.slow
def test_an_objective_may_replace_the_squared_error_and_gets_no_shift(cli, run):
    body = "beta: float = 0.5\n    def loss(self, errors): return self.beta * errors.abs()"
    for beta in (1.2, 1.3):
        cli(*own_objective("absolute", body), f"beta={beta}", "out=own")
    assert weights(only_run("own")) != weights(run)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ("objective=curvature objective.weight=-1", "objective.weight=-1: must be greater"),
        ("objective=curvature objective.reach=-1", "objective.reach=-1: must be greater"),
        ("objective=mixup trainer.batch_size=1", "trainer.batch_size=1: objective=mixup pairs"),
        ("objective=mixup objective.reach=1", "objective.reach=1: unknown key"),
        ("objective.weight=1", "such as objective=curvature"),
        ("objective=smooth", "allowed: curvature, mixup, mse"),
    ],
)
def test_bad_input_is_named(cli, given, named):
    assert named in cli("train", *given.split(), status=1).err


@pytest.mark.slow
def test_the_experiment_draws_and_judges(cli):
    small = [o for o in SMALL if "figures" not in o]
    sweep = ["sweep", "experiment=smoothness", *small, "task.n_demos=2", "hydra/launcher=basic"]
    sweep += ["model.activation=gelu", "objective=mse,curvature", "objective.weight=30", "seed=0"]
    cli(*sweep, "only=scale", "shift.grid=[1.55]", "trainer.snapshots=2", "name=x")
    drawn = {path.stem for path in Path("runs/x").glob("*.pdf")}
    assert drawn == {"against_curvature", "against_order", "cost", "scale"}
    assert set(table(Path("runs/x"), "trajectory")["objective"]) == {"mse", "curvature"}
    rows = table(Path("runs/x"), shift_value=1.55, predictor="model", mode="autoregressive", step=2)
    losses = rows.set_index("objective")["mse"]
    claim = table(Path("runs/x"), "claims").iloc[2]
    assert f"ratio {losses['curvature'] / losses['mse']:.3g}" in claim["evidence"]
