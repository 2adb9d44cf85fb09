"""A co-author who has the output folder alone can repeat it, and runs no code unawares."""

import html
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import gevrey_ood as go
from gevrey_ood.errors import UserError
from gevrey_ood.reporting.page import grouped, without_absolute_paths
from tests.helpers import SMALL, TINY, all_runs, meta, only_run, script, table, write

USED = {
    "parcel/__init__.py": "",
    "parcel/sizes.py": "GAIN = 0.5\n",
    "parcel/tasks.py": """
        from gevrey_ood.tasks import MeanSquare
        from .sizes import GAIN

        class Sent(MeanSquare):
            name = "sent"
            gain: float = GAIN
        """,
    "task/common.yaml": "gain: 0.25\n",
    "task/sent.yaml": "defaults: [mean_square, common, _self_]\n_target_: parcel.tasks.Sent\n",
}
STRAY = {
    "secrets.py": "KEY = 1",
    "parcel/unused.py": "",
    "task/other.yaml": "a: 1",
    ".env": "KEY=1",
}
SENT = ["task=sent", *SMALL, "shift.grid=[]"]


@pytest.fixture(autouse=True)
def in_a_new_process(monkeypatch):
    """Returns a function that forgets the user's code, as a new process would."""
    path = [entry for entry in sys.path if entry]

    def forget():
        monkeypatch.setattr(sys, "path", list(path))
        for name in [name for name in sys.modules if name.startswith("parcel")]:
            del sys.modules[name]

    forget()
    yield forget
    forget()


def write_mine():
    for name, text in (USED | STRAY).items():
        write(f"mine/{name}", text)


def copied(folder):
    paths = (path for path in (folder / "code").rglob("*.*") if path.suffix != ".pyc")
    return {path.relative_to(folder / "code").as_posix() for path in paths}


@pytest.fixture
def sent(cli, in_a_new_process):
    """A run whose original code is gone, and whose copy leaves a mark if it is imported."""
    write_mine()
    cli("train", "--config-dir", "mine", *SENT)
    shutil.rmtree("mine")
    write(only_run() / "code/parcel/__init__.py", f"open({str(Path('mark').absolute())!r}, 'w')")
    in_a_new_process()
    return only_run()


def change(run, **values):
    stored = yaml.safe_load((run / "config.yaml").read_text())
    for key, value in values.items():
        stored[key] = stored.get(key, {}) | value
    (run / "config.yaml").write_text(yaml.safe_dump(stored))


def test_stored_code_is_imported_only_if_it_is_named(cli, sent, monkeypatch):
    assert copied(sent) == set(USED)
    mark, named = Path("mark").absolute(), f"--config-dir {sent / 'code'}"
    folders = [str(sent / "code"), str((sent / "code").absolute())]
    (sent / "meta.json").write_text(json.dumps(meta(sent) | {"folders": folders}))
    assert named in cli("evaluate", f"run={sent}", status=1).err
    assert named in cli("train", *TINY, f"init={sent}", status=1).err
    with pytest.raises(UserError, match=named):
        go.load_run(sent)
    cli("list")
    cli("compare", str(sent), str(sent))
    with monkeypatch.context() as inside:
        inside.chdir(sent / "code")
        cli("evaluate", "run=..", status=1)
        inside.setattr(sys, "path", ["", *sys.path])  # as in a notebook
        with pytest.raises(UserError, match="lies in a stored run"):
            go.load_run("..")
    change(sent, task={"_target_": f"runs.{sent.name}.code.parcel.tasks.Sent"})
    assert "lies in a stored run" in cli("evaluate", f"run={sent}", status=1).err
    assert not mark.exists()
    change(sent, task={"_target_": "parcel.tasks.Sent"})
    assert go.load_run(sent, same_code=True, config_dir=sent / "code").task.gain == 0.25
    assert mark.exists()


def test_a_stored_config_calls_no_function(cli, run):
    call = {"_target_": "os.mkdir", "_args_": ["mark"]}
    logger = {"_target_": "pytorch_lightning.loggers.CSVLogger", "save_dir": None, "prefix": call}
    change(run, hydra={"callbacks": {"first": call}}, logger=logger)
    cli("evaluate", f"run={run}")
    assert not Path("mark").exists() and not (run / "code").exists()


