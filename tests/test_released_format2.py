"""What format 2 released keeps working, as a user sees it.

tests/released/make_format2.py made the files that this reads. To show that a number is reused, a
test first alters it: measuring again would put the true one back.
"""

import importlib
import json
import re
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml

import gevrey_ood as go
from tests.helpers import ROOT, SMALL, all_runs, files, meta, only_run, plan_of, weights

RELEASED = Path(__file__).with_name("released") / "format2"
NAMES = json.loads((RELEASED / "names.json").read_text())
COMMANDS = NAMES["commands"]
FORMAT_1 = json.loads((RELEASED.with_name("format1") / "names.json").read_text())
EXPERIMENTS_OF_FORMAT_1 = FORMAT_1["experiments"]
ALTERED = {
    "results": "mse",
    "by_demo": "mse",
    "trajectory": "mse",
    "samples": "prediction",
    "smoothness": "curvature",
}
KEY = ["run", "shift_id", "predictor", "mode", "step", "n", "demos", "train_step", "prompt"]
HASHES = ["eval_id", "weights_id", "code_id"]
NUMBER = re.compile(r"(?<![\w.-])-?\d+\.\d*(?:e[-+]\d+)?")


@pytest.fixture
def stored(in_a_temporary_folder, tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)


def read(folder, name="results"):
    text = dict.fromkeys(["variant", *HASHES], str)
    return pd.read_csv(Path(folder, f"{name}.csv"), dtype=text)


def alter(folder):
    """Multiplies a column of each table by 1.5, and returns the tables."""
    tables = {}
    for name, column in ALTERED.items():
        if (path := folder / f"{name}.csv").exists():
            cells = pd.read_csv(path, dtype=str, keep_default_na=False)
            cells[column] = [cell and repr(1.5 * float(cell)) for cell in cells[column]]
            cells.to_csv(path, index=False)
            tables[name] = read(folder, name)
    assert tables
    return tables


def assert_holds(folder, tables, rtol=1e-12):
    """Each of these rows is there once, with its values. How a row is hashed may change."""
    for name, before in tables.items():
        before = before.drop(columns=HASHES, errors="ignore").reset_index(drop=True)
        kept = before.filter(KEY).merge(read(folder, name))[before.columns]
        assert len(before), name
        pd.testing.assert_frame_equal(kept, before, rtol=rtol, atol=0, check_dtype=False, obj=name)


def assert_reused(result, rows):
    """Nothing was measured, and the terminal shows the losses of these rows."""
    assert "Reusing" in result.out or "Training" not in result.out
    assert "Evaluating" not in result.out + result.err
    losses = rows.query("predictor == 'model' and mode == 'teacher_forced' and step == 1")["mse"]
    assert losses.notna().any()
    for loss in losses.dropna():
        assert f"{loss:.2e}" in result.out


def assert_has_the_released_columns(folder, name):
    for table, columns in NAMES["columns"][name].items():
        assert [column for column in read(folder, table) if column in columns] == columns, table


def replace_in_the_users_code(old, new):
    path = Path("mine/sines.py")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    sys.modules.pop("sines", None)  # as a new process would


def run_names(cli, overrides):
    lines = cli("sweep", *overrides.split(), "dry_run=true").out.splitlines()[:-1]
    return [line.split()[0] for line in lines]


