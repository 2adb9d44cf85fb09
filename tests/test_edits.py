"""What is shown belongs to today's code and data, and nothing of the user's is deleted."""

import importlib
import linecache
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gevrey_ood as go
from tests.helpers import SMALL, TINY, all_runs, files, only_run, plan_of, table, weights, write

LOSSES = [f"eval.{key}=false" for key in ("smoothness", "hull", "bounds", "distance", "forecast")]
TRAIN = [*TINY, *LOSSES, "eval.references=false", "shift.grid=[]"]
MIXER = ["model=mini", "model.mixer=own.Mixer"]
CODE = '''
"""A user's file."""
from pathlib import Path

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch

import gevrey_ood as go
from gevrey_ood.models import Decoder
from gevrey_ood.tasks import MeanSquare
from gevrey_ood.training.objectives import Objective

GAIN = 1

class Mixer(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mix = torch.nn.Linear(width, width)

    def forward(self, x):
        return GAIN * self.mix(x.cumsum(1))

class Hook(pl.Callback): ...

class Descent(torch.optim.SGD): ...

class Scaled(MeanSquare):
    name = "scaled"
    path: str = ""

class Network(Decoder):
    path: str = ""

class Weighted(Objective):
    name = "weighted"
    path: str = ""

class Field(go.Shift):
    name, key = "field", "by"
    path: str
    by: float

    def sample(self, task, rng, n):
        return self.by * rng.random() + np.load(self.path)[np.arange(-n, 0) % 100]

class Offset(go.Adapter):
    name = "offset"

    def adapt(self, predictor, task, prompts, rng):
        return lambda seen: predictor(seen) + 100

class Report(go.Measurement):
    name = "report"
    reads: str
    writes: str

    def measure(self, predictor, task, shift, rng):
        with open(self.writes, "a") as file:
            print(shift.id, file=file)
        return pd.DataFrame({"value": [float(Path(self.reads).read_text())]})
'''


def edit(old="", new=""):
    """Write the user's file, and import it anew as the next process would."""
    assert old in CODE
    write("own.py", CODE.replace(old, new))
    shutil.rmtree("__pycache__", ignore_errors=True)
    sys.modules.pop("own", None)
    importlib.invalidate_caches()


@pytest.fixture(autouse=True)
def own(in_a_temporary_folder):
    edit()


def test_an_edited_mixer_trains_again_and_never_gets_the_old_weights(cli):
    cli("train", *TRAIN, *MIXER)
    first, stored = only_run(), files(only_run())
    edit("GAIN = 1", "GAIN = 3")
    assert "own.py changed since" in cli("evaluate", f"run={first}", status=1).err
    with pytest.raises(ValueError, match="same_code=true"):
        go.load_run(first)
    assert "Training" in cli("train", *TRAIN, *MIXER).out
    (second,) = set(all_runs()) - {first}
    assert files(first) == stored and weights(second) != weights(first)
    assert not set(table(first)["variant"]) & set(table(second)["variant"])


def test_the_user_may_vouch_for_an_edit(cli):
    cli("train", *TRAIN, *MIXER)
    run, losses = only_run(), list(table(only_run())["mse"])
    edit("GAIN = 1", "GAIN = 2 - 1")
    assert "Reusing" in cli("train", *TRAIN, *MIXER, "same_code=true").out
    cli("evaluate", f"run={run}", "same_code=true")
    assert list(table(only_run())["mse"]) == losses
    assert go.load_run(run, same_code=True).path == run
    cli("evaluate", f"run={run}", status=1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("GAIN = 1", "GAIN = (1)  # a comment"),
        ("A user's file", "Other words"),
        ("predictor(seen) + 100", "predictor(seen)"),
    ],
)
def test_comments_and_classes_that_only_evaluate_leave_the_run_alone(cli, old, new):
    cli("train", *TRAIN, *MIXER)
    edit(old, new)
    assert "Reusing" in cli("train", *TRAIN, *MIXER).out
    assert go.load_run(only_run()).path == only_run()


@pytest.mark.parametrize(
    "keys",
    [
        "task=mean_square task._target_=own.Scaled",
        "+model._target_=own.Network",
        "objective._target_=own.Weighted",
        "+callbacks.hook._target_=own.Hook",
        "+optim.optimizer._target_=own.Descent",
    ],
)
def test_any_code_that_training_runs_is_in_the_runs_name(keys):
    before = plan_of(*keys.split()).id
    edit("GAIN = 1", "GAIN = 3")
    assert plan_of(*keys.split()).id != before
    edit()
    assert plan_of(*keys.split()).id == before


