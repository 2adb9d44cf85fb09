import shutil
from datetime import date
from pathlib import Path

import pandas as pd
import pytest

from gevrey_ood.results.columns import KEYS
from tests.helpers import SMALL, TINY, all_runs, meta, only_run, plan_of, script, table, weights

IMPORT_LOG = ("-X", "importtime")


@pytest.mark.slow
def test_train_script_stores_a_whole_run():
    result = script("train.py", "task=cot", "shift=scale", "beta=1.5", *TINY, "eval.figures=true")
    run = only_run()
    assert result.out.splitlines()[-1].endswith(str(run))
    assert "Training: 100%" in result.err
    figures = [
        "loss_vs_scale",
        "loss_vs_distance",
        "loss_vs_demos",
        "coefficient_decay",
        "loss_vs_hull",
    ]
    assert {path.name for path in run.iterdir()} == {
        "config.yaml", "meta.json", "backbone.json", "last.ckpt", "model.safetensors", "train.csv",
        "results.csv", "by_demo.csv", "smoothness.csv", ".figures.json", "measurements",
        *(f"{name}.{suffix}" for name in figures for suffix in ("png", "pdf", "csv")),
    }  # fmt: skip
    assert meta(run).items() >= {"format": 4, "status": "finished", "world_size": 1}.items()
    assert meta(run)["split"] == {"kept": 51, "held_out": 13}
    assert list(table(run, "train")["step"]) == [4, 8, 12]
    assert len(table(run)) == (2 + 13) * 5 * 2 * 2  # shifts, predictors, modes, steps
    query = table(run, "by_demo", demos=2).merge(table(run), on=KEYS["results"])
    assert list(query["mse_x"]) == pytest.approx(list(query["mse_y"]))
    assert len(query) == 30


@pytest.mark.slow
def test_evaluate_script_needs_the_path_alone_and_no_lightning(run):
    moved = Path(shutil.move(run, "my (old) run"))
    result = script("evaluate.py", f"run={moved}", "beta=1.2", before=IMPORT_LOG)
    assert "safetensors" in result.err
    assert "pytorch_lightning" not in result.err
    assert set(table(moved, shift_value=1.2)["run"]) == {run.name}


@pytest.mark.parametrize(
    ("name", "argument", "status"),
    [("train.py", "--help", 0), ("sweep.py", "--help", 0), ("train.py", "model.width=33", 1)],
)
@pytest.mark.slow
def test_help_and_errors_come_before_the_slow_imports(name, argument, status):
    result = script(name, argument, status=status, before=IMPORT_LOG)
    assert status or "gpt2, gpt2_deep, gpt2_table, large" in result.out
    loaded = {line.split("|")[-1].strip() for line in result.err.splitlines()}
    assert "hydra" in loaded
    assert not loaded & {"torch", "pandas", "matplotlib"}


@pytest.mark.slow
def test_another_beta_reuses_the_weights_and_replaces_no_other_row(cli, run):
    before, written = table(run), (run / "model.safetensors").stat().st_ino
    assert "Reusing" in cli("train", *TINY, "beta=1.3").out
    assert (run / "model.safetensors").stat().st_ino == written
    cli("evaluate", f"run={run}", "eval.n=16")
    after = table(run)
    assert not after.duplicated(KEYS["results"]).any()
    assert len(after) == 2 * len(before) + 20
    pd.testing.assert_frame_equal(before, before[KEYS["results"]].merge(after)[before.columns])


@pytest.mark.slow
def test_the_same_seed_gives_the_same_numbers_and_retrain_trains(cli, run):
    before, rows = weights(run), table(run)
    assert "Training" in cli("train", *TINY, "retrain=true").out
    assert weights(run) == before
    pd.testing.assert_frame_equal(table(run), rows)
    cli("train", *TINY, "seed=1", "out=other")
    assert weights(only_run("other")) != before
    assert set(table(only_run("other"))["variant"]) == set(rows["variant"])


