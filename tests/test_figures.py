import itertools
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import gevrey_ood as go
from gevrey_ood.reporting import style
from gevrey_ood.reporting.card_figure import card_figure
from gevrey_ood.reporting.cause_figures import beside_w1
from gevrey_ood.reporting.correlation import correlation_gap
from gevrey_ood.reporting.curve_figure import curve_figure, curve_points
from gevrey_ood.reporting.findings import findings
from gevrey_ood.reporting.labels import shift_key
from gevrey_ood.reporting.latex import to_latex
from gevrey_ood.reporting.loss_tables import TextTable
from gevrey_ood.reporting.report_settings import FigureSpec, Look
from gevrey_ood.reporting.unshifted import NEUTRAL
from tests.helpers import TINY, all_runs, files, only_run, script, table, write

SWEEP = ["sweep", *TINY, "eval.smoothness=false", "hydra/launcher=basic", "name=x"]
REPORT = Path("runs/x")
OWN = """
    name: own
    overrides: ["model.width=4,8", "model.activation=gelu,relu", "seed=0,1", "beta=1.2,1.5"]
    figures:
      - { name: width, x: model.width, y: nmse, xscale: log, where: { shift_value: 1.5 } }
      - { name: distance, x: w2_upper, yscale: linear, panels: model.width, references: false }
      - { name: beta, x: beta, y: bound_residual }
      - { name: results, x: model.activation, references: [constant] }
"""


@pytest.mark.slow
def test_any_swept_key_or_column_can_be_an_axis(cli):
    write("mine/experiment/own.yaml", OWN)
    sweep = [o for o in SWEEP if not o.startswith("model.width")]
    cli(*sweep, "--config-dir", "mine", "experiment=own")
    rows = table(REPORT, predictor="model", mode="autoregressive", step=2, shift_value=1.5)
    means = (
        rows[rows["model.activation"] == "relu"].groupby("model.width")[["nmse", "w2_upper"]].mean()
    )
    drawn = table(REPORT, "width", line="model.activation=relu")
    assert list(drawn["x"]) == [4, 8] and list(drawn["y"]) == pytest.approx(list(means["nmse"]))
    assert (drawn["seeds"] == 2).all() and (drawn["low"] < drawn["high"]).all()
    far = table(REPORT, "distance")
    assert far["panel"].nunique() == 2 and far["x"].max() == pytest.approx(means["w2_upper"].max())
    assert table(REPORT, "beta").groupby("line")["x"].agg(tuple).tolist() == [(1.2, 1.5)] * 4
    assert set(table(REPORT, "results.figure")["x"]) == {"gelu", "relu"}


@pytest.mark.slow
def test_a_sweep_draws_the_loss_against_what_it_swept(cli):
    cli(*SWEEP, "task.train_demos=1,null", "shift.grid=[1.2]")
    drawn = table(REPORT, "cot_vs_task_train_demos", line="model")
    assert len(drawn) == 4 and set(drawn["panel"]) == {
        "unshifted, step 2",  # `train_demos=1` has not trained on prompts of this length
        "scale(beta=1.2), step 2",
    }


@pytest.mark.parametrize(
    ("key", "named"), [("x: model.widht", "model.width"), ("y: mode", "numbers")]
)
def test_an_unknown_axis_is_refused_before_any_training(cli, key, named):
    write("mine/experiment/own.yaml", f"{{name: own, figures: [{{name: a, {key}}}]}}")
    error = cli(*SWEEP, "model.width=4,8", "--config-dir", "mine", "experiment=own", status=1).err
    assert named in error and not all_runs()


@pytest.mark.parametrize("against", ["shift", "distance"])
def test_a_figure_fits_a_column_and_reads_in_grey(run, against):
    figure = go.plot(table(run), "a", against)
    pdf = Path("a.pdf").read_bytes()
    assert float(re.search(rb"MediaBox \[ 0 0 (\S+)", pdf)[1]) == 3.25 * 72
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    FigureCanvasAgg(figure).draw()
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7
    legend = figure.legends[0].get_window_extent()
    assert legend.x0 >= 0 and legend.x1 <= figure.bbox.x1
    assert not any(legend.overlaps(panel.get_tightbbox()) for panel in figure.axes)
    handles = [h for h in figure.legends[0].legend_handles if h.get_linestyle() != "None"]
    for a, b in itertools.combinations(handles, 2):
        assert (a.get_marker(), a.get_linestyle()) != (b.get_marker(), b.get_linestyle())


