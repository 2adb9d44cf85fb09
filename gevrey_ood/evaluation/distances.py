"""The measured distance of a shift. It does not depend on the model, so runs share it."""

import logging
from pathlib import Path

import numpy as np

from gevrey_ood.evaluation.code import shift_code, task_code
from gevrey_ood.evaluation.pairs import Pairs
from gevrey_ood.runs.files import read_json, write_json
from gevrey_ood.runs.lock import locked
from gevrey_ood.settings import digest
from gevrey_ood.tasks import Shift, Task
from gevrey_ood.tasks.streams import Stream, generator
from gevrey_ood.theory import Estimate, bracket_distance, bracket_l1
from gevrey_ood.theory.distance import MIN_ROWS, bracket_matched
from gevrey_ood.theory.matching import match
from gevrey_ood.theory.transport import Coupling

log = logging.getLogger(__name__)
VERSION = 2
"""Raise this when the estimate changes, so that stored distances are measured again."""
NAMES = ("w1_lower", "w1_upper", "w2_upper", "w1_floor", "l1_lower", "l1_upper")
Columns = dict[str, float]


def measure(task: Task, shift: Shift, n: int, cache: Path | None) -> tuple[Pairs, Columns]:
    """The shift's coupling and its distance columns, from n pairs or from `cache`."""
    if cache is None:
        return _measure(task, shift, n)
    cache.mkdir(parents=True, exist_ok=True)
    code = task_code(task), shift_code(task, shift)
    key = digest([VERSION, task.identity(), shift.id, code, n], 24)
    path = cache / f"{key}.json"
    with locked(path.with_suffix(".lock")):
        try:
            stored = read_json(path)
            if stored.pop("checksum") != digest(stored | {"key": key}, 24):
                raise ValueError
            coupling = stored["coupling"] and Coupling(*map(np.array, stored["coupling"]))
            return Pairs.of(task, shift, coupling), stored["columns"]
        except (OSError, ValueError, KeyError):  # absent or damaged: measure it again
            pairs, columns = _measure(task, shift, n)
        plain = pairs.coupling and [part.tolist() for part in pairs.coupling]
        stored = {"key": key, "shift_id": shift.id, "columns": columns, "coupling": plain}
        write_json(path, stored | {"checksum": digest(stored, 24)})
        return pairs, columns


def _measure(task: Task, shift: Shift, n: int) -> tuple[Pairs, Columns]:
    pairs, rng = Pairs.solve(task, shift), generator(0, Stream.DISTANCE)
    sides = pairs.samples(n) if pairs.finite else pairs.draw(rng, n)
    x, y = (side[:, : task.shape[0]] for side in sides)
    if min(len(x), len(y)) < MIN_ROWS:
        log.warning("%s: a distance needs %d rows a side, so it stays empty", shift.id, MIN_ROWS)
        return pairs, {}
    if pairs.finite:
        pairs = Pairs(task, shift, coupling := match(x, y, rng))
        bracket, l1 = bracket_matched(x, y, coupling, rng), list[Estimate]()
    else:
        bracket, l1 = bracket_distance(x, y, paired=True), list(bracket_l1(x, y))
    columns: Columns = {"shift_detected": bracket.detected}
    for name, estimate in zip(NAMES, (*bracket, *l1), strict=False):
        if estimate is not None:
            # W1 depends on the difference of two distributions alone, so unmoved mass adds nothing.
            weight = pairs.share ** (0.5 if name == "w2_upper" else 1)
            columns[name], columns[f"{name}_se"] = (weight * value for value in estimate)
    return pairs, columns
