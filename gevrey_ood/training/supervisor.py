"""What happens between training steps: checkpoints, stopping on a signal, and the progress bar."""

import logging
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from tqdm import tqdm

from gevrey_ood.errors import UserError
from gevrey_ood.training.module import TeacherForcing
from gevrey_ood.training.signals import HeldSignals, Interrupted

log = logging.getLogger(__name__)
SAVE_COST_SHARE = 0.05
tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a stopped worker would leak


class RankLost(UserError):
    """Another process of this training has gone."""


@dataclass(frozen=True)
class Saving:
    """Where a training's checkpoint goes. Only rank 0 writes it, and has the callables."""

    path: Path
    made_by: dict[str, Any] = field(default_factory=dict)
    before: Callable[[], None] = lambda: None
    after: Callable[[], None] = lambda: None
    each_step: Callable[[int], None] = lambda step: None
    """Called after each training step but the last, and before that step's checkpoint."""


class Supervisor(pl.Callback):
    """The first of the callbacks. It saves before a step, when the others are done with the last.

    Rank 0 decides when to save and when to stop, and tells the other ranks at each step.
    """

    def __init__(self, module: TeacherForcing, saving: Saving) -> None:
        self.module, self.saving = module, saving
        self.signals = HeldSignals()
        self.bar: Any = None

    def on_train_start(self, trainer: pl.Trainer, *_: Any) -> None:
        spec, state = self.module.spec, self.module.state
        self.signals.hold()
        self.began = time.monotonic() - state.seconds
        self.save_at = time.monotonic() + spec.checkpoint_seconds
        self.bar = tqdm(
            desc="Training",
            initial=state.train_step,
            total=spec.max_steps,
            unit="step",
            mininterval=0.25 if sys.stderr.isatty() else 10,
            disable=not (
                spec.progress and trainer.is_global_zero and not trainer.progress_bar_callback
            ),
        )
        self.seen_step = state.train_step

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        if (step := self.module.state.train_step) > self.seen_step:
            self._show(step)
            self.saving.each_step(step)
            if self._as_rank_0_says(bool(self.signals.pending) or time.monotonic() >= self.save_at):
                self.save(trainer)
                self._stop_if_signalled(trainer)
        self.module.seed_batch()

    def on_validation_end(self, *_: Any) -> None:
        if self.bar is not None:  # a sanity check comes before it
            loss = self.module.state.history[-1]["train_loss"]
            self.bar.set_postfix_str(f"loss {loss:.1e}", refresh=False)

    def on_train_end(self, *_: Any) -> None:
        self._show(self.module.state.train_step)

    def _show(self, step: int) -> None:
        self.bar.update(step - self.seen_step)
        self.seen_step = step

    def _as_rank_0_says(self, answer: bool) -> bool:
        if self.module.trainer.world_size == 1:
            return answer
        shared = torch.tensor(float(answer), device=self.module.device)
        torch.distributed.broadcast(shared, 0)
        return bool(shared)

    def save(self, trainer: pl.Trainer) -> None:
        """Every rank calls this."""
        module, state, start = self.module, self.module.state, time.monotonic()
        module.require_finite(all(t.isfinite().all() for t in (module.sums, *module.trained)))
        state.loss_sum, state.penalty_sum = module.sums.tolist()
        state.seconds, state.should_stop = start - self.began, trainer.should_stop
        self.saving.before()
        entries = {"state": asdict(state), "made_by": self.saving.made_by}
        trainer.save_checkpoint(self.saving.path, weights_only=False, storage_options=entries)
        self.saving.after()
        # A large model saves less often, so that saving stays a small share of the time.
        cost, wanted = time.monotonic() - start, module.spec.checkpoint_seconds
        self.save_at = start + (wanted and max(wanted, cost / SAVE_COST_SHARE))

    def _stop_if_signalled(self, trainer: pl.Trainer) -> None:
        """All ranks leave together, so that none is left waiting in a collective."""
        stop: BaseException | None = None
        if trainer.is_global_zero and self.signals.pending:
            step = self.module.state.train_step
            log.warning("interrupted; step %d is saved, and the same command resumes", step)
            try:
                self.signals.deliver()
            except BaseException as raised:
                stop = raised
        elif not trainer.is_global_zero:
            self.signals.pending.clear()
        if self._as_rank_0_says(stop is not None):
            raise Interrupted from stop or RankLost("rank 0 has stopped")

    def close(self) -> None:
        self.signals.release()
        if self.bar is not None:
            self.bar.close()
