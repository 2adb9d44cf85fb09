"""The two bounds of a predictor under a shift, at each step."""

from gevrey_ood.evaluation.losses import Row
from gevrey_ood.models import Predictor
from gevrey_ood.tasks import Array
from gevrey_ood.theory import repaired_bound, residual_bound


def step_bounds(
    predictor: Predictor,
    source: Array,
    target: Array,
    eps: list[float],
    w2: float,
    lipschitz: list[float] | None,
) -> list[Row]:
    """Bounds on the autoregressive loss, from coupled chains (n, D + H) and losses `eps` (H,)."""
    steps = len(eps)
    x, y = source[:, :-steps], target[:, :-steps]
    f_x, f_y = predictor.rollout(x), predictor.rollout(y)
    r_x, r_y = f_x - source[:, -steps:], f_y - target[:, -steps:]
    rows = []
    for h in range(steps):
        row = {"bound_residual": residual_bound(eps[h], x, y, r_x[:, h], r_y[:, h], w2)}
        if lipschitz is not None:
            row["bound_repaired"] = repaired_bound(eps[h], f_x[:, h], f_y[:, h], lipschitz[h], w2)
        rows.append(row)
    return rows
