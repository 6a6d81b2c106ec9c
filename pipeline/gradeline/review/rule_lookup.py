"""Resolve the rule versions that stored results name."""

import contextlib
import functools
import json
from pathlib import Path

from gradeline.jobs.rule_text import get_source_name
from gradeline.settings.presets import PRESET_DIRECTORY
from gradeline.store.queries import get_version_content
from gradeline.store.schema import open_for_reading
from gradeline_stages.core.errors import UsageError
from gradeline_stages.grading.rules.rule_set import Rules

CACHE_SIZE = 32


class RuleLookup:
    """Finds rules by `name@digest` version: in `store_path`, then `rule_file`, then the presets."""

    def __init__(self, store_path: Path | None, rule_file: Path | None) -> None:
        self._store_path = store_path
        self._rule_file = rule_file
        self._load_cached = functools.lru_cache(CACHE_SIZE)(self._load_rules)

    def get_rules(self, version: str) -> Rules:
        """Return the rules of `version`, or raise `UsageError` if they cannot be found."""
        return self._load_cached(version)

    def find_rule_file(self, version: str) -> Path | None:
        """Return the rule file or preset whose content has `version`, or None."""
        for path in filter(None, (self._rule_file, PRESET_DIRECTORY / get_source_name(version))):
            with contextlib.suppress(UsageError):
                if Rules.load(path).version == version:
                    return path
        return None

    def _load_rules(self, version: str) -> Rules:
        if self._store_path:
            with contextlib.closing(open_for_reading(self._store_path)) as connection:
                content = get_version_content(connection, version)
            if content is not None:
                return Rules(json.loads(content), get_source_name(version))
        if path := self.find_rule_file(version):
            return Rules.load(path)
        raise UsageError(f"the rules {version} are not in the store: give their file as --rules")
