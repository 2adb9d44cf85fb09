"""What is shown is what was asked for, and the same everywhere."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gevrey_ood as go
from gevrey_ood.evaluation.code import _content
from gevrey_ood.reporting.claims import judge
from gevrey_ood.reporting.curve_figure import curve_points
from gevrey_ood.reporting.loss_figure import loss_figure
from gevrey_ood.reporting.report_settings import ClaimSpec, FigureSpec, Look
from gevrey_ood.reporting.summary import over_seeds
from gevrey_ood.results.rows import absent_values, select
from tests.helpers import SMALL, TINY, all_runs, plan_of, table, write

ONE = [*TINY, "shift.grid=[]"]
LAST = {"shift_value": 1.5, "predictor": "model", "mode": "autoregressive", "step": 2}
SQUARE = go.make_task("mean_square")
PLAIN = {"n": 8, "distance": False, "references": False, "forecast": False, "hull": False}


def zero(seen):
    return np.zeros(len(seen))


@pytest.mark.slow
def test_the_terminal_the_figure_and_compare_show_the_n_that_was_asked_for(cli, run):
    wanted = table(run, **LAST)["mse"].item()
    cli("train", *ONE, "eval.n=4")
    cli("train", *ONE, "eval.n=4", "out=few")
    said = cli("train", *ONE, "eval.figures=true").out
    assert f"{wanted:.2e}" in said and "Evaluating" not in said
    assert (
        table(run, "loss_vs_scale", panel="step 2", line="model, autoregressive", x=1.5)["y"].item()
        == wanted
    )
    compared = cli("compare", run, *all_runs("few")).out
    assert re.search(rf"1\.5\) +2 +{re.escape(f'{wanted:.2e}')} .*\(n=32\).*\(n=4\)", compared)
    assert set(table(run, **LAST)["n"]) == {4, 32}


def test_the_table_follows_a_curves_constants_there_and_back(cli, run):
    usual = table(run, **LAST)["bound_paper"].item()
    for keys, times in ((["shift.paper.scale=30"], 100), ([], 1)):
        assert f"paper {times * usual:.3g}," in cli("train", *ONE, *keys).out
        assert table(run, **LAST)["bound_paper"].item() == pytest.approx(times * usual)


def with_steps(count):
    shifts = [go.make_shift("scale", beta=beta) for beta in (1.2, 1.5)]
    rows = go.evaluate(
        zero, go.make_task("cot", n_steps=count, n_demos=2, alpha=0), shifts, **PLAIN
    )
    return rows.assign(run=f"r{count}", variant=f"v{count}", series=f"n={count}", n_steps=count)


def test_both_sides_start_from_the_unshifted_loss_whatever_its_series_is_called():
    shifts = [go.make_shift("scale", beta=beta) for beta in (0.5, 1.5)]
    rows = go.evaluate(zero, go.make_task("cot", n_demos=2), shifts, **PLAIN)
    rows["series"] = np.where(rows["shift_type"] == "none", "alpha=0.25", "")
    spec = FigureSpec(name="a", x="shift_size", steps=[2], modes=["autoregressive"])
    drawn = loss_figure(rows, spec, Look()).table().query("x == 0").set_index("line")["y"]
    loss = select(rows, {"shift_id": "none", "mode": "autoregressive", "step": 2})["mse"].item()
    assert drawn.to_dict() == {"model, beta < 1": loss, "model, beta > 1": loss}


def test_each_run_shows_its_own_last_step_and_keeps_its_look():
    rows = pd.concat([with_steps(1), with_steps(2)], ignore_index=True)
    points = curve_points(rows, FigureSpec(name="a", y="nmse"))
    assert points.groupby("series")["step"].agg(set).to_dict() == {"n=1": {1}, "n=2": {2}}
    assert points["panel"].nunique() == 1
    assert [panel.get_title() for panel in go.plot(rows).axes] == ["last step"]
    first, second = (
        {line.get_label(): (line.get_color(), line.get_marker()) for line in panel.lines}
        for panel in loss_figure(rows, FigureSpec(name="a", steps=[1, 2]), Look()).axes
    )
    assert (
        first["n=2, autoregressive"]
        == second["n=2, autoregressive"]
        != first["n=1, autoregressive"]
    )


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("wider(factor=2 p=1)", 1),
        ("wider(p=1.0, factor=2e0)", 1),
        ("wider(factor=20 p=1)", 0),
        ("wider", 0),
        ("file(content=12e4567890123456)", 1),
        ("file(content=12e4567890123457)", 0),
    ],
)
def test_a_shift_is_selected_by_its_values(typed, found):
    rows = pd.DataFrame(
        {"shift_id": ["none", "wider(factor=2.0 p=1)", "file(content=12e4567890123456)"]}
    )
    assert len(select(rows, {"shift_id": [typed]})) == found
    assert absent_values(rows, {"shift_id": ["none", typed]}) == [f"shift_id={typed}"][found:]


EXPERIMENT = """
    name: odd
    figures:
      - { name: one, y: nmse, where: { shift_id: [scale(beta=1.50), scale(beta=9)] } }
      - { name: two, where: { colour: red } }
    claims:
      - { claim: vague, rule: below, right: { column: mse_forecast }, by: [task] }
      - { claim: sound, rule: below, each: true, right: { column: bound_residual }, times: 2 }
