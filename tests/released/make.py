"""Makes `format1/`, which tests/test_released.py holds every later version to.

Run it with the release on the path, never with today's code:

    git archive 2f3a2a6 | tar -x -C RELEASE
    PYTHONPATH=RELEASE python -P tests/released/make.py RELEASE
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from gevrey_ood.pipeline.compose import Composer
from gevrey_ood.pipeline.experiment import plan_sweep
from gevrey_ood.pipeline.plan import Plan

import gevrey_ood
from gevrey_ood import cli, tasks, theory

RELEASE, HERE = Path(sys.argv[1]).resolve(), Path(__file__).resolve().with_name("format1")
SMALL = [
    "model.width=8", "model.layers=1", "trainer.log_every=4", "trainer.batch_size=4", "eval.n=32",
    "eval.distance_pairs=64", "eval.bound_pairs=16", "eval.segments=1", "eval.max_degree=32",
    "eval.figures=false", "logger=none",
]  # fmt: skip
SHORT = [*SMALL, "trainer.max_steps=12"]
COT = ["task.n_demos=2", "shift.grid=[1.22]"]
COMMANDS = {
    "cot": ["train", *SHORT, *COT, "out=cot"],
    "file": ["train", *SHORT, "task=file", "task.path=chains.csv", "task.n_steps=2", "out=file"],
    "sweep": ["sweep", *SHORT, *COT, "seed=1,2", "name=pair", "hydra/launcher=basic", "out=sweep"],
    "stopped": [
        "train", *SMALL, *COT, "model.dropout=0.1", "trainer.max_steps=60",
        "trainer.checkpoint_seconds=0", "out=stopped",
    ],
}  # fmt: skip


def start(name, *arguments):
    return subprocess.Popen([sys.executable, RELEASE / f"{name}.py", *arguments])


def stop_half_way(command):
    process = start(*command)
    while not any(
        json.loads(path.read_text())["step"] >= 29 for path in Path("stopped").glob("*/meta.json")
    ):
        time.sleep(0.002)
    process.terminate()
    process.wait()
    start(*command, "out=whole").wait()
    (whole,) = Path("whole").glob("cot-*")
    shutil.copy(whole / "train.csv", "unbroken_train.csv")
    shutil.rmtree("whole")


def names():
    composer = Composer()
    presets = [
        f"{group}={option}"
        for group in ("task", "model", "optim", "trainer")
        for option in composer.options(group)
        if option != "file"
    ]
    sweeps = {e: plan_sweep(composer, [f"experiment={e}"]) for e in composer.options("experiment")}
    return {
        "presets": {o: Plan.of(composer.compose("train", [o])).id for o in presets},
        "experiments": {e: [job.plan.id for job in sweep.jobs] for e, sweep in sweeps.items()},
        "exports": {module.__name__: module.__all__ for module in (gevrey_ood, tasks, theory)},
        "commands": COMMANDS,
    }


def main():
    HERE.mkdir()
    os.chdir(HERE)
    cli.main(["export", "task=mean_square", "path=chains.csv", "n=40"])
    for name, command in COMMANDS.items():
        stop_half_way(command) if name == "stopped" else start(*command).wait()
    for config in Path("file").glob("*/config.yaml"):  # as if it was trained on another machine
        config.write_text(config.read_text().replace(str(HERE), "/data"))
    Path("names.json").write_text(json.dumps(names(), indent=1) + "\n")
    shutil.copy(RELEASE / "docs/api.md", "api.md")
    shutil.copytree(RELEASE / "examples", "examples")
    for group in ("task", "shift", "model", "optim", "trainer", "logger"):
        shutil.copytree(RELEASE / "conf" / group, f"conf/{group}")


if __name__ == "__main__":
    main()
