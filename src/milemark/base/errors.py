"""Errors that a user can act on. Commands print these as one paragraph, without a traceback."""

import errno
import re

DISK_IS_FULL = "The disk is full. Free some space, as with `milemark gc`, and run again."


class MilemarkError(Exception):
    """An error caused by bad input or a bad environment, and not by a bug.

    Its message names the cause, and commands print it without a traceback.

    Example::

        try:
            scenes = list(milemark.read("logs"))
        except milemark.MilemarkError as error:
            print(error)
    """


class SettingError(MilemarkError, ValueError):
    """A setting is unknown, of the wrong type or out of range."""


class TransientError(MilemarkError):
    """A fault of the moment, such as a killed process. The same work may succeed if tried again."""


class ServiceError(TransientError):
    def __init__(self, what: str, address: str, cause: object) -> None:
        first_line = str(cause).strip().partition("\n")[0]
        super().__init__(without_passwords(f"{what} at {address} cannot be used: {first_line}"))


def describe_error(error: object) -> str:
    """Return an error's message. A full disk reads the same, whichever write met it."""
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return DISK_IS_FULL
    return str(error)


def without_passwords(text: str) -> str:
    text = re.sub(r"(://[^/:@\s]*:)\S*@", r"\1***@", text)
    return re.sub(r"(password=)[^&\s]+", r"\1***", text)


def check_range(name: str, value: float, low: float, high: float) -> None:
    """Refuse a setting outside `low` to `high`, inclusive. NaN is outside every range."""
    if not low <= value <= high:
        raise SettingError(f"{name} is {value}, but must be between {low:,} and {high:,}.")


def check_version(what: object, found: object, supported: int) -> None:
    """Refuse stored data whose format this release does not know."""
    if found != supported:
        raise MilemarkError(
            f"{what} has format version {found}, and this Milemark reads version {supported}. "
            "Open it with the release that wrote it, or a newer one."
        )
