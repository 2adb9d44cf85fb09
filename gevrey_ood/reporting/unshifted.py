"""Give each line of a figure the point at which its shift changes nothing."""

import numpy as np
import pandas as pd

from gevrey_ood.reporting.labels import families_of, shift_names
from gevrey_ood.reporting.report_settings import FigureSpec

NEUTRAL = {
    **dict.fromkeys(["scale", "input_scale", "weight_scale", "concentration", "length"], 1.0),
    **dict.fromkeys(["subspace", "dims"], 1.0),
    **dict.fromkeys(["skew", "orthant", "label_noise", "drift", "corrupt", "worst"], 0.0),
    **dict.fromkeys(["new_tasks", "unseen_pairs"], 0.0),
    "range": -0.5,
}
"""The value at which each built-in shift leaves the task's distribution as it is."""
SAME = ["variant", "predictor", "mode", "step"]


def with_unshifted(points: pd.DataFrame, levels: pd.DataFrame, spec: FigureSpec) -> pd.DataFrame:
    """Add `x`, and to each line its point from `levels`, which is marked `is_unshifted`.

    Shifts that have no number, or would give a single point, are placed by name, in `x_name`.
    """
    points = points.assign(x=points[spec.x], family=families_of(points), is_unshifted=False)
    line = ["series", "family", *(["shift_side"] if spec.x != "shift_value" else [])]
    one_model = points.groupby(line, dropna=False)["variant"].transform("nunique") == 1
    lines = points.loc[one_model, [*SAME, *line, "shift_type", "shift_id", "shift_value"]]
    added = _with_levels(lines.drop_duplicates([*SAME, *line]), levels)
    added = added.assign(x=_neutral_x(added, spec), is_unshifted=True, trained_on=False)
    placed = added[added["x"] > 0] if spec.xscale == "log" else added.dropna(subset="x")
    both = pd.concat([points, placed], ignore_index=True)
    if both["x"].notna().all() and both["x"].nunique() > 1:
        # The grid may hold that value itself, and its own row then stands for the point.
        place = [*SAME, *line, "x"]
        is_there = both.groupby(place, dropna=False)["is_unshifted"].transform("any")
        is_spare = both.duplicated(place) & both["is_unshifted"]
        return both.assign(is_unshifted=is_there)[~is_spare]
    both = pd.concat([added, points], ignore_index=True)
    names = both["shift_id"].mask(both["is_unshifted"], shift_names(levels)["none"])
    return both.assign(x=pd.factorize(names)[0], x_name=names)


def through_unshifted(points: pd.DataFrame, levels: pd.DataFrame) -> pd.DataFrame:
    """Add its point from `levels` to each line of a curve figure that would join across it."""
    line = [*SAME, "panel", "series", "shift", "shift_type", "measured"]
    side = np.sign(points["x"] - points["shift_type"].map(NEUTRAL).astype(float))
    crossing = side.groupby([points[name] for name in line], dropna=False).agg(
        lambda sides: set(sides) == {-1, 1}
    )
    lines = crossing.index.to_frame(index=False)[crossing.to_numpy(bool)]
    own = levels.drop_duplicates(SAME)[[*SAME, *levels.columns.difference(line)]]
    added = lines.merge(own, on=SAME).dropna(subset="y")
    added = added.assign(x=added["shift_type"].map(NEUTRAL), trained_on=False)
    return pd.concat([points, added], ignore_index=True) if len(added) else points


def _with_levels(lines: pd.DataFrame, levels: pd.DataFrame) -> pd.DataFrame:
    """Give each line its model's unshifted values, from the series of its name if there is one.

    A sweep over `alpha` has that key in the names of the unshifted rows alone.
    """
    unshifted = levels[levels["shift_type"] == "none"].rename(columns={"series": "named"})
    found = lines.merge(unshifted[[*SAME, *unshifted.columns.difference(lines.columns)]], on=SAME)
    is_own = found["series"] == found["named"]
    return found[is_own | ~is_own.groupby(found["series"]).transform("any")]


def _neutral_x(rows: pd.DataFrame, spec: FigureSpec) -> pd.Series:
    if spec.x == "w1_upper":
        return rows["w1_upper"]
    sizes = {"scale": 0.0} if spec.x == "shift_size" else {}  # its size is |β − 1|
    return rows["shift_type"].map(NEUTRAL | sizes).astype(float)
