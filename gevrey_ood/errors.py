"""The error that users are meant to read."""


class UserError(ValueError):
    """A fault that the user can mend. The command line prints it without a traceback."""


def one_line(cause: object, limit: int = 300) -> str:
    """An exception or its text, as a single line that fits inside a message."""
    text = " ".join(str(cause).split()) or type(cause).__name__
    return text if len(text) <= limit else f"{text[:limit]}…"
