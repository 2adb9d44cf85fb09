"""No hang, no traceback and no lost output."""

import resource
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from gevrey_ood.results import tables
from gevrey_ood.runs.lock import locked
from tests.helpers import (
    TINY,
    all_runs,
    files,
    finish,
    heed_permissions,
    only_run,
    output,
    plan_of,
    script,
    start,
    table,
    write,
)

SWEEP = ["sweep", *TINY, "beta=1.5", "name=x", "hydra/launcher=basic"]


@pytest.mark.parametrize("content", ["", "junk"])
@pytest.mark.slow
def test_a_lock_file_that_nobody_renews_is_taken_over(monkeypatch, content):
    monkeypatch.setattr("gevrey_ood.runs.lock.LEASE_SECONDS", 1.5)
    write(".lock", content)
    with locked(Path(".lock")):
        assert Path(".lock").read_text() != content


@pytest.mark.slow
@pytest.mark.parametrize("content", ["", '{"format": 1}'])
def test_a_damaged_run_is_named_and_its_neighbours_go_on(cli, run, content):
    (run / (name := "meta.json")).write_text(content)
    for extra in ([], ["report_only=true"]):
        assert str(run / name) in cli(*SWEEP, "seed=0,1", *extra, status=1).err
        assert set(table(Path("runs/x"))["seed"]) == {1}
    assert "finished" in cli("list").out
    both = ",".join(map(str, all_runs()))
    assert str(run / name) in cli("evaluate", "-m", f"run={both}", "beta=1.3", status=1).err
    assert len(table(Path("runs") / plan_of(*TINY, "seed=1").id, shift_value=1.3)) == 20
    cli(*SWEEP, "seed=0,1", "retrain=true")
    assert set(table(Path("runs/x"))["seed"]) == {0, 1}


@pytest.mark.slow
def test_the_file_of_an_earlier_shift_may_go(cli):
    cli("export", "path=my.csv", "n=16", "task.n_demos=2")
    cli("train", *TINY, "shift=file", "shift.path=my.csv")
    Path("my.csv").unlink()
    cli("evaluate", f"run={only_run()}", "beta=1.2")
    assert {"file", "scale"} <= set(table(only_run())["shift_type"])


@pytest.mark.slow
def test_a_read_only_run_is_evaluated_into_out(run):
    before = files(run)
    run.chmod(0o555)
    evaluate = ["evaluate", f"run={run}", "beta=1.3"]
    assert finish(start(*evaluate, prepare=heed_permissions)) == 1
    assert "read-only; out=" in output()
    assert finish(start(*evaluate, "out=mine", prepare=heed_permissions)) == 0, output()
    assert files(run) == before
    assert {1.3, 1.5} <= set(table(only_run("mine"))["shift_value"])


@pytest.mark.slow
def test_a_sweep_draws_the_figures_that_a_kill_left_undrawn(cli, run):
    drawn = [*SWEEP, "eval.figures=true"]
    cli(*drawn)
    (run / "loss_vs_distance.pdf").unlink()
    before = (run / "loss_vs_scale.png").read_bytes()
    cli(*drawn)
    assert (run / "loss_vs_distance.pdf").exists()
    cli("evaluate", f"run={run}", "beta=1.9")  # new rows, and then no drawing
    cli(*drawn)
    assert (run / "loss_vs_scale.png").read_bytes() != before


EXPERIMENT = """
    name: odd
    figures:
      - { name: one, title: Same, xlabel: x, where: { shift_type: scale }, steps: [1] }
      - { name: two, title: Same, xlabel: x, where: { shift_type: scale }, steps: [2] }
    claims:
      - { claim: "=1+1", rule: below, each: true, right: { column: bound_residual } }
"""


@pytest.mark.slow
def test_titles_may_repeat_and_text_stays_text(cli, run):
    write("mine/experiment/odd.yaml", EXPERIMENT)
    odd = [*SWEEP, "--config-dir", "mine", "experiment=odd", "model.name='@SUM'"]
    cli(*odd)
    assert Path("runs/x/report.html").read_text().count("data:image/png") == 3
    assert list(table(Path("runs/x"), "claims")["claim"]) == ["'=1+1"]
    assert set(table(Path("runs/x"))["model"]) == {"'@SUM"}
    write("mine/experiment/odd.yaml", EXPERIMENT.replace("two", "one"))
    assert "two figures have one `name`" in cli(*odd, status=1).err


def test_guarded_text_is_read_back_as_it_was():
    key = {"run": "r", "shift_id": "s", "step": 1}
    rows = tables.frame("smoothness", [key | {"model": m} for m in ("=a", "'=a", "'a", "-1", "a")])
    tables.write(Path("rows.csv"), rows)
    pd.testing.assert_frame_equal(tables.read("smoothness", Path("rows.csv")), rows)


@pytest.mark.slow
def test_a_notebooks_environment_makes_no_difference(monkeypatch, run):
    monkeypatch.setenv("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Run: " in script("train.py", *TINY, "eval.figures=true").out
    assert (run / "loss_vs_scale.png").exists()
    write(
        "draw.py",
        f"import pandas, gevrey_ood as go\ngo.plot(pandas.read_csv('{run}/results.csv'), 'a')",
    )
    script(Path("draw.py").absolute())
    assert Path("a.png").exists()


@pytest.mark.slow
def test_running_out_of_memory_names_the_keys():
    little = partial(resource.setrlimit, resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))
    large = ["trainer.batch_size=65536", "model.width=512", "logger=none"]
    assert finish(start("train", *large, prepare=little)) == 1
    assert "out of memory" in output()
    assert "trainer.batch_size" in output()
    assert "Traceback" not in output()


def test_a_full_disk_at_the_start_names_the_path(run):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, hard))
    try:
        with pytest.raises(ValueError, match=r"cannot write .*lock"), locked(run / ".lock"):
            pass
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
