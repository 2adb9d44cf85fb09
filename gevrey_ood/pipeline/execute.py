"""Run one job in this process: train or reuse, evaluate, log."""

import logging
from dataclasses import replace

import torch

from gevrey_ood.pipeline import rows
from gevrey_ood.pipeline.devices import find_devices, set_threads
from gevrey_ood.pipeline.evaluate import evaluate_run, log_run
from gevrey_ood.pipeline.job import Job, Launch
from gevrey_ood.pipeline.plan import Plan
from gevrey_ood.pipeline.team import Team, check_place, leading
from gevrey_ood.reporting.terminal import results_table, smoothness_line
from gevrey_ood.reporting.tracking import track
from gevrey_ood.training.ranks import Rank

log = logging.getLogger(__name__)


def execute(job: Job, launch: Launch, place: Rank | None = None, first_gpu: int = 0) -> None:
    """`place` is this process's rank, if something else has started one for each device."""
    plan = job.plan
    check_place(plan, place)
    spec = plan.trainer
    if plan.top.run:  # evaluation is in float32, however the run was trained
        spec = spec.model_copy(update={"precision": "fp32"})
    devices = find_devices(spec, first_gpu)
    set_threads(spec, plan.model, launch.at_once)
    if place and place.rank:
        from gevrey_ood.pipeline.follower import follow

        follow(plan, place, devices)
        return
    if launch.quiet or launch.at_once > 1:
        plan = replace(plan, trainer=plan.trainer.model_copy(update={"progress": False}))
    with leading(plan, place) as team:
        _lead(replace(job, plan=plan), launch, devices, team)
    if not launch.quiet:
        print(_summary(job), flush=True)


def _needs_training(plan: Plan, launch: Launch) -> bool:
    forced = plan.top.retrain and plan.run.meta.get("launch") != launch.id
    return forced or not plan.run.finished


def _lead(job: Job, launch: Launch, devices: list[torch.device], team: Team | None) -> None:
    plan, module = job.plan, None
    if _needs_training(plan, launch):
        from gevrey_ood.pipeline.train import new_module  # Lightning: reuse does without it

        module = new_module(plan)  # before the folder is made, so that a bad model leaves none
    details = {
        "name": plan.run.path.name + (f" {job.label}" if job.label else ""),
        "group": launch.group,
        "job_type": "evaluate" if plan.top.run else "train",
        "config": plan.resolved() | {"run": plan.run.path.name},
    }
    with plan.run.lock(), track(plan.logger, plan.out, **details) as tracker:
        trains = _needs_training(plan, launch)  # another job may have trained it meanwhile
        if trains:
            from gevrey_ood.pipeline.train import Training, new_module

            Training(plan, module or new_module(plan), devices, launch.id)(tracker, team)
        elif not plan.top.run:
            log.info("Reusing the weights in %s; retrain=true trains them again", plan.run.path)
        if team:
            team.announce(None, devices)
        evaluate_run(plan, job.shifts, devices[0], again=launch.group is None)
        log_run(tracker, plan, job.shifts, history=not trains)


def _summary(job: Job) -> str:
    plan = job.plan
    parts = ["", results_table(rows.stored_rows("results", plan, job.shifts), plan.shift.id)]
    if len(smoothness := rows.stored_rows("smoothness", plan, job.shifts)):
        parts.append(smoothness_line(smoothness))
    return "\n".join([*parts, f"Run: {plan.run.path}"])
