"""A command line as the user typed it, and as Hydra is to read it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gevrey_ood.config.search_path import config_folder
from gevrey_ood.errors import UserError
from gevrey_ood.presets import CONF

SHORT = {
    "-h": "--help",
    "-m": "--multirun",
    "-r": "--run",
    "-c": "--cfg",
    "-p": "--package",
    "-i": "--info",
    "-sc": "--shell-completion",
    "-cp": "--config-path",
    "-cn": "--config-name",
    "-cd": "--config-dir",
}
WITH_A_VALUE = ("--cfg", "--package", "--config-path", "--config-name", "--config-dir", "--info")
ONLY_SHOW = {"--help", "--hydra-help", "--version", "--cfg", "--info", "--shell-completion"}


@dataclass
class CommandLine:
    """Hydra's flags may stand anywhere among the overrides, and --config-dir may be repeated."""

    flags: dict[str, str | None] = field(default_factory=dict)
    overrides: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> "CommandLine":
        line, words = cls(), list(arguments)
        while words:
            word = words.pop(0)
            name, equals, value = word.partition("=")
            name = SHORT.get(name, name)
            if not word.startswith("-"):
                line.overrides.append(word)
            elif name in WITH_A_VALUE:
                line._add_flag(name, value if equals else _take_value(name, words))
            elif equals and word.startswith("--"):  # as `wandb agent` passes a parameter
                line.overrides.append(f"{name[2:]}={'null' if value == 'None' else value}")
            else:
                line.flags[name] = None
        return line

    def _add_flag(self, name: str, value: str) -> None:
        if name == "--config-dir":
            self.folders.append(config_folder(value))
        elif name == "--config-path":  # Hydra would look for it beside our code
            self.flags[name] = config_folder(value)
            self.folders.append(str(CONF))
        else:
            self.flags[name] = value

    @property
    def only_shows(self) -> bool:
        return bool(ONLY_SHOW & self.flags.keys())

    def hydra_flags(self, multirun: bool) -> list[str]:
        flags = {k: v for k, v in self.flags.items() if k not in ("--multirun", "--resolve")}
        if multirun and not self.only_shows:
            flags["--multirun"] = None
        if flags.get("--cfg") == "job" or ("--resolve" in self.flags and self.only_shows):
            flags["--resolve"] = None
        return [name if value is None else f"{name}={value}" for name, value in flags.items()]


def _take_value(flag: str, words: list[str]) -> str:
    if flag == "--info":  # its value is optional, and is never an override or a flag
        return words.pop(0) if words and re.fullmatch("[a-z][a-z-]*", words[0]) else "all"
    if not words:
        raise UserError(f"{flag} needs a value")
    return words.pop(0)
