"""The programs as a Hydra user meets them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.helpers import ROOT, TINY, all_runs, meta, only_run, script, table, write

QUICK = [*TINY, "eval.smoothness=false", "shift.grid=[]"]
BASIC = "hydra/launcher=basic"


@pytest.fixture(autouse=True)
def hydra_leaves_nothing(tmp_path):
    yield
    assert not {"outputs", "multirun", ".hydra"} & {path.name for path in tmp_path.rglob("*")}
    assert not list(tmp_path.glob("*.log"))


@pytest.mark.parametrize("name", ["train.py", "evaluate.py", "sweep.py"])
def test_info(name):
    shown = script(name, "--info").out  # a new process: Hydra sets up logging for this
    assert "Config search path" in shown
    assert "Defaults Tree" in shown


def test_cfg_and_package(cli):
    hydra = yaml.safe_load(cli("train", "--cfg", "hydra").out)["hydra"]
    assert hydra["runtime"]["choices"]["task"] == "cot"
    model = yaml.safe_load(cli("train", "model.width=64", "--cfg", "job", "-p", "model").out)
    assert model["width"] == 64
    assert (
        yaml.safe_load(cli("train", "--cfg", "job", "--resolve", "seed=4").out)["split_seed"] == 4
    )
    assert yaml.safe_load(cli("sweep", "--cfg", "job", "seed=3,4").out)["seed"] == 3


def test_cfg_of_evaluate_shows_the_stored_run(cli, run):
    shown = yaml.safe_load(cli("evaluate", f"run={run}", "beta=1.2", "--cfg", "job").out)
    assert (shown["beta"], shown["model"]["width"]) == (1.2, 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "line"),
    [
        ([sys.executable, str(ROOT / "train.py")], "python train.py model=l"),
        ([str(Path(sys.executable).with_name("gevrey-ood"))], "gevrey-ood sweep model=l"),
    ],
)
def test_shell_completion(command, line):
    def ask(question):
        environment = os.environ | {"COMP_LINE": line}
        return subprocess.check_output([*command, "-sc", question], env=environment, text=True)

    assert "complete -o nospace" in ask("install=bash")
    assert ask("query=bash").split() == ["model=large", "model=llama"]


@pytest.mark.slow
def test_a_primary_config_of_ones_own(cli):
    write("mine/my_train.yaml", "defaults: [train, _self_]\nbeta: 1.25\nseed: 7\n")
    cli("train", "--config-dir", "mine", "-cn", "my_train", *QUICK)
    assert set(table(only_run(), shift_type="scale", seed=7)["shift_value"]) == {1.25}
    cli("train", "-m", "--config-dir", "mine", "-cn", "my_train", *QUICK, "k=1,2")
    assert meta(only_run())["identity"]["seed"] == 7


@pytest.mark.slow
def test_a_plus_before_an_experiment_changes_nothing(cli):
    plain, plus = (cli("sweep", f"{p}experiment=quick", "dry_run=true").out for p in ("", "+"))
    assert plain == plus
    assert "14 job(s)" in plain


@pytest.mark.parametrize(
    ("override", "labels"),
    [
        ("model=glob(l*)", ["model=large", "model=llama"]),
        ("seed=range(3)", ["seed=0", "seed=1", "seed=2"]),
        ("seed=sort(4,9,2,reverse=true)", ["seed=9", "seed=4", "seed=2"]),
    ],
)
def test_sweep_functions(cli, override, labels):
    lines = cli("sweep", override, "dry_run=true").out.splitlines()[:-1]
    assert [line.split()[-1] for line in lines] == labels


def test_arguments_as_wandb_agent_passes_them(cli, run):
    cli("train", *(f"--{override}" for override in TINY), "--beta=1.3", "--model.pretrained=None")
    assert len(table(only_run(), shift_value=1.3)) == 20


@pytest.mark.slow
def test_optuna_minimises_the_validation_loss_and_reuses_runs(cli):
    search = ["train", "-m", "hydra/sweeper=optuna", "optim.lr=interval(1e-3,2e-2)", *QUICK]
    search += ["hydra.sweeper.n_trials=3", "hydra.sweeper.n_jobs=1", "hydra.sweeper.sampler.seed=0"]
    assert cli(*search).out.count("Training cot") == 3
    losses = {
        meta(run)["identity"]["optim"]["lr"]: table(run, "train")
        .filter(like="val_")
        .iloc[-1]
        .mean()
        for run in all_runs()
    }
    assert cli(*search).out.count("Reusing") == 3
    found = [yaml.safe_load(p.read_text()) for p in Path("runs").rglob("optimization_results.yaml")]
    assert len(found) == 2
    for best in found:
        assert best["best_params"]["optim.lr"] == min(losses, key=losses.get)
        assert best["best_value"] == pytest.approx(min(losses.values()))


SEARCH = ["train", "-m", "hydra/sweeper=optuna", "hydra.sweeper.n_jobs=1", *QUICK]
STORED = ["hydra.sweeper.storage=sqlite:///study.db", "hydra.sweeper.study_name=rates"]


@pytest.mark.slow
def test_a_stored_study_is_continued(cli):
    import optuna

    for _ in range(2):
        cli(*SEARCH, *STORED, "optim.lr=interval(1e-3,2e-2)", "hydra.sweeper.n_trials=1")
    trials = optuna.load_study("rates", "sqlite:///study.db").trials
    rates = {meta(run)["identity"]["optim"]["lr"] for run in all_runs()}
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 2
    assert {trial.params["optim.lr"] for trial in trials} == rates


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ([], "optim.lr=-"),
        (["hydra.sweeper.max_failure_rate=1"], "every trial"),
        (["hydra.sweeper.max_failure_rate=1", *STORED], "every trial"),
        (["hydra.sweeper.storage=sqlite:///no/study.db"], "hydra.sweeper.storage"),
        (["hydra.sweeper.storage=study.db"], "hydra.sweeper.storage"),
    ],
)
def test_a_search_that_cannot_succeed_says_why(cli, overrides, named):
    import optuna

    optuna.logging.disable_default_handler()  # it holds the stream of the test that imported it
    failing = ["optim.lr=interval(-2,-1)", "hydra.sweeper.n_trials=2"]
    error = cli(*SEARCH, *failing, *overrides, status=1).err
    assert named in error.splitlines()[-1]
    assert "Traceback" not in error


@pytest.mark.slow
def test_optuna_runs_trials_in_a_pool():
    search = ["-m", "hydra/sweeper=optuna", "hydra/launcher=joblib", "optim.lr=interval(1e-3,2e-2)"]
    shown = script("train.py", *search, "hydra.sweeper.n_trials=2", *QUICK).out
    assert len(all_runs()) == 2
    assert re.search("Best value: [0-9]", shown)


def test_no_private_part_of_hydra_is_used():
    folders = [ROOT / "gevrey_ood", ROOT / "hydra_plugins"]
    source = "".join(path.read_text() for folder in folders for path in folder.rglob("*.py"))
    assert "import hydra" in source
    assert not re.search(r"hydra\._internal|_getframe|f_back|inspect\.stack", source)
