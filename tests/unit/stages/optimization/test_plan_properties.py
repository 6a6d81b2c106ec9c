"""Plans on random pieces, against exhaustive search over pieces that are graded one by one."""

import functools
import itertools
import math
import random

import msgspec
import numpy as np
import pytest

from gradeline_stages.optimization.valuation import Valuer
from support.grading import grade_defects, make_defect
from support.optimization import RULES, create_cutting_list, plan_defects

WIDTH, LENGTH = 100, 240
OPERATIONS = {
    "cross_cut": ["cross_cut"],
    "clip": ["clip"],
    "rip_and_cross_cut": ["rip", "cross_cut"],
}
SEEDS = range(12)


def generate_defect(rng, is_uncertain=False, labels=("knot", "hole", "crack", "edge_defect")):
    return make_defect(
        rng.choice(labels),
        rng.randint(2, 24),
        rng.randint(2, 30),
        x=rng.randint(0, WIDTH),
        y=rng.randint(0, LENGTH),
        confidence=rng.choice([0.3, 0.6, 0.8, 1.0]) if is_uncertain else 1.0,
        size_error=0.3 * is_uncertain,
    )


def generate_cutting_list(rng, operations):
    table = {"overgrading_factor": rng.choice([1, 2]), "product": []}
    for operation in operations:
        table[operation] = {
            "kerf": rng.choice([0, 3, 10]),
            "end_trim" if operation == "cross_cut" else "edge_trim": rng.choice([0, 4]),
            "clearance": rng.choice([0, 6]),
            "min_waste": rng.choice([0, 20]),
            "step": 10 if len(operations) == 2 else rng.choice([2, 5]),
            "one_section": rng.random() < 0.1,
        }
    for index, grade in enumerate("AABBC"):
        product = {
            "name": f"product {index}",
            "grade": grade,
            "price": rng.uniform(1, 2) * {"A": 900, "B": 500, "C": 100}[grade],
            "per": "m2",
            "exclude": rng.choice([[], ["open"]]),
        }
        if "cross_cut" in operations:
            product["length"] = rng.sample(range(30, 150), 1 if len(operations) == 2 else 2)
        if operations != ["cross_cut"]:
            product["width"] = rng.choice([17, 30, 45])
        table["product"].append(product)
    return table


def grade_alone(defects, rectangle, clearances=(0, 0)):
    """Return the result of a new piece that has the size and the defects of `rectangle`."""
    left, right, top, bottom = rectangle
    moved_defects = [
        msgspec.structs.replace(d, x_mm=d.x_mm - left, y_mm=d.y_mm - top)
        for d in defects
        if abs(2 * d.x_mm - left - right) < right - left + d.across_mm + 2 * clearances[0]
        and abs(2 * d.y_mm - top - bottom) < bottom - top + d.along_mm + 2 * clearances[1]
    ]
    return grade_defects(RULES, *moved_defects, width=right - left, length=bottom - top)


def is_eligible(result, product):
    is_excluded = product["exclude"] and any(d.label == "hole" for d in result.defects)
    return result.grade <= product["grade"] and not is_excluded


def search_exhaustively(saw, extent, sizes, get_value):
    """Return the best total of `get_value(start, end)` over every sequence that `saw` can cut."""
    if saw is None:
        return get_value(0, extent)
    trim, kerf, step = saw.get("end_trim", saw.get("edge_trim")), saw["kerf"], saw["step"]
    get_value = functools.cache(get_value)

    @functools.cache
    def search_after(previous_end):
        totals = [0]
        for start, size in itertools.product(range(trim, extent, step), sizes):
            if start + size > extent - trim:
                continue
            if previous_end is not None:
                slack = (start - previous_end - kerf) // step * step
                is_short_waste = saw["min_waste"] and 0 < slack < kerf + saw["min_waste"]
                if slack < 0 or is_short_waste or saw["one_section"]:
                    continue
            if (value := get_value(start, start + size)) > 0:
                totals.append(value + search_after(start + size))
        return max(totals)

    return search_after(None)


