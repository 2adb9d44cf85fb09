import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gevrey_ood as go
from gevrey_ood.models import FunctionPredictor
from gevrey_ood.tasks import Linear
from gevrey_ood.tasks.batches import scales
from tests.helpers import SMALL, all_runs, meta, only_run, plan_of, table, weights

LINEAR = ["task=linear", "task.dim=3", "task.n_demos=4", *SMALL]
SHIFTS = ["input_scale", "weight_scale", "skew", "subspace", "orthant", "label_noise", "new_tasks"]


def zero(seen):
    return np.zeros(len(seen))


def parts(task, name, n=4000, **settings):
    """The demonstrations' and the query's x and y: unshifted, and then coupled under the shift."""
    pair = go.make_shift(name, **settings).coupled_sample(task, np.random.default_rng(0), n)
    return [(c[..., :-1], c[..., -1]) for c in (p.reshape(n, -1, task.dim + 1) for p in pair)]


def by_demo(task, *shifts, n=8192):
    model = FunctionPredictor(zero, task.shape, any_length=True)
    rows = go.evaluate(model, task, shifts, table="by_demo", n=n, distance=False, forecast=False)
    return rows.set_index(["shift_type", "predictor", "demos"]).sort_index()


@pytest.mark.parametrize("tokens", ["packed", "interleaved"])
@pytest.mark.parametrize("model", ["gpt2", "llama", "moe"])
def test_no_token_shows_the_label_that_it_predicts(model, tokens):
    plan = plan_of(*LINEAR, f"model={model}", f"task.tokens={tokens}")
    task = plan.task
    network = plan.model.create_for_tokens(*scales(task), task.token_layout()).eval()
    chain = torch.tensor(task.sample(np.random.default_rng(0), 1)[:, :-1]).float().requires_grad_()
    outputs = network(chain)[0][0]
    for label in task.labels():
        reads = torch.autograd.grad(outputs[label - 1], chain, retain_graph=True)[0][0] != 0
        assert reads.tolist() == [place < label for place in range(chain.shape[1])]


def test_a_layout_that_reaches_a_label_is_refused():
    class Leaky(Linear):
        def token_layout(self):
            return np.arange(sum(self.shape) - 4).reshape(-1, 4)

    with pytest.raises(ValueError, match="would see its own label"):
        go.check_task(Leaky(dim=3))


def test_the_references_match_their_closed_forms():
    rows, k = by_demo(go.make_task("linear")).loc["none"], np.arange(16)
    expected = {
        "least_squares": np.maximum(0, 1 - k / 5),
        "averaging": np.where(k, 6 / np.maximum(k, 1), 1),  # (d + 1)/k
        "constant": np.ones(16),
    }
    for name, truth in expected.items():
        found = rows.loc[name]
        assert (abs(found["nmse"] - truth) <= 4 * found["nmse_se"] + 1e-3).all(), name


@pytest.mark.slow
def test_least_squares_under_label_noise_matches_its_closed_form():
    rows = by_demo(go.make_task("linear"), go.make_shift("label_noise", std=0.5))
    found = rows.loc["label_noise", "least_squares", 15]
    assert found["mse"] == pytest.approx(0.25 * 5 / (15 - 5 - 1), abs=4 * found["mse_se"])


def test_ridge_neighbours_and_the_memoriser_on_one_prompt():
    task = go.make_task("linear", dim=2, n_demos=6, n_tasks=5, noise=0.8)
    chain = task.sample(np.random.default_rng(0), 1)
    examples = chain.reshape(7, 3)
    x, y, query = examples[:-1, :2], examples[:-1, 2], examples[-1, :2]
    slopes = task.pool / 2**0.5
    likelihood = np.exp(-((slopes @ x.T - y) ** 2).sum(axis=1) / (2 * 0.64))
    expected = {
        "ridge": query @ np.linalg.solve(x.T @ x + 2 * 0.64 * np.eye(2), x.T @ y),
        "nearest_neighbours": y[np.argsort(((x - query) ** 2).sum(axis=1))[:3]].mean(),
        "memoriser": query @ (likelihood @ slopes) / likelihood.sum(),
    }
    found = {name: task.references()[name](chain[:, :-1])[0] for name in expected}
    assert found == pytest.approx(expected)


