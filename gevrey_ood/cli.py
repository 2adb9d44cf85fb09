"""The command line: arguments, help, error messages and exit codes."""

import argparse
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from omegaconf import OmegaConf

from gevrey_ood import console
from gevrey_ood.errors import UserError
from gevrey_ood.pipeline import commands
from gevrey_ood.pipeline.compose import GROUPS, Composer


class Command(NamedTuple):
    run: Callable[[commands.Request], None]
    summary: str
    example: str
    config: str | None = None
    """The primary config that `--help` and `--cfg` show."""
    groups: tuple[str, ...] = ()


COMMANDS = {
    "train": Command(
        commands.train,
        "Train a model, or reuse a stored one, and evaluate it under a shift.",
        "task=cot shift=scale beta=1.5",
        "train",
        GROUPS,
    ),
    "evaluate": Command(
        commands.evaluate,
        "Evaluate a stored run. It takes shift, beta, k, and the shift., eval. and logger. keys.",
        "run=runs/cot-1a2b3c4d beta=1.2",
        groups=("shift", "trainer", "logger"),
    ),
    "sweep": Command(
        commands.sweep,
        "Run an experiment or a grid, and write its report. It takes train's keys.",
        "experiment=paper dry_run=true",
        "sweep",
        ("experiment", *GROUPS),
    ),
    "list": Command(commands.list_stored, "Show the stored runs.", "out=runs"),
    "export": Command(
        commands.export,
        "Write chains to a .csv, .tsv, .npy or .jsonl file; unshifted, unless a shift is named.",
        "path=chains.csv n=1000 task=cot beta=1.5",
        "export",
        ("task", "shift"),
    ),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0; 1 for an error; 2 for bad usage; 128 + the number of a signal."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print(_overview())
        return 0
    if name not in COMMANDS:
        print(f"error: {name}: no such command; allowed: {', '.join(COMMANDS)}", file=sys.stderr)
        return 2
    try:
        with console.messages(), _clean_exit_on_sigterm():
            _dispatch(name, arguments)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _overview() -> str:
    lines = [
        [f"  {name}", command.summary.split(". ")[0].rstrip(".")]
        for name, command in COMMANDS.items()
    ]
    return f"usage: gevrey-ood COMMAND [--help] [key=value ...]\n\n{console.align(lines, left=2)}"


def _dispatch(name: str, arguments: Sequence[str]) -> None:
    command, parser = COMMANDS[name], _parser(name)
    args = parser.parse_intermixed_args(arguments)
    composer = Composer(args.config_dir)
    request = commands.Request(composer, args.overrides, args.multirun or name == "sweep")
    if args.help:
        options = [[f"  {group}", ", ".join(composer.options(group))] for group in command.groups]
        print(parser.format_help())
        if options:
            print(f"groups (group=option):\n{console.align(options, left=2)}\n")
    if (args.help or args.cfg) and command.config:
        print(OmegaConf.to_yaml(composer.compose(command.config, request.overrides).values), end="")
    if not (args.help or args.cfg):
        command.run(request)


def _parser(name: str) -> argparse.ArgumentParser:
    command = COMMANDS[name]
    parser = argparse.ArgumentParser(
        f"gevrey-ood {name}",
        description=command.summary,
        epilog=f"example: gevrey-ood {name} {command.example}",
        add_help=False,
    )
    parser.set_defaults(cfg=None)
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value", help="Hydra overrides")
    add("-h", "--help", action="store_true", help="show this, with the groups and keys")
    add("-m", "--multirun", action="store_true", help="run each combination of key=a,b lists")
    add(
        "-cd",
        "--config-dir",
        action="append",
        default=[],
        metavar="DIR",
        help="your own YAML and Python files",
    )
    if command.config:
        add("-c", "--cfg", choices=["job"], help="show the configuration and stop")
        add("--resolve", action="store_true", help=argparse.SUPPRESS)  # Hydra's; always on here
    return parser


@contextmanager
def _clean_exit_on_sigterm() -> Iterator[None]:
    """Unwind, so that locks are released and W&B hears the real exit code."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