def compute_optimum(table, defects, is_uncertain):
    across_saw, along_saw = table.get("rip", table.get("clip")), table.get("cross_cut")
    clearances = [saw["clearance"] if saw else 0 for saw in (across_saw, along_saw)]
    products, cutting_list = table["product"], create_cutting_list(table)
    piece = grade_defects(RULES, *defects, width=WIDTH, length=LENGTH)
    valuer = Valuer([piece], cutting_list, np.zeros(len(products)), tuple(cutting_list.saws))

    def get_value(*rectangle):
        width, length = rectangle[1] - rectangle[0], rectangle[3] - rectangle[2]
        fits = [
            p.get("width", width) == width and length in p.get("length", [length]) for p in products
        ]
        if not any(fits):
            return 0
        if is_uncertain:  # a moved region has other draws, so the samples must be the piece's
            candidates = np.array([rectangle], float), np.arange(len(products))[None]
            losses = table["overgrading_factor"] * (1 - valuer.compute_probabilities(*candidates))
            factors = (valuer.find_eligible_products(*candidates) * (1 - losses))[0]
        else:
            result = grade_alone(defects, rectangle, clearances)
            factors = [is_eligible(result, product) for product in products]
        prices = [p["price"] * f * fit for p, f, fit in zip(products, factors, fits, strict=True)]
        return max(prices) * width * length / 1e6

    def get_strip_value(left, right):
        lengths = {length for product in products for length in product.get("length", [])}
        return search_exhaustively(
            along_saw, LENGTH, lengths, functools.partial(get_value, left, right)
        )

    widths = {product.get("width") for product in products}
    return search_exhaustively(across_saw, WIDTH, widths, get_strip_value)


def generate_case(operation, seed, is_uncertain):
    rng = random.Random(f"{operation} {seed}")
    table = generate_cutting_list(rng, OPERATIONS[operation])
    return table, [generate_defect(rng, is_uncertain) for _ in range(rng.randint(2, 8))]


def plan_case(table, defects):
    return plan_defects(table, *defects, width=WIDTH, length=LENGTH)


def get_rectangle(plan, section):
    if plan.axis == "across":
        return section.from_mm, section.to_mm, 0, LENGTH
    return section.left_mm or 0, section.right_mm or WIDTH, section.from_mm, section.to_mm


@pytest.mark.slow
@pytest.mark.parametrize("is_uncertain", [False, True])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_cuts_are_as_valuable_as_the_best_of_an_exhaustive_search(operation, is_uncertain):
    for seed in SEEDS:
        table, defects = generate_case(operation, seed, is_uncertain)
        expected = compute_optimum(table, defects, is_uncertain)
        assert plan_case(table, defects).value == pytest.approx(expected, abs=1e-3), seed


@pytest.mark.parametrize("operation", OPERATIONS)
def test_sections_are_a_kerf_apart_and_inside_the_piece(operation):
    for seed in SEEDS:
        table, defects = generate_case(operation, seed, is_uncertain=True)
        across_kerf = table.get("rip", table.get("clip", {})).get("kerf", 0)
        along_kerf = table.get("cross_cut", {}).get("kerf", 0)
        plan = plan_case(table, defects)
        rectangles = [get_rectangle(plan, section) for section in plan.sections]
        for left, right, top, bottom in rectangles:
            assert 0 <= left < right <= WIDTH
            assert 0 <= top < bottom <= LENGTH
        for first, second in itertools.combinations(rectangles, 2):
            is_same_strip = first[:2] == second[:2]
            gap = second[2] - first[3] if is_same_strip else second[0] - first[1]
            assert gap >= (along_kerf if is_same_strip else across_kerf), seed


@pytest.mark.parametrize("is_uncertain", [False, True])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_section_regraded_alone_has_its_stated_verdict(operation, is_uncertain):
    for seed in SEEDS:
        table, defects = generate_case(operation, seed, is_uncertain)
        products = {product["name"]: product for product in table["product"]}
        plan = plan_case(table, defects)
        for section in plan.sections:
            result = grade_alone(defects, get_rectangle(plan, section))
            assert section.grade == result.grade, seed
            assert section.reasons[: len(result.reasons)] == result.reasons
            if section.status == "ok":
                assert result.status == "ok"
                assert is_eligible(result, products[section.product]), seed


@pytest.mark.parametrize("operation", OPERATIONS)
def test_adding_a_defect_never_raises_the_value_of_cuts(operation):
    for seed in SEEDS:
        table, defects = generate_case(operation, seed, is_uncertain=True)
        values = [plan_case(table, defects[:count]).value for count in range(len(defects) + 1)]
        assert np.diff(values).max() < 1e-3, seed