@pytest.mark.parametrize(
    ("overrides", "kind", "steps"),
    [
        (["task=mean_square", "k=2"], "range", 2),
        (["task.n_demos=9", "shift=permute", "optim=adamw"], "permute", 2),
        (["task.n_demos=20", "shift.grid=[]", "trainer.max_steps=1"], "scale", 2),
        (["task.n_steps=3", "task.n_demos=2", "task.supervise=query", "shift.grid=[]"], "scale", 3),
        (
            ["task.n_steps=1", "task.step_noise=0.1", "trainer.precision=bf16", "shift.grid=[]"],
            "scale",
            1,
        ),
    ],
)
def test_tasks_and_shifts_end_to_end(cli, overrides, kind, steps):
    cli("train", *SMALL, *overrides)
    rows = table(only_run(), predictor="model")
    assert set(rows["shift_type"]) == {"train", "none", kind}
    assert set(rows["step"]) == set(range(1, steps + 1))
    first = rows[rows["step"] == 1].groupby("shift_id")["mse"]
    assert list(first.min()) == pytest.approx(list(first.max()), rel=1e-12)


@pytest.mark.parametrize(
    ("switch", "columns"),
    [
        ("bounds", ["bound_repaired", "bound_residual"]),
        ("distance", ["w1_lower", "bound_residual"]),
    ],
)
def test_each_part_of_the_theory_can_be_switched_off(cli, switch, columns):
    off = [f"eval.{name}=false" for name in (switch, "smoothness", "references", "by_demo")]
    cli("train", *TINY, *off, "eval.figures=true", "shift.grid=[]")
    run = only_run()
    assert table(run)[columns].isna().all(axis=None)
    assert set(table(run)["predictor"]) == {"model"}
    drawn = {"bounds": {"loss_vs_scale", "loss_vs_distance"}, "distance": {"loss_vs_scale"}}[switch]
    assert {path.stem for path in run.glob("*.csv")} == {"train", "results", *drawn}


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("task=cot shift=range", "shift=range"),
        ("task=mean_square shift=scale", "task=cot"),
        ("alpha=-1", "alpha=-1"),
        ("task=mean_square alpha=-1", "alpha=-1"),
        ("shift=permute alpha=0", "alpha=0"),
        ("shift=permute shift.grid=[0.1]", "shift.grid"),
        ("beta=nan", "beta=nan"),
        ("beta=big", "beta=big"),
        ("beta=true", "beta=True"),
        ("shift.grid=[1,inf]", "shift.grid"),
        ("shift.grid=[-1]", "beta=-1"),
        ("seed=-1", "error: seed=-1"),
        ("seed=0.5", "seed=0.5"),
        ("betta=1.5", "did you mean beta"),
        ("task.n_demo=3", "did you mean task.n_demos"),
        ("shift.beta=2", "did you mean beta"),
        ("+task.typo=1", "task.typo"),
        ("+typo=1", "typo"),
        ("task=cott", "cot, file, linear, markov, mean_square"),
        ("task=file", "task.path is required"),
        ("eval=3", "eval"),
        ("~optim.lr", "optim.lr"),
        ("beta=${nowhere}", "nowhere"),
        ("beta=1,2", "-m"),
        ("beta", "key=value"),
        ("experiment=paper", "sweep"),
        ("hydra/launcher=joblib", "-m"),
        ("model.width=33", "model.heads"),
        ("+model.options.n_embed=3", "n_embed"),
        ("model.backbone=bert", "causal"),
        ("model.backbone=gpt9", "gpt9"),
        ("model.pretrained=no/such-model", "no/such-model"),
        ("task.n_demos=100000", "1000"),
        ("task.n_steps=12", "65,536"),
        ("trainer.max_steps=0", "trainer.max_steps=0"),
        ("trainer=gpu", "no GPU"),
        ("trainer.precision=tf32", "tf32"),
        ("trainer=ddp trainer.devices=3", "trainer.batch_size"),
        ("trainer.num_nodes=2", "srun"),
        ("out=/dev/null/runs", "out=/dev/null/runs"),
        ("-m seed=range(100000000)", "limit"),
        ("-m beta=1.5,-1", "beta=-1"),
        ("-m hydra/launcher=slurm", "submitit_slurm"),
    ],
)
def test_bad_input_gets_a_line_and_leaves_nothing(cli, tmp_path, overrides, named):
    error = cli("train", *overrides.split(), status=1).err
    assert named in error
    assert len(error.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("run=runs/none", "no stored run"),
        ("shift=permute alpha=0.5", "alpha=0.25"),
        ("task=mean_square", "task=cot"),
        ("task.n_demos=3", "task.n_demos=2"),
        ("seed=1", "seed=0"),
        ("trainer.max_steps=5", "trainer.max_steps=12"),
        ("shift=range", "does not fit"),
    ],
)
def test_evaluate_refuses_to_change_the_run(cli, run, overrides, named):
    before = table(run)
    assert named in cli("evaluate", f"run={run}", *overrides.split(), status=1).err
    pd.testing.assert_frame_equal(table(run), before)


