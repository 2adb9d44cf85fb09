"""Compose a configuration with Hydra, into plain values."""

import difflib
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gevrey_ood.errors import UserError
from gevrey_ood.pipeline.overrides import expand, key_of, parse
from gevrey_ood.runs.provenance import CHECKOUT, PACKAGE
from gevrey_ood.settings import flatten

CONF = (CHECKOUT or PACKAGE) / "conf"
GROUPS = ("task", "shift", "model", "optim", "trainer", "logger")


@dataclass(frozen=True)
class Config:
    """A resolved configuration and how it was made. It holds JSON types only."""

    values: dict[str, Any]
    choices: dict[str, str]
    """The option that each group took."""
    overrides: list[str]
    folders: list[str]
    """The user's own config folders, which may hold Python files too."""
    links: dict[str, str]
    """{dotted key: the top-level key that it refers to as `${key}`}."""

    @property
    def given(self) -> list[str]:
        return [key_of(override) for override in self.overrides]

    def lookup(self, key: str) -> Any:
        """The option of a group, or the value of a dotted key; None if there is neither."""
        return self.choices.get(key, self._flat.get(key))

    @cached_property
    def _flat(self) -> dict[str, Any]:
        return flatten(self.values)


class Composer:
    """Hydra on our configs and the user's `folders`.

    `hydra.main` would compose each job only inside its worker, and own the process's logging. A
    sweep needs all its configurations first, to check them and to find the distinct models.
    """

    def __init__(self, folders: Sequence[str] = ()) -> None:
        self.folders = [str(Path(folder).expanduser().absolute()) for folder in folders]
        for given, folder in zip(folders, self.folders, strict=True):
            if not Path(folder).is_dir():
                raise UserError(f"--config-dir {given}: no such folder")

    @cached_property
    def hydra(self) -> Hydra:
        search = create_config_search_path(str(CONF))
        for folder in self.folders:
            search.prepend("command-line", f"file://{folder}", SearchPathQuery("schema"))
        return Hydra("gevrey-ood", ConfigLoaderImpl(search))

    def options(self, group: str) -> list[str]:
        return self.hydra.config_loader.get_group_options(group)

    def expand(self, overrides: Sequence[str]) -> list[list[str]]:
        return expand(overrides, OverridesParser.create(self.hydra.config_loader))

    def compose(self, name: str, overrides: Sequence[str] = ()) -> Config:
        for override in overrides:
            if parse(override).is_sweep_override():
                raise UserError(f"{override}: several values need -m or sweep; a list is [1,2]")
        with self.explained(name, overrides):
            node = self.hydra.config_loader.load_configuration(name, list(overrides), RunMode.RUN)
            choices = {k: v for k, v in node.hydra.runtime.choices.items() if v and "/" not in k}
            node = OmegaConf.masked_copy(node, [str(key) for key in node if key != "hydra"])
            raw: Any = OmegaConf.to_container(node)
            values: Any = OmegaConf.to_container(node, resolve=True)
        found = {key: re.search(r"\$\{(\w+)\}", str(text)) for key, text in flatten(raw).items()}
        links = {key: match[1] for key, match in found.items() if match}
        return Config(values, choices, list(overrides), self.folders, links)

    @contextmanager
    def explained(self, name: str, overrides: Sequence[str]) -> Iterator[None]:
        """Turn Hydra's pages of error text into a line."""
        try:
            yield
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise UserError(self._explain(error, name, overrides)) from None

    def _explain(self, error: Exception, name: str, overrides: Sequence[str]) -> str:
        if isinstance(error, MissingConfigException) and error.options:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            return f"{group}={option}: no such option; allowed: {', '.join(error.options)}"
        found = re.match(r"Could not override '(.+?)'", str(error))
        override = next((o for o in overrides if found and key_of(o) == found[1]), None)
        if override:
            return f"{override}: {self._unknown(key_of(override), name, overrides)}"
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        return " ".join(f"{error}{cause}".split("Config search path")[0].split())[:300]

    def _unknown(self, key: str, name: str, overrides: Sequence[str]) -> str:
        if key == "experiment":
            return "an experiment is a sweep; run it with sweep.py or `gevrey-ood sweep`"
        if key.startswith("hydra."):
            return "this launcher has no such key; choose one with hydra/launcher="
        groups = [o for o in overrides if key_of(o) in GROUPS and key_of(o) != key]
        config = self.compose(name, groups)
        group = key.rpartition(".")[0]
        if group == "model.options":
            return f"a new option needs a plus: +{key}"
        known = [*flatten(config.values), *config.choices]
        last = key.rpartition(".")[2]
        close = [k for k in known if k.rpartition(".")[2] == last] or difflib.get_close_matches(
            key, known, 1, 0.7
        )
        inside = config.values.get(group, config.values)
        allowed = (
            ", ".join(k for k in inside if k != "_target_") if isinstance(inside, dict) else ""
        )
        return "unknown key; " + (f"did you mean {close[0]}?" if close else f"allowed: {allowed}")


def make_importable(folders: Sequence[str]) -> None:
    """Let `_target_` name a Python file in the user's config folders or the working directory."""
    sys.path += [folder for folder in (*folders, str(Path.cwd())) if folder not in sys.path]
