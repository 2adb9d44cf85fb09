"""Run a module on Lightning, on one device or as one rank of a DDP job."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from gevrey_ood.errors import UserError
from gevrey_ood.training.module import TeacherForcing
from gevrey_ood.training.monitor import Monitor
from gevrey_ood.training.ranks import Rank
from gevrey_ood.training.spec import TrainerSpec

for _name in ("pytorch_lightning", "lightning_fabric"):
    logging.getLogger(_name).setLevel(logging.ERROR)


class RankLost(UserError):
    """Another process of this training has gone."""


class _StartedElsewhere(LightningEnvironment):
    """Tells Lightning that every rank is already running.

    Left alone, it would start the command again for each rank, which replays a whole multirun, and
    under SLURM it would compete with submitit for the requeue.
    """

    def __init__(self, place: Rank) -> None:
        super().__init__()
        self.place = place

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return self.place.address

    @property
    def main_port(self) -> int:
        return self.place.port

    def local_rank(self) -> int:
        return self.place.local_rank

    def node_rank(self) -> int:
        return self.place.node


def fit(module: TeacherForcing, monitor: Monitor, devices: list[torch.device], place: Rank) -> None:
    """Train the remaining steps on this node's `devices`. The module ends on the CPU."""
    spec, kind = module.spec, devices[0].type
    if spec.compile:
        module.model.compile(mode="reduce-overhead" if kind == "cuda" else None)
    strategy: Any = DDPStrategy(broadcast_buffers=False) if place.world_size > 1 else "auto"
    with torch_settings(spec):
        trainer = pl.Trainer(
            accelerator=kind,
            devices=[device.index for device in devices] if kind == "cuda" else len(devices),
            num_nodes=spec.num_nodes,
            strategy=strategy,
            plugins=[_StartedElsewhere(place)],
            max_steps=spec.max_steps - module.progress.step,
            limit_val_batches=0,  # the monitor validates, at absolute steps
            callbacks=[monitor],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
        )
        try:
            trainer.fit(module)
        except RuntimeError as error:
            if place.world_size > 1 and re.search("by peer|Broken pipe|remote process", str(error)):
                raise RankLost(
                    "a rank of the DDP job has stopped; the same command resumes"
                ) from None
            raise
        finally:
            monitor.close()
    monitor.signals.deliver()


@contextmanager
def torch_settings(spec: TrainerSpec) -> Iterator[None]:
    """Torch's global switches for one training, undone for evaluation and later jobs."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if spec.precision == "tf32" else "highest")
    torch.set_flush_denormal(True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_float32_matmul_precision(precision)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