def test_the_memoriser_is_exact_on_its_pool_and_lost_off_it():
    rows = by_demo(go.make_task("linear", n_tasks=8), go.make_shift("new_tasks"), n=512)["nmse"]
    assert rows["none", "memoriser", 2] < 1e-9 and rows["new_tasks", "memoriser", 15] > 0.3


def test_each_shift_is_the_distribution_that_it_names():
    task = go.make_task("linear", dim=4, n_demos=8, n_tasks=3)
    (x, y), (scaled, scaled_y) = parts(task, "input_scale", factor=3)
    assert np.allclose(scaled, 3 * x) and np.allclose(scaled_y, 3 * y)
    same, scaled_y = parts(task, "weight_scale", factor=3)[1]
    assert np.array_equal(same, x) and np.allclose(scaled_y, 3 * y)
    assert set(np.linalg.matrix_rank(parts(task, "subspace")[1][0], tol=1e-9)) == {2}
    signs = np.sign(parts(task, "orthant")[1][0])
    assert (signs[:, :-1] == signs[:, :1]).all()
    assert (signs[:, -1] == signs[:, 0]).mean() == pytest.approx(0.5, abs=0.02)
    noise = parts(task, "label_noise", std=0.5)[1][1] - y
    assert noise[:, :-1].std() == pytest.approx(0.5, rel=0.02) and not noise[:, -1].any()
    same, new_y = parts(task, "new_tasks")[1]
    w = (np.linalg.pinv(same) @ new_y[..., None])[..., 0] * 2
    assert np.array_equal(same, x) and np.cov(w.T) == pytest.approx(np.eye(4), abs=0.1)


def test_skew_has_spreads_of_one_over_i_and_the_same_total_variance():
    x = parts(go.make_task("linear", dim=3, n_demos=1000), "skew", n=40)[1][0]
    variances = np.linalg.eigvalsh(x.mT @ x / 1001).mean(axis=0)[::-1]
    assert variances == pytest.approx(3 * np.array([36, 9, 4]) / 49, rel=0.03)


@pytest.mark.slow
def test_nmse_is_the_loss_over_the_shifted_targets_variance():
    shift = go.make_shift("weight_scale", factor=3)
    rows = go.evaluate(zero, go.make_task("linear"), shift, n=16_384, distance=False)
    row = rows.query("shift_type == 'weight_scale' and predictor == 'model'").iloc[0]
    assert row["mse"] == pytest.approx(9, rel=0.06) and row["nmse"] == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_one_run_takes_every_shift_and_measurement(cli):
    train = ["train", *LINEAR, "task.n_tasks=4", "objective=curvature", "trainer.snapshots=2"]
    said = cli(*train, "eval.figures=true").out
    assert "bound_repaired stays empty: w·x has no Lipschitz constant" in said
    run = only_run()
    cli("export", "task=linear", "task.dim=3", "task.n_demos=4", "path=a.csv", "n=64", "shift=skew")
    for shift in [*SHIFTS, "worst", "file"]:
        own = ["shift.path=a.csv"] * (shift == "file")
        cli("evaluate", f"run={run}", f"shift={shift}", *own, "eval.figures=false")
        rows = table(run, shift_type=shift, predictor="model", mode="autoregressive")
        assert rows[["nmse", "w1_upper", "bound_residual"]].notna().all(axis=None)
        assert set(rows["mse_forecast"].isna()) == {shift in ("orthant", "label_noise")}
        assert len(rows) and rows["bound_repaired"].isna().all()
        assert set(table(run, "by_demo", shift_type=shift, predictor="ridge")["demos"]) == set(
            range(5)
        )
        assert len(table(run, "trajectory", shift_type=shift))
    assert table(run, "smoothness")["curvature"].notna().all()
    for name in ("loss_vs_demos", "trajectory.figure"):
        drawn = {line.split(",")[0] for line in table(run, name)["line"]}
        assert drawn >= {"least_squares", "ridge", "nearest_neighbours", "averaging", "memoriser"}
    for name in ("loss_vs_input_scale", "loss_vs_distance"):
        assert table(run, name)["line"].str.startswith("best baseline").any()


