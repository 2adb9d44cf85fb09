"""What a run's folder says about the model in it. Each function needs the run's lock."""

from collections.abc import Sequence
from pathlib import Path

import torch
from omegaconf import OmegaConf

from gevrey_ood.config.plan import Plan
from gevrey_ood.runs import provenance
from gevrey_ood.runs.files import checksum, write_text
from gevrey_ood.training.devices import device_name
from gevrey_ood.workflow.job import Invocation


def describe(plan: Plan, device: torch.device, train_step: int = 0) -> None:
    """Mark the run as incomplete, and store all that evaluating it will need."""
    run = plan.run
    write_text(run.config, OmegaConf.to_yaml(plan.resolved()))
    run.update(
        status="incomplete",
        error=None,
        run=plan.id,
        variant=plan.variant,
        identity=plan.identity,
        centre=None if plan.centre is None else plan.centre.tolist(),
        split=plan.task.facts(),
        step=train_step,
        versions=provenance.versions(),
        commit=provenance.commit(),
        **plan.code,
        device=device_name(device),
        world_size=plan.trainer.world_size,
        threads=torch.get_num_threads(),
        choices=plan.config.choices,
        folders=plan.config.folders,
        task_files=plan.task.store(run.path),
    )


def finish(plan: Plan, model_files: Sequence[Path], invocation: Invocation) -> None:
    checksums = {str(path.relative_to(plan.run.path)): checksum(path) for path in model_files}
    plan.run.update(status="finished", launch=invocation.id, model_files=checksums)
