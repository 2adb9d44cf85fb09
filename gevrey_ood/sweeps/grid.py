"""Expand the lists, ranges and globs in some overrides."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import HydraContext
from omegaconf import DictConfig

from gevrey_ood.config.compose import Composer
from gevrey_ood.config.overrides import MAX_COMBINATIONS, parse, sortable
from gevrey_ood.errors import UserError


class Grid(NamedTuple):
    """A whole multirun, before its lists and ranges are expanded."""

    overrides: list[str]
    config: DictConfig
    """With its `hydra` node, which names the launcher."""
    context: HydraContext


def expand(composer: Composer, overrides: Sequence[str]) -> list[list[str]]:
    """Every combination of the values in `overrides`."""
    parser = OverridesParser.create(composer.loader)
    choices = [_choices(override, parser) for override in overrides]
    if math.prod(map(len, choices)) > MAX_COMBINATIONS:
        raise UserError(f"this grid has more than the limit of {MAX_COMBINATIONS:,} combinations")
    return [list(combination) for combination in itertools.product(*choices)]


def _choices(text: str, parser: OverridesParser) -> list[str]:
    override = parse(sortable(text), parser)
    if not override.is_sweep_override():
        return [text]
    if override.is_interval_sweep():
        raise UserError(f"{text}: an interval needs train's -m with hydra/sweeper=optuna")
    values = list(itertools.islice(override.sweep_string_iterator(), MAX_COMBINATIONS + 1))
    if not values:
        raise UserError(f"{text}: a sweep needs a list or a range with something in it")
    return [f"{override.get_key_element()}={value}" for value in dict.fromkeys(values)]
