"""Rule files as editable text."""

import tomllib

from gradeline_stages.core.errors import UsageError
from gradeline_stages.grading.rules.rule_set import Rules


def parse_rules(text: str, source_name: str) -> Rules:
    """Parse the TOML `text`. Raises UsageError, whose message names `source_name`."""
    try:
        return Rules(tomllib.loads(text.removeprefix("\ufeff")), source_name)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"not valid TOML: {error}") from error


def check_grade_numbering(rules: Rules, previous_rules: Rules) -> None:
    """Raise UsageError if the grades of `rules` differ from those of `previous_rules`."""
    if rules.grades != previous_rules.grades:
        raise UsageError("grades: the sorter knows them by number, so they change only in the file")


def get_source_name(version: str) -> str:
    """Return a file name under which the same rules have the `name@digest` `version`."""
    return f"{version.rpartition('@')[0]}.toml"
