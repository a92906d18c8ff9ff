"""The errors that a user can act on. The command line prints them as one line; HTTP returns 4xx."""


class InputError(ValueError):
    """A user's input cannot be used. The message names the cause and the fix."""


class TooLargeError(InputError):
    """Input is past a stated limit."""


class NotFoundError(InputError):
    """A class, example, camera or track of that name does not exist."""


class UnavailableError(InputError):
    """A camera, library or file that the job needs is absent, busy or full."""
