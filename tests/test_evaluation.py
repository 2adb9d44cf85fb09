import numpy as np
import pytest

from gevrey_ood import evaluate, make_shift, make_task
from gevrey_ood.errors import UserError
from gevrey_ood.evaluation.evaluator import Evaluation
from gevrey_ood.evaluation.scoring import score
from gevrey_ood.measurements.built_in import built_in
from gevrey_ood.measurements.distance import Distance
from gevrey_ood.predictors import as_predictor
from gevrey_ood.reporting.terminal import results_table
from gevrey_ood.results.views import view
from gevrey_ood.tasks import ChainOfThought, MeanSquare, NoShift, Permute, Range, Scale
from gevrey_ood.theory import paper_curve
from tests.helpers import plan_of

ALPHAS = [0.0526, 0.1111, 0.25, 0.4286, 0.6667, 1]
BETAS = make_shift("scale").grid
SIZES = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5]
AUTHORS = {
    ("range", 2): [23.00653, 202.43979, 591.82260, 1230.78470, 2160.90181, 3424.45617],
    ("permute", 1): [0.70951, 2.41808, 7.23411, 12.98546, 19.20406, 25.67554],
    ("permute", 2): [0.71971, 2.64485, 9.03930, 17.96400, 28.83534, 41.29767],
    ("scale", 1): [0.18126, 0.71026, 2.41844, 4.66047, 7.23411, 10.03082],
    ("scale", 2): [0.18209, 0.72050, 2.64528, 5.47452, 9.03930, 13.22862],
}


def zero(seen):
    return np.zeros(len(seen))


def free(rows, predictor="model"):
    return rows[(rows["predictor"] == predictor) & (rows["mode"] == "autoregressive")]


@pytest.mark.parametrize(("name", "step"), AUTHORS)
def test_the_papers_curves_match_the_authors_values(name, step):
    task = make_task("mean_square" if name == "range" else "cot")
    values = {"range": range(6), "permute": ALPHAS, "scale": [1 - size for size in SIZES]}[name]
    shifts = [make_shift(name, **{make_shift(name).key: value}) for value in values]
    curve = [paper_curve(s.paper_distance(task), **s.paper_curve(task, step)) for s in shifts]
    assert curve == pytest.approx(AUTHORS[name, step], rel=1e-3)


def test_the_curve_goes_on_the_models_rows_of_both_modes_where_the_paper_has_one():
    rows = evaluate(zero, make_task("mean_square"), make_shift("range", k=0), n=8, distance=False)
    drawn = rows[rows["bound_paper"].notna()]
    assert drawn[["predictor", "step", "w1_paper"]].values.tolist() == [["model", 2, 2]] * 2
    assert list(drawn["bound_paper"]) == pytest.approx([23.00653] * 2, rel=1e-3)


def measured(task, shift, n=8192):
    return Distance(pairs=n).measure(None, task, shift, None)["common"][0]


@pytest.mark.parametrize("beta", BETAS)
def test_the_bracket_is_tight_under_scale(beta):
    found = measured(ChainOfThought(), Scale(beta=beta))
    assert 1 - 1e-12 <= found["w1_upper"] / found["w1_lower"] <= 1.10


@pytest.mark.parametrize("alpha", ALPHAS)
@pytest.mark.slow
def test_the_bracket_is_tight_under_permute(alpha):
    task, shift = ChainOfThought(alpha=alpha), Permute(alpha=alpha)
    found = measured(task, shift)
    assert 1 - 1e-12 <= found["w1_upper"] / found["w1_lower"] <= 1.10
    if alpha == 0.0526:
        assert shift.paper_distance(task) < found["w1_lower"] - 5 * found["w1_lower_se"]


@pytest.mark.parametrize("k", [-0.5, 0, 5])
def test_range_is_a_translation(k):
    found = measured(MeanSquare(), Range(k=k), 64)
    ends = [found[name] for name in ("w1_lower", "w1_upper", "w2_upper")]
    assert ends == pytest.approx([2 * k + 1] * 3)
    assert [found["l1_lower"], found["l1_upper"]] == pytest.approx([4 * k + 2] * 2)


def test_no_scaling_is_no_distance():
    assert set(measured(ChainOfThought(), Scale(beta=1), 64).values()) == {0}


def test_thousands_of_latents_still_give_a_bracket():
    found = measured(ChainOfThought(n_steps=5, n_demos=2), Permute(alpha=0.25), 2048)
    assert 0 <= found["w1_lower"] <= found["w1_upper"] <= found["w2_upper"]


