"""Bring the ranks of one DDP training together.

Rank 0 holds the run's lock and decides whether there is anything to train. It starts the other
ranks itself, unless `srun` or `torchrun` has. Every rank shows that it means the same run.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from gevrey_ood.errors import UserError
from gevrey_ood.pipeline.plan import Plan
from gevrey_ood.runs.provenance import python_path
from gevrey_ood.training.ranks import LOOPBACK, Rank

GATHER_SECONDS = 600
PATIENCE = timedelta(days=30)  # rank 0 may be waiting for another job's whole training


class Team:
    """One rank's end of the meeting place."""

    def __init__(self, plan: Plan, place: Rank, started: bool) -> None:
        self.plan, self.started = plan, started
        self.followers: list[subprocess.Popen[str]] = []
        self.store = _open_store(place)
        self.place = replace(place, port=self.store.port)

    def announce(self, checkpoint: Path | None, devices: list[torch.device]) -> None:
        """On rank 0: train from `checkpoint`, or with None do not. Waits until all have heard."""
        if self.store.check([_key("orders")]) or not (checkpoint or self.started):
            return
        self.store.set(_key("orders"), str(checkpoint.absolute()) if checkpoint else "")
        if not self.started:
            self.followers = [self._spawn(i, devices) for i in range(1, self.place.world_size)]
        deadline = time.monotonic() + GATHER_SECONDS
        for rank in range(1, self.place.world_size):
            while not self.store.check([_key(rank)]):
                if time.monotonic() > deadline or any(f.poll() is not None for f in self.followers):
                    raise UserError(f"rank {rank} of the DDP job did not start")
                time.sleep(0.05)
            if (theirs := self.store.get(_key(rank)).decode()) != self.plan.id:
                raise UserError(f"rank {rank} would train {theirs}, and rank 0 {self.plan.id}")

    def orders(self) -> Path | None:
        """On the other ranks: the checkpoint to train from, or None."""
        self.store.wait([_key("orders")], PATIENCE)
        checkpoint = self.store.get(_key("orders")).decode()
        self.store.set(_key(self.place.rank), self.plan.id)
        return Path(checkpoint) if checkpoint else None

    def join(self, devices: list[torch.device]) -> None:
        """Start the process group here, or Lightning would listen on every interface."""
        if self.place.address == LOOPBACK:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])
        dist.init_process_group(
            "nccl" if devices[0].type == "cuda" else "gloo",
            store=dist.PrefixStore(_key("group"), self.store),
            rank=self.place.rank,
            world_size=self.place.world_size,
        )

    def _spawn(self, rank: int, devices: list[torch.device]) -> "subprocess.Popen[str]":
        orders = {
            "config": asdict(self.plan.config),
            "place": asdict(replace(self.place, rank=rank, local_rank=rank)),
            "devices": list(map(str, devices)),
            "threads": torch.get_num_threads(),
        }
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gevrey_ood.pipeline.follower"],
            stdin=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": python_path()},
            start_new_session=True,  # Ctrl-C is for rank 0, which saves before it stops
        )
        print(json.dumps(orders), file=process.stdin, flush=True)
        return process

    def dismiss(self) -> None:
        for process in self.followers:
            process.kill()
            process.communicate()


@contextmanager
def leading(plan: Plan, place: Rank | None) -> Iterator[Team | None]:
    """Rank 0's team, or None for a job on one device. `place` is given if the ranks are running."""
    if plan.trainer.world_size == 1:
        yield None
        return
    team = Team(plan, place or Rank(world_size=plan.trainer.world_size), place is not None)
    try:
        yield team
    except UserError:
        team.announce(None, [])  # or ranks that are still starting would wait for nobody
        raise
    finally:
        team.dismiss()


def check_place(plan: Plan, place: Rank | None) -> None:
    spec = plan.trainer
    if place is None and spec.num_nodes > 1:
        raise UserError(
            f"trainer.num_nodes={spec.num_nodes} needs srun, torchrun or the SLURM launcher"
        )
    if place is not None and place.world_size != spec.world_size:
        raise UserError(
            f"{place.world_size} tasks were started, but trainer.devices × trainer.num_nodes "
            f"is {spec.world_size}"
        )


def _key(name: object) -> str:
    return f"gevrey-ood/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{name}"


def _open_store(place: Rank) -> dist.TCPStore:
    timeout = timedelta(seconds=GATHER_SECONDS)
    if place.rank or os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return dist.TCPStore(place.address, place.port, timeout=timeout)
    server = socket.create_server((LOOPBACK if place.address == LOOPBACK else "", place.port))
    return dist.TCPStore(
        place.address,
        server.getsockname()[1],
        is_master=True,
        timeout=timeout,
        wait_for_workers=False,
        master_listen_fd=server.detach(),
        use_libuv=False,
    )
