"""The main metric of a table's rows, as the column `loss`. Lower is better, in any space."""

import numpy as np
import pandas as pd

NAMES = {
    "mse": "mean squared error",
    "cross_entropy": "cross-entropy (nats)",
    "accuracy": "1 − accuracy",
}
SHARES = "accuracy", "accuracy_forecast", "exact_match", "failed_share"
"""The columns that lie between 0 and 1."""


def with_loss(rows: pd.DataFrame) -> pd.DataFrame:
    """With `loss` and `loss_forecast`, each with its `_se`, and the metric's `loss_name`.

    On symbols that is the cross-entropy, unless one of a task's models gives no probabilities.
    """
    if "mse" not in rows or "loss" in rows.select_dtypes("number"):  # a measurement's own stays
        return rows

    def has(metric: str) -> pd.Series:
        return rows.reindex(columns=[metric, f"{metric}_forecast"]).notna().any(axis=1)

    def in_task(found: pd.Series) -> pd.Series:
        return (
            found.groupby(rows.reindex(columns=["task"])["task"].to_numpy(str))
            .transform("any")
            .astype(bool)
        )

    without = has("accuracy") & ~has("cross_entropy") & (rows.get("predictor") == "model")
    names = np.select([in_task(without), in_task(has("accuracy"))], [*NAMES][:0:-1], "mse")
    added = {}
    for end in ("", "_se", "_forecast", "_forecast_se"):
        values = rows.reindex(columns=[name + end for name in NAMES]).to_numpy(
            float, na_value=np.nan
        )
        values = np.where([0, 0, not end.endswith("_se")], 1 - values, values)
        added[f"loss{end}"] = values[names[:, None] == list(NAMES)]
    return rows.assign(loss_name=names, **added)


def loss_label(rows: pd.DataFrame) -> str:
    return " or ".join(NAMES[name] for name in with_loss(rows)["loss_name"].unique())
