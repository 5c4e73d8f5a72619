class Error(Exception):
    """A job failed. This class itself stands for a fault of I/O, of the device or of a rank."""

    __module__ = "tessera"


class BadJobError(Error, ValueError):
    """A keyword or an argument is wrong."""

    __module__ = "tessera"


class BadDataError(Error, ValueError):
    """A row, a file or a saved model is wrong."""

    __module__ = "tessera"


class DoesNotFitError(Error, MemoryError):
    """The job needs more memory than it may have."""

    __module__ = "tessera"


class DivergedError(Error, ArithmeticError):
    """The loss, a weight or a prediction is not finite."""

    __module__ = "tessera"


class JobWarning(UserWarning):
    """Something that a job's owner should know. `code` is one of those that the library's manual lists."""

    __module__ = "tessera"
    code = ""
