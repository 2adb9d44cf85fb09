"""Draw a run's figures, and again only when their rows or the look change."""

import logging
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any

import pandas as pd

from gevrey_ood.config.plan import Plan
from gevrey_ood.errors import UserError
from gevrey_ood.reporting.drawings import Figure
from gevrey_ood.runs.files import write_json
from gevrey_ood.settings import digest

log = logging.getLogger(__name__)
VERSION = 4
"""Raise this when the same rows start to give other figures."""


def is_drawn(plan: Plan, figure: Figure) -> bool:
    files = (plan.run.path / f"{figure.name}.{kind}" for kind in ("png", "pdf", "csv"))
    same = plan.run.drawn().get(figure.name) == _stamp(plan, figure)
    return same and all(path.exists() for path in files)


def draw(plan: Plan, figures: Iterable[Figure]) -> None:
    """Needs the run's lock. A stamp is void meanwhile, so a kill leaves none on a half figure."""
    run = plan.run
    for figure in figures:
        from gevrey_ood.reporting import style

        stamp, stem = _stamp(plan, figure), run.path / figure.name
        try:
            drawing = _drawing(plan, figure)
        except UserError as error:  # a user's figure may ask for what these shifts do not give
            log.warning("the figure %s is not drawn: %s", figure.name, error)
            continue
        run.check_lock()
        write_json(run.figure_stamps, run.drawn() | {figure.name: ""})
        style.save(drawing, stem)
        write_json(run.figure_stamps, run.drawn() | {figure.name: stamp})


def _drawing(plan: Plan, figure: Figure) -> Any:
    function = resolve_name(f"gevrey_ood.reporting.{figure.module}:{figure.function}")
    return function(*figure.arguments, plan.figure)


def _stamp(plan: Plan, figure: Figure) -> str:
    values = [
        str(pd.util.hash_pandas_object(item.drop(columns="eval_id"), index=False).tolist())
        if isinstance(item, pd.DataFrame)
        else item
        for item in figure.arguments
    ]
    return digest([VERSION, plan.figure.model_dump(), values], 16)
