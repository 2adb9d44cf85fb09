"""The error that users are meant to read."""

import re
import traceback
from pathlib import Path


class UserError(ValueError):
    """A fault that the user can mend. The command line prints it without a traceback."""


class Damaged(UserError):
    """A file of a stored run cannot be read. Other runs are not affected."""


class CallFailed(UserError):
    """A model that reads text could not be asked. No measurement may pass over this."""


def one_line(cause: object, limit: int = 300) -> str:
    """An exception or its text, as a single line that fits inside a message."""
    text = " ".join(str(cause).split()) or type(cause).__name__
    return text if len(text) <= limit else f"{text[:limit]}…"


def where_raised(error: BaseException) -> str:
    """Such as ` (mine.py, line 7)`: the first place outside this package, where a user looks.

    A library's comes last, since torch stands between us and a user's module.
    """
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if Path(__file__).parent not in Path(f.filename).parents]
    theirs.sort(key=lambda frame: "site-packages" in Path(frame.filename).parts)
    return next((f" ({Path(f.filename).name}, line {f.lineno})" for f in theirs), "")


def is_out_of_memory(error: BaseException) -> bool:
    """Torch has no one class for this on every device."""
    words = re.search("out of memory|allocate memory|not enough memory|bad_alloc", str(error))
    return isinstance(error, MemoryError) or bool(words)