@pytest.mark.usefixtures("stored")
class TestStoredRuns:
    @pytest.mark.parametrize(("name", "n"), [("full", 32), ("linear", 32)])
    def test_a_run_opens_unchanged_and_gives_its_stored_losses(self, cli, name, n):
        before, run = files(name), only_run(name)
        model = go.load_run(run)
        rows = go.evaluate(model, model.task, n=n, distance_pairs=64)
        wanted = read(run).query("shift_id == 'none'")
        found = wanted.filter(KEY).merge(rows)
        assert list(found["mse"]) == pytest.approx(list(wanted["mse"]), rel=1e-4, nan_ok=True)
        assert "finished" in cli("list", f"out={name}").out
        assert files(name) == before

    def test_each_snapshot_opens_and_gives_its_stored_losses(self):
        run = only_run("full")
        traced = read(run, "trajectory").query("shift_id == 'none'").groupby("train_step")
        assert len(traced) == 2
        for step, wanted in traced:
            model = go.load_run(run, step=int(step))
            rows = go.evaluate(model, model.task, n=32, distance=False, bounds=False)
            found = wanted.filter(KEY).merge(rows)
            assert list(found["mse"]) == pytest.approx(list(wanted["mse"]), rel=1e-4)

    @pytest.mark.parametrize("name", ["full", "linear", "edited"])
    def test_a_run_is_reused_with_its_numbers(self, cli, name):
        run = only_run(name)
        tables = alter(run)
        asked = tables["results"]
        if name == "full":
            asked = asked.query("shift_type != 'scale'")
        for arguments in (["evaluate", "--config-dir=mine", f"run={run}"], COMMANDS[name]):
            assert_reused(cli(*arguments), asked)
            assert_holds(only_run(name), tables)
        assert weights(run) == weights(RELEASED / run)

    def test_its_rows_take_the_hull_when_asked_and_keep_their_numbers(self, cli):
        tables = alter(run := only_run("linear"))
        cli(*COMMANDS["linear"], "eval.hull=true")
        assert_holds(run, tables)
        assert read(run).query("shift_type != 'train'")["hull_distance"].notna().all()

    def test_a_shift_of_a_later_evaluation_is_reused(self, cli):
        run = only_run("full")
        tables = alter(run)
        result = cli("evaluate", f"run={run}", "shift=scale", "beta=1.22", "shift.grid=[]")
        assert_reused(result, tables["results"].query("shift_type != 'worst'"))
        assert_holds(run, tables)

    @pytest.mark.parametrize(
        ("name", "override", "value"),
        [
            ("full", "shift.budget=0.25", 0.25),
            ("linear", "shift.factor=1.7", 1.7),
            ("edited", "shift.factor=1.75", 1.75),
        ],
    )
    def test_a_run_takes_new_rows_beside_its_old_ones(self, cli, name, override, value):
        run = only_run(name)
        tables = alter(run)
        assert "Evaluating" in cli(*COMMANDS[name], override).out
        assert_holds(run, tables)
        for table in tables.keys() - {"smoothness"}:
            new = set(read(run, table)["shift_id"]) - set(tables[table]["shift_id"])
            assert len(new) == 1 and f"={value}" in new.pop(), table
        each = len(tables["results"].query("shift_id == 'none'"))
        assert len(read(run)) == len(tables["results"]) + each

    def test_measuring_again_gives_the_released_numbers(self, cli):
        """This also shows that `alter` changes numbers which a measurement would put back."""
        run = only_run("linear")
        true = read(run).query("predictor != 'solver'").filter([*KEY, "mse", "w1_upper"])
        alter(run)
        assert "Evaluating" in cli(*COMMANDS["linear"], "eval.again=true").out
        assert_holds(run, {"results": true.query("mse > 1e-12")}, rtol=1e-3)

    def test_a_text_runs_answers_are_read_again_with_no_call(self, cli):
        """Its random model wrote noise and glued digits, which format 2 took for numbers."""
        run = only_run("text")
        answers, before = (run / "answers.jsonl").read_bytes(), alter(run)["results"]
        stored = files("text")
        assert go.load_run(run).task.name == "cot" and "finished" in cli("list", "out=text").out
        assert files("text") == stored
        shutil.rmtree("language_model")
        said = "".join(cli("evaluate", f"run={run}"))
        assert "could be misread" in said and "retrain=true" in said
        assert (run / "answers.jsonl").read_bytes() == answers
        assert before.query("predictor == 'model'")["mse"].notna().any()
        assert set(read(run).query("predictor == 'model'")["failed_share"]) == {1}
        assert_holds(run, {"results": before.query("predictor != 'model'")})
        assert_holds(run / "other/format2", {"results": before})
        assert "Evaluating" not in cli("evaluate", f"run={run}").out

    def test_a_text_run_takes_new_rows(self, cli):
        run = only_run("text")
        before = read(run)
        cli(*COMMANDS["text"], "beta=1.3")
        assert set(read(run)["shift_id"]) == {*before["shift_id"], "scale(beta=1.3)"}

    def test_undoing_an_edit_brings_its_rows_back_and_so_does_redoing_it(self, cli):
        run, (original, edited) = only_run("edited"), NAMES["edit"]
        first, second = alter(run / "other"), alter(run)
        assert set(first["results"]["mse"]) != set(second["results"]["mse"])
        for change, tables in [((edited, original), first), ((original, edited), second)]:
            replace_in_the_users_code(*change)
            assert_reused(cli(*COMMANDS["edited"]), tables["results"])
            assert_holds(run, tables)
            assert len(read(run)) == len(tables["results"])
        assert read(run)["my_note"].notna().all()

    def test_rows_with_a_part_switched_off_are_reused_and_cost_no_bound(self, cli):
        """The table is mixed: its rows that can have no bound are the later ones."""
        run = only_run("parts")
        whole = alter(run)
        partial = alter(run / "other")["results"]
        result = cli(*COMMANDS["parts"], "eval.bounds=false", "eval.distance_pairs=32")
        assert_reused(result, partial)
        assert_reused(cli(*COMMANDS["parts"]), whole["results"])
        assert_holds(run, whole | {"results": whole["results"].filter([*KEY, "mse"])})
        assert_holds(
            run,
            {
                "results": whole["results"].query(
                    "mode == 'autoregressive' and predictor == 'model'"
                )
            },
        )
        assert read(run)["bound_residual"].notna().any()

    def test_each_size_of_sample_is_reused_with_its_numbers(self, cli):
        run = only_run("sizes")
        tables = alter(run)
        for n in (32, 48, 32):
            wanted = {name: rows[rows["n"] == n] for name, rows in tables.items()}
            assert_reused(cli(*COMMANDS["sizes"], f"eval.n={n}"), wanted["results"])
            assert_holds(run, wanted)

    def test_a_stopped_run_resumes_where_it_stopped(self, cli):
        run = only_run("stopped")
        step = meta(run)["step"]
        assert f"at step {step} of 60" in cli(*COMMANDS["stopped"]).out
        pd.testing.assert_frame_equal(read(run, "train"), read(".", "unbroken_train"), rtol=1e-4)
        assert_holds(run, {"trajectory": read(".", "unbroken_trajectory")}, rtol=1e-3)

    def test_lost_weights_come_back_from_the_checkpoint_and_keep_their_rows(self, cli):
        run = only_run("linear")
        tables = alter(run)
        (run / "model.safetensors").unlink()
        cli(*COMMANDS["linear"])
        assert weights(run) == weights(RELEASED / run)
        assert_holds(run, tables)

    @pytest.mark.slow
    def test_a_sweep_is_done_reports_and_grows(self, cli):
        runs = {run: alter(run) for run in all_runs("sweep")}
        rows = pd.concat(tables["results"] for tables in runs.values())
        for extra in (["report_only=true"], []):
            result = cli(*COMMANDS["sweep"], *extra)
            assert "2 done" in result.out and "Evaluating" not in result.out
            assert_holds("sweep/pair", {"results": rows})
        assert_has_the_released_columns("sweep/pair", "sweep")
        cli(*COMMANDS["sweep"], "shift.grid=[1.4]")
        assert set(read("sweep/pair")["shift_value"].dropna()) == {1.22, 1.4}
        assert_holds("sweep/pair", {"results": rows})
        assert all_runs("sweep") == list(runs)
        for run, tables in runs.items():
            assert weights(run) == weights(RELEASED / run)
            assert_holds(run, tables)

    def test_stored_runs_are_compared_by_their_numbers(self, cli):
        runs = all_runs("sweep")
        rows = pd.concat(alter(run)["results"] for run in runs)
        cli("compare", *runs, "out=compared")
        (folder,) = Path("compared/comparisons").iterdir()
        assert_holds(folder, {"results": rows.filter([*KEY, "mse"])})

    @pytest.mark.parametrize("name", ["full", "text"])
    def test_a_new_run_has_the_released_name_and_columns(self, cli, name):
        cli(*COMMANDS[name], "out=new")
        assert only_run("new").name == only_run(name).name
        assert_has_the_released_columns(only_run("new"), name)


