"""Errors that a user can fix. Callers branch on their type, never on their text."""


class FedmaskError(Exception):
    """Base class of all errors that are shown to the user as one line, "cause; remedy".

    Attributes:
        cause: What is wrong, with the file or parameter and its value.
        remedy: What the user should do, if the cause does not make that clear.
    """

    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)
        self.cause = cause
        self.remedy = remedy


class ConfigError(FedmaskError):
    """A command-line argument, setting or function parameter is invalid."""


class DataError(FedmaskError):
    """An image, video, annotation or other input file is invalid."""


class ModelError(FedmaskError):
    """A model file is invalid, or a model does not suit the requested operation."""


class StorageError(FedmaskError):
    """A state directory, database, key file or output directory is unusable."""


class NetworkError(FedmaskError):
    """A port cannot be opened, or a remote host cannot be used."""


def format_error(error: FedmaskError | OSError) -> str:
    """Return the one-line message for `error`, with the file name of an `OSError`."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error)


def get_first_line(error: Exception) -> str:
    """Return the first line of a library's error message, for use in a `cause`."""
    return str(error).partition("\n")[0]


def join_lines(error: Exception) -> str:
    """Return a library's multi-line error message as one line, for use in a `cause`."""
    return " ".join(str(error).split())
