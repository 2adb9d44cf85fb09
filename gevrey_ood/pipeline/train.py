"""Train a plan's model into its run, from wherever it had got to."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from omegaconf import OmegaConf
from safetensors.torch import save

from gevrey_ood.evaluation import tables
from gevrey_ood.models import backbone
from gevrey_ood.models.scalar import create
from gevrey_ood.pipeline.devices import device_name
from gevrey_ood.pipeline.plan import Plan
from gevrey_ood.pipeline.team import Team
from gevrey_ood.reporting.tracking import Tracker
from gevrey_ood.runs import provenance
from gevrey_ood.runs.files import write_bytes, write_text
from gevrey_ood.tasks.batches import scales
from gevrey_ood.tasks.streams import Stream, torch_seed
from gevrey_ood.training import checkpoint
from gevrey_ood.training.fit import fit
from gevrey_ood.training.module import TeacherForcing
from gevrey_ood.training.monitor import Diverged, Monitor
from gevrey_ood.training.ranks import Rank

log = logging.getLogger(__name__)


def new_module(plan: Plan) -> TeacherForcing:
    seed = plan.top.seed
    model = create(plan.model, *scales(plan.task), torch_seed(seed, Stream.WEIGHTS))
    return TeacherForcing(model, plan.task, plan.optim, plan.trainer, seed)


class Training:
    """Needs the run's lock. A forced retraining leaves the old run whole until its last step."""

    def __init__(
        self, plan: Plan, module: TeacherForcing, devices: list[torch.device], launch: str
    ) -> None:
        self.plan, self.module, self.devices, self.launch = plan, module, devices, launch
        self.run = plan.run
        self.replaces = self.run.finished
        self.checkpoint: Path = (
            self.run.retrain_checkpoint if plan.top.retrain else self.run.checkpoint
        )

    def __call__(self, tracker: Tracker, team: Team | None) -> None:
        module, steps = self.module, self.plan.trainer.max_steps
        checkpoint.restore(module, self.checkpoint)
        start = module.progress.step
        if not self.replaces:
            self._describe()
        what = (
            f"Resuming {self.plan.id} at step {start:,} of"
            if start
            else f"Training {self.plan.id} for"
        )
        log.info("%s %s steps on %s", what, f"{steps:,}", self._where())
        for row in module.progress.history:
            tracker.training(row)
        if start < steps:
            self._fit(tracker, team)
        self._finish()

    def _where(self) -> str:
        world = self.plan.trainer.world_size
        return (f"{world} × " if world > 1 else "") + device_name(self.devices[0])

    def _fit(self, tracker: Tracker, team: Team | None) -> None:
        if not self.replaces:
            self.run.forget_evaluations()
        if team:
            team.announce(self.checkpoint, self.devices)
            team.join(self.devices)
        monitor = Monitor(self.module, tracker.training, self._save)
        try:
            fit(self.module, monitor, self.devices, team.place if team else Rank())
        except Diverged as error:
            self.run.retrain_checkpoint.unlink(missing_ok=True)
            if not self.replaces:
                self.run.update(status="failed", error=str(error))
            raise

    def _save(self) -> None:
        self.run.check_lock()
        checkpoint.save(self.module, self.checkpoint)
        if not self.replaces:
            self._record_progress()

    def _record_progress(self) -> None:
        progress = self.module.progress
        if progress.history:
            tables.write(self.run.history, pd.DataFrame(progress.history))
        self.run.update(step=progress.step, seconds=round(progress.seconds, 2))

    def _describe(self) -> None:
        """Mark the run as incomplete, and store all that evaluating it will need."""
        plan, run = self.plan, self.run
        resumed = self.checkpoint.exists() and not self.replaces
        facts: dict[str, Any] = {
            "status": "incomplete",
            "error": None,
            "run": plan.id,
            "variant": plan.variant,
            "identity": plan.identity,
            "split": plan.task.facts(),
            "step": self.module.progress.step,
            "versions": provenance.versions(),
            "commit": provenance.commit(),
            # A resumed run still holds what the earlier code taught it.
            "code": provenance.outside_code(plan.task)
            | (run.meta.get("code", {}) if resumed else {}),
            "device": device_name(self.devices[0]),
            "world_size": plan.trainer.world_size,
            "threads": torch.get_num_threads(),
            "choices": plan.config.choices,
            "folders": plan.config.folders,
            "task_files": plan.task.store(run.path),
        }
        write_text(run.config, OmegaConf.to_yaml(plan.resolved()))
        write_text(run.backbone, backbone.to_json(self.module.model.backbone.config))
        run.update(**facts)

    def _finish(self) -> None:
        run = self.run
        if self.replaces:
            self._describe()
            run.forget_evaluations()
        self.checkpoint.replace(run.checkpoint)
        self._record_progress()
        state = self.module.model.state_dict()
        write_bytes(run.weights, save({k: v.cpu().contiguous().clone() for k, v in state.items()}))
        run.update(status="finished", launch=self.launch)
