"""A job: one model, and the shifts to evaluate it under."""

import logging
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from gevrey_ood.errors import UserError
from gevrey_ood.pipeline.build import as_settings, build
from gevrey_ood.pipeline.compose import Config
from gevrey_ood.pipeline.plan import Plan
from gevrey_ood.runs.files import require_writable
from gevrey_ood.runs.provenance import outside_code
from gevrey_ood.settings import digest
from gevrey_ood.tasks import Shift, check_task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    plan: Plan
    shifts: list[Shift]
    label: str = ""
    """The settings that tell it from the other jobs of its sweep."""

    @property
    def name(self) -> str:
        return self.plan.run.path.name + (f" ({self.label})" if self.label else "")

    def to_json(self) -> dict[str, Any]:
        shifts = [as_settings(shift) for shift in self.shifts]
        config, run = asdict(self.plan.config), self.plan.run.path.name
        return {"config": config, "shifts": shifts, "label": self.label, "run": run}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        plan = Plan.of(Config(**data["config"]))
        if plan.run.path.name != data["run"]:
            raise UserError(f"the data or code of {data['run']} changed after it was submitted")
        return cls(
            plan, [build(Shift, {"shift": shift}) for shift in data["shifts"]], data["label"]
        )


@dataclass(frozen=True)
class Launch:
    """What the jobs of one command share."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    group: str | None = None
    """The sweep's name in W&B. A sweep's jobs evaluate only what is missing."""
    quiet: bool = False
    at_once: int = 1
    """How many jobs share a machine."""


def check(jobs: Sequence[Job]) -> None:
    """Refuse what would fail, before anything is written."""
    for out in {job.plan.out for job in jobs}:
        require_writable("out", out)
    for job in {(job.plan.variant, *(s.id for s in job.shifts)): job for job in jobs}.values():
        check_task(job.plan.task, job.shifts)
    for plan in (job.plan for job in jobs):
        meta = plan.run.meta
        if meta:
            require_writable("run", plan.run.path)
        if meta and not plan.top.run and digest(meta["identity"], 32) != digest(plan.identity, 32):
            raise UserError(f"{plan.run.path} holds another model; move it, or choose another out")


def warn(jobs: Sequence[Job], plans: Sequence[Plan]) -> None:
    """Each warning once. A key is ignored only if all the `plans` that were given it ignore it."""
    ignored = {key: by for plan in plans for key, by in plan.ignored().items()}
    used = {key for plan in plans for key in set(plan.config.given) - plan.ignored().keys()}
    notes = [
        f"{key} has no effect: {by} ignores it" for key, by in ignored.items() if key not in used
    ]
    for job in jobs:
        task = job.plan.task
        notes += task.notes() + [note for shift in job.shifts for note in shift.notes(task)]
        if not job.plan.top.retrain:
            notes += job.plan.run.changed_code(outside_code(task))
    for note in dict.fromkeys(notes):
        log.warning(note)
