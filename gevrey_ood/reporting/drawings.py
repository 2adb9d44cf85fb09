"""Say which figures a run gets for each measurement, without the slow import of Matplotlib."""

from collections.abc import Callable, Iterator, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import pandas as pd

from gevrey_ood.evaluation.measurement import Measurement
from gevrey_ood.measurements.attention import Attention
from gevrey_ood.measurements.hull import Hull
from gevrey_ood.measurements.losses import Losses
from gevrey_ood.measurements.probes import Probes
from gevrey_ood.measurements.smoothness import Smoothness
from gevrey_ood.measurements.trajectory import Trajectory
from gevrey_ood.reporting.own_tables import default_figures
from gevrey_ood.reporting.summary import hull_points
from gevrey_ood.results.rows import BASELINES, select, some_shifts, under_shift
from gevrey_ood.tasks import Shift

MOST_HEADS = 16
Rows = Callable[[str], pd.DataFrame]
"""From a table's name to a run's current rows of it."""


class Figure(NamedTuple):
    """A figure that is yet to be drawn, by the `function` of that name in a `module` here."""

    name: str
    function: str
    arguments: tuple[Any, ...]
    module: str = "run_figures"


@singledispatch
def figures_of(measurement: Measurement, rows: Rows, shifts: Sequence[Shift]) -> Iterator[Figure]:
    """Yield a measurement's figures. `shifts` are the job's, with the requested one first."""
    name, declared = measurement.name, measurement.figures
    if not measurement.shared_tables and len(own := rows(name)):
        for given in default_figures(name, own) if declared is None else declared:
            yield Figure(given["name"], "own_figure", (own, {"table": name} | given))


@figures_of.register
def _of_losses(losses: Losses, rows: Rows, shifts: Sequence[Shift]) -> Iterator[Figure]:
    if not losses.needs_model:  # the references stand in the model's figures
        return
    results, keys = rows("results"), {shift.name: shift.key for shift in shifts}
    for kind in under_shift(results)["shift_type"].unique():
        own = select(results, {"shift_type": [*BASELINES, kind]})
        yield Figure(f"loss_vs_{kind}", "shift_figure", (own, kind, keys.get(kind)))
    if under_shift(results)["w1_upper"].notna().any():
        yield Figure("loss_vs_distance", "distance_figure", (results,))
    by_demo = select(rows("by_demo"), {"shift_id": ["none", *(shift.id for shift in shifts)]})
    if losses.by_demo and by_demo["demos"].nunique() > 1:
        most = 3 if (by_demo["predictor"] != "model").any() else 5
        yield Figure("loss_vs_demos", "demos_figure", (_under_a_few(by_demo, most, shifts[0]),))


def _under_a_few(rows: pd.DataFrame, most: int, requested: Shift) -> pd.DataFrame:
    """Return the rows with no shift and under a few, among which is the one that was asked for."""
    picks = some_shifts(rows, most)
    if requested.id in set(rows["shift_id"]) - set(picks):
        picks[-2] = requested.id
    return select(rows, {"shift_id": picks})


@figures_of.register
def _of_hull(hull: Hull, rows: Rows, shifts: Sequence[Shift]) -> Iterator[Figure]:
    if len(hull_points(results := rows("results"), {})) > 1:
        yield Figure("loss_vs_hull", "hull_figure", (results,))


@figures_of.register
def _of_smoothness(smooth: Smoothness, rows: Rows, shifts: Sequence[Shift]) -> Iterator[Figure]:
    if len(decay := rows("decay")):  # of several shifts', the job's last or the newest
        ids = list(decay["shift_id"])
        along = {"shift_id": shifts[-1].id if shifts[-1].id in ids else ids[-1]}
        tables = select(rows(smooth.name), along), select(decay, along)
        yield Figure("coefficient_decay", "decay_figure", tables)


@figures_of.register
def _of_trajectory(path: Trajectory, rows: Rows, shifts: Sequence[Shift]) -> Iterator[Figure]:
    levels = select(rows("results"), {"shift_type": "none"})
    if (own := rows(path.name))["train_step"].nunique() > 1:
        yield Figure(path.name, "trajectory_figure", (_under_a_few(own, 5, shifts[0]), levels))


@figures_of.register
def _of_probes(probes: Probes, rows: Rows, shifts: Sequence[Shift]) -> Iterator[Figure]:
    if len(own := rows(probes.name)):
        shown = select(own, {"shift_id": ["none", shifts[0].id, *some_shifts(own, 2)]})
        yield Figure(probes.name, "probes_figure", (shown,), "cause_figures")


@figures_of.register
def _of_attention(attention: Attention, rows: Rows, shifts: Sequence[Shift]) -> Iterator[Figure]:
    if len(own := rows(attention.name)):
        ids = ["none", *(shift.id for shift in shifts[: attention.shifts])]
        where = {"shift_id": ids, "activation": list(own["activation"].unique()[:MOST_HEADS])}
        yield Figure(attention.name, "attention_figure", (select(own, where),), "cause_figures")