class TestNames:
    @pytest.mark.parametrize("preset", NAMES["presets"])
    def test_each_preset_keeps_its_name(self, preset):
        shutil.copy(RELEASED / "chains.csv", ".")
        shutil.copytree(RELEASED / "language_model", "language_model")
        assert plan_of(*preset.split()).id == NAMES["presets"][preset]

    @pytest.mark.slow
    @pytest.mark.parametrize("experiment", NAMES["experiments"])
    def test_each_experiment_keeps_its_runs(self, cli, experiment):
        """Planning every seed takes minutes. test_released.py does so for format 1's."""
        released = NAMES["experiments"][experiment]
        if released != EXPERIMENTS_OF_FORMAT_1.get(experiment.removeprefix("experiment=")):
            found = run_names(cli, f"{experiment} seed=0")
            assert found and found == [name for name in released if name in found]

    @pytest.mark.parametrize("module", NAMES["exports"])
    def test_public_names_stay(self, module):
        imported = importlib.import_module(module)
        assert set(NAMES["exports"][module]) <= set(imported.__all__)
        assert all(hasattr(imported, name) for name in imported.__all__)

    @pytest.mark.parametrize("line", NAMES["keys"])
    def test_config_keys_stay(self, cli, line):
        config = yaml.safe_load(cli(*line.split(), "--cfg", "job").out)
        for key in NAMES["keys"][line]:
            node = config
            for part in key.split("."):
                assert part in node, key
                node = node[part]

    def test_commands_and_make_targets_stay(self, cli):
        assert set(NAMES["programs"]) <= set(re.findall(r"^  (\w+) ", cli("--help").out, re.M))
        targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)
        assert set(NAMES["make"]) <= set(targets)


