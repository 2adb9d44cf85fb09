"""The configuration of a stored run, with the user's overrides on top."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hydra.core.config_store import ConfigStore

from gevrey_ood.config.build import class_of, shared_keys
from gevrey_ood.config.compose import Composer, Config, preset
from gevrey_ood.config.overrides import key_of
from gevrey_ood.config.plan import Plan
from gevrey_ood.config.stored import escaped, stored_task, stored_values
from gevrey_ood.errors import UserError
from gevrey_ood.presets import CONF
from gevrey_ood.runs.run import Run
from gevrey_ood.settings import flatten
from gevrey_ood.targets import naming_the_copy
from gevrey_ood.tasks import Shift, Task
from gevrey_ood.tasks.keys import SHARED_KEYS
from gevrey_ood.training.train_settings import HASHED

FIXED_GROUPS = ("task", "model", "objective", "optim", "callbacks", "train_shift")
"""`evaluate` cannot change these."""
REPLACED_GROUPS = ("shift", "logger", "measure", "adapt")
"""Choosing one of these replaces what was stored."""


def over_defaults(run: Run | None) -> dict[str, Any]:
    """The run's values for evaluating it. A key that is newer than the run gets its default."""
    choices = run.meta["choices"] if run else {}
    ours = [
        f"{g}={option}" for g, option in choices.items() if (CONF / g / f"{option}.yaml").is_file()
    ]
    values = preset(*ours)
    if run is None:
        return values
    for key, stored in stored_values(run).items():
        if key == "logger" and str(stored).count("_target_") > 1:
            continue  # Hydra would call an inner `_target_`, whatever function it names
        default = values.get(key)
        both = isinstance(stored, dict) and isinstance(default, dict)
        same_class = both and stored.get("_target_") == default.get("_target_")  # type: ignore[union-attr]
        values[key] = default | stored if same_class else stored
    values["eval"]["again"] = False
    on_cpu = values["trainer"]["accelerator"] == "cpu"
    values["trainer"] |= {"accelerator": "cpu" if on_cpu else "auto", "devices": 1, "num_nodes": 1}
    return values | {"out": str(run.path.absolute().parent), "retrain": False, "same_code": False}


def offer(stored: dict[str, Any], chosen: Sequence[str]) -> None:
    """Give Hydra the `stored_run` that conf/evaluate.yaml starts from, less the `chosen` groups."""
    kept = {k: v for k, v in stored.items() if k not in chosen or k not in REPLACED_GROUPS}
    ConfigStore.instance().store("stored_run", escaped(kept))


def without_fixed_groups(run: Run, overrides: Sequence[str]) -> list[str]:
    """`task=cot` says nothing new of a cot run, and any other task is refused."""
    choices = {"train_shift": "none"} | run.meta["choices"]
    for override in overrides:
        group, stored = key_of(override), choices.get(key_of(override))
        if group in FIXED_GROUPS and override != f"{group}={stored}":
            raise _fixed(override, stored)
    return [override for override in overrides if key_of(override) not in FIXED_GROUPS]


def stored_plan(composer: Composer, run: Run, overrides: Sequence[str]) -> Plan:
    """The plan of `evaluate`: a stored run's own, under another shift or other `eval.` keys."""
    task, stored = stored_task(run), over_defaults(run)
    config = _compose(composer, stored, overrides)
    if "shift" not in config.choices and (shift := _shift_that_reads(composer, run, config)):
        config = _compose(composer, stored, [f"shift={shift}", *overrides])
    config.values["trainer"] |= {"devices": 1, "num_nodes": 1}
    _require_same_training(run, stored, config.values)
    values, choices = config.values | {"run": str(run.path)}, run.meta["choices"] | config.choices
    with naming_the_copy(run.path):
        return replace(Plan.of(replace(config, values=values, choices=choices)), task=task)


def _compose(composer: Composer, stored: dict[str, Any], overrides: Sequence[str]) -> Config:
    chosen = list(map(key_of, overrides))
    offer(stored, chosen)
    config = composer.compose(overrides)
    if any(group in config.choices and group not in chosen for group in REPLACED_GROUPS):
        offer(stored, list(config.choices))  # the user's primary config has chosen it
        config = composer.compose(overrides)
    return config


def _shift_that_reads(composer: Composer, run: Run, config: Config) -> str | None:
    """`beta=1.2` on a run that was last tested under another shift means the task's default."""
    unread = [key for key in config.given if key in SHARED_KEYS]
    for kind in (Task, Shift):
        if unread:
            group = config.values[kind.__name__.lower()]
            read = shared_keys(class_of(kind, config.values), group)  # type: ignore[type-var]
            unread = [key for key in unread if key not in read]
    if not unread:
        return None
    task = run.meta["choices"].get("task") or run.meta["identity"]["task"]["name"]
    default = replace(composer, primary="train").compose([f"task={task}"])
    read = shared_keys(class_of(Shift, default.values), default.values["shift"])
    return default.choices["shift"] if set(unread) & set(read) else None


def _require_same_training(run: Run, stored: dict[str, Any], values: dict[str, Any]) -> None:
    fixed = [*FIXED_GROUPS, "seed", "retrain", "init"]
    fixed += [key for key in SHARED_KEYS if key in run.meta["identity"]["task"]]
    fixed += [f"trainer.{key}" for key in (*HASHED, "options")]
    before, after = flatten(stored), flatten(values)
    for key in after | before:
        is_fixed = any(key == name or key.startswith(f"{name}.") for name in fixed)
        if is_fixed and before.get(key) != after.get(key):
            raise _fixed(f"{key}={after.get(key)}", before.get(key))


def _fixed(override: str, stored: object) -> UserError:
    return UserError(
        f"{override}: this run was trained with {key_of(override)}={stored}, and evaluating "
        "cannot change that; use train"
    )
