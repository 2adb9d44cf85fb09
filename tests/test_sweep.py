import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from gevrey_ood.config.compose import Composer
from gevrey_ood.jobs.job import Invocation
from gevrey_ood.results.columns import KEYS
from gevrey_ood.sweeps.experiment import plan_sweep
from gevrey_ood.sweeps.worker import Worker
from tests.helpers import SMALL, TINY, all_runs, as_dict, meta, of_kind, script, table, wandb_runs

BASIC = "hydra/launcher=basic"
QUICK = [*TINY, "eval.smoothness=false"]


def planned(*overrides):
    return plan_sweep(Composer.new("sweep"), overrides)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "jobs", "points"),
    [("paper", 35, 120), ("quick", 14, 48), ("paper_full", 35, 120), ("architectures", 9, 108)],
)
def test_one_job_for_each_distinct_model(experiment, jobs, points):
    sweep = planned(f"experiment={experiment}")
    assert (sweep.name, len(sweep.jobs)) == (experiment, jobs)
    assert sum(len(job.shifts) for job in sweep.jobs) == points


@pytest.mark.slow
def test_only_overrides_that_change_the_rows_change_the_name():
    assert (
        planned("trainer=cpu", "logger=none", "out=x", "dry_run=true", "retrain=true").name
        == "sweep"
    )
    changed = [planned(o).name for o in ("seed=0,1", "seed=0,2", "trainer.max_steps=5", "eval.n=9")]
    assert len(set(changed) - {"sweep"}) == 4
    assert planned("seed=0", "beta=2").name == planned("beta=2", "seed=0").name


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("name=../up", "name=../up"),
        ("eval.n=8,16", "one value"),
        ("task.n_demo=3", "task.n_demos"),
        ("only=nothing", "allowed: all"),
        ("experiment=papr", "paper"),
        ("report_only=true", "no job"),
        ("hydra.launcher.partition=x", "partition"),
    ],
)
def test_bad_sweeps_start_nothing(cli, tmp_path, override, named):
    assert named in cli("sweep", override, status=1).err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_papers_experiment_from_end_to_end(cli):
    sweep = ["sweep", "experiment=paper", *TINY, "seed=0,1", "name=small", BASIC]
    assert cli(*sweep, "dry_run=true").out.count("not started") == 14 + 1
    assert not Path("runs").exists()
    assert "14 of 14 jobs" in cli(*sweep).err
    folder, rows = Path("runs/small"), table(Path("runs/small"))
    assert not rows.duplicated(KEYS["results"]).any()
    assert len(rows) == 2 * (6 * 3 + 12) * 20 + 2 * (2 + 6) * 12
    assert rows["beta"].dropna().equals(rows.loc[rows["shift_type"] == "scale", "shift_value"])
    claims = table(folder, "claims")
    assert list(claims.columns) == ["claim", "evidence", "verdict"]
    assert len(claims) == 15
    assert not claims["evidence"].str.contains("No rows").any()
    assert list(claims["verdict"][[6, 7, 10]]) == ["holds", "fails", "fails"]
    assert (folder / "report.html").read_text().count("data:image/png") == 4
    made = {
        path.name: path.read_bytes() for path in folder.iterdir() if path.suffix in (".csv", ".png")
    }
    written = [(run / "results.csv").stat().st_mtime_ns for run in all_runs()]
    assert "14 done" in cli(*sweep, "report_only=true").out
    assert written == [(run / "results.csv").stat().st_mtime_ns for run in all_runs()]
    assert all((folder / name).read_bytes() == data for name, data in made.items())


@pytest.mark.slow
def test_a_rerun_does_only_what_is_missing_and_joins_its_own_rows(cli, run):
    sweep = ["sweep", *TINY, "beta=1.22,1.3", "seed=0,1", "name=grid", BASIC]
    states = [line.split("  ")[1] for line in cli(*sweep, "dry_run=true").out.splitlines()[:2]]
    assert states == ["incomplete", "not started"]
    launch = meta(run)["launch"]
    cli(*sweep)
    assert meta(run)["launch"] == launch
    assert set(table(Path("runs/grid"), shift_type="scale")["beta"]) == {1.22, 1.3}
    assert "0 of" not in cli(*sweep).err  # no job, and so no progress bar
    cli("evaluate", f"run={run}", "eval.bounds=false")
    assert "2 done" in cli(*sweep).out
    assert table(Path("runs/grid"))["bound_residual"].notna().sum() == 8