def test_the_default_figure_names_the_model_the_bounds_and_the_best_baseline(run):
    figure = go.plot(table(run))
    assert [text.get_text() for text in figure.legends[0].texts] == [
        *("model, teacher-forced", "model, autoregressive", "best baseline (nearest_demo)"),
        *("paper's bound", "residual bound", "repaired bound"),
    ]
    drawn = figure.table().query("panel == 'step 2' and line.str.startswith('best')")
    rows = table(run, mode="autoregressive", step=2, shift_type="scale")
    least = rows.query("predictor in ('constant', 'nearest_demo')").groupby("shift_value")["mse"]
    assert list(drawn.query("x != 1")["y"]) == list(least.min())


@pytest.mark.filterwarnings("ignore:beta=1 maps")
@pytest.mark.parametrize("grid", [[0.9, 1.1], [0.9, 1, 1.1]])
def test_the_loss_passes_through_the_unshifted_point_and_no_bound_joins_across_it(grid):
    task, shifts = go.make_task("cot", n_demos=2), [go.make_shift("scale", beta=b) for b in grid]
    rows = go.evaluate(lambda seen: seen[:, 0], task, shifts, n=8, distance_pairs=16, hull=False)
    panel = go.plot(rows).axes[1]
    at_1 = {line.get_label(): dict(line.get_xydata()).get(1) for line in panel.lines}
    assert np.isnan(at_1["paper's bound"]) and [t.get_text() for t in panel.texts] == ["no shift"]
    # Where it is measured at no distance, a bound is the unshifted loss.
    loss = at_1["model, autoregressive"]
    for name in ("residual bound", "repaired bound"):
        assert at_1[name] == pytest.approx(loss if 1 in grid else np.nan, nan_ok=True)


@pytest.mark.parametrize(
    ("betas", "drawn"), [([0.8, 1.3], [0.8, 1, 1.3]), ([1.2, 1.3], [1.2, 1.3])]
)
def test_no_figure_joins_a_line_across_the_unshifted_point(betas, drawn):
    task, shifts = go.make_task("cot", n_demos=2), [go.make_shift("scale", beta=b) for b in betas]
    rows = go.evaluate(lambda seen: seen[:, 0], task, shifts, n=8, distance=False, hull=False)
    spec = FigureSpec(name="a", y="nmse", panels="task", where={"shift_type": "scale"})
    figure = curve_figure(curve_points(rows.assign(run="a"), spec), spec, Look())
    own = rows.query("predictor == 'model' and mode == 'autoregressive' and step == 2")
    losses = dict(zip(own["shift_value"].fillna(1), own["nmse"], strict=True))
    line = figure.table().query("line == 'model'")
    assert list(line["x"]) == drawn and list(line["y"]) == [losses[x] for x in drawn]


@pytest.mark.filterwarnings("ignore:beta=1 maps")
def test_a_report_counts_step_1_once_and_beta_1_lies_on_neither_side():
    task, shifts = go.make_task("cot", n_demos=2), [go.make_shift("scale", beta=b) for b in (1, 3)]
    rows = go.evaluate(lambda seen: seen[:, 0], task, shifts, n=8, distance=False, hull=False)
    assert set(rows["shift_side"].dropna()) == {"beta = 1", "beta > 1"}
    # The paper's bound is 0 at beta = 1. Each shift has step 1, and step 2 in both modes.
    said = findings(rows.assign(variant="a", series=""))[0]
    assert "The loss is within the paper bound at 3 of 6 points." in said


def test_distances_that_differ_by_round_off_tie_in_a_rank_correlation():
    rows = pd.DataFrame({"loss": [1, 2, 3, 4], "w1_upper": [0.3, 0.1 + 0.2, 1, 2], "run": "a"})
    rows = rows.assign(seed=0, shift_id=list("abcd"))
    assert correlation_gap(rows, ["loss", "w1_upper"], 0, 1)[0][0] == pytest.approx(0.9**0.5)
    rows = rows.assign(hull_distance=1.0, hull_floor=1, step=1, loss_name="mse", shift_side=None)
    figure = beside_w1(rows.assign(shift_type="scale"), FigureSpec(name="a"), Look())
    assert figure.axes[0].get_title() == "rank correlation 0.95"


