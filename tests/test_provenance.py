"""A row belongs to the weights, the code and the settings that gave it."""

import importlib
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gevrey_ood as go
from gevrey_ood.runs.sources import all_files
from tests.helpers import (
    SMALL,
    TINY,
    all_runs,
    files,
    finish,
    meta,
    only_run,
    output,
    parts,
    plan_of,
    reached,
    start,
    table,
    wait_for,
    weights,
    write,
)

SWEEP = ["sweep", *TINY, "beta=1.5", "name=x", "hydra/launcher=basic"]
OWN = ["--config-dir", "mine", "task=total", "shift=up", *SMALL, "eval.smoothness=false"]


@pytest.fixture
def own():
    """A task whose numbers come from a module two imports away, and a shift that reads a file."""
    write("mine/parts/__init__.py", "")
    write("mine/parts/outer.py", "from .inner import SPAN\n")
    write("mine/parts/inner.py", "SPAN = 1\n")
    write("step.txt", "1")
    write(
        "mine/total.py",
        """
        import numpy as np
        import gevrey_ood as go

        def chains(x):
            return np.column_stack([x, x.sum(axis=1)])

        class Total(go.Task):
            name = "total"

            @property
            def shape(self):
                return 2, 1

            def sample(self, rng, n):
                from parts import outer
                return chains(outer.SPAN * rng.random((n, 2)))

        class Up(go.Shift):
            name, key = "up", "by"
            by: float

            def sample(self, task, rng, n):
                x = task.sample(rng, n)[:, :2]
                return chains(x + self.by * np.loadtxt("step.txt"))
        """,
    )
    write("mine/task/total.yaml", "_target_: total.Total")
    write("mine/shift/up.yaml", "{_target_: total.Up, by: 1}")


def anew(*arguments, status=0):
    """In a process of its own, which imports the user's files as they are now."""
    Path("output.txt").unlink(missing_ok=True)
    shutil.rmtree("mine/parts/__pycache__", ignore_errors=True)
    assert finish(start(*arguments)) == status, output()
    return output()


@pytest.mark.slow
def test_an_edit_to_an_imported_module_trains_again_and_undoing_it_finds_the_first_run(own):
    sweep = ["sweep", *OWN, "name=x", "hydra/launcher=basic"]
    anew(*sweep)
    first, rows, stored = only_run(), table(Path("runs/x")), files(only_run())
    write("mine/parts/inner.py", "SPAN = 100\n")
    assert "1 not started" in anew(*sweep)
    assert not set(table(Path("runs/x"))["variant"]) & set(rows["variant"])
    write("mine/parts/inner.py", "SPAN = 1\n")
    assert "1 done" in anew(*sweep)
    assert len(all_runs()) == 2 and files(first) == stored
    assert table(Path("runs/x")).equals(rows)


@pytest.mark.slow
def test_a_distance_is_not_taken_from_the_cache_of_other_data(own):
    for step in (1, 3):
        write("step.txt", str(step))
        anew("train", *OWN)
        (found,) = set(table(only_run(), shift_type="up")["w1_upper"])
        assert found == pytest.approx(step * 2**0.5)


@pytest.mark.slow
@pytest.mark.parametrize("retrain", ["true", "false"])
def test_a_checkpoint_of_other_code_is_not_resumed(own, retrain):
    train = ["train", *OWN, "trainer.max_steps=300", f"retrain={retrain}"]
    process = start(*train, "trainer.checkpoint_seconds=0")
    wait_for(partial(reached, 5))
    process.terminate()
    assert finish(process) == 143
    write("mine/parts/inner.py", "SPAN = 20\n")
    assert "Resuming" not in anew(*train)
    anew(*train, "out=fresh")
    assert weights(Path("runs") / only_run("fresh").name) == weights(only_run("fresh"))
    write("mine/parts/inner.py", "SPAN = 1  # as it was\n")
    assert "Resuming" in anew(*train)


def test_the_files_behind_a_callback_or_a_base_class_count(monkeypatch):
    write("lib/hooks_of_mine.py", "import numpy\nimport helper_of_mine\n")
    write("lib/helper_of_mine.py", "from space import deep\n")
    write("lib/space/deep.py", "")
    monkeypatch.syspath_prepend("lib")
    found = all_files(targets=["hooks_of_mine.Hook", "torch.optim.SGD"])
    assert set(found) == {"hooks_of_mine.py", "helper_of_mine.py", "space/deep.py"}


