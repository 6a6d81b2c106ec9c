"""Formatting of metrics for reports."""

from collections import Counter


def compute_ratio(numerator: float, denominator: float) -> float | None:
    """Return `numerator / denominator` to 3 decimals, or None if `denominator` is 0."""
    return round(float(numerator / denominator), 3) if denominator else None


def to_nested_counts(counts: Counter[tuple[str, str]]) -> dict[str, dict[str, int]]:
    """Convert `counts` by (row, column) to a sorted mapping of row to column to count."""
    table: dict[str, dict[str, int]] = {}
    for (row, column), count in sorted(counts.items()):
        table.setdefault(row, {})[column] = count
    return table
