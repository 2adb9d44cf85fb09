"""The error that users are meant to read."""


class UserError(ValueError):
    """A fault that the user can mend. The command line prints it without a traceback."""
