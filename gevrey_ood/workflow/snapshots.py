"""The snapshots that a plan asks for, and what to tell the user of those that a run has."""

from gevrey_ood.config.plan import Plan
from gevrey_ood.runs.run import Run


def lacking(plan: Plan) -> list[int]:
    """The steps at which a finished run should have a snapshot, and has none."""
    asked = "trainer.snapshots" in plan.config.given or not plan.evaluates_only
    if not (asked and plan.trains and plan.trainer.snapshots):
        return []
    last = plan.run.meta["step"]  # it may have stopped early
    wanted = {min(step, last) for step in plan.trainer.snapshot_steps()}
    return sorted(wanted - set(plan.run.snapshots.steps))


def cautions(run: Run) -> list[str]:
    if not run.snapshots_differ:
        return []
    return [
        f"the snapshots of {run.path} are of a repeat of its training that ended with other "
        "weights, as on another machine, so trajectory.csv does not end at results.csv"
    ]
