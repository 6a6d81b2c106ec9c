"""The errors that users see as messages, never as tracebacks."""

from collections.abc import Iterable
from difflib import get_close_matches


class GradelineError(Exception):
    """Base class of the errors whose message is shown to the user."""


class UsageError(GradelineError):
    """An invalid argument, config, rule file, model or data set: nothing can be graded."""


class BadInputError(GradelineError):
    """One input cannot be used: its piece fails, and processing continues."""


def suggest_closest(invalid: str, valid: Iterable[str]) -> str:
    """Return a sentence that suggests the item of `valid` that is closest to `invalid`."""
    by_lowercase = {word.lower(): word for word in valid}
    matches = [
        by_lowercase[word]
        for word in get_close_matches(invalid.lower(), by_lowercase, n=1, cutoff=0)
    ]
    return f"did you mean '{matches[0]}'?" if matches else "nothing is valid here."
