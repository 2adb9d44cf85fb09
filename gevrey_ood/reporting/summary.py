"""Select rows, and average them over seeds."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gevrey_ood.errors import UserError
from gevrey_ood.evaluation.columns import of_kind
from gevrey_ood.reporting.spec import Where

BASELINES = ["train", "none"]
_POINT = ["task", "series", "shift_type", "variant", "shift_id", "predictor", "mode", "step"]


def select(rows: pd.DataFrame, where: Where) -> pd.DataFrame:
    for column, wanted in where.items():
        if column not in rows:
            raise UserError(f"there is no column {column} to select rows by")
        rows = rows[rows[column].isin(wanted if isinstance(wanted, list) else [wanted])]
    return rows


def under_shift(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[~rows["shift_type"].isin(BASELINES)]


def over_seeds(rows: pd.DataFrame) -> pd.DataFrame:
    """One row a point: the mean `mse`, the number of `seeds`, and a 95% interval `low`, `high`.

    Only rows that share a variant are averaged. The interval is mean·exp(±t·se/mean): Student's,
    taken on the logarithm of the mean so that it stays positive. One seed has none.
    """
    if "series" not in rows:
        rows = rows.assign(series="")
    points = rows.groupby([*_POINT, "n"], dropna=False, sort=False).agg(
        se=("mse", "sem"),
        seeds=("mse", "size"),
        shift_side=("shift_side", "first"),
        **{c.name: (c.name, "mean") for c in of_kind("size", "loss", "distance", "bound")},
    )
    t = stdtrit((points["seeds"] - 1).clip(lower=1).to_numpy(float), 0.975)
    spread = np.exp(t * points["se"] / points["mse"].where(points["mse"] > 0, 1.0))
    return points.assign(low=points["mse"] / spread, high=points["mse"] * spread).reset_index()