"""


@pytest.mark.slow
def test_a_filter_or_a_claim_that_fails_says_so_in_a_report_that_has_the_rest(cli, run):
    write("mine/experiment/odd.yaml", EXPERIMENT)
    said = cli("sweep", *ONE, "--config-dir", "mine", "experiment=odd", "name=x").err
    for text in (said, Path("runs/x/report.html").read_text()):
        assert "no rows have shift_id=scale(beta=9)" in text and "no column colour" in text
        assert "several rows to one seed" in text
    assert list(table(Path("runs/x"), "one", line="model")["x"]) == [1.5]
    assert list(table(Path("runs/x"), "claims")["verdict"]) == ["inconclusive", "holds"]


class Wider(go.Shift):
    name, key = "wider", "factor"
    factor: float

    def sample(self, task, rng, n):
        return self.factor * task.sample(rng, n)


def test_the_axis_has_the_shifts_key():
    rows = go.evaluate(zero, SQUARE, [Wider(factor=2), Wider(factor=3)], **PLAIN)
    assert {panel.get_xlabel() for panel in go.plot(rows).axes} == {"factor"}


WRAPS = """
    import gevrey_ood as go
    from gevrey_ood.models import Model

    class Wraps(Model):
        inner: list[str]

        def load(self, folder, shape, device):
            return go.load_run(self.inner[0])
"""


@pytest.mark.slow
def test_a_folder_that_a_model_names_is_tracked(cli, run):
    write("mine/wraps.py", WRAPS)
    write("mine/model/wraps.yaml", "{_target_: wraps.Wraps, name: wraps, inner: [inner]}")
    keys = [o for o in ONE if not o.startswith(("model", "trainer"))]
    train = ["train", "--config-dir", "mine", "model=wraps", *keys, "out=outer"]
    for inner in (run, go.train(*ONE, "model.width=4").path):
        wanted = table(inner, **LAST)["mse"].item()
        Path("inner").unlink(missing_ok=True)
        Path("inner").symlink_to(inner)
        cli(*train)
        assert table(*all_runs("outer"), **LAST)["mse"].item() == pytest.approx(wanted)
    cli("evaluate", "run=inner", "beta=1.3")
    assert "Evaluating" not in cli(*train).out
    before = _content(Path("mine"))
    write("mine/deep/weights.txt", "1")
    assert _content(Path("mine")) != before


def answering(text):
    return lambda prompts: [text] * len(prompts)


class Client:
    def __init__(self, text):
        self.complete = self.__call__ = answering(text)

    def __call__(self, prompts):
        return self.complete(prompts)


def through(client):
    return lambda prompts: client(prompts)


@pytest.mark.parametrize(
    "factory",
    [
        answering,
        Client,
        lambda text: through(Client(text)),
        lambda text: partial(lambda text, prompts: [text] * len(prompts), text),
    ],
)
def test_two_predictors_of_one_factory_are_two_lines_and_one_on_two_seeds_is_one(factory):
    def lines(*functions):
        each = (go.text_predictor(function, SQUARE) for function in functions)
        shift = go.make_shift("range")
        rows = pd.concat(
            go.evaluate(p, SQUARE, shift, seed, **PLAIN) for seed, p in enumerate(each)
        )
        labels = [line.get_label() for line in go.plot(rows).axes[0].lines]
        return sum(label.endswith("autoregressive") for label in labels)

    assert lines(one := factory("1"), factory("50")) == 2
    assert lines(one, one) == 1


@pytest.mark.slow
def test_equal_models_count_once(cli):
    linear = ["task=linear", *SMALL, "task.n_demos=2", "shift.factor=2", "eval.smoothness=false"]
    said = cli("sweep", *linear, "split_seed=0,1", "name=x", "hydra/launcher=basic").err
    drawn = table(Path("runs/x"), "linear_input_scale")
    assert set(drawn["seeds"]) == {1} and drawn["low"].isna().all() and "counted once" in said
    rows = table(Path("runs/x")).assign(series="")
    claim = ClaimSpec.parse({"claim": "c", "rule": "below", "right": {"value": 1e9}})
    assert judge([claim], {"results": rows})["verdict"][0] == "inconclusive"
    assert set(over_seeds(rows.assign(weights_id=rows["run"]))["seeds"]) == {2}
    assert plan_of(*linear, "split_seed=1").id in set(rows["run"])


def test_the_api_gives_the_commands_warnings():
    rows = pd.DataFrame(np.random.default_rng(0).random((40, 3)), columns=["a", "b", "y"])
    rows.to_csv("rows.csv")
    task, shift = (
        go.make_task("file", path="rows.csv", n_steps=1),
        go.make_shift("file", path="rows.csv"),
    )
    with pytest.warns(UserWarning) as caught:
        go.evaluate(zero, task, shift, **PLAIN)
    said = " ".join(str(warning.message) for warning in caught)
    assert "28 of its 40 prompts are in the training" in said and "left out" in said