def generate_patching_case(seed, is_uncertain):
    rng = random.Random(seed)
    dies = [
        {"name": name, "across": across, "along": along, "cost": rng.uniform(0.2, 1.5)}
        for name, across, along in (("small", 16, 20), ("boat", 18, 34), ("large", 28, 34))
    ]
    table = {
        "patch": {
            "classes": ["knot", "open"],
            "die": dies,
            "margin": 1,
            "max_count": rng.randint(2, 4),
            "counts_as": rng.choice(["patch", None]),
        },
        "product": [
            {"name": "face", "grade": "A", "price": 9},
            {"name": "back", "grade": "B", "price": 6},
            {"name": "core", "grade": "C", "price": 2},
        ],
    }
    return table, [generate_defect(rng, is_uncertain, ("knot", "hole")) for _ in range(5)]


def apply_patches(table, defects, dies):
    """Return the graded sheet with each of `defects` replaced by its item of `dies`, if any."""
    regions = [defect for defect, die in zip(defects, dies, strict=True) if not die]
    regions += [
        make_defect("patch", die["across"], die["along"], defect.x_mm, defect.y_mm)
        for defect, die in zip(defects, dies, strict=True)
        if die and table["patch"]["counts_as"]
    ]
    return grade_defects(RULES, *regions, width=WIDTH, length=LENGTH)


def iter_feasible_patches(table, defects):
    def can_cover(die, d):
        return (d.across_mm + 2 <= die["across"] <= 2 * min(d.x_mm, WIDTH - d.x_mm)) and (
            d.along_mm + 2 <= die["along"] <= 2 * min(d.y_mm, LENGTH - d.y_mm)
        )

    options = [[None, *(d for d in table["patch"]["die"] if can_cover(d, x))] for x in defects]
    for dies in itertools.product(*options):
        patches = [(defect, die) for defect, die in zip(defects, dies, strict=True) if die]
        if len(patches) <= table["patch"]["max_count"] and all(
            2 * abs(a.x_mm - b.x_mm) >= a_die["across"] + b_die["across"]
            or 2 * abs(a.y_mm - b.y_mm) >= a_die["along"] + b_die["along"]
            for (a, a_die), (b, b_die) in itertools.combinations(patches, 2)
        ):
            yield dies


def compute_patched_value(table, defects, dies):
    result = apply_patches(table, defects, dies)
    certain_defects = [
        msgspec.structs.replace(d, confidence=1, size_error=0)
        for d in result.defects
        if d.confidence >= 0.5
    ]
    reported_grade = grade_defects(RULES, *certain_defects, width=WIDTH, length=LENGTH).grade
    value = max(
        product["price"] * sum(p for g, p in result.grade_chances.items() if g <= product["grade"])
        for product in table["product"]
        if reported_grade <= product["grade"]
    )
    return value - math.fsum(die["cost"] for die in dies if die)


@pytest.mark.parametrize("is_uncertain", [False, True])
def test_patches_are_as_valuable_as_the_best_of_an_exhaustive_search(is_uncertain):
    patch_count = 0
    for seed in range(30):
        table, defects = generate_patching_case(seed, is_uncertain)
        expected = max(
            compute_patched_value(table, defects, dies)
            for dies in iter_feasible_patches(table, defects)
        )
        plan = plan_case(table, defects)
        assert plan.is_optimal
        assert plan.value == pytest.approx(expected, abs=1e-3), seed
        patch_count += len(plan.patches)
    assert patch_count > 10


def test_a_patched_sheet_is_feasible_and_regraded_has_its_stated_grade():
    for seed in range(30):
        table, defects = generate_patching_case(seed, is_uncertain=True)
        plan = plan_case(table, defects)
        dies_by_name = {die["name"]: die for die in table["patch"]["die"]}
        dies_by_center = {(p.x_mm, p.y_mm): dies_by_name[p.die] for p in plan.patches}
        dies = tuple(dies_by_center.get((defect.x_mm, defect.y_mm)) for defect in defects)
        assert dies in iter_feasible_patches(table, defects)
        assert plan.sections[0].grade == apply_patches(table, defects, dies).grade


def test_adding_a_defect_never_raises_the_value_of_a_patched_sheet():
    for seed in SEEDS:
        table, defects = generate_patching_case(seed, is_uncertain=True)
        values = [plan_case(table, defects[:count]).value for count in range(len(defects) + 1)]
        assert np.diff(values).max() < 1e-3, seed