@pytest.mark.slow
def test_an_edit_that_is_vouched_for_leaves_the_copy_as_trained(cli, in_a_new_process):
    write_mine()
    cli("train", "--config-dir", "mine", *SENT)
    write("mine/parcel/sizes.py", "GAIN = 0.5\nUNUSED = 1\n")
    in_a_new_process()
    cli("evaluate", f"run={only_run()}", "same_code=true")
    assert (only_run() / "code/parcel/sizes.py").read_text() == USED["parcel/sizes.py"]


@pytest.mark.slow
def test_a_moved_output_folder_repeats_under_the_same_names(tmp_path, monkeypatch):
    write_mine()
    write("mine/experiment/pair.yaml", "name: pair\noverrides: [task=sent, 'seed=0,1']")
    here = ["--config-dir", tmp_path / "mine", f"out={tmp_path / 'runs'}", "hydra/launcher=basic"]
    script("sweep.py", *here, "experiment=pair", "name=<b>x", *SMALL, "shift.grid=[]")
    report = Path("runs/<b>x")
    assert copied(report) == {*USED, "experiment/pair.yaml"}
    names, page = [run.name for run in all_runs()], (report / "report.html").read_text()
    assert str(tmp_path) not in page and "<b>" not in page
    titles = re.findall("<h2>(.*)</h2>", page)
    assert (titles[0], titles[-1]) == ("Findings", "How to repeat this") and "Training" in titles
    last = table(report, predictor="model", mode="autoregressive", step=2, shift_type="none")
    assert f"<td>{last['mse'].mean():.3g}</td>" in page
    assert f"<td>torch</td><td>{meta(all_runs()[0])['versions']['torch']}</td>" in page
    shutil.rmtree("mine")
    shutil.move("runs", "elsewhere/runs")
    monkeypatch.chdir("elsewhere")
    command = shlex.split(html.unescape(re.search("<pre><code>(.*)</code>", page)[1]))
    assert "2 done" in script("sweep.py", *command[2:]).out
    run = Path("runs", names[0])
    script("evaluate.py", f"run={run}", "--config-dir", run / "code")
    seed = f"seed={meta(run)['identity']['seed']}"
    script("train.py", "--config-dir", run / "code", *SENT, seed, "out=again")
    assert only_run("again").name == run.name and [each.name for each in all_runs()] == names


@pytest.mark.slow
def test_a_runs_own_config_trains_it_again_whatever_became_of_the_yaml(cli, in_a_new_process):
    write_mine()
    cli("train", "--config-dir", "mine", *SENT, "objective=curvature", "seed=3")
    run = only_run()
    write("mine/task/common.yaml", "gain: 0.75\n")
    cli("train", "--config-dir", "mine", *SENT, "objective=curvature", "seed=3", "task.gain=0.25")
    shutil.rmtree("mine")
    in_a_new_process()
    stored = ["--config-dir", run / "code", "--config-path", run, "--config-name", "config"]
    cli("train", *stored, "out=again")
    again = only_run("again")
    assert again.name == run.name and list(table(again)["mse"]) == list(table(run)["mse"])
    cli("evaluate", "--config-dir", again / "code", f"run={again}", "k=1")
    assert "range(k=1.0)" in set(table(again)["shift_id"])


def test_cautions_of_one_kind_are_grouped():
    notes = ["a (x=b): bad at step 1, 2.", "a (x=b): overflows", "c: bad at step 2.", "other"]
    assert grouped(notes, ["a (x=b)", "c"]) == [notes[::2], [notes[1]], ["other"]]


def test_absolute_paths_are_shortened_and_other_text_is_not(tmp_path):
    text = (
        f"task.path={tmp_path}/data/a.csv [{tmp_path.parent}/p/q.csv] 1/2/3 /x1/y https://a/tmp/b"
    )
    assert (
        without_absolute_paths(text) == "task.path=data/a.csv [p/q.csv] 1/2/3 /x1/y https://a/tmp/b"
    )


@pytest.mark.slow
def test_the_copy_has_a_primary_config_and_the_task_of_a_shift(cli):
    write_mine()
    write("mine/start.yaml", "defaults: [train, _self_]\nseed: 3")
    shift = ["task=mean_square", "shift=task", "shift.task=sent"]
    cli("train", "--config-path", "mine", "-cn", "start", *SMALL, *shift)
    assert copied(only_run()) == {*USED, "start.yaml"}
