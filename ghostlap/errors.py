class GhostlapError(Exception):
    """A problem that the user can fix. The message names the cause and the next step."""


class BrokenInstall(GhostlapError):
    """A library is missing or does not start. Never report this as a fault in the user's file."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__
