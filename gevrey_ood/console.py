"""Messages for the user: news on standard output, and warnings on standard error."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            print(f"warning: {record.getMessage()}", file=sys.stderr, flush=True)
        else:
            print(record.getMessage(), flush=True)


@contextmanager
def messages(quiet: bool = False) -> Iterator[None]:
    """Show the package's log. With `quiet`, only its warnings."""
    with _shown("gevrey_ood", logging.WARNING if quiet else logging.INFO):
        yield


@contextmanager
def plugin_messages(quiet: bool = False) -> Iterator[None]:
    """Show the log of Hydra's plugins, where a sweeper reports its best trial."""
    with _shown("hydra_plugins", logging.WARNING if quiet else logging.INFO):
        yield


@contextmanager
def _shown(name: str, least: int) -> Iterator[None]:
    log = logging.getLogger(name)
    handlers, level, propagate = log.handlers, log.level, log.propagate
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(least)
    try:
        yield
    finally:
        log.handlers, log.propagate = handlers, propagate
        log.setLevel(level)


def align(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Columns of text: the first `left` flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if i < left else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
