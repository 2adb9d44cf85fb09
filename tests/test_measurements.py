"""Measurements: stored by key, shown as views, and a user's own through the whole pipeline."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gevrey_ood as go
from gevrey_ood.config.compose import Composer
from gevrey_ood.config.plan import Plan
from gevrey_ood.measurements.built_in import built_in
from gevrey_ood.reporting.claims import judge
from gevrey_ood.reporting.curve_figure import curve_points
from gevrey_ood.reporting.report_settings import ClaimSpec, FigureSpec
from gevrey_ood.results.columns import names
from tests.helpers import (
    ROOT,
    TINY,
    all_runs,
    as_dict,
    of_kind,
    only_run,
    parts,
    plan_of,
    table,
    wandb_runs,
    write,
)

ONE = [*TINY, "shift.grid=[]"]
OWN = ["--config-dir", "mine", "+measure.level._target_=level.Level"]
LEVEL = """
    import pandas as pd
    import gevrey_ood as go

    class Level(go.Measurement):
        name = "level"
        factor: float = 1

        def measure(self, predictor, task, shift, rng):
            value = self.factor * (shift.value or 0) + predictor.seed
            return pd.DataFrame({"side": ["up", "down"], "level": [value, -value]})
"""


def level(old="", new=""):
    write("mine/level.py", LEVEL.replace(old, new))
    shutil.rmtree("mine/__pycache__", ignore_errors=True)
    sys.modules.pop("level", None)  # as a new process would


def measured_by(cli, run, *keys):
    before = parts(run)
    cli("evaluate", f"run={run}", "shift.grid=[]", *keys)
    return {
        name.rpartition("-")[0] for name, stamp in parts(run).items() if before.get(name) != stamp
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "repeated"),
    [
        ("eval.bound_pairs=8", {"bounds"}),
        ("eval.distance_pairs=32", {"distance", "bounds"}),
        ("eval.segments=2", {"smoothness"}),
        ("eval.samples=2", {"samples", "hull_of_samples"}),
        ("shift.paper.scale=30", {"description"}),
        ("eval.n=8", {"losses", "references", "forecast", "reference_forecast", "bounds"}),
    ],
)
def test_a_new_setting_repeats_its_measurement_alone_and_going_back_nothing(
    cli, run, key, repeated
):
    before = table(run, n=32)
    assert measured_by(cli, run, key) == repeated
    assert not measured_by(cli, run)
    pd.testing.assert_frame_equal(table(run, n=32), before)


def test_each_column_of_results_has_one_measurement():
    own = {type(m).__mro__[0].columns for m in built_in(plan_of().eval, 0) if "results" in m.tables}
    declared = [name for columns in own for name in columns]
    assert len(declared) == len(set(declared)) and set(declared) <= set(names("results"))


def test_what_needs_no_model_is_shared_and_the_run_stays_whole(cli, run):
    shared = {path.name: path.stat().st_ino for path in Path("runs/.measurements").iterdir()}
    assert {name.rpartition("-")[0] for name in shared} == {
        "hull",
        "distance",
        "references",
        "reference_forecast",
    }
    cli("train", *ONE, "model.width=4")
    assert {p.name: p.stat().st_ino for p in Path("runs/.measurements").iterdir()} == shared
    (other,) = set(all_runs()) - {run}
    moved = Path(shutil.move(other, "elsewhere"))
    assert "Evaluating" not in cli("evaluate", f"run={moved}").out


@pytest.mark.parametrize("damage", [lambda text: text[:99], lambda text: text.replace("0.", "1.")])
def test_a_damaged_part_is_named_once_and_measured_again(cli, run, damage):
    before, path = table(run), next(run.glob("measurements/losses-*"))
    path.write_text(damage(path.read_text()))
    assert str(path) in cli("compare", run, run, status=1).err
    (line,) = cli("train", *TINY).err.splitlines()
    assert f"{path} is damaged" in line
    pd.testing.assert_frame_equal(table(run), before)


def test_without_its_index_a_run_keeps_its_parts_and_its_old_tables(cli, run):
    before = table(run)
    (run / "measurements/index.json").write_text("{")
    result = cli("train", *TINY)
    assert "index.json is damaged" in result.err and "Evaluating" not in result.out
    pd.testing.assert_frame_equal(table(run), before)
    assert len(list(run.glob("other/results.*.csv"))) == 1


@pytest.mark.slow
def test_a_table_is_a_view(cli, run):
    before = (run / "results.csv").read_text()
    for text, kept in (("junk\n1,2\n", 1), (before[:999], 1), (before.replace("0.", "1."), 1)):
        (run / "results.csv").write_text(text)
        assert "Evaluating" not in cli("evaluate", f"run={run}").out
        assert (run / "results.csv").read_text() == before
        assert len(list(run.glob("other/results.*.csv"))) == kept


@pytest.mark.slow
def test_a_users_measurement_gets_its_table_figure_and_logger(cli, run):
    level()
    said = cli(
        "evaluate", f"run={run}", *OWN, "shift.grid=[2]", "logger=wandb", "eval.figures=true"
    )
    rows = table(run, "level", side="up")
    assert list(rows["level"]) == [0, 1.5, 2] and set(rows["run"]) == {run.name}
    assert list(rows["shift_id"]) == ["none", "scale(beta=1.5)", "scale(beta=2.0)"]
    assert "level.csv:" in said.out and "-1.5" in said.out
    assert list(table(run, "level_vs_scale", line="side=down")["y"]) == [-1.5, -2]
    logged = [as_dict(record.item) for record in of_kind(wandb_runs()[0], "history")]
    key = "scale/level/side_up/level"
    assert [(row["scale/shift_value"], row[key]) for row in logged if key in row] == [
        (1.5, 1.5),
        (2, 2),
    ]
    assert any(Path("runs/wandb").glob("offline-*/files/media/table/level*"))
    cli("train", *ONE, "retrain=true")
    assert not list(run.glob("level*"))


@pytest.mark.slow
def test_its_settings_and_its_code_are_in_its_key(cli, run):
    def values(*keys):
        return measured_by(cli, run, *OWN, *keys), list(table(run, "level", side="up")["level"])

    level()
    assert values() == ({"level"}, [0, 1.5])
    assert values("measure.level.factor=2", "beta=1.22") == ({"level"}, [0, 2.44])
    level("self.factor *", "10 *")
    assert values() == ({"level"}, [0, 15])
    level()
    assert values() == (set(), [0, 1.5])


@pytest.mark.slow
def test_a_stored_run_keeps_measuring_what_it_was_trained_with(cli):
    level()
    cli("train", *ONE, *OWN, "logger=csv")
    run = only_run()
    assert (
        table(next(run.glob("csv/*")), "metrics")["scale(beta=1.5)/level/side=up/level"].max()
        == 1.5
    )
    cli("evaluate", f"run={run}", "beta=3", "logger=none")
    cli("evaluate", f"run={run}", "beta=4", "logger=none", *OWN)
    cli("evaluate", f"run={run}", "beta=5", "logger=none", "measure=none")
    assert list(table(run, "level", side="up")["level"]) == [0, 1.5, 3, 4]


EXPERIMENT = """
    name: own
    overrides: ["seed=0,1", "beta=1.22,1.55", +measure.level._target_=level.Level]
    figures:
      - { name: mine, table: level, y: level, where: { side: down } }
      - { name: sides, table: level, y: level, x: side }
    claims:
      - { claim: rises, table: level, rule: increasing, left: { column: level }, where: { side: up } }
      - { claim: low, table: level, rule: below, each: true, left: { column: level }, right: { value: 3 } }
      - { claim: lower, table: level, rule: below, each: true, left: { column: level }, right: { value: 2 } }
      - { claim: ratio, table: level, rule: below, left: { column: level }, right: { value: 9 } }
