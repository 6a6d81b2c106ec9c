"""Format rules as a table and notes, for people."""

from gradeline_stages.grading.rules.limits import DEFECT_KINDS, Limit
from gradeline_stages.grading.rules.quantities import MM_PER_UNIT, Quantity
from gradeline_stages.grading.rules.rule_set import Rules

RATE_SUFFIXES = {
    "piece": "",
    "m2": " per m²",
    "metre_of_width": " per metre of width",
    "worst_metre": " in the worst metre",
}
MEASURE_NAMES = {
    "across": "size across the grain",
    "along": "size along the grain",
    "mean_diameter": "mean diameter",
    "area": "area",
    "depth": "depth from the edge",
}


def format_rules_table(rules: Rules) -> list[list[str]]:
    """Return a header, then a row for each statistic of `rules`, with a column per grade."""
    by_key: dict[str, list[Limit]] = {}
    for limit in sorted(rules.limits, key=lambda limit: limit.file_index):
        by_key.setdefault(limit.key, []).append(limit)
    units, rows = rules.file.units, [["Rule", "Limit", *rules.grades]]
    for limits in by_key.values():
        first = limits[0]
        classes = ", ".join(first.classes)
        title = f"{first.name} ({classes})" if classes not in ("", first.name) else first.name
        cells = [
            _format_cell([limit for limit in limits if limit.grade == grade], units)
            for grade in range(len(rules.grades))
        ]
        rows.append([title, _format_statistic(first, units), *cells])
    if prices := rules.prices:
        rows.append(["price", f"per {prices.per}", *(f"{price:g}" for price in prices.prices)])
    return rows


def format_rules_notes(rules: Rules) -> list[str]:
    """Return a sentence for each setting of `rules` that the table does not show."""
    file, notes = rules.file, []
    if file.allowed:
        notes.append(f"Allowed in every grade: {', '.join(file.allowed)}.")
    if any(limit.per != "piece" for limit in rules.limits):
        fraction = "its share" if file.small_pieces == "pro_rata" else "the whole"
        notes.append(f"A piece smaller than a rate's unit gets {fraction} of the allowance.")
    if file.faces and rules.faces:
        bounds = zip(rules.grades, rules.faces.bounds, strict=True)
        others = (
            ", ".join(
                f"{g} needs {rules.grades[b]}" for g, b in bounds if b < len(rules.grades) - 1
            )
            or "nothing is asked"
        )
        description = f"the best face decides; of the others, {others}"
        description = "the worst face decides" if file.faces.combine == "worst" else description
        notes.append(
            f"Faces {', '.join(file.faces.names)}, named {file.faces.pattern}: {description}."
        )
    if rules.prices and rules.prices.trim_lengths_mm:
        lengths = ", ".join(
            f"{mm / MM_PER_UNIT[file.units]:g}" for mm in rules.prices.trim_lengths_mm
        )
        notes.append(f"Boards may be trimmed to {lengths} {file.units}.")
    if rules.losses is not None:
        notes.append("In doubt, the grade of least expected loss is given.")
    notes.append(
        f"A piece goes to review if its grade is under {file.review.least_certainty:.0%} certain."
    )
    if file.source:
        notes.append(f"Source: {file.source}")
    notes += [f"{r.name or ', '.join(r.classes)}: {r.source}." for r in file.rule if r.source]
    return notes


def _format_statistic(limit: Limit, units: str) -> str:
    if limit.kind not in DEFECT_KINDS:
        return "at least" if limit.kind.startswith("min") else "at most"
    measure = MEASURE_NAMES[limit.measure]
    words = {
        "max_size": measure,
        "max_count": "number",
        "max_sum": f"summed {measure}",
        "max_area_percent": "share of the area",
    }[limit.kind] + RATE_SUFFIXES[limit.per]
    if limit.zone != "anywhere":
        words += (
            f", within {_format_quantity(limit.zone_width, 'length', units)} of an {limit.zone}"
        )
    if any(limit.ignore):
        dimension = "area" if limit.measure == "area" else "length"
        words += f", ignoring up to {_format_quantity(limit.ignore, dimension, units)}"
    return words


def _format_cell(limits: list[Limit], units: str) -> str:
    if not limits:
        return "any"
    amounts = [_format_quantity(limit.bound, limit.dimension, units) for limit in limits]
    if not limits[0].exceptions:
        return amounts[0]
    return f"{amounts[0]}; {limits[0].exceptions} up to {amounts[1] if amounts[1:] else 'any size'}"


def _format_quantity(quantity: Quantity, dimension: str, units: str) -> str:
    power, unit = {"length": (1, f" {units}"), "area": (2, f" {units}²"), "percent": (0, "%")}.get(
        dimension, (0, "")
    )
    terms = [
        f"{100 * fraction:.3g}% of {side}"
        for fraction, side in zip(quantity[1:], ("width", "length"), strict=True)
        if fraction
    ]
    if quantity.constant:
        terms.append(f"{round(quantity.constant / MM_PER_UNIT[units] ** power, 4):g}{unit}")
    return " + ".join(terms) or "none"
