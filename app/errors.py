"""The error that commands show to the user."""


class UserError(Exception):
    """A failure that the user can mend. Its message is shown with no traceback."""
