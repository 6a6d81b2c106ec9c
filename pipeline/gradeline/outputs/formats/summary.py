"""Running counts of results."""

from collections import Counter
from dataclasses import dataclass, field

from gradeline_stages.core.result import Result

STATUSES = ("ok", "review", "empty", "failed")


@dataclass
class ResultSummary:
    """Counts and total value of the results added so far."""

    statuses: Counter[str] = field(default_factory=Counter)
    grades: Counter[tuple[str, str]] = field(default_factory=Counter)  # by grade and status
    defects: Counter[str] = field(default_factory=Counter)
    not_assessed: dict[str, None] = field(default_factory=dict)
    fields: Counter[str] = field(default_factory=Counter)  # by status
    review_fields: Counter[str] = field(default_factory=Counter)  # fields in review, by name
    value: float | None = None

    def add(self, result: Result) -> None:
        """Count `result`."""
        self.statuses[result.status] += 1
        if result.grade is not None:
            self.grades[result.grade, result.status] += 1
        for defect in result.defects:
            self.defects[defect.label] += 1
        for name, reading in (result.fields or {}).items():
            self.fields[reading.status] += 1
            if reading.status == "review":
                self.review_fields[name] += 1
        if result.not_assessed:
            self.not_assessed.update(dict.fromkeys(result.not_assessed))
        if result.value is not None:
            self.value = (self.value or 0) + result.value

    @property
    def pieces(self) -> int:
        return self.statuses.total()

    def format_lines(self, grades: list[str]) -> list[str]:
        """Return the summary as lines of text: statuses first, then `grades` in order."""
        lines = [", ".join(f"{status} {self.statuses[status]}" for status in STATUSES)]
        if self.fields:
            lines.append(f"fields: ok {self.fields['ok']}, review {self.fields['review']}")
        if self.statuses["ok"] and grades:
            lines.append(
                "ok by grade: "
                + ", ".join(f"{grade}: {self.grades[grade, 'ok']}" for grade in grades)
            )
        if self.value is not None:
            lines.append(f"value: {self.value:,.2f}")
        if self.not_assessed:
            lines.append(f"not assessed: {', '.join(self.not_assessed)}")
        return lines
