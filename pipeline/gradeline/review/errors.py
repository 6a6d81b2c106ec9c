"""Errors that a caller may want to tell apart from invalid input."""

from gradeline_stages.core.errors import GradelineError


class NotFoundError(GradelineError):
    """The requested piece does not exist."""


class ConflictError(GradelineError):
    """Another editor changed the data after it was read."""
