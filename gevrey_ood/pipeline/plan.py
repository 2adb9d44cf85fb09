"""A configuration as checked objects, and the run that it names."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from gevrey_ood.errors import UserError
from gevrey_ood.evaluation.spec import EvalSpec
from gevrey_ood.models.spec import ARCHITECTURE, ModelSpec
from gevrey_ood.pipeline.build import build, shared_keys
from gevrey_ood.pipeline.compose import GROUPS, Config, make_importable
from gevrey_ood.reporting.spec import LoggerSpec
from gevrey_ood.runs.run import Run
from gevrey_ood.settings import digest
from gevrey_ood.tasks import Shift, Task
from gevrey_ood.tasks.keys import SHARED_KEYS, Seed, ShiftSizes
from gevrey_ood.training.spec import OptimSpec, TrainerSpec

SEEDS = ("seed", "split_seed")


class TopLevel(ShiftSizes):
    """Checked even where nothing reads them: a bad value is a mistake either way."""

    seed: Seed
    split_seed: Seed
    out: str = Field(min_length=1)
    retrain: bool
    run: str | None = None
    """The folder of the stored run that `evaluate` works on."""


@dataclass(frozen=True)
class Plan:
    config: Config
    top: TopLevel
    task: Task
    shift: Shift
    model: ModelSpec
    optim: OptimSpec
    trainer: TrainerSpec
    eval: EvalSpec
    logger: LoggerSpec

    @classmethod
    def of(cls, config: Config) -> Self:
        make_importable(config.folders)
        values = config.values
        groups = (*GROUPS, "eval")
        if wrong := [group for group in groups if not isinstance(values.get(group), dict)]:
            raise UserError(f"{wrong[0]} is a group of keys; set one of them, as {wrong[0]}.key=")
        users_own = set(config.links.values()) - set(TopLevel.model_fields)
        plan = cls(
            config,
            TopLevel.parse({k: v for k, v in values.items() if k not in (*groups, *users_own)}),
            build(Task, values),
            build(Shift, values),
            ModelSpec.parse(values["model"], "model"),
            OptimSpec.parse(values["optim"], "optim"),
            TrainerSpec.parse(values["trainer"], "trainer"),
            EvalSpec.parse(values["eval"], "eval"),
            LoggerSpec.parse(values["logger"], "logger"),
        )
        for shift in plan.shifts:
            shift.check(plan.task)
        return plan

    @cached_property
    def shifts(self) -> list[Shift]:
        """The requested shift, then the rest of its grid."""
        return list({shift.id: shift for shift in (self.shift, *self.shift.along_grid())}.values())

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What determines the weights, and nothing else."""
        return {
            "task": self.task.identity(),
            "model": self.model.identity(),
            "optim": self.optim.model_dump(),
            "trainer": self.trainer.identity(),
            "seed": self.top.seed,
        }

    @cached_property
    def id(self) -> str:
        return f"{self.task.name}-{digest(self.identity)}"

    @cached_property
    def variant(self) -> str:
        """The hash without the seeds."""
        no_seeds = dict.fromkeys(SEEDS)
        return digest(self.identity | no_seeds | {"task": self.identity["task"] | no_seeds})

    @property
    def out(self) -> Path:
        return Path(self.top.out).expanduser()

    @cached_property
    def run(self) -> Run:
        return Run(Path(self.top.run) if self.top.run else self.out / self.id)

    def resolved(self) -> dict[str, Any]:
        """The configuration with the values that the objects hold, such as absolute paths."""
        values = dict(self.config.values)
        for group, item in (("task", self.task), ("shift", self.shift), ("model", self.model)):
            held = item.model_dump()
            values[group] = {key: held.get(key, value) for key, value in values[group].items()}
        return values

    def reads(self, group: str) -> list[str]:
        """The top-level keys that the `task` or the `shift` takes."""
        return shared_keys(type(getattr(self, group)), self.config.values[group])

    @cached_property
    def shift_key(self) -> str | None:
        """The override that moves the shift: `beta`, or `shift.size` for a key in its own group."""
        key = self.shift.key
        if key is None or key in self.reads("shift"):
            return key
        return self.config.links.get(f"shift.{key}", f"shift.{key}")

    @cached_property
    def unused(self) -> dict[str, str]:
        """{key: who ignores it}."""
        used = {*self.reads("task"), *self.reads("shift"), *self.config.links.values()}
        by = f"task={self.task.name} with shift={self.shift.name}"
        unused = {key: by for key in SHARED_KEYS if key not in used}
        if self.model.pretrained:
            unused |= {f"model.{key}": "a pretrained model" for key in ARCHITECTURE}
        return unused

    def ignored(self) -> dict[str, str]:
        """The unused keys that the user gave."""
        return {key: self.unused[key] for key in self.config.given if key in self.unused}