def test_a_subclass_with_no_name_of_its_own_is_told_from_its_base():
    write(
        "heirs.py",
        """
        from gevrey_ood.tasks import MeanSquare, Range

        class Heir(MeanSquare): ...
        class Further(Range): ...
        """,
    )
    plain = plan_of("task=mean_square")
    assert plan_of("task=mean_square", "task._target_=heirs.Heir").id != plain.id
    assert plan_of("task=mean_square", "shift._target_=heirs.Further").shift.id != plain.shift.id


def test_a_null_option_is_not_an_absent_one():
    assert (
        plan_of("model.mlp_ratio=1", "+model.options.n_inner=null").id
        != plan_of("model.mlp_ratio=1").id
    )


@pytest.mark.slow
def test_rows_of_other_weights_are_not_taken_for_this_runs(cli, run):
    cli("train", *TINY, "seed=1", "out=other")
    rows = table(run)
    table(only_run("other")).assign(run=run.name, seed=0).to_csv(run / "results.csv", index=False)
    shutil.rmtree(run / "measurements")
    shutil.copytree(only_run("other") / "measurements", run / "measurements")
    assert "1 incomplete" in cli(*SWEEP).out
    assert set(table(run)["weights_id"]) == set(rows["weights_id"])
    assert list(table(run, shift_value=1.5)["mse"]) == list(rows[rows["shift_value"] == 1.5]["mse"])


def test_weights_that_fail_their_checksum_are_never_scored(cli, run):
    data = weights(run)
    (run / "model.safetensors").write_bytes(data[:-900] + bytes(400) + data[-500:])
    for command in (["train", *TINY], ["evaluate", f"run={run}", "beta=1.3"]):
        assert "does not match its checksum" in cli(*command, status=1).err
    with pytest.raises(ValueError, match="checksum"):
        go.load_run(run)


@pytest.mark.slow
def test_a_folder_under_another_runs_name_is_refused_in_a_report(cli, run):
    shutil.copytree(run, run.with_name(plan_of(*TINY, "seed=1").id))
    assert "holds another model" in cli(*SWEEP, "seed=0,1", "report_only=true", status=1).err
    assert len(table(Path("runs/x"))) == 3 * 20


@pytest.mark.slow
@pytest.mark.parametrize("name", ["results", "by_demo", "smoothness"])
def test_missing_rows_are_evaluated(cli, run, name):
    whole = table(run, name)
    whole[whole["step"] == 1].to_csv(run / f"{name}.csv", index=False)
    for path in run.glob(f"measurements/{name if name == 'smoothness' else 'losses'}-*"):
        path.unlink()
    assert "1 incomplete" in cli(*SWEEP).out
    found = table(run, name, step=2)
    if name == "results":  # the other shifts keep their references' rows, and are not asked for
        found = found[found["shift_id"].isin(["train", "none", "scale(beta=1.5)"])]
    assert len(found) == whole["shift_id"].isin(found["shift_id"]).sum() / 2 > 0
    assert "1 done" in cli(*SWEEP).out


@pytest.mark.slow
@pytest.mark.parametrize("keys", [["eval.bounds=false"], ["eval.distance_pairs=32"]])
def test_an_evaluation_erases_nothing_that_an_earlier_sweep_reports(cli, run, keys):
    cli(*SWEEP)
    report = table(Path("runs/x"))
    cli("evaluate", f"run={run}", *keys)
    assert table(run, shift_value=1.5)["bound_residual"].notna().sum() == 2
    assert "1 done" in cli(*SWEEP, "report_only=true").out
    same = partial(pd.DataFrame.sort_values, by=list(report.columns), ignore_index=True)
    pd.testing.assert_frame_equal(same(table(Path("runs/x"))), same(report))
    assert "Evaluating" not in cli("evaluate", f"run={run}", *keys).out


def test_again_measures_what_is_stored(cli, run):
    right = table(run)
    right.assign(mse=1.0).to_csv(run / "results.csv", index=False)
    before = parts(run)
    cli("evaluate", f"run={run}", "eval.again=true")
    assert not before.items() & parts(run).items()
    assert sorted(table(run)["mse"]) == sorted(right["mse"])


@pytest.mark.slow
def test_a_new_name_reaches_stored_rows(cli, run):
    cli(*SWEEP, "model.name=renamed")
    assert set(table(Path("runs/x"))["model"]) == {"renamed"}
    cli("train", *TINY, "model.name=again")
    assert set(table(run)["model"]) == {go.load_run(run).origin["model"]} == {"again"}


