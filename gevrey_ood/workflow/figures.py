"""Draw a run's figures, and again only when their rows or the look change."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from gevrey_ood.config.plan import Plan
from gevrey_ood.errors import UserError
from gevrey_ood.measurements.base import Figure
from gevrey_ood.runs.files import write_json
from gevrey_ood.settings import digest

log = logging.getLogger(__name__)
VERSION = 2
"""Raise this when the same rows start to give other figures."""


def is_drawn(plan: Plan, figure: Figure) -> bool:
    files = (plan.run.path / f"{figure.name}.{kind}" for kind in ("png", "pdf", "csv"))
    same = plan.run.drawn().get(figure.name) == _stamp(plan, figure)
    return same and all(path.exists() for path in files)


def draw(plan: Plan, figures: Iterable[Figure], ahead: Path | None = None) -> None:
    """Needs the run's lock. A stamp is void meanwhile, so a kill leaves none on a half figure.

    What `draw_ahead` has left in the folder `ahead` is copied.
    """
    run = plan.run
    for figure in figures:
        from gevrey_ood.reporting import style

        stamp, stem = _stamp(plan, figure), run.path / figure.name
        ready = ahead / stamp / figure.name if ahead else None
        try:
            is_ready = ready and style.numbers_file(ready).exists()  # the last file to be written
            drawing = None if is_ready else _drawing(plan, figure)
        except UserError as error:  # a user's figure may ask for what these shifts do not give
            log.warning("the figure %s is not drawn: %s", figure.name, error)
            continue
        run.check_lock()
        write_json(run.figure_stamps, run.drawn() | {figure.name: ""})
        if drawing:
            style.save(drawing, stem)
        elif ready:
            style.copy(ready, stem)
        write_json(run.figure_stamps, run.drawn() | {figure.name: stamp})


def draw_ahead(plan: Plan, figure: Figure, ahead: Path) -> None:
    from gevrey_ood.reporting import style

    (folder := ahead / _stamp(plan, figure)).mkdir(exist_ok=True)
    style.save(_drawing(plan, figure), folder / figure.name)


def _drawing(plan: Plan, figure: Figure) -> Any:
    from gevrey_ood.reporting import cause_figures, run_figures

    functions = vars(cause_figures) | vars(run_figures)
    return functions[figure.function](*figure.arguments, plan.figure)


def _stamp(plan: Plan, figure: Figure) -> str:
    values = [
        str(pd.util.hash_pandas_object(item.drop(columns="eval_id"), index=False).tolist())
        if isinstance(item, pd.DataFrame)
        else item
        for item in figure.arguments
    ]
    return digest([VERSION, plan.figure.model_dump(), values], 16)
