"""Name the user's code behind a result, by its files and by the data that it gives.

The files show any edit. The data shows what they cannot: a changed file of numbers, or a module
that is imported by a computed name.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gevrey_ood.errors import UserError
from gevrey_ood.runs.files import checksum
from gevrey_ood.runs.run import Run
from gevrey_ood.runs.sources import Hashes, all_files, is_ours
from gevrey_ood.settings import digest
from gevrey_ood.tasks import AdaptiveShift, Array, Shift, Task
from gevrey_ood.tasks.streams import Stream, generator

CHAINS = 64


def task_code(task: Task, *others: object, targets: Sequence[str] = ()) -> str:
    """A hash of the task's code, the `others'` and the `targets'`; empty if all of it is ours."""
    users = [item for item in (task, *others) if not is_ours(type(item))]
    classes = [type(item).__qualname__ for item in users]
    files = all_files(*users, targets=targets)
    return digest([classes, files, task_data(task)]) if users or targets else ""


def shift_code(task: Task, shift: Shift) -> str:
    """A hash of the shift's code, a dot, and a hash of its data; empty for one of ours."""
    if is_ours(type(shift)):
        return ""
    files = digest([type(shift).__qualname__, all_files(shift)])
    if isinstance(shift, AdaptiveShift):
        return f"{files}."
    return f"{files}.{_of_data(shift.sample(task, generator(0, Stream.VALIDATION), CHAINS))}"


def task_data(task: Task) -> str | None:
    """A hash of a few of the chains that a user's task gives."""
    if is_ours(type(task)):
        return None
    draws = (task.training_sample, task.sample)
    return _of_data(np.concatenate([f(generator(0, Stream.VALIDATION), CHAINS) for f in draws]))


def _of_data(chains: Array) -> str:
    """From four digits of a few sums, so that another machine's rounding gives the same hash."""
    weights = 2 + np.sin(np.arange(chains.size)).reshape(chains.shape)
    last = chains[:, -1]
    sums = (weights * np.abs(chains - chains[0])).sum(), np.abs(chains).sum(), last.std()
    signs = weights[:, -1] @ np.sign(last - last[0]), (weights * (chains > 0)).sum()
    return digest([f"{value:.4g}" for value in (*sums, *signs)])


def with_files(owner: object, paths: Sequence[str | Path]) -> Hashes:
    """The hashes of its code, and of the content at the `paths` that it reads."""
    read = {f"read {i}": digest(content(Path(path)), 16) for i, path in enumerate(paths)}
    return all_files(owner) | read


def content(path: Path) -> Any:
    """A file's checksum, or those in a folder. Of a stored run, its weights alone count."""
    if not path.is_dir():
        return checksum(path)
    with suppress(UserError):
        if (run := Run(path)).meta:
            weights = [checksum(path / n) for n in run.model_files if (path / n).exists()]
            return [weights, list(run.snapshots.weights_ids.values())]
    inside = (p for p in path.iterdir() if not p.name.startswith((".", "__pycache__")))
    return {
        p.name: content(p) for p in inside if p.is_file() or (p.is_dir() and not p.is_symlink())
    }