@pytest.mark.slow
def test_another_sweep_of_the_same_name_keeps_the_first_report(cli, run):
    cli(*SWEEP)
    first = {path.name: data for path, data in files("runs/x").items()}
    assert not cli(*SWEEP).err
    assert "now in runs/x/earlier/1" in cli(*SWEEP, "shift=permute").err
    assert {path.name: data for path, data in files("runs/x/earlier/1").items()} == first
    assert json.loads(Path("runs/x/manifest.json").read_text())["figures"] == ["cot_permute"]


def test_latents_that_a_model_trained_on_are_not_held_out(run):
    model, permute = go.load_run(run), go.make_shift("permute")
    quick = {"n": 8, "distance": False}
    with pytest.raises(ValueError, match="trained on 9 of these 13"):
        go.evaluate(model, go.make_task("cot", n_demos=2, split_seed=3), permute, **quick)
    assert len(go.evaluate(model, go.make_task("cot", n_demos=2, noise=0.9), permute, **quick))
    other_split = go.make_task("cot", n_demos=2, split_seed=3)
    assert len(go.evaluate(model, other_split, go.make_shift("scale"), **quick))


def test_rows_that_a_model_trained_on_are_not_held_out(cli):
    np.save("rows.npy", np.random.default_rng(0).random((100, 3)))
    train = ["train", *SMALL, "task=file", "task.path=rows.npy", "task.n_steps=1"]
    assert "70 of its 100 prompts" in cli(*train, "shift=file", "shift.path=rows.npy").err
    with pytest.raises(ValueError, match="held-out rows"):
        go.evaluate(
            go.load_run(only_run()), go.make_task("file", path="rows.npy", n_steps=1, split_seed=1)
        )
    assert meta(only_run())["split"]["train"] == 70
    assert len(all_runs()) == 1


@pytest.mark.slow
def test_a_plot_has_a_line_for_each_model_and_averages_only_seeds():
    def lines(*parts):
        panel = go.plot(pd.concat(parts)).axes[0]
        found = [line for line in panel.lines if line.get_label().endswith("autoregressive")]
        return [list(line.get_ydata())[1:] for line in found]  # the first has no shift

    def rows(value, ks, seed=0):
        shifts = [go.make_shift("range", k=k) for k in ks]
        found = go.evaluate(value, go.make_task("mean_square"), shifts, seed, n=16, distance=False)
        return found, list(
            found.query("shift_type == 'range' and predictor == 'model'")["mse"][2::4]
        )

    def at(level):
        return lambda seen: np.full(len(seen), level)

    (a, losses_a), (b, losses_b) = rows(at(0.0), [1, 3]), rows(at(50.0), [1, 3])
    assert sorted(lines(a, b)) == [losses_a, losses_b]
    c, losses_c = rows(lambda seen: seen[:, 0], [2, 4])
    assert sorted(lines(a, c)) == sorted([losses_a, losses_c])
    assert len(lines(a, rows(at(0.0), [1, 3], seed=1)[0])) == 1


READS = """
import numpy as np
from gevrey_ood.models import Model

class Reads(Model):
    path: str

    def load(self, folder, shape, device):
        return lambda seen: 1 * np.loadtxt(self.path) * seen[:, -1]
"""


def reader(module):
    write(f"mine/{module}.py", READS)
    write("mine/model/reads.yaml", f"{{_target_: {module}.Reads, name: reads, path: w.txt}}")
    write("w.txt", "1")
    return ["model=reads", *(o for o in SMALL if o.startswith(("eval", "logger"))), "shift=none"]


@pytest.mark.slow
def test_a_change_to_the_file_that_a_model_reads_is_measured_again():
    overrides, losses = reader("reads_a_file"), []
    for factor in ("1", "30"):
        write("w.txt", factor)
        run = go.train(*overrides, config_dir="mine").path
        losses.append(table(run, predictor="model")["mse"].min())
    assert losses[1] > 100 * losses[0]


@pytest.mark.slow
def test_a_notebook_does_not_store_its_old_code_as_the_new():
    overrides = reader("edited_in_a_notebook")
    before = files(go.train(*overrides, config_dir="mine").path)
    write("mine/edited_in_a_notebook.py", READS.replace("1 *", "30 *"))
    with pytest.raises(ValueError, match="restart Python"):
        go.train(*overrides, config_dir="mine")
    assert files(only_run()) == before
    importlib.reload(sys.modules["edited_in_a_notebook"])
    go.train(*overrides, config_dir="mine")
    assert table(only_run(), predictor="model")["mse"].min() > 100