@pytest.mark.parametrize("settings", [{}, {"n_demos": 2, "n_steps": 3}, {"activation": "tanh"}])
def test_the_solver_is_exact_under_every_shift(settings):
    shifts = [Permute(alpha=0.25), *(Scale(beta=beta) for beta in BETAS)]
    rows = evaluate(zero, make_task("cot", **settings), shifts, n=128, distance=False, hull=False)
    solver = rows[rows["predictor"] == "solver"]
    assert solver["shift_id"].nunique() == 14
    assert solver["mse"].max() < 1e-9


@pytest.mark.parametrize(("beta", "losses"), [(1.05, [0.0043, 0.0076]), (0.78, [0.080, 0.146])])
def test_the_memorisers_losses(beta, losses):
    rows = evaluate(zero, make_task("cot", alpha=0), Scale(beta=beta), n=8192, distance=False)
    rows = free(rows[rows["shift_type"] == "scale"], "memoriser")
    rounding = 0.012 * np.array(losses)  # of the two digits quoted
    assert (abs(rows["mse"] - losses) < 3 * rows["mse_se"] + rounding).all()


def test_losses_and_their_errors_over_uneven_chunks():
    chains = MeanSquare().sample(np.random.default_rng(0), 1000)
    sample = [(1.0, np.split(chains, [1, 300]))]
    rows = score(MeanSquare(), {"model": as_predictor(zero, (4, 2))}, sample)
    squares = chains[:, 5] ** 2
    assert (rows[1]["n"], rows[1]["step"]) == (1000, 2)
    assert rows[1]["mse"] == pytest.approx(squares.mean())
    assert rows[1]["mse_se"] == pytest.approx(squares.std(ddof=1) / 1000**0.5)


def test_only_the_autoregressive_mode_carries_an_error_on():
    def one_too_high(seen):
        return seen.mean(axis=1) + 1 if seen.shape[1] == 4 else seen[:, 4] ** 2

    rows = evaluate(one_too_high, MeanSquare(), n=20_000, references=False).set_index(
        ["mode", "step"]
    )
    assert list(rows["mse"]["teacher_forced"]) == pytest.approx([1, 0])
    variance = (99 / 12 + 0.25 / 12) / 4
    last = rows.loc["autoregressive", 2]
    assert abs(last["mse"] - (10.5**2 + 4 * variance)) < 4 * last["mse_se"]  # E(2m + 1)²


def test_a_loss_that_is_not_finite_is_never_a_result():
    with pytest.raises(UserError, match="not finite"):
        evaluate(lambda seen: np.full(len(seen), 1e200), MeanSquare(), n=8)


def saturating(seen):
    """Right in distribution, and flat beyond it."""
    return seen[:, :4].clip(0, 9.5).mean(axis=1) ** (1 if seen.shape[1] == 4 else 2)


def bounded(task, shift):
    """Not through `evaluate`, whose checks refuse the wrong tasks and shifts below."""
    spec, model = plan_of().eval, as_predictor(saturating, task.shape)
    found = Evaluation(lambda _: model, task, 0, spec, built_in(spec, 0), [NoShift(), shift])
    assert not found.measure(found.requests)
    rows = view("results", found.entries(), found.parts)
    return rows, free(rows[rows["shift_type"] == "range"])


@pytest.mark.parametrize("k", [0, 2, 5])
def test_both_bounds_hold(k):
    rows, shifted = bounded(MeanSquare(), Range(k=k))
    assert (
        shifted["mse"] < shifted[["bound_repaired", "bound_residual"]].min(axis=1, skipna=False)
    ).all()
    assert "exceeds" not in results_table(rows, "")
    assert rows.loc[rows["mode"] == "teacher_forced", "bound_repaired"].isna().all()


def test_an_understated_constant_breaks_the_bound_and_is_flagged():
    class Understated(MeanSquare):
        def lipschitz(self, shift):
            return [0.01, 0.01]

    rows, shifted = bounded(Understated(), Range(k=20))
    assert (shifted["mse"] > shifted["bound_repaired"]).all()
    assert "exceeds bound_repaired at steps 1 and 2" in results_table(rows, "")


def test_the_repaired_bound_reads_no_shifted_label():
    class Corrupted(Range):
        def sample(self, task, rng, n):
            return super().sample(task, rng, n) + np.array([0, 0, 0, 0, 50, 500])

    true, corrupt = bounded(MeanSquare(), Range(k=2))[1], bounded(MeanSquare(), Corrupted(k=2))[1]
    assert list(true["bound_repaired"]) == list(corrupt["bound_repaired"])
    assert (true["bound_residual"] != corrupt["bound_residual"]).all()


def test_step_noise_leaves_the_repaired_bound_empty_and_says_why(caplog):
    caplog.set_level("INFO", "gevrey_ood")
    rows = evaluate(zero, make_task("cot", step_noise=0.1), Scale(beta=1.5), n=8, distance_pairs=64)
    assert rows["bound_repaired"].isna().all()
    assert rows["bound_residual"].notna().sum() == 2
    assert "step noise" in caplog.text
