"""A rule file's grades, best first, and the tables that are keyed by them."""

from gradeline_stages.core.errors import suggest_closest


class RuleError(ValueError):
    """An error at `key` in a rule file."""

    def __init__(self, key: str, problem: object) -> None:
        super().__init__(f"{key}: {problem}")


class Grades(list[str]):
    def __init__(self, names: list[str]) -> None:
        super().__init__(names)
        self._indices = {name.casefold(): index for index, name in enumerate(names)}
        if len(self._indices) < len(names):
            raise RuleError("grades", "a grade is listed twice")

    def get_index(self, name: str, key: str) -> int:
        """Return the index of the grade `name`, in any case, or raise RuleError for `key`."""
        if (index := self._indices.get(name.strip().casefold())) is None:
            raise RuleError(key, f"'{name}' is not a grade: {suggest_closest(name, self)}")
        return index

    def index_table[Entry](self, table: dict[str, Entry], key: str) -> dict[int, Entry]:
        """Return `table` keyed and sorted by grade index, or raise RuleError for `key`."""
        keyed = {self.get_index(name, key): entry for name, entry in table.items()}
        if len(keyed) < len(table):
            raise RuleError(key, "a grade is given twice")
        return dict(sorted(keyed.items()))

    def list_entries[Entry](self, table: dict[str, Entry], key: str) -> list[Entry]:
        """Return the entry of `table` for every grade, or raise RuleError for `key`."""
        keyed = self.index_table(table, key)
        if missing := [name for index, name in enumerate(self) if index not in keyed]:
            raise RuleError(key, f"grade {missing[0]} is missing")
        return list(keyed.values())