@pytest.mark.parametrize("shift", ["input_scale", "orthant"])
def test_by_demo_scores_the_query_after_so_many_demonstrations(cli, shift):
    cli("train", *LINEAR, f"shift={shift}", "shift.grid=[]")
    run = only_run()
    last = table(run, "by_demo", demos=4, shift_type=shift).merge(
        table(run, mode="teacher_forced"), on=["shift_id", "predictor"]
    )
    assert len(last) == 7 and list(last["mse_x"]) == pytest.approx(list(last["mse_y"]), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("task", [LINEAR, ["task=cot", *SMALL]])
def test_training_on_fewer_demonstrations_never_sees_the_rest(cli, task):
    cli("train", *task, "task.n_demos=6", "task.train_demos=2", "eval.figures=true", "shift=none")
    run = only_run()
    assert table(run, "by_demo")["demos"].max() == 6
    figure = go.plot(table(run, "by_demo"))
    assert "trained on up to 2" in [text.get_text() for text in figure.legends[0].texts]
    cli(
        "train",
        *task,
        "task.n_demos=6",
        "task.train_demos=2",
        "optim.lr=1e-9",
        "optim.muon_lr=1e-9",
        "out=still",
    )
    trained, still = (go.load_run(r).model.backbone.wpe.weight for r in (run, only_run("still")))
    moved = (trained - still).abs().amax(dim=1) > 1e-6
    tokens = 3 if task is LINEAR else 8
    assert moved.tolist() == [True] * tokens + [False] * (len(moved) - tokens)


def test_naming_every_demonstration_is_the_default_run():
    assert plan_of("task.train_demos=20").id == plan_of().id == "cot-2cb3ae06"


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        (["task.dim=5000"], "task.dim=5000"),
        (["shift=new_tasks"], "task.n_tasks"),
        (["shift=subspace", "task.dim=1"], "task.dim=1"),
        (["task.train_demos=5"], "task.train_demos=5"),
        (["task.tokens=both"], "task.tokens"),
        (["shift=scale"], "shift=scale"),
    ],
)
def test_bad_input_names_its_key(cli, overrides, named):
    assert named in cli("train", *LINEAR, *overrides, status=1).err
    assert not all_runs()


@pytest.mark.slow
def test_a_run_with_vector_tokens_evaluates_from_its_folder_alone(cli):
    cli("train", *LINEAR, "task.tokens=interleaved", "model=llama")
    run = Path(shutil.copytree(only_run(), "moved"))
    before = table(run)["mse"]
    cli("evaluate", f"run={run}", "eval.again=true")
    assert meta(run)["choices"]["model"] == "llama" and weights(run) == weights(only_run())
    pd.testing.assert_series_equal(table(run)["mse"], before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "more", "figures"),
    [
        ("linear", ["task.n_demos=6", "task.dim=2"], {"linear", "new_tasks"}),
        ("task_diversity", ["task.n_tasks=2,16,512", "task.n_demos=2"], {"task_diversity"}),
    ],
)
def test_the_experiments_draw_their_figures_and_test_every_claim(cli, name, more, figures):
    quick = [*SMALL, "eval.smoothness=false", "seed=0,1", "hydra/launcher=basic", "name=x"]
    cli("sweep", f"experiment={name}", *quick, *more)
    report = Path("runs/x")
    assert {path.stem for path in report.glob("*.pdf")} == figures
    assert not table(report, "claims")["evidence"].str.contains("No rows to test").any()
    drawn = table(report, name, line="model")
    assert (drawn["seeds"] == 2).all() and (drawn["low"] <= drawn["y"]).all()
    assert drawn["panel"].nunique() == (8 if name == "linear" else 2)


