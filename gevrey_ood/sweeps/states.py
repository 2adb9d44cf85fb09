"""Where each job of a sweep stands, and what its report has to say about it."""

from gevrey_ood.errors import Damaged
from gevrey_ood.reporting.terminal import unlearnt
from gevrey_ood.workflow import figures, rows
from gevrey_ood.workflow.checks import fault
from gevrey_ood.workflow.edits import edits
from gevrey_ood.workflow.job import Job


def state_of(job: Job) -> str:
    """`done`, `incomplete`, `failed`, `not started`, or `unusable` with its cause in brackets."""
    try:
        cause = fault(job.plan)
        return f"unusable ({cause})" if cause else rows.state(job.plan, job.shifts)
    except Damaged as error:
        return f"unusable ({error})"


def has_work(job: Job, state: str) -> bool:
    if job.plan.retrain or state != "done":
        return not fault(job.plan) if job.plan.retrain else not state.startswith("unusable")
    return bool(rows.doubts(job.plan, job.shifts) or figures.undrawn(job.plan, job.shifts))


def cautions(job: Job) -> list[str]:
    """What a reader of a done job's numbers should know first."""
    plan = job.plan
    untrained = unlearnt(rows.stored_rows("results", plan, job.shifts))
    return [
        *(f"{job.name}: {line}" for line in untrained),
        *edits(plan.run, plan.task, plan.code["files"]),
        *rows.doubts(plan, job.shifts),
    ]
