"""The exception for invalid input, settings and files."""


class UserError(ValueError):
    """An error that the user can correct. The message names the cause."""