@pytest.mark.slow
def test_the_preset_of_garg_et_al_takes_a_step(cli):
    assert "6 job(s)" in cli("sweep", "experiment=linear_full", "dry_run=true").out
    small = [o for o in LINEAR if not o.startswith("model.")]
    cli("train", *small, "model=garg", "model.layers=1", "optim=garg", "shift=none")
    assert meta(only_run())["identity"]["model"]["width"] == 256


class Mixed(go.Task):
    """A header of 7, and three examples (x, y): x is standard normal, and y = 100 + 10x."""

    name = "mixed"

    @property
    def shape(self):
        return 6, 1

    def sample(self, rng, n, query=1):
        x = rng.normal(size=(n, 3)) * [1, 1, query]
        return np.column_stack([np.full(n, 7), np.stack([x, 100 + 10 * x], 2).reshape(n, -1)])

    def demos(self):
        return np.array([[2], [4], [6]])

    def token_layout(self):
        return np.array([[1, -1, 0], [3, 2, 0], [5, 4, 0]])


class WideQuery(go.Shift):
    name = "wide_query"

    def sample(self, task, rng, n):
        return task.sample(rng, n, query=4)


def test_each_place_in_a_token_is_standardised_apart():
    mean, spread = scales(Mixed())
    assert mean == pytest.approx([7, 0, 100, 0, 100, 0, 100], abs=0.2)
    assert spread == pytest.approx([1, 1, 10, 1, 10, 1, 10], rel=0.03)


def test_no_demonstration_stands_in_for_a_query_that_moved_alone():
    class Hundred(FunctionPredictor):
        def teacher_forced(self, tokens):
            return np.full(tokens.shape, 100.0)

        def both_modes(self, chains):
            return self.teacher_forced(chains[:, :-1]), self.rollout(chains[:, :-1])

    model = Hundred(lambda seen: 93 + seen[:, 0], (6, 1), any_length=True)
    rows = go.evaluate(model, Mixed(), WideQuery(), table="by_demo", n=4096, distance=False)
    losses = rows[rows["predictor"] == "model"].groupby("shift_type")["mse"].agg(list)
    assert losses["none"] == pytest.approx([100] * 3, rel=0.1)
    assert losses["wide_query"] == pytest.approx([1600] * 3, rel=0.1)


def test_rows_by_demo_are_refused_where_there_would_be_none():
    with pytest.raises(ValueError, match="any_length=True"):
        go.evaluate(zero, Mixed(), table="by_demo")
    with pytest.raises(ValueError, match="has no demonstrations"):
        go.evaluate(zero, go.make_task("mean_square"), table="by_demo")


def test_another_pool_or_dimension_does_not_pass_for_the_runs_own_task():
    settings = {"dim": 1, "n_demos": 2, "n_tasks": 4}
    own = [f"task.{key}={value}" for key, value in settings.items()]
    model = go.train("task=linear", "shift=none", *SMALL, *own)
    with pytest.warns(match="differs from the run's own in split_seed"):
        go.evaluate(model, go.make_task("linear", **settings, split_seed=1), n=16)
    with pytest.raises(ValueError, match="other tokens"):
        go.evaluate(model, go.make_task("linear", dim=2, n_demos=1), n=16)


def test_a_subspace_keeps_the_total_variance_if_asked_to():
    task, rng = go.make_task("linear"), np.random.default_rng(0)
    plain, garg = go.make_shift("subspace"), go.make_shift("subspace", rescale=True)
    x = (task.split_prompts(s.sample(task, rng, 2000)[:, :-1])[0] for s in (plain, garg))
    assert [each.var() for each in x] == pytest.approx([2 / 5, 1], rel=0.02)
    assert (plain.id, garg.id) == ("subspace(share=0.5)", "subspace(share=0.5 rescale=True)")