@pytest.mark.usefixtures("stored")
class TestDocumentedPython:
    @pytest.mark.slow
    def test_the_api_page_runs_and_prints_what_it_did(self, capfd):
        blocks = re.findall(r"```python\n(.*?)```", Path("api.md").read_text(), re.DOTALL)
        scope = {}
        for block, then in zip(blocks, NAMES["printed"], strict=True):
            exec(re.sub(r"runs/cot-[0-9a-f]{8}", str(only_run("full")), block), scope)
            now = capfd.readouterr().out.replace(f"{Path.cwd()}/", "")
            assert NUMBER.sub("#", now).split() == NUMBER.sub("#", then).split()
            if "gevrey_order_along" not in block:  # that fit reaches down to a CPU's rounding
                numbers = [list(map(float, NUMBER.findall(text))) for text in (now, then)]
                assert numbers[0] == pytest.approx(numbers[1], rel=1e-4)
        assert Path("figure.pdf").exists()

    def test_the_example_of_a_server_runs(self):
        client = SimpleNamespace(complete=lambda prompt, temperature: " 0.5")
        rows = runpy.run_path("server.py", {"my_client": client})["rows"]
        assert set(rows.query("predictor == 'model'")["failed_share"]) == {0}
        assert Path("answers.jsonl").exists()

    def test_the_model_that_copies_runs(self, cli):
        small = [key for key in SMALL if not key.startswith("model.")]
        chosen = ["model=copy", "model.factor=0.5", "task.n_demos=2", "shift=none"]
        cli("train", "--config-dir", "mine", *chosen, *small, "eval.smoothness=false")
        assert set(read(only_run())["model"]) == {"copy"}

    def test_the_tutorials_experiment_has_its_runs(self, cli):
        assert len(set(run_names(cli, "--config-dir mine experiment=widths seed=0"))) == 3

    def test_the_examples_run(self, cli):
        small = [key for key in SMALL if key != "model.layers=1"]
        chosen = ["task=regression", "model=gru", "optim=adamw", "objective=slope"]
        chosen += ["shift.offset=1.5", "shift.grid=[]", "eval.smoothness=false"]
        cli("train", "--config-dir", "examples", *chosen, *small)
        run = only_run()
        rows = read(run).query("shift_value == 1.5 and predictor == 'model'")
        assert list(rows["model"]) == ["gru", "gru"] and rows["mse"].notna().all()
        assert read(run, "train")["train_penalty"].notna().any()