@pytest.mark.parametrize("name", sorted(NEUTRAL.keys() - {"worst"}))
def test_a_shift_near_its_neutral_value_draws_the_tasks_own_chains(name):
    tasks = {"scale": "cot", "range": "mean_square", "concentration": "markov"}
    tasks |= {"corrupt": "recall", "unseen_pairs": "compose", "length": "cot"}
    settings = {"unseen_pairs": {"unseen": 0.33}, "new_tasks": {"n_tasks": 4}}.get(name, {})
    task, usual = go.make_task(tasks.get(name, "linear"), **settings), go.make_shift(name)
    task, shift = usual.model_copy(update={usual.key: NEUTRAL[name]}).applied(task)
    rng = np.random.default_rng(0)
    shifted, own = shift.sample(task, rng, 2000), task.sample(rng, 2000)
    assert shifted.std() == pytest.approx(own.std(), rel=0.05)
    assert shifted.mean() == pytest.approx(own.mean(), abs=0.05 * own.std())


def test_a_shift_with_one_point_stands_beside_no_shift_and_an_exact_line_is_drawn():
    task = go.make_task("cot", n_demos=2)
    rows = go.evaluate(
        lambda seen: seen[:, 0], task, go.make_shift("permute"), n=8, distance=False, hull=False
    )
    figure = go.plot(rows.assign(mse=rows["mse"].where(rows["predictor"] != "model", 0)))
    assert set(figure.table()["x"]) == {"in distribution", "permute(alpha=0.25)"}
    lines = {line.get_label(): list(line.get_xdata()) for line in figure.axes[1].lines}
    assert lines["model, autoregressive (exact)"] == [0, 1]


def test_a_title_never_breaks_in_or_before_a_number():
    wrapped = style.wrap("step 12, scale(beta=1.2345e-05), s = 1.01", 0.1)
    assert wrapped.splitlines() == ["step 12,", "scale(", "beta=1.2345e-05),", "s = 1.01"]
    assert style.wrap("sparse, skew(power=1.0)", 1.1).splitlines() == ["sparse,", "skew(power=1.0)"]


def test_the_card_says_better_or_worse():
    cells = [(1, 0, "lost"), (1, 50, "won"), (3, 1, "lost"), (1, 1e9, "won"), (1, 1, "undecided")]
    card = pd.DataFrame(cells, columns=["score", "reference_score", "verdict"])
    card = card.assign(model="m", task="t", shift_id="s", low=0, high=0)
    figure = card_figure(card.assign(seeds=1, version=1, parameters=1, seconds=1), Look())
    said = [text.get_text().removeprefix("s\n") for text in figure.axes[0].texts]
    assert said == ["worse", "50× better", "3× worse", "far better", "undecided"]


def test_the_numbers_beside_a_figure_are_its_lines_and_replace_no_other_file(run):
    write("a.csv", "mine")
    figure = go.plot(table(run), "a.pdf", title=False, width=6)
    assert not figure.get_suptitle() and figure.get_figwidth() == 6
    assert Path("a.csv").read_text() == "mine"
    drawn = table(Path(), "a.figure", panel="step 2", line="model, autoregressive")
    rows = table(run, predictor="model", mode="autoregressive", step=2).query("shift_id != 'train'")
    assert dict(zip(drawn["x"], drawn["y"], strict=True)) == dict(
        zip(rows["shift_value"].fillna(1), rows["mse"], strict=True)
    )


@pytest.mark.slow
def test_a_figure_is_drawn_again_only_if_its_rows_or_its_look_change(cli, run):
    def drawn(*more):
        before = {path: path.stat().st_mtime_ns for path in run.glob("*.pdf")}
        cli("train", *TINY, "eval.figures=true", *more)
        return {p.stem for p in run.glob("*.pdf") if p.stat().st_mtime_ns != before.get(p)}

    losses = {"loss_vs_scale", "loss_vs_distance", "loss_vs_demos", "loss_vs_hull"}
    assert drawn() == losses and not drawn()
    rows = (run / "results.csv").read_bytes(), (run / "smoothness.csv").read_bytes()
    assert drawn("figure.title=false") == {*losses, "coefficient_decay"}
    assert rows == ((run / "results.csv").read_bytes(), (run / "smoothness.csv").read_bytes())
    assert drawn("figure.title=false", "beta=1.27") == losses


