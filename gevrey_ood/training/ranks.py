"""Where a process stands among the ranks of one training."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rank:
    rank: int = 0
    local_rank: int = 0
    node: int = 0
    world_size: int = 1
    address: str = "127.0.0.1"
    port: int = 0
