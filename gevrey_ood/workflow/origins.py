"""Whether a stored row came from today's weights and code, and whether to trust an older one.

Rows of format 1 name neither. They stand, unless one of `doubts` applies.
"""

from collections.abc import Sequence

import pandas as pd

from gevrey_ood.config.plan import Plan
from gevrey_ood.runs.sources import all_files, own_files
from gevrey_ood.tasks import NoShift, Shift
from gevrey_ood.theory.smoothness import ANALYTIC


def is_foreign(rows: pd.DataFrame, plan: Plan) -> pd.Series:
    """The rows that other weights gave, or other code of the task or the model."""
    other_code = _code_part(rows, 0) != plan.code_id(NoShift())
    weights = plan.run.weights_id
    if "train_step" in rows:
        weights = rows["train_step"].map(plan.run.snapshots.weights_ids).astype("string").fillna("")
    other = other_code | (rows["weights_id"] != weights)
    foreign = (rows["weights_id"].notna() & other) | (rows["run"] != plan.run.meta["run"])
    return foreign.astype(bool)


def is_stale(rows: pd.DataFrame, plan: Plan, shifts: Sequence[Shift]) -> pd.Series:
    """The foreign rows, and those, at any value, that an earlier text of a shift's files gave."""
    stale, then = is_foreign(rows, plan), _code_part(rows, 1)
    for shift in shifts:
        if now := plan.code_id(shift).partition(".")[2].partition(".")[0]:
            stale |= rows["shift_type"].isin([shift.name]) & ~then.isin(["", now])
    return stale


def _code_part(rows: pd.DataFrame, index: int) -> pd.Series:
    parts = [[*code.split("."), ""][index] for code in rows["code_id"].fillna("")]
    return pd.Series(parts, rows.index, dtype=object)


def doubts(name: str, rows: pd.DataFrame, plan: Plan, shifts: Sequence[Shift]) -> pd.Series:
    """For each row of the table `name`: why it may be wrong, or an empty text."""
    found, old = pd.Series("", rows.index, dtype=object), rows["weights_id"].isna()
    if not old.any():
        return found
    objects, meta = (plan.task, *shifts), plan.run.meta
    reasons = {
        "they do not name their weights": "model_files" in meta,
        "they may have been computed in TF32": meta.get("device", "cpu") != "cpu",
        "they do not name the modules that your code imports": (
            len(all_files(*objects)) > len(own_files(*objects))
        ),
    }
    if name == "results":
        reasons["their distances and bounds did not see every row"] = rows["w1_floor"].notna()
    if name == "smoothness":
        reasons["a steep place could pass for a rough one"] = (
            (rows["verdict"] == "not_gevrey").fillna(False)
            | (rows["share_not_gevrey"] > 0)
            | (rows["raw_median"] > ANALYTIC)
        )
    for reason, applies in reasons.items():
        found[old & applies] = reason
    return found


def sound(name: str, rows: pd.DataFrame, plan: Plan, shifts: Sequence[Shift]) -> pd.DataFrame:
    """The rows of the table `name` that are not in doubt."""
    return rows[doubts(name, rows, plan, shifts) == ""]