"""  # noqa: E501


@pytest.mark.slow
def test_an_experiment_averages_draws_and_judges_it(cli, run):
    level()
    write("mine/experiment/own.yaml", EXPERIMENT)
    sweep = [
        "sweep",
        *ONE,
        "--config-dir",
        "mine",
        "experiment=own",
        "name=x",
        "hydra/launcher=basic",
    ]
    cli(*sweep)
    report = Path("runs/x")
    drawn, half = table(report, "mine"), 12.7062 * 0.5
    assert list(drawn["y"]) == pytest.approx([-1.72, -2.05]) and set(drawn["seeds"]) == {2}
    assert list(drawn["low"]) == pytest.approx([-1.72 - half, -2.05 - half], abs=1e-3)
    assert (
        len(table(report, "level")) == 2 * 3 * 2
        and "-2.05 (-8.4" in (report / "report.html").read_text()
    )
    sides = table(report, "sides", x="up")
    assert dict(zip(sides["panel"], sides["y"], strict=True)) == pytest.approx(
        {"in distribution": 0.5, "scale(beta=1.22)": 1.72, "scale(beta=1.55)": 2.05}
    )
    claims = table(report, "claims")
    assert list(claims["verdict"][1:]) == ["holds", "fails", "inconclusive"]
    assert "level changes by" in claims["evidence"][0] and "negative" in claims["evidence"][3]
    assert "0 of" not in cli(*sweep).err  # no job, and so no progress bar
    level("return pd", "assert not predictor.seed; return pd")
    assert "measurement level failed" in cli(*sweep, status=1).err
    assert set(table(report)["seed"]) == {0, 1} and set(table(report, "level")["seed"]) == {0}
    assert json.loads((report / "earlier/1/manifest.json").read_text())["tables"] == ["level"]


def test_one_that_raises_is_named_and_the_others_results_are_kept(cli, run):
    level("value = ", "value = 1 / (shift.value != 1.3) * ")
    result = cli("evaluate", f"run={run}", *OWN, "beta=1.3", "shift.grid=[]", status=1)
    (line,) = result.err.splitlines()
    assert "measurement level failed under scale(beta=1.3): ZeroDivisionError" in line
    assert "level.py, line 10" in line and "scale(beta=1.3) *" in result.out
    assert len(table(run, shift_value=1.3)) == 20 and len(table(run, "level")) == 2


def returning(result, **members):
    members = {"name": "odd", "measure": lambda self, *given: result(given[2])} | members
    return type("Odd", (go.Measurement,), members | {"__module__": __name__})()


def rows_of(measurement):
    task = go.make_task("mean_square")
    return go.evaluate(task.solve, task, go.make_shift("range"), table=measurement)


@pytest.mark.parametrize(
    ("result", "members", "named"),
    [
        (lambda _: None, {}, "must return a DataFrame, not NoneType"),
        (lambda _: {"a": [1.0]}, {}, "must return a DataFrame, not dict"),
        (lambda _: pd.DataFrame(), {}, "returned no rows"),
        (lambda _: pd.DataFrame([[1.0]]), {}, "needs a name of its own"),
        (lambda _: pd.DataFrame({"seed": [1], "a": [1.0]}), {}, "which the pipeline adds"),
        (lambda _: pd.DataFrame({"a": [np.ones(2)]}), {}, "neither all numbers nor all text"),
        (lambda _: pd.DataFrame({"a": [1.0, 2.0]}), {}, "tells apart"),
        (lambda s: pd.DataFrame({s.name: [1.0]}), {}, r"\['range'\], and not \['none'\]"),
        (lambda _: pd.DataFrame({"a": [1.0]}), {"columns": ["b"]}, r"\['a'\], and not \['b'\]"),
        (None, {"name": "Results"}, "a built-in or another one has the name Results"),
        (None, {"name": "bounds"}, "has the name bounds"),
        (None, {"name": "../up"}, "needs a `name`"),
        (None, {"figures": [{"name": "loss_vs_scale"}]}, "a built-in figure"),
    ],
)
def test_a_wrong_table_or_name_is_named(result, members, named):
    with pytest.raises(ValueError, match=f"measurement [oO]dd.*{named}"):
        rows_of(returning(result, **members))


def test_it_says_why_it_does_not_apply(caplog):
    caplog.set_level("INFO", "gevrey_ood")
    skip = {"skip": lambda self, task, shift: shift.value and "it is too far"}
    rows = rows_of(returning(lambda _: pd.DataFrame({"a": [1.0]}), **skip))
    assert list(rows["shift_id"]) == ["none"] and "No odd: it is too far." in caplog.text


def of_two_seeds(result):
    """`result` gets a number that differs between all seeds and shifts."""
    task, shifts = go.make_task("mean_square"), [go.make_shift("range", k=k) for k in (1, 2)]
    each = (
        go.evaluate(
            task.solve,
            task,
            shifts,
            s,
            returning(lambda x, s=s: result(10 * s + int(x.value or 0))),
        )
        for s in (0, 1)
    )
    return pd.concat(each, ignore_index=True)


@pytest.mark.parametrize(
    ("columns", "lines"),
    [
        (lambda i: {"hits": [i, i + 5], "layer": [0, 1]}, {"layer=0", "layer=1"}),
        (lambda i: {"word": [f"a{i}", f"b{i}"], "layer": [0, 1]}, {"layer=0", "layer=1"}),
        (lambda i: {"part": ["a", "b"], "ok": [i < 5, False]}, {"part=a", "part=b"}),
        (lambda i: {"word": ["low" if i < 5 else "high"]}, {""}),
        (lambda i: {"mode": ["teacher_forced", "autoregressive"]}, {""}),
    ],
)
def test_a_count_or_a_verdict_never_keeps_the_seeds_apart(columns, lines):
    rows = of_two_seeds(lambda i: pd.DataFrame(columns(i) | {"v": float(i)}))
    spec = FigureSpec.parse({"name": "f", "table": "odd", "y": "v", "where": {"shift_value": 2}})
    points = curve_points(rows, spec)
    assert set(points["series"]) == lines and len(points) == len(pd.DataFrame(columns(0)))
    assert set(points["seeds"]) == {2} and set(points["y"]) == {7}


def test_a_trend_along_a_key_is_tested_under_each_shift():
    rows = of_two_seeds(lambda i: pd.DataFrame({"layer": [0, 1], "v": [i + 1.0, 2 * i + 2.0]}))
    given = {"claim": "", "table": "odd", "rule": "increasing", "left": {"column": "v"}}
    (found,) = judge([ClaimSpec.parse(given | {"along": "layer"})], {"odd": rows}).itertuples()
    assert found.verdict == "holds" and "3 of 3 lines" in found.evidence


@pytest.mark.parametrize("n", [10, 40, 120])
def test_draws_from_a_file_repeat_no_row_before_they_must(caplog, n):
    def measure(self, predictor, task, shift, rng):
        chains = shift.sample(task, rng, n)
        return pd.DataFrame({"distinct": [float(len(set(chains[:, 0])))], "mean": chains.mean()})

    np.save("a.npy", np.random.default_rng(0).random((100, 3)))
    np.save("b.npy", away := np.random.default_rng(1).random((40, 3)))
    task, shift = go.make_task("file", path="a.npy", n_steps=1), go.make_shift("file", path="b.npy")
    rows = go.evaluate(lambda x: x[:, 0], task, shift, table=returning(None, measure=measure))
    assert rows["distinct"].iloc[1] == min(n, 40)
    assert (rows["mean"].iloc[1] == pytest.approx(away.mean())) == (n >= 40)
    assert (f"from the 40 rows of {shift.id}" in caplog.text) == (n > 40)


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("data.txt", "float(open(self.path).read()[4:])"),
        ("late.py", "__import__('importlib').import_module('late').K"),
    ],
)
@pytest.mark.slow
def test_a_file_that_it_reads_or_imports_by_name_is_in_its_key(cli, run, name, factor):
    code = LEVEL.replace("self.factor", factor).replace(
        "factor: float = 1", "path: str = 'mine/data.txt'"
    )
    write("mine/level.py", code)
    for k, again in ((1, {"level"}), (20, {"level"}), (1, set())):
        write(f"mine/{name}", f"K = {k}")
        sys.modules.pop("late", None)
        assert measured_by(cli, run, *OWN) == again
        assert list(table(run, "level", side="up")["level"]) == [0, 1.5 * k]


def test_the_example_is_one_for_an_exact_solver(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    plan = Plan.of(Composer.new(folders=[str(ROOT / "examples")]).compose(["measure=spread"]))
    assert list(rows_of(plan.measurements[0])["spread"]) == pytest.approx([1] * 4)
