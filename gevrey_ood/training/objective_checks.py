"""What a user's objective must do, or a resume or DDP would silently give other weights."""

import numpy as np
import torch
from torch import Tensor

from gevrey_ood.errors import UserError
from gevrey_ood.tasks import Array, Task
from gevrey_ood.tasks.streams import Stream, generator
from gevrey_ood.training.objectives import Objective


def check_objective(objective: Objective, task: Task, batch_size: int) -> None:
    name, labels = f"objective={objective.name}", len(task.labels())
    errors = _numbers(4, labels)
    _check_result(f"{name}: `loss`", objective.loss(errors), errors.shape)
    if not objective.has_penalty:
        if type(objective).probes is not Objective.probes:
            raise UserError(f"{name}: `probes` has no effect without a `penalty`")
        return
    chains = task.training_sample(generator(0, Stream.VALIDATION), batch_size)
    each = _check_probes(f"{name}: `probes`", objective, chains)
    outputs, targets = _numbers(2, 3, 1 + each, labels)
    together = objective.penalty(outputs, targets.detach())
    _check_result(f"{name}: `penalty`", together, (3,))
    alone = objective.penalty(outputs[:1], targets[:1].detach())
    if not torch.allclose(alone, together[:1], rtol=1e-4, atol=0):
        raise UserError(
            f"{name}: a row's `penalty` must depend on that row alone, since devices share out "
            "the rows; pair rows and draw random numbers in `probes`"
        )


def _numbers(*shape: int) -> Tensor:
    values = generator(0, Stream.OBJECTIVE).normal(size=shape)
    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


def _check_result(what: str, result: object, shape: tuple[int, ...]) -> None:
    if not (isinstance(result, Tensor) and result.shape == shape):
        found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise UserError(
            f"{what} must return a tensor of shape {tuple(shape)} here, not {found}; the "
            "pipeline takes the mean over rows"
        )
    if not result.requires_grad:
        raise UserError(f"{what} has no gradient, so it would train nothing")


def _check_probes(what: str, objective: Objective, chains: Array) -> int:
    """Returns how many probes a row has."""
    first, again = (objective.probes(chains.copy(), generator(0, Stream.OBJECTIVE)) for _ in "12")
    if not (isinstance(first, tuple) and [type(part) for part in first] == [np.ndarray] * 2):
        raise UserError(f"{what} must return two NumPy arrays: rows, and chains for each")
    rows, probes = first
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or not np.isin(rows, range(len(chains))).all():
        raise UserError(f"{what} must first return row numbers from 0 to {len(chains) - 1}")
    if probes.ndim != 3 or probes.shape[::2] != (len(rows), chains.shape[1]):
        wanted = f"({len(rows)}, k, {chains.shape[1]})"
        raise UserError(f"{what} must return chains of shape {wanted}, not {probes.shape}")
    if not np.isfinite(probes).all():
        raise UserError(f"{what} returned a value that is not finite")
    if not all(map(np.array_equal, first, again)):
        raise UserError(f"{what} must draw from the generator that it is given")
    return probes.shape[1]