@pytest.mark.slow
def test_a_repeat_imports_no_torch_and_a_new_shift_no_transformers(run):
    log = ("-X", "importtime")
    assert not re.search(r"\| +torch$", script("train.py", *TINY, before=log).err, re.MULTILINE)
    said = script("evaluate.py", f"run={run}", "beta=1.27", before=log).err
    assert re.findall(r"\| +(torch|transformers)$", said, re.MULTILINE) == ["torch"]


def test_a_bound_from_stored_losses_equals_one_from_fresh_ones(cli, run):
    cli("evaluate", f"run={run}", "beta=1.27")
    first = table(run, shift_value=1.27)["bound_repaired"].dropna().tolist()
    model = go.load_run(run)
    sizes = {"n": 32, "distance_pairs": 64, "bound_pairs": 16}
    fresh = go.evaluate(model, model.task, go.make_shift("scale", beta=1.27), **sizes)
    assert len(first) == 2 and first == pytest.approx(fresh["bound_repaired"].dropna().tolist())


def odd_tables():
    rows = [
        [f"a_b&c% β≤中 {i}", "2", *["1.00e-03 (1.0e-04, 1.0e-02) (3% failed)"] * 7]
        for i in range(30)
    ]
    return [TextTable("cot, $scale$ shift", ["setting", "seeds", *"abcdefg"], rows)] * 2


def test_every_table_has_a_caption_and_a_label_of_its_own():
    text = to_latex("my sweep", odd_tables())
    labels = re.findall(r"\\label\{(tab:[a-z0-9-]+)\}", text)
    assert len(set(labels)) == text.count(r"\caption") == text.count(r"\begin{table*}") > 2
    assert labels[0] == "tab:my-sweep-cot-scale-shift"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_the_tables_compile_and_fit_the_page(columns):
    Path("table.tex").write_text(to_latex("my_sweep", odd_tables()), "utf-8")
    body = r"\begin{document}\input{table}\end{document}"
    write("paper.tex", rf"\documentclass[{columns}]{{article}}{body}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True)
    assert done.returncode == 0 and not re.search("Overfull|too large", done.stdout), done.stdout


@pytest.mark.slow
def test_compare_sets_runs_side_by_side_and_changes_none(cli, run, monkeypatch):
    cli("train", *TINY, "model.width=4", "shift.grid=[1.22]", "out=a b=c")
    other, before = only_run("a b=c").absolute(), files(run)
    monkeypatch.chdir(run := run.absolute())
    said = cli("compare", ".", other).out
    assert re.search(r"model.width +8 +4\n", said) and "model.layers" not in said
    assert "Left out: 11" in said and "beta=1.33" not in said
    losses = [
        table(r, shift_value=1.22, predictor="model", mode="autoregressive", step=2)["mse"].item()
        for r in (run, other)
    ]
    assert re.search(
        rf"beta=1.22\) +2 +{re.escape(f'{losses[0]:.2e}')}.*{re.escape(f'{losses[1]:.2e}')}", said
    )
    (numbers,) = run.parent.glob("comparisons/*/loss_vs_scale.csv")
    drawn = pd.read_csv(numbers).query("panel == 'step 2' and x == 1.22").set_index("line")["y"]
    assert list(drawn[["A: model.width=8", "B: model.width=4"]]) == pytest.approx(losses)
    assert list(files(run).values()) == list(before.values())


@pytest.mark.slow
def test_compare_names_each_line_by_its_objective(cli, run):
    cli("train", *TINY, "objective=curvature", "shift.grid=[]", "out=other")
    said = cli("compare", run, only_run("other")).out
    assert re.search(r"objective.name +mse +curvature\n", said) and "version" not in said
    (numbers,) = Path("runs").glob("comparisons/*/loss_vs_scale.csv")
    assert {"A: objective=mse", "B: objective=curvature"} <= set(pd.read_csv(numbers)["line"])
    assert shift_key(table(run, shift_type="scale")) == "beta"


def test_a_line_for_each_seed_is_refused_and_not_averaged():
    with pytest.raises(ValueError, match="name the seed in `panels`"):
        FigureSpec(name="a", lines="seed")


@pytest.mark.slow
def test_compare_names_what_is_wrong(cli, run):
    assert "2 to 26 runs" in cli("compare", run, status=1).err
    assert "no stored run" in cli("compare", run, "nowhere", status=1).err
    cli("train", *TINY[:-1], "task=mean_square", "out=other")
    result = cli("compare", run.name, only_run("other"))
    assert "different tasks" in result.err and "loss.png" in result.out