@pytest.mark.slow
def test_a_failed_job_is_named_and_the_rest_go_on(cli):
    name = "<b>R&D_100%"
    result = cli("sweep", *QUICK, "optim.lr=1e30,0.01", "beta=1.5", f"name={name}", BASIC, status=1)
    assert "1 of 2 jobs" in result.err
    assert "optim.lr=1e+30): failed (the loss is not finite" in result.err
    folder = Path("runs") / name
    assert set(table(folder)["optim.lr"]) == {0.01}
    html, tex = (folder / "report.html").read_text(), (folder / "table.tex").read_text()
    assert "<b>" not in html
    assert "&lt;b&gt;R&amp;D_100%" in html
    assert "One seed, so no interval" in html
    assert "Missing: optim.lr=1e+30 (failed)" in html
    assert r"\textless{}b\textgreater{}R\&D\_100\%" in tex
    assert len(json.loads((folder / "manifest.json").read_text())["jobs"]) == 2


@pytest.mark.slow
def test_different_models_are_different_lines(cli):
    cli("sweep", *QUICK, "alpha=0.25,1", "shift=scale,permute", "beta=1.2,1.5", "name=x", BASIC)
    rows = table(Path("runs/x")).fillna({"series": ""})
    series = rows.groupby("shift_type")["series"].agg(set).to_dict()
    both = {"alpha=0.25", "alpha=1"}
    assert series == {"train": both, "none": both, "scale": both, "permute": {""}}


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_multirun_trains_each_model_once_under_each_launcher(cli, launcher):
    grid = ["alpha=0.1111,0.25", "beta=1.22,1.5", "shift.grid=[]", "retrain=true"]
    logged = [o for o in QUICK if o != "logger=none"]
    cli("train", "-m", *logged, *grid, f"hydra/launcher={launcher}")
    assert len(all_runs()) == 2
    for run in all_runs():  # a second training would have cleared the first job's rows
        assert set(table(run, shift_type="scale")["shift_value"]) == {1.22, 1.5}
    runs = [of_kind(records, "run")[0] for records in wandb_runs()]
    assert len({run.run_id for run in runs}) == 4
    assert len({run.run_group for run in runs} - {""}) == 1
    assert sorted(as_dict(run.config.update)["beta"] for run in runs) == [1.22, 1.22, 1.5, 1.5]


@pytest.mark.slow
def test_a_second_sweep_of_one_process_works_in_its_own_folder(cli, monkeypatch, tmp_path):
    for count in (20, 30):
        (folder := tmp_path / str(count)).mkdir()
        monkeypatch.chdir(folder)
        np.save("rows.npy", np.random.default_rng(0).normal(size=(count, 9)))
        shift = ["shift=file", "shift.path=rows.npy"]
        cli("sweep", *TINY, *shift, "seed=0,1", "name=x", "hydra.launcher.n_jobs=2")
        assert set(table(folder / "runs/x", shift_type="file", predictor="model")["n"]) == {count}


KILLER = f"""
import os
from gevrey_ood.tasks import MeanSquare

class Killer(MeanSquare):
    def validation_sample(self, rng, n):
        if self.n_inputs == 3:
            os.kill(os.getpid(), {signal.SIGKILL})
        return super().validation_sample(rng, n)
"""


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_killed_job_does_not_stop_the_rest(launcher):
    Path("killer.py").write_text(KILLER)
    grid = ["task=mean_square", "task._target_=killer.Killer", "task.n_inputs=3,4", "k=1"]
    two = ["hydra.launcher.n_jobs=2"] if launcher == "joblib" else []
    result = script(
        "sweep.py", *SMALL, *grid, f"hydra/launcher={launcher}", *two, "name=x", status=1
    )
    assert "(task.n_inputs=3): failed" in result.err
    assert "killed" in result.err
    assert set(table(Path("runs/x"))["task.n_inputs"]) == {4}


@pytest.mark.slow
def test_ddp_inside_a_sweep_skips_a_finished_job(cli, run):
    cli("sweep", *TINY, "trainer=ddp", "seed=0,1", "beta=1.3", "name=x")
    assert {meta(r)["identity"]["seed"]: meta(r)["world_size"] for r in all_runs()} == {0: 1, 1: 2}
    assert set(table(Path("runs/x"))["seed"]) == {0, 1}


def test_jobs_share_out_the_gpus(tmp_path):
    worker = Worker(tmp_path, Invocation(), os.getpid(), gpu_slots=2)
    with worker.gpu_slot() as a:
        with worker.gpu_slot() as b, worker.gpu_slot() as c:
            assert (a, b, c) == (0, 1, 0)
        with worker.gpu_slot() as freed:
            assert freed == 1
