"""Command-line overrides, in Hydra's grammar."""

import itertools
import math
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from gevrey_ood.errors import UserError

TEXT_KEYS = {"out", "run", "name", "path", "task.path", "shift.path", "model.pretrained"}
MAX_COMBINATIONS = 2000


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


def quote_paths(overrides: Sequence[str], lists: bool) -> list[str]:
    """Keep paths and names as text: Hydra refuses `my (new) data.csv` and reads `007` as 7."""
    return [_quote_path(override, lists) for override in overrides]


def _quote_path(override: str, lists: bool) -> str:
    key, _, value = override.partition("=")
    if key_of(key) not in TEXT_KEYS or value in ("", "null") or value[0] in "'\"":
        return override
    parts = value.split(",") if lists and key not in ("out", "name") else [value]
    return f"{key}={','.join(map(quoted, parts))}"


def split_launcher(overrides: Sequence[str]) -> tuple[list[str], list[str]]:
    """The overrides for the jobs, and those for Hydra's launcher."""
    jobs, launcher = [], []
    for override in overrides:
        key = key_of(override).replace("/", ".")
        if key.startswith("hydra.launcher"):
            launcher.append(override)
        elif key.startswith("hydra.") and key != "hydra.searchpath":
            raise UserError(
                f"{override}: of Hydra's own keys, only the launcher's and hydra.searchpath "
                "apply; out= sets the folder"
            )
        else:
            jobs.append(override)
    return jobs, launcher


def parse(override: str, parser: OverridesParser | None = None) -> Override:
    try:
        return (parser or OverridesParser.create()).parse_override(override)
    except HydraException:
        raise UserError(
            f"{override}: not an override; write key=value, and quote odd text as \"key='a b'\""
        ) from None


def expand(overrides: Sequence[str], parser: OverridesParser) -> list[list[str]]:
    """Every combination of the lists and ranges in `overrides`."""
    choices = [_choices(override, parser) for override in overrides]
    if math.prod(map(len, choices)) > MAX_COMBINATIONS:
        raise UserError(f"this grid has more than the limit of {MAX_COMBINATIONS:,} combinations")
    return [list(combination) for combination in itertools.product(*choices)]


def _choices(text: str, parser: OverridesParser) -> list[str]:
    override = parse(text, parser)
    if not override.is_sweep_override():
        return [text]
    values = [] if override.is_interval_sweep() else override.sweep_string_iterator()
    values = list(dict.fromkeys(itertools.islice(values, MAX_COMBINATIONS + 1)))
    if not values:
        raise UserError(f"{text}: a sweep needs a list or a range with something in it")
    return [f"{override.get_key_element()}={value}" for value in values]
