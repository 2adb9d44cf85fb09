"""A migration loses nothing, whenever it is cut short, and leaves no value that may be wrong."""

import contextlib
import json
import resource
import shutil
from pathlib import Path

import pandas as pd
import pytest

import gevrey_ood as go
from gevrey_ood.jobs.results import Results
from gevrey_ood.runs import index
from gevrey_ood.runs.parts import Part, Parts
from gevrey_ood.runs.run import FORMAT, Run
from tests.helpers import files, finish, heed_permissions, meta, only_run, output, start, table
from tests.test_released import RELEASED, assert_holds, unpack

EACH_FORMAT = pytest.mark.parametrize("source", ["format1/cot", "format2/full", "format3/numbers"])


def copy(source, out="runs"):
    shutil.copytree(RELEASED / source, out)
    return only_run(out)


def assert_has_its_rows(run, source):
    results, stored = Results(Run(run)), only_run(RELEASED / source)
    for name in ("results", "by_demo", "trajectory", "samples"):
        if (stored / f"{name}.csv").exists():
            before = table(stored, name).select_dtypes("float")
            after = results.rows(name)[before.columns].astype(float)
            for column in before:
                assert sorted(after[column].dropna()) == sorted(before[column].dropna()), column


def change_meta(run, **values):
    (run / "meta.json").write_text(json.dumps(meta(run) | values))


class Killed(BaseException):
    pass


@EACH_FORMAT
def test_a_kill_before_any_write_loses_nothing(monkeypatch, source):
    run, whole, replace, left = copy(source), copy(source, "whole"), Path.replace, [0]
    for folder in (run, whole):
        shutil.copy(folder / "last.ckpt", folder / "retrain.ckpt")
    Run.open(whole)

    def dying(path, target):
        left[0] -= 1
        if left[0] < 0:
            raise Killed
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", dying)
    monkeypatch.setattr("os.fsync", lambda file: None)
    kills = 0
    while meta(run)["format"] < FORMAT:
        left[0], kills = kills, kills + 1
        with contextlib.suppress(Killed):
            Run.open(run)
    assert kills > 2
    assert {path.relative_to(run): data for path, data in files(run).items()} == {
        path.relative_to(whole): data for path, data in files(whole).items()
    }
    assert (run / "retraining/last.ckpt").exists()
    assert_has_its_rows(run, source)


@EACH_FORMAT
def test_a_run_on_a_full_disk_opens_and_is_migrated_later(source):
    run, (soft, hard) = copy(source), resource.getrlimit(resource.RLIMIT_FSIZE)
    before = files(run)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, hard))
    try:
        assert_has_its_rows(run, source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert before.items() <= files(run).items()
    assert Run.open(run) and meta(run)["format"] == FORMAT
    assert_has_its_rows(run, source)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["format1/file", "format2/full", "format3/numbers"])
def test_a_read_only_run_is_read_as_it_is_and_its_copy_migrates(source):
    run = copy(source)
    before = files(run)
    run.chmod(0o555)
    for command in (["compare", str(run), str(run)], ["evaluate", f"run={run}", "out=mine"]):
        assert finish(start(*command, prepare=heed_permissions)) == 0, output()
    assert files(run) == before and meta(only_run("mine"))["format"] == FORMAT
    assert_holds(only_run("mine"), table(run, predictor="model", shift_id="none"), rtol=1e-4)


def test_a_users_column_survives_and_their_edit_needs_vouching(cli):
    """The task's file was edited after this run's training."""
    unpack(2)
    notes = table(run := only_run("edited"), predictor="model")["my_note"]
    evaluate = ["evaluate", "--config-dir=mine", f"run={run}", "eval.smoothness=false"]
    assert "sines.py changed" in cli(*evaluate, status=1).err
    cli(*evaluate, "same_code=true", "eval.hull=false")
    assert sorted(table(run, predictor="model")["my_note"]) == sorted(notes)


@pytest.mark.slow
def test_an_old_run_is_not_found_while_its_code_is_edited(cli):
    command, mixer = unpack(3)["mixer"], Path("mine/mixing.py")
    old, text = only_run("mixer"), mixer.read_text()
    dry = ["sweep", *command[1:], "dry_run=true"]
    mixer.write_text(text.replace("cumsum", "cumprod"))
    assert cli(*dry).out.split()[0] != old.name
    mixer.write_text(text)
    assert "Reusing" in cli(*command).out
    assert meta(old)["training_code"].keys() == {"mixing.py"}


def test_a_text_models_rows_are_read_again_from_its_answers(cli):
    unpack(2)
    shutil.rmtree("language_model")
    before = table(run := only_run("text"))
    assert "may be wrong" in cli("evaluate", f"run={run}").err
    assert set(table(run, predictor="model")["failed_share"]) == {1}
    pd.testing.assert_frame_equal(table(run / "other/format2"), before)


def test_a_loss_that_left_out_failed_answers_leaves_the_tables(cli):
    parts = Parts((run := copy("format3/numbers")) / "measurements")
    entries = index.from_part(parts.get(index.KEY))
    key = next(e.parts["losses"] for e in entries if e.columns["shift_type"] == "scale")
    tables = parts.get(key).tables
    tables["results"]["failed_share"][0] = 0.5
    parts.put(key, Part(tables))
    assert "scale(beta=1.22)" in cli("evaluate", f"run={run}", "shift=none").err
    assert table(run, predictor="model", shift_value=1.22).empty
    assert not Parts(run / "measurements").get(key)
    assert len(table(run / "other/format3", predictor="model", shift_value=1.22)) == 4


@pytest.mark.parametrize("fault", ["another training", "raw weights"])
def test_snapshots_that_are_not_of_the_runs_weights_are_set_aside(fault):
    run = copy("format3/numbers")
    if fault == "another training":
        shutil.copytree(run / "snapshots/2", run / "snapshots/12", dirs_exist_ok=True)
    else:
        averaging = {"in_order": [{"_target_": "pytorch_lightning.callbacks.EMAWeightAveraging"}]}
        change_meta(run, identity=meta(run)["identity"] | {"callbacks": averaging})
    before = sorted(files(run / "snapshots").values())
    with pytest.raises(ValueError, match="no such snapshot"):
        go.load_run(run, step=2)
    assert sorted(files(run / "other/format3/snapshots").values()) == before
    assert Results(Run(run)).rows("trajectory").empty


@pytest.mark.parametrize("kind", ["retrain", "repeat"])
def test_a_stopped_retraining_resumes(cli, kind):
    command, run = unpack(3)["stopped"], only_run("stopped")
    (run / "last.ckpt").rename(run / f"{kind}.ckpt")
    (run / "snapshots").rename(run / f"{kind}.snapshots")
    assert "at training step 30 of 60" in cli(*command, "retrain=true").out
    assert Run(run).snapshots.steps == [3, 20, 60]
