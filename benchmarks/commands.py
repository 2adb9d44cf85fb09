"""Whole commands, as a user waits for them."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.timing import Samples, interleave, medians, ratio
from gevrey_ood.runs.run import Run

ROOT = Path(__file__).resolve().parents[1]
NO_THEORY = [
    f"eval.{part}=false" for part in ("distance", "bounds", "smoothness", "references", "by_demo")
]


def _wall(
    script: str, arguments: Sequence[str], status: int = 0, trainings: list[float] | None = None
) -> float:
    """The command's seconds. Those of each training in it are added to `trainings`."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = [sys.executable, str(ROOT / script), *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode != status:
            raise SystemExit(f"{command} failed:\n{done.stderr}")
        wall = time.perf_counter() - start
        if trainings is not None:
            trainings += [run.meta["seconds"] for run in Run.all_in(Path(folder) / "runs")]
        return wall


def sweep_speedup(overrides: Sequence[str], rounds: int) -> dict[str, Any]:
    """Four default trainings, with start-up and a small evaluation."""
    small = ["seed=0,1,2,3", "trainer.threads=1", "shift=none", "eval.figures=false", *NO_THEORY]
    trainings: Samples = {"one": [], "two": []}
    timers = {
        name: partial(_wall, "sweep.py", [*overrides, *small, f"hydra.launcher.n_jobs={n}"], 0, own)
        for n, (name, own) in enumerate(trainings.items(), 1)
    }
    samples = interleave(timers, rounds)
    details = medians(samples) | {"a_training": medians(trainings)}
    return {"sweep_speedup": ratio(samples, "one", "two"), "sweep_details": details}


def waits(overrides: Sequence[str], rounds: int) -> dict[str, Any]:
    """Seconds for `make run`, for the same without the theory, for help and for an error."""
    timers = {
        "run": partial(_wall, "train.py", overrides),
        "run_without_theory": partial(_wall, "train.py", [*overrides, *NO_THEORY]),
        "help": partial(_wall, "train.py", ["--help"]),
        "config_error": partial(_wall, "train.py", ["model.width=33"], 1),
    }
    return {"waits": medians(interleave(timers, rounds))}