@pytest.mark.slow
def test_evaluate_finds_the_shift_that_a_key_belongs_to(cli):
    cli("train", *TINY, "shift=permute")
    run = only_run()
    assert "permute(alpha=0.25) *" in cli("evaluate", f"run={run}", "task=cot", "alpha=0.25").out
    assert "scale(beta=1.2) *" in cli("evaluate", f"run={run}", "beta=1.2").out
    cli("evaluate", "-m", f"run={run}", "beta=1.6,1.7", "trainer=cpu", "logger=none")
    assert {1.6, 1.7} <= set(table(run)["shift_value"])


@pytest.mark.slow
def test_warnings(cli, run):
    error = cli("train", *TINY, "k=2", "beta=2").err
    assert "k has no effect" in error
    assert "disjoint=False" in error
    assert set(table(run, shift_value=2)["disjoint"]) == {False}
    assert "holding out 4" in cli("train", *TINY, "alpha=0.0526", "shift=none").err


def test_a_diverged_training_fails_and_stores_no_result(cli):
    assert "not finite" in cli("train", *TINY, "optim.lr=1e30", status=1).err
    run = only_run()
    assert meta(run)["status"] == "failed"
    assert not {"model.safetensors", "results.csv"} & {path.name for path in run.iterdir()}
    assert "failed" in cli("evaluate", f"run={run}", status=1).err


def test_list_shows_status_and_what_differs(cli, run, monkeypatch):
    cli("train", *TINY, "alpha=0.5", "shift=none")
    lines = sorted(line.split()[1:] for line in cli("list").out.splitlines()[1:])
    assert sorted(line[::3] for line in lines) == [["finished", f"alpha={a}"] for a in (0.25, 0.5)]
    loss = table(run, shift_id="none", predictor="model", mode="autoregressive", step=2)["mse"]
    day = str(date.fromtimestamp((run / "config.yaml").stat().st_mtime))
    assert ["finished", day, f"{loss.item():.3g}", "alpha=0.25"] in lines
    monkeypatch.setenv("COLUMNS", "50")
    assert max(map(len, cli("list").out.splitlines())) <= 50
    assert len(all_runs()) == 2


def test_a_newer_format_is_refused_by_name(cli, run):
    (run / "meta.json").write_text('{"format": 99}')
    for command in (["train", *TINY], ["evaluate", f"run={run}"]):
        assert f"{run} has format 99" in cli(*command, status=1).err
    assert "format 99" in cli("list").out


PINNED = {
    "": "cot-2cb3ae06",
    "task=mean_square": "mean_square-7ac1ec84",
    "alpha=1 seed=3 model=llama optim=adamw": "cot-1027b865",
}


@pytest.mark.parametrize("overrides", PINNED)
def test_pinned_hashes(overrides):
    assert plan_of(*overrides.split()).id == PINNED[overrides]


def test_the_hash_covers_the_weights_and_nothing_else():
    same = "beta=2 k=1 out=x logger=none shift=permute trainer=ddp eval.n=9 task.step_noise=0.0"
    assert plan_of(*same.split(), "task.values=[2,1,-1,-2.0]").id == plan_of().id
    assert plan_of("task=mean_square", "alpha=1").id == plan_of("task=mean_square").id
    others = "alpha=1 seed=1 split_seed=1 task.n_demos=9 model.layers=3 optim.lr=1 "
    others += "trainer.max_steps=9 trainer.batch_size=9 trainer.precision=bf16"
    assert len({plan_of(override).id for override in others.split()} - {plan_of().id}) == 9
