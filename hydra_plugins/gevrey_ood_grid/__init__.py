"""The sweeper of gevrey-ood. Hydra finds sweepers only in the `hydra_plugins` namespace.

Every Hydra program in the environment imports this file, and may do so again in each job.
So it imports nothing but Hydra at first, and defines no class that other code compares with.
"""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class GridSweeper(Sweeper):
    """Calls the program once, with a `Grid` in place of one job's config.

    Hydra's basic sweeper shows a program one job at a time. Ours must see them all first: to
    refuse a bad one before any starts, to find the distinct models, and to share out the GPUs.
    """

    def __init__(self, params: dict[str, str] | None = None) -> None:
        self.params = params or {}

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.hydra_context, self.task_function, self.config = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> Any:
        from gevrey_ood.sweeps.grid import Grid

        assert self.config is not None and self.hydra_context is not None
        typed = {argument.partition("=")[0].lstrip("+") for argument in arguments}
        params = [f"{k}={v}" for k, v in self.params.items() if k.lstrip("+") not in typed]
        return self.task_function(Grid(params + arguments, self.config, self.hydra_context))