def test_a_notebooks_class_is_in_the_runs_name(monkeypatch):
    def name_after_cell(text):
        monkeypatch.setitem(linecache.cache, "<cell>", (0, None, text.splitlines(True), "<cell>"))
        exec(compile(text, "<cell>", "exec"), scope := {"__name__": "__main__"})
        for name in ("GAIN", "Mixer"):
            monkeypatch.setattr(sys.modules["__main__"], name, scope[name], raising=False)
        return plan_of("model=mini", "model.mixer=__main__.Mixer").id

    cells = (
        CODE,
        CODE + "# a comment",
        CODE.replace("cumsum", "cumprod"),
        CODE.replace("= 1", "= 3"),
    )
    names = list(map(name_after_cell, cells))
    assert names[0] == names[1] and len(set(names)) == 3


@pytest.mark.parametrize(
    "keys",
    [
        "task=mean_square task._target_=own.Scaled +task.path=data",
        "+model._target_=own.Network +model.path=data/numbers.txt",
        "objective._target_=own.Weighted +objective.path=data/numbers.txt",
    ],
)
def test_a_file_that_a_trainings_setting_names_is_in_the_runs_name(keys):
    names = []
    for text in ("1", "2", "1"):
        write("data/numbers.txt", text)
        names.append(plan_of(*keys.split()).id)
    assert names[0] == names[2] != names[1]


def test_a_change_to_one_row_of_a_shifts_file_reaches_every_row_that_is_shown(cli):
    chains = go.make_task("mean_square").sample(np.random.default_rng(0), 100)
    write("mine/shift/field.yaml", "{_target_: own.Field, path: field.npy, by: 0.2, grid: []}")
    train = ["train", "--config-dir=mine", *SMALL, *LOSSES, "task=mean_square", "shift=field"]
    train.append("eval.n=100")
    np.save("field.npy", np.vstack([chains[0] + np.eye(chains.shape[1])[-1] * 1e4, chains[1:]]))
    cli(*train, "shift.grid=[0.1]")
    assert table(only_run(), shift_type="field", predictor="model")["mse"].max() > 1e5
    np.save("field.npy", chains)  # the first row is not among the 64 that are sampled for a hash
    cli(*train)
    rows = table(only_run(), shift_type="field", predictor="model")
    assert set(rows["shift_value"]) == {0.2} and rows["mse"].max() < 1e4


@pytest.mark.slow
def test_an_edited_adapters_old_rows_leave_the_table(cli):
    adapt = "+adapt.offset._target_=own.Offset"
    cli("train", *TRAIN, adapt, "beta=1.2")
    edit("+ 100", "+ 0")
    cli("train", *TRAIN, adapt, "beta=1.5")
    cli("train", *TRAIN, "beta=1.2", "eval.references=true")
    adapted = table(only_run(), predictor="model+offset")
    assert set(adapted["shift_value"].dropna()) == {1.5} and adapted["mse"].max() < 100
    assert len(table(only_run(), predictor="model", shift_value=1.2)) == 4


@pytest.mark.slow
def test_a_measurement_that_writes_a_named_file_ends_and_still_sees_its_input(cli):
    own = ["_target_=own.Report", "reads=in.txt", "writes=log.txt"]
    sweep = ["sweep", *TRAIN, *(f"+measure.report.{key}" for key in own), "seed=0,1", "name=x"]
    sweep.append("hydra/launcher=basic")
    write("in.txt", "1")
    cli(*sweep)
    log = Path("log.txt").read_text()
    assert "2 done" in cli(*sweep).out and Path("log.txt").read_text() == log
    write("in.txt", "2")
    cli(*sweep)
    assert set(table(Path("runs/x"), "report")["value"]) == {2}


@pytest.mark.slow
def test_a_retraining_deletes_nothing_that_the_user_made(cli):
    train = ["train", *TRAIN, "trainer.snapshots=2"]
    cli(*train, "beta=1.2", "eval.samples=2")
    run = only_run()
    names = (
        "loss_vs_scale_for_paper.pdf",
        "other/notes.txt",
        "snapshots/2/notes.txt",
        "shifts/a.npz",
    )
    for name in names:
        write(run / name, "mine")
    rows = pd.read_csv(run / "results.csv", dtype=str, keep_default_na=False)
    rows.assign(note="at " + rows["shift_id"]).to_csv(run / "results.csv", index=False)
    cli(*train, "retrain=true")
    assert [(run / name).read_text() for name in names] == ["mine"] * 4
    assert set(table(run, shift_id="none")["note"]) == {"at none"}
    assert table(run, shift_value=1.2).empty and not (run / "samples.csv").exists()
    cli(*train, "beta=1.2")
    assert set(table(run, shift_value=1.2)["note"]) == {"at scale(beta=1.2)"}
