"""Train a plan's model into its run, from wherever it had got to."""

import logging
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import torch

from gevrey_ood.config.plan import Plan
from gevrey_ood.errors import UserError
from gevrey_ood.evaluation import tables
from gevrey_ood.models import Decoder, TrainableModel
from gevrey_ood.models.checks import check_network, check_stored
from gevrey_ood.reporting.tracking import Tracker
from gevrey_ood.runs.sources import own_files
from gevrey_ood.tasks import Array
from gevrey_ood.tasks.batches import scales
from gevrey_ood.tasks.streams import Stream, generator, torch_seed
from gevrey_ood.training import checkpoint
from gevrey_ood.training.callbacks import check_callbacks, make_callbacks
from gevrey_ood.training.devices import device_name
from gevrey_ood.training.fit import fit
from gevrey_ood.training.history import with_mean
from gevrey_ood.training.module import Diverged, TeacherForcing, TrainingState, metric_names
from gevrey_ood.training.optimizer import check_optimizer
from gevrey_ood.training.options import check_options
from gevrey_ood.training.process_state import quiet_lightning, torch_settings
from gevrey_ood.training.rendezvous import Rendezvous
from gevrey_ood.training.supervisor import Saving
from gevrey_ood.workflow import record
from gevrey_ood.workflow.job import Invocation

log = logging.getLogger(__name__)


def check_training(plan: Plan) -> None:
    """Refuse the callbacks, options or optimiser that are known to fail."""
    with quiet_lightning(), torch_settings(plan.trainer):
        has_logger = plan.logger.mode != "disabled" or plan.logger.lightning is not None
        callbacks = make_callbacks(plan.callbacks, plan.run.path)
        check_callbacks(callbacks, metric_names(plan.task), has_logger)
        check_options(plan.trainer)
        check_optimizer(plan.optim)


def new_module(plan: Plan) -> TeacherForcing:
    assert isinstance(plan.model, TrainableModel)
    seed = torch_seed(plan.seed, Stream.WEIGHTS)
    (mean, spread), centre = scales(plan.task), 0.0 if plan.centre is None else plan.centre
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = plan.model.create(mean - centre, spread)
        if type(plan.model) is not Decoder:
            check_network(network, _some_chains(plan))
    return TeacherForcing(network, plan.task, plan.optim, plan.trainer, plan.seed, centre)


def _some_chains(plan: Plan) -> Array:
    chains = plan.task.sample(generator(plan.seed, Stream.VALIDATION), 8)
    return chains if plan.centre is None else chains - plan.centre


class Training:
    """Needs the run's lock. A forced retraining leaves the old run whole until its last step."""

    def __init__(
        self, plan: Plan, module: TeacherForcing, devices: list[torch.device], ranks: Rendezvous
    ) -> None:
        self.plan, self.module, self.devices, self.ranks = plan, module, devices, ranks
        self.replaces = plan.run.finished
        self.checkpoint = plan.run.retrain_checkpoint if plan.retrain else plan.run.checkpoint
        self.made_by = {"run": plan.id, **plan.code}

    def run(self, tracker: Tracker, invocation: Invocation) -> None:
        run = self.plan.run
        self._restore()
        state = self.module.state
        ended = state.ended or state.train_step == self.plan.trainer.max_steps
        if not self.replaces:
            record.describe(self.plan, self.devices[0], state.train_step)
            if self.plan.retrain or not ended:  # else the same weights come back from last.ckpt
                run.forget_evaluations()
        self._say_start()
        for row in state.history:
            tracker.training(with_mean(row))
        if not ended:
            self._fit(tracker)
        self._finish(invocation)

    def _restore(self) -> None:
        if (saved := checkpoint.read(self.checkpoint)) is None:
            return
        if self._same_code(saved):
            self.module.load_state_dict(saved["state_dict"])
            self.module.resume(TrainingState(**saved["state"]))
            return
        aside = self.checkpoint.replace(self.checkpoint.with_name("other.ckpt"))
        log.warning(
            "the checkpoint was made by other code, data or settings, so training starts again "
            "from step 0; it is kept as %s",
            aside,
        )

    def _same_code(self, saved: checkpoint.Checkpoint) -> bool:
        if "made_by" in saved:
            return saved["made_by"] == self.made_by
        # Format 1 recorded the task's own file alone, and for a retraining nothing.
        now = own_files(self.plan.task)
        return not now or (not self.replaces and self.plan.run.meta.get("code") == now)

    def _say_start(self) -> None:
        plan, start = self.plan, self.module.state.train_step
        what = f"Resuming {plan.id} at step {start:,} of" if start else f"Training {plan.id} for"
        count = f"{plan.trainer.world_size} × " if plan.trainer.world_size > 1 else ""
        steps = f"{plan.trainer.max_steps:,}"
        log.info("%s %s steps on %s%s", what, steps, count, device_name(self.devices[0]))

    def _fit(self, tracker: Tracker) -> None:
        plan, run = self.plan, self.plan.run
        saving = Saving(self.checkpoint, self.made_by, before=run.check_lock, after=self._saved)
        callbacks = make_callbacks(plan.callbacks, run.path)
        self._gather_ranks()
        try:
            with self.ranks.process_group(self.devices, lambda: self.module.state.batches):
                logger = tracker.lightning_logger()
                fit(self.module, saving, self.devices, self.ranks.rank, callbacks, logger)
        except Diverged as error:
            run.retrain_checkpoint.unlink(missing_ok=True)
            if not self.replaces:
                run.update(status="failed", error=str(error))
            raise

    def _gather_ranks(self) -> None:
        message = {
            "config": asdict(self.plan.config),
            "devices": list(map(str, self.devices)),
            "threads": torch.get_num_threads(),
        }
        self.ranks.start_followers("gevrey_ood.workflow.follower", message)
        state = asdict(self.module.state)
        self.ranks.send({"checkpoint": str(self.checkpoint.absolute()), "state": state})

    def _saved(self) -> None:
        if not self.replaces:
            self._record_state()

    def _record_state(self) -> None:
        run, state = self.plan.run, self.module.state
        if state.history:
            tables.write(run.history, pd.DataFrame(state.history))
        run.update(step=state.train_step, batches=state.batches, seconds=round(state.seconds, 2))

    def _finish(self, invocation: Invocation) -> None:
        """Old rows go before new weights come, so that a kill never leaves the two together."""
        plan, step = self.plan, self.module.state.train_step
        if step < plan.trainer.max_steps:
            log.info("Stopped early, at step %s", f"{step:,}")
        if self.replaces:
            record.describe(plan, self.devices[0], step)
            plan.run.forget_evaluations()
        self.checkpoint.replace(plan.run.checkpoint)
        self._record_state()
        record.finish(plan, self._save_model(), invocation)

    def _save_model(self) -> list[Path]:
        plan, network = self.plan, self.module.model
        assert isinstance(plan.model, TrainableModel)
        files = plan.model.save(network, plan.run.path)
        if type(plan.model) is not Decoder:
            if not isinstance(files, list):
                raise UserError("model: `save` must return a list of the paths that it wrote")
            check_network(network, chains := _some_chains(plan))  # zero weights had hidden a leak
            loaded = plan.model.load(plan.run.path, plan.task.shape, "cpu")
            check_stored(network, loaded, chains, plan.task.shape[1])
        return files
