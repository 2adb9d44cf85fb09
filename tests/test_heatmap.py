from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from gevrey_ood.config.compose import Composer
from gevrey_ood.errors import UserError
from gevrey_ood.jobs.stacks import most_members, shape_of
from gevrey_ood.reporting.heatmap import heatmap_figure
from gevrey_ood.reporting.heatmap_cells import heatmap_cells
from gevrey_ood.reporting.report_settings import FigureSpec, Look
from gevrey_ood.sweeps.experiment import plan_sweep
from tests.helpers import SMALL, table, write

NONE_LOST = pd.DataFrame(columns=["task", "shift_id", "shift_type", "diverged"])


def made_up(**columns):
    """Rows of two seeds on a grid of the keys a and b, whose `mse` is a·(b + seed)."""
    grid = {"a": [1, 10, 100], "b": [1, 2, 3], "seed": [0, 1]} | columns
    rows = pd.MultiIndex.from_product(grid.values(), names=grid).to_frame(index=False)
    variant = rows["a"].astype(str) + "-" + rows["b"].astype(str)
    names = {"variant": variant, "run": variant + rows["seed"].astype(str), "task": "linear"}
    point = {"shift_id": "none", "shift_type": "none", "predictor": "model", "step": 1}
    mse = 1.0 * rows["a"] * (rows["b"] + rows["seed"])
    return rows.assign(**names, **point, mode="autoregressive", mse=mse, split_seed=rows["seed"])


def drawn(rows, swept=("a", "b"), **given):
    spec = FigureSpec.parse({"name": "map", "kind": "heatmap", "x": "a", "y": "b"} | given)
    return heatmap_figure(heatmap_cells(rows, NONE_LOST, spec, list(swept), ()), spec, Look())


def test_a_cell_is_the_mean_over_seeds_and_gaps_are_marked():
    rows = made_up().query("not (a == 10 and b == 3)")
    figure = drawn(rows.assign(mse=rows["mse"].mask(rows["run"] == "1-20", np.inf)))
    cells, (panel, bar) = figure.table().set_index(["x", "y"]), figure.axes
    assert cells.query("mark != ''")["mark"].to_dict() == {(1, 2): "diverged", (10, 3): "missing"}
    expected = [[1.5, 15, 150], [None, 25, 250], [3.5, None, 350]]
    assert panel.collections[0].get_array().tolist() == expected
    assert {line.get_label(): line.get_xydata().tolist() for line in panel.lines} == {
        "missing": [[10, 3]],
        "diverged": [[1, 2]],
    }
    assert (panel.get_xscale(), panel.get_yscale(), bar.get_xscale()) == ("log", "linear", "log")
    assert bar.get_xlabel() == "mean squared error"


def test_several_values_in_a_cell_are_named_and_panels_part_them():
    rows, swept = made_up(c=["p", "q"]), ("a", "b", "c")
    with pytest.raises(UserError, match="2 values, which differ in c"):
        drawn(rows, swept)
    assert set(drawn(rows, swept, panels="c").table()["panel"]) == {
        "in distribution, c=p",
        "in distribution, c=q",
    }


def test_nearer_is_the_first_references_share_of_both_distances():
    rows = made_up(reference=["ridge", "memoriser", "constant"]).drop(columns="mse")
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "string"))
    rows = rows.astype({"a": object, "b": object})
    rows["distance"] = rows["reference"].map({"memoriser": 1.0, "ridge": 3.0, "constant": 9.0})
    assert set(drawn(rows, nearer=["memoriser", "ridge"]).table()["color"]) == {0.25}
    with pytest.raises(UserError, match="no reference bayes"):
        drawn(rows, nearer=["memoriser", "bayes"])
    with pytest.raises(UserError, match="differ in reference"):
        drawn(rows, color="distance")


def test_the_interval_of_nearness_stays_between_the_two_references():
    rows = made_up(reference=["ridge", "memoriser"])
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "string"))
    rows["distance"] = np.where(rows["reference"] == "ridge", 1.0, 0.1 + 5 * rows["seed"])
    cells = drawn(rows.drop(columns="mse"), nearer=["memoriser", "ridge"]).table()
    assert cells["low"].between(0, cells["color"]).all()
    assert cells["high"].between(cells["color"], 1).all()


def sweep_with(cli, figures, *overrides):
    experiment = {"name": "mine", "figures": [{"kind": "heatmap"} | each for each in figures]}
    write("own/experiment/mine.yaml", yaml.safe_dump(experiment))
    given = "experiment=mine", "name=mine", "hydra/launcher=basic", "task=linear", *SMALL
    return cli("sweep", "--config-dir", "own", *given, *overrides, status=1)


@pytest.mark.parametrize(
    ("figure", "message"),
    [
        ({}, "needs an `x` and another `y`"),
        ({"y": "train_step"}, "needs trainer.snapshots"),
        ({"y": "shift_value", "color": "los"}, "did you mean loss?"),
        ({"y": "shift_value", "nearer": ["memoriser", "ridge"]}, "add measure=agreement"),
        ({"y": "shift_value", "lines": "model"}, "`lines` does not go with `kind: heatmap`"),
    ],
)
@pytest.mark.slow
def test_a_bad_heat_map_is_refused_before_training(cli, figure, message):
    figures = [{"name": "map", "x": "task.n_tasks"} | figure]
    assert message in sweep_with(cli, figures, "task.n_tasks=1,2").err
    assert not list(Path().glob("runs/*/meta.json"))


@pytest.mark.slow
def test_a_sweep_draws_heat_maps_and_marks_a_training_that_diverged(cli):
    good, pools = {"optim.lr": 0.01}, {"x": "task.n_tasks"}
    figures = [
        {"name": "phases", "y": "train_step", "color": "loss", "panels": "optim.lr"} | pools,
        {"name": "rates", "x": "optim.lr", "y": "shift_value", "where": {"task.n_tasks": 4}},
        {"name": "near", "y": "optim.lr", "nearer": ["memoriser", "ridge"]} | pools,
        {"name": "sizes", "y": "shift.factor", "color": "val_loss", "where": good} | pools,
    ]
    given = "task.n_tasks=1,4", "optim.lr=0.01,1e30", "trainer.snapshots=2", "measure=agreement"
    off = [f"eval.{key}=false" for key in ("smoothness", "forecast", "hull", "by_demo")]
    said = sweep_with(cli, figures, *given, "shift.factor=0.5,2", *off)
    assert "not finite" in said.err and "figure " not in said.err
    folder = Path("runs/mine")
    cells = table(folder, "phases", panel="in distribution, optim.lr=0.01")
    rows = table(folder, "trajectory", shift_id="none", mode="autoregressive")
    assert sorted(cells[["x", "y", "color"]].to_numpy().tolist()) == sorted(
        rows[["task.n_tasks", "train_step", "mse"]].to_numpy().tolist()
    )
    marked = {f["name"]: table(folder, f["name"], mark="diverged") for f in figures}
    assert [len(each) for each in marked.values()] == [12, 2, 6, 0]
    assert set(marked["rates"]["x"]) == set(marked["near"]["y"]) == {1e30}
    assert (folder / "near.pdf").exists()
    assert (folder / "report.html").read_text().count("data:image/png") == 5


def test_the_pools_of_phases_full_train_as_one_stack():
    jobs = plan_sweep(Composer.new("sweep"), ["experiment=phases_full"]).jobs
    assert [job.plan.task.n_tasks for job in jobs] == [2**i for i in range(16)]
    assert len({shape_of(job.plan) for job in jobs}) == 1
    assert most_members(jobs[0].plan, on_gpu=True) >= 16
