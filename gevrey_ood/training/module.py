"""The Lightning module: teacher forcing, with every choice a function of the absolute step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from gevrey_ood.models.scalar import ScalarTransformer
from gevrey_ood.tasks import Task
from gevrey_ood.tasks.batches import Batches
from gevrey_ood.tasks.streams import Stream, generator, torch_seed
from gevrey_ood.training.optimizer import make_optimizer, set_learning_rate
from gevrey_ood.training.spec import OptimSpec, TrainerSpec

VALIDATION_TOKENS = 8192


@dataclass
class Progress:
    """How far a training has come. With the weights and the optimiser, it is all a resume needs."""

    step: int = 0
    seconds: float = 0.0
    loss_sum: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)


class TeacherForcing(pl.LightningModule):
    """Squared error on the task's labels, each divided by its position's spread.

    Lightning's own step counters restart with each process, so data, learning rate and dropout
    follow `progress.step` instead. That is what makes a resume exact.
    """

    labels: Tensor
    loss_sum: Tensor

    def __init__(
        self, model: ScalarTransformer, task: Task, optim: OptimSpec, spec: TrainerSpec, seed: int
    ) -> None:
        super().__init__()
        self.model, self.task, self.optim, self.spec, self.seed = model, task, optim, spec, seed
        self.progress = Progress()
        self.optimizer_state: dict[str, Any] | None = None
        self.trained = [p for p in model.parameters() if p.requires_grad]
        self.register_buffer("labels", torch.from_numpy(task.labels().copy()), persistent=False)
        self.register_buffer("loss_sum", torch.zeros(()), persistent=False)
        size = max(16, VALIDATION_TOKENS // sum(task.shape))
        chains = task.validation_sample(generator(seed, Stream.VALIDATION), size)
        self.validation_batch = torch.tensor(chains, dtype=torch.float32)
        self.dropout_seed = torch_seed(seed, Stream.DROPOUT)

    def train_dataloader(self) -> Iterator[Tensor]:
        """This rank's slice of each remaining global batch. A block moves to the device at once."""
        share = self.spec.batch_size // self.trainer.world_size
        mine = slice(self.global_rank * share, (self.global_rank + 1) * share)
        batches = Batches(self.task, self.seed, self.spec.batch_size)
        for block in batches.blocks(self.progress.step, self.spec.max_steps):
            yield from torch.tensor(block[:, mine], dtype=torch.float32, device=self.device)

    def losses(self, chains: Tensor) -> tuple[Tensor, Tensor]:
        """The loss to minimise, and its squared error alone."""
        predictions, penalty = self.model(chains[:, :-1], bf16=self.spec.precision == "bf16")
        errors = (predictions - chains[:, 1:]) / self.model.spread[1:]
        error = errors.index_select(1, self.labels - 1).square().mean()
        return error + penalty, error.detach()

    def training_step(self, batch: Tensor) -> Tensor:
        self._seed_dropout()
        loss, error = self.losses(batch)
        self._record(error)
        return loss

    def _record(self, loss: Tensor) -> None:
        """Add the global batch's loss, so that rank 0's checkpoint holds every rank's share."""
        if (world := self.trainer.world_size) > 1:
            loss = loss / world
            torch.distributed.all_reduce(loss)
        self.loss_sum += loss  # read only when logged: reading would stall a GPU

    def _seed_dropout(self) -> None:
        # A CPU generator keeps only the low 32 bits, so those must change with step and rank.
        seed = self.dropout_seed + self.progress.step * self.trainer.world_size + self.global_rank
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        set_learning_rate(optimizer, self.optim.factor(self.progress.step, self.spec.max_steps))
        if self.optim.clip:
            torch.nn.utils.clip_grad_norm_(self.trained, self.optim.clip, foreach=True)

    @torch.no_grad()
    def validation_step(self, batch: Tensor) -> dict[str, float]:
        """Each step's teacher-forced squared error on the query, in the task's units."""
        steps = self.task.shape[1]
        batch = batch.to(self.device)
        errors = (self.model.eval().predict(batch[:, :-1]) - batch[:, 1:])[:, -steps:]
        self.model.train()
        return {f"val_mse_step{h}": e for h, e in enumerate(errors.square().mean(0).tolist(), 1)}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = make_optimizer(self.model, self.optim)
        if self.optimizer_state is not None:
            optimizer.load_state_dict(self.optimizer_state)
        return optimizer
