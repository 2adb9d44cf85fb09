"""Messages for the user: news on standard output, and warnings on standard error."""

import logging
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

WIDTH, LONGEST_NAME = 100, 32  # characters


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            say(message)
        elif message not in self.warned:
            self.warned.add(message)
            over_the_bar(f"warning: {message}")


def say(text: str) -> None:
    """Print to standard output, on a line that is clear of any progress bar."""
    over_the_bar("", end="")
    print(text, flush=True)


def over_the_bar(text: str, end: str = "\n") -> None:
    """Print to standard error. In a terminal, erase first any progress bar on the line."""
    erase = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(erase + text + end, end="", file=sys.stderr, flush=True)


@contextmanager
def messages(quiet: bool = False, name: str = "gevrey_ood") -> Iterator[None]:
    """Show the log of the package `name`. With `quiet`, show only its warnings."""
    log = logging.getLogger(name)
    handlers, level, propagate = log.handlers, log.level, log.propagate
    outer = [handler for handler in handlers if isinstance(handler, _Handler)]
    log.handlers, log.propagate = [*(outer or [_Handler()])], False  # it knows what has been said
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        yield
    finally:
        log.handlers, log.propagate = handlers, propagate
        log.setLevel(level)


def align(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Lay out rows as columns of text: the first `left` flush left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if i < left else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def narrow_table(rows: Sequence[Sequence[str]], keys: int = 1) -> str:
    """Return a table of at most `WIDTH` characters, whose first column names the rows.

    A long name gets a line of its own, and the columns that do not fit follow as another table,
    which repeats the first `keys` columns.
    """
    rows = [[cell.replace("\n", " ") for cell in row] for row in rows]
    names = [row[0] if len(row[0]) <= LONGEST_NAME else "" for row in rows]
    ends = accumulate(max(map(len, column)) + 2 for column in list(zip(*rows, strict=True))[1:])
    cut = 1 + max(keys, sum(end <= WIDTH - max(map(len, names)) for end in ends))
    table = align([[name, *row[1:cut]] for name, row in zip(names, rows, strict=True)])
    lines = []
    for name, row, line in zip(names, rows, table.split("\n"), strict=True):
        lines += [line] if name else [*textwrap.wrap(row[0], WIDTH), line]
    if cut < len(rows[0]):
        lines += ["", narrow_table([[*row[:keys], *row[cut:]] for row in rows], keys)]
    return "\n".join(lines)
