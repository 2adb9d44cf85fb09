"""The runs of each released format keep working, and so does what the last release documented.

Each folder of tests/released was made by the release that wrote its format (2f3a2a6, 6bfcbaa and
9f3a81c), with the commands in its names.json.
"""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import gevrey_ood as go
from tests.helpers import SMALL, meta, only_run, table, weights

RELEASED = Path(__file__).with_name("released")
NAMES = json.loads((RELEASED / "format3/names.json").read_text())
KEY = ["run", "shift_id", "predictor", "mode", "step", "n"]
LOSSES_ALONE = [f"eval.{key}=false" for key in ("smoothness", "hull", "bounds", "distance")]


def unpack(number):
    """Copy a format's runs into the working folder, and return the commands that made them."""
    shutil.copytree(RELEASED / f"format{number}", ".", dirs_exist_ok=True)
    return json.loads(Path("names.json").read_text())["commands"]


def assert_holds(run, before, rtol=1e-12):
    """Each of these rows is in the run's results once, with its loss."""
    before = before.filter([*KEY, "mse", "cross_entropy"]).reset_index(drop=True)
    kept = before[KEY].merge(table(run))[before.columns]
    assert len(before)
    pd.testing.assert_frame_equal(kept, before, rtol=rtol, check_dtype=False)


@pytest.mark.parametrize(("number", "name"), [(1, "cot"), (2, "full"), (3, "numbers")])
def test_a_run_opens_resumes_and_takes_new_rows(cli, number, name):
    commands, run = unpack(number), only_run(name)
    rows, trained = table(run, predictor="model"), weights(run)
    model = go.load_run(run)
    found = go.evaluate(model, model.task, n=32, distance=False, bounds=False, hull=False)
    stored = list(rows.query("shift_id == 'none'")["mse"])
    assert list(found.query("predictor == 'model'")["mse"]) == pytest.approx(stored, rel=1e-4)

    other = ["shift=scale", "beta=1.3", "shift.grid=[]", *LOSSES_ALONE]
    assert "Reusing" in cli(*commands[name], *other).out
    assert weights(only_run(name)) == trained
    assert len(table(run, shift_value=1.3, predictor="model")) == 4
    assert_holds(run, rows, rtol=1e-4)
    assert_holds(run, rows.query("shift_type not in ['none', 'train']"))

    stopped = only_run("stopped")
    step, curve = meta(stopped)["step"], table(stopped, "train")
    assert f"at training step {step} of 60" in cli(*commands["stopped"], *other).out
    assert meta(only_run("stopped"))["step"] == 60
    pd.testing.assert_frame_equal(table(stopped, "train")[curve.columns][: len(curve)], curve)


@pytest.mark.parametrize(
    ("number", "name"), [(1, "file"), (3, "file"), (3, "symbols"), (3, "mixer"), (3, "own_task")]
)
@pytest.mark.slow
def test_each_kind_of_run_gives_its_stored_losses_by_its_path(cli, number, name):
    unpack(number)
    rows = table(run := only_run(name), predictor="model", shift_type="none")
    folders = ["--config-dir=mine", "--config-dir=examples"] if number == 3 else []
    cli("evaluate", *folders, f"run={run}", "shift=none", "eval.again=true", *LOSSES_ALONE)
    assert_holds(run, rows, rtol=1e-4)


@pytest.mark.parametrize("name", ["symbols", "mixer", "own_task", "file"])
@pytest.mark.slow
def test_the_same_command_finds_each_kind_of_run(cli, name):
    commands = unpack(3)
    earlier = [
        "task.split=rows",
        "task.validation_share=0.05",
        "model=gpt2",
        "trainer.keep_best=false",
    ]
    as_then = earlier if name == "file" else []
    assert "Reusing" in cli(*commands[name], *as_then, *LOSSES_ALONE).out
    assert weights(run := only_run(name)) == weights(RELEASED / "format3" / run)


@pytest.mark.slow
def test_the_documented_commands_keys_columns_and_python_work(cli):
    commands = unpack(3)
    assert set(NAMES["programs"]) <= set(re.findall(r"^  (\w+) ", cli("--help").out, re.M))
    for line, keys in NAMES["keys"].items():
        config = yaml.safe_load(cli(*line.split(), "--cfg", "job").out)
        for key in keys:
            node = config
            for part in key.split("."):
                assert part in node, (line, key)
                node = node[part]
    for experiment in NAMES["experiments"]:
        cli("sweep", experiment, "--cfg", "job")

    cli(*commands["numbers"], "out=new")
    for name, columns in NAMES["columns"].items():
        assert set(columns) <= set(table(only_run("new"), name)), name

    assert all(hasattr(go, name) for name in NAMES["exports"])
    blocks = re.findall(r"```python\n(.*?)```", Path("api.md").read_text(), re.DOTALL)
    exec(re.sub(r"runs/cot-[0-9a-f]{8}", str(only_run("numbers")), "\n".join(blocks)), {})
    assert Path("figure.pdf").exists()

    small = [key for key in SMALL if key != "model.layers=1"]
    chosen = ["task=regression", "model=gru", "optim=adamw", "objective=slope", "adapt=clip"]
    cli("train", "--config-dir=examples", *chosen, *small, "shift.grid=[]", "out=own")
    assert table(only_run("own"), shift_type="weights", predictor="model")["mse"].notna().any()
