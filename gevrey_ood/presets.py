"""The YAML files in `conf/`, which are the one home of every default."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field

PACKAGE = Path(__file__).resolve().parent
CHECKOUT = None if (PACKAGE / "conf").is_dir() else PACKAGE.parent
CONF = (CHECKOUT or PACKAGE) / "conf"


def default(preset: str, key: str, **limits: Any) -> Any:
    """A pydantic field whose default is the dotted `key` of `conf/<preset>.yaml`.

    It is for classes that users also make in Python, such as `ChainOfThought(n_demos=9)`.
    """
    value = _read(preset)
    for part in key.split("."):
        value = value[part]
    return Field(default=value, validate_default=True, **limits)


@cache
def _read(preset: str) -> Any:
    return yaml.safe_load((CONF / f"{preset}.yaml").read_bytes())
