"""Find and load a cutting list, with its rules."""

from pathlib import Path

from gradeline.settings.presets import find_toml, is_rule_file
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.schema import read_toml, validate_table
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.optimization.cutting_list import CuttingList
from gradeline_stages.optimization.schema import CuttingListFile


def load_cutting_list(
    name: str | Path, rules: Rules | None = None, base_directory: Path = Path()
) -> CuttingList:
    """Load the file `name` in `base_directory`, or the preset of that name. Raises UsageError.

    `rules` overrides the list's own `rules` key, which is relative to its file.
    """
    path = find_toml(name, "cutting_list", base_directory)
    table = read_toml(path)
    if is_rule_file(table):
        raise UsageError(f"{path} is a rule file, not a cutting list: give it as --rules")
    file = validate_table(CuttingListFile, table, str(path))
    if rules is None:
        if file.rules is None:
            raise UsageError(f"{path}: rules: name the rules of its grades, or pass --rules")
        rules = Rules.load(find_toml(file.rules, "rules", path.parent))
    return CuttingList(file, rules, str(path))
