"""The root of the exception hierarchy of all three packages."""


class GastroriskError(Exception):
    """Base class of every gastrorisk exception. Messages must not contain patient data."""


class InputError(GastroriskError, ValueError):
    """An invalid file, directory, value or argument.

    The message gives the location, the cause and the fix.
    """
