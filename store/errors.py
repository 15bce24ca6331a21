"""The one error that the command line turns into a message instead of a traceback."""


class UserError(Exception):
    """Something that the user can put right. The message says what failed, where, and the fix."""
