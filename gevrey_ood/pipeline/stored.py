"""The configuration of a stored run, with the user's overrides on top."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from gevrey_ood.errors import UserError
from gevrey_ood.pipeline.build import build
from gevrey_ood.pipeline.compose import Composer, make_importable
from gevrey_ood.pipeline.overrides import key_of, parse
from gevrey_ood.pipeline.plan import Plan
from gevrey_ood.runs.run import Run
from gevrey_ood.settings import digest, flatten
from gevrey_ood.tasks import Task
from gevrey_ood.tasks.keys import SHARED_KEYS

FIXED_GROUPS = ("task", "model", "optim")
FREE_GROUPS = ("shift", "trainer", "logger")
NAME = "stored_run"


def stored_values(run: Run) -> dict[str, Any]:
    """`config.yaml`, with the task reading its files from the run."""
    try:
        values: Any = OmegaConf.to_container(OmegaConf.load(run.config))
        values["task"] |= {
            key: str(run.path / name) for key, name in run.meta["task_files"].items()
        }
    except (OSError, yaml.YAMLError, KeyError, TypeError) as error:
        raise UserError(f"{run.config} is missing or damaged ({type(error).__name__})") from None
    return values


def stored_task(run: Run) -> Task:
    make_importable(run.meta["folders"])
    task = build(Task, stored_values(run))
    if digest(task.identity(), 32) != digest(run.meta["identity"]["task"], 32):
        raise UserError(
            f"{run.path} was trained on other data than task={task.name} now gives (its version, "
            "its settings or config.yaml changed); train it again"
        )
    return task


def stored_plan(folders: Sequence[str], overrides: Sequence[str]) -> Plan:
    """The plan of `evaluate`: a stored run's own, under another shift or other `eval.` keys."""
    given = {key_of(override): override for override in overrides}
    if not given.get("run", "").partition("=")[2]:
        raise UserError("run is required: the folder of a stored run, from `gevrey-ood list`")
    run = Run.open(str(parse(given.pop("run")).value()))
    composer = Composer([*folders, *run.live_folders()])
    make_importable(composer.folders)
    task, choices = stored_task(run), run.meta["choices"]
    for group in FIXED_GROUPS:
        if group in given and (chosen := given.pop(group)) != f"{group}={choices.get(group)}":
            raise _fixed(chosen, choices.get(group))
    plan = _plan(composer, run, given)
    if "shift" not in given and any(key in SHARED_KEYS for key in plan.ignored()):
        # `beta=1.2` on a run that was last tested under another shift means the task's default.
        default = composer.compose("train", [f"task={choices['task']}"]).choices["shift"]
        other = _plan(composer, run, {"shift": f"shift={default}"} | given)
        plan = other if len(other.ignored()) < len(plan.ignored()) else plan
    return replace(plan, task=task)


def _plan(composer: Composer, run: Run, given: dict[str, str]) -> Plan:
    stored = stored_values(run)
    stored.update(out=str(run.path.absolute().parent), retrain=False)
    on_cpu = stored["trainer"]["accelerator"] == "cpu"
    stored["trainer"] |= {"accelerator": "cpu" if on_cpu else "auto", "devices": 1, "num_nodes": 1}
    kept = {k: v for k, v in stored.items() if k not in given or k not in ("shift", "logger")}
    defaults = ["_self_", *({group: None} for group in FREE_GROUPS)]
    ConfigStore.instance().store(NAME, {"defaults": defaults} | kept)
    config = composer.compose(NAME, list(given.values()))
    config.values["trainer"] |= {"devices": 1, "num_nodes": 1}
    fixed = ("task.", "model.", "optim.", "seed", "retrain", *_task_keys(run), *_trainer_keys(run))
    before, after = flatten(stored), flatten(config.values)
    for key in before | after:
        if key.startswith(fixed) and before.get(key) != after.get(key):
            raise _fixed(f"{key}={after.get(key)}", before.get(key))
    choices = run.meta["choices"] | config.choices
    return Plan.of(replace(config, values=config.values | {"run": str(run.path)}, choices=choices))


def _task_keys(run: Run) -> list[str]:
    return [key for key in SHARED_KEYS if key in run.meta["identity"]["task"]]


def _trainer_keys(run: Run) -> list[str]:
    return [f"trainer.{key}" for key in run.meta["identity"]["trainer"]]


def _fixed(override: str, stored: object) -> UserError:
    return UserError(
        f"{override}: this run was trained with {key_of(override)}={stored}, and evaluating "
        "cannot change that; use train"
    )
