"""A DDP rank above 0. It computes gradients and writes nothing."""

import json
import os
import sys
import threading
from contextlib import suppress

import torch
from torch.distributed import DistError

from gevrey_ood.pipeline.compose import Config
from gevrey_ood.pipeline.plan import Plan
from gevrey_ood.pipeline.team import Team
from gevrey_ood.pipeline.train import new_module
from gevrey_ood.training import checkpoint
from gevrey_ood.training.fit import RankLost, fit
from gevrey_ood.training.monitor import Monitor
from gevrey_ood.training.ranks import Rank


def follow(plan: Plan, place: Rank, devices: list[torch.device]) -> None:
    """Train beside rank 0. If that stops, so does this, and rank 0 says why."""
    with suppress(DistError, RankLost):
        team = Team(plan, place, started=True)
        if path := team.orders():
            module = new_module(plan)
            checkpoint.restore(module, path)
            team.join(devices)
            fit(module, Monitor(module), devices, place)


def _end_with_rank_0() -> None:
    os.read(0, 1)  # returns when the pipe closes, however rank 0 ends
    os._exit(1)


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_rank_0, daemon=True).start()
    torch.set_num_threads(orders["threads"])
    devices = list(map(torch.device, orders["devices"]))
    follow(Plan.of(Config(**orders["config"])), Rank(**orders["place"]), devices)


if __name__ == "__main__":
    main()
