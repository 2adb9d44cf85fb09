"""What happens between steps: validation, logging, the progress bar and checkpoints."""

import logging
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import torch
from tqdm import tqdm

from gevrey_ood.errors import UserError
from gevrey_ood.training.module import TeacherForcing
from gevrey_ood.training.signals import HeldSignals

log = logging.getLogger(__name__)
SAVE_COST_SHARE = 0.05
tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a stopped worker would leak


class Diverged(UserError):
    """The loss or the weights stopped being finite."""


class Monitor(pl.Callback):
    """Calls `on_row` with each logged row and `save` when a checkpoint is due, on rank 0 alone."""

    def __init__(
        self,
        module: TeacherForcing,
        on_row: Callable[[dict[str, float]], None] = lambda row: None,
        save: Callable[[], None] = lambda: None,
    ) -> None:
        self.module, self.on_row, self.save = module, on_row, save
        self.signals = HeldSignals()
        self.bar: Any = None

    def on_train_start(self, trainer: pl.Trainer, *_: Any) -> None:
        spec, progress = self.module.spec, self.module.progress
        self.signals.hold()
        self.began = time.monotonic() - progress.seconds
        self.save_at = time.monotonic() + spec.checkpoint_seconds
        self.bar = tqdm(
            desc="Training",
            initial=progress.step,
            total=spec.max_steps,
            unit="step",
            mininterval=0.25 if sys.stderr.isatty() else 10,
            disable=not (spec.progress and trainer.is_global_zero),
        )

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        spec, progress = self.module.spec, self.module.progress
        progress.step += 1
        self.bar.update()
        last = progress.step == spec.max_steps
        if not trainer.is_global_zero:
            self.signals.pending.clear()  # rank 0 decides when the job stops
            return
        if last or progress.step % spec.log_every == 0:
            self._log()
        if last or self.signals.pending or time.monotonic() >= self.save_at:
            stopping = bool(self.signals.pending)
            self._checkpoint()
            if stopping:
                log.warning(
                    "interrupted; step %d is saved, and the same command resumes", progress.step
                )
                self.signals.deliver()

    def _log(self) -> None:
        module, progress = self.module, self.module.progress
        count = (progress.step - 1) % module.spec.log_every + 1
        loss = module.loss_sum.item() / count
        module.loss_sum.zero_()
        row = {"step": progress.step, "train_loss": loss}
        row |= module.validation_step(module.validation_batch)
        self._require(all(map(math.isfinite, row.values())))
        progress.history.append(row)
        self.on_row(row)
        self.bar.set_postfix_str(f"loss {loss:.1e}", refresh=False)

    def _checkpoint(self) -> None:
        module, start = self.module, time.monotonic()
        self._require(all(torch.isfinite(t).all() for t in (module.loss_sum, *module.trained)))
        module.progress.seconds = start - self.began
        self.save()
        # A large model saves less often, so that saving stays a small share of the time.
        cost, wanted = time.monotonic() - start, module.spec.checkpoint_seconds
        self.save_at = start + (wanted and max(wanted, cost / SAVE_COST_SHARE))

    def _require(self, finite: bool) -> None:
        if not finite:
            raise Diverged(
                f"the loss is not finite by step {self.module.progress.step}; "
                "try a lower optim.lr or optim.muon_lr"
            )

    def close(self) -> None:
        self.signals.release()
        if self.bar is not None:
            self.bar.close()
