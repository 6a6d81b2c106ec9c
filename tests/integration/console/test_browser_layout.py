"""No view has anything cut off, on a tablet, a laptop or a wall display."""

import contextlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from gradeline.settings.presets import find_toml
from gradeline.store import shadow_trials
from gradeline.store.schema import open_for_editing
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.plan import Plan, Section
from gradeline_stages.core.result import Result
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.wood.rendering.thumbnail import encode_thumbnail
from support.boards import KNOT, MM_PER_PX, draw_board
from support.browser import expect
from support.console import KNOT_PX, create_store
from support.grading import grade_defects, make_defect

pytestmark = pytest.mark.browser
SCREEN_SIZES = [(768, 1024), (1280, 800), (1920, 1080)]
FIND_CLIPPED = Path(__file__).with_name("find_clipped.js").read_text()
MODELS = ("softwood@0123456789ab", "retrained-in-march@ba9876543210")
SECTION = Section(
    from_mm=0,
    to_mm=250,
    product="Clear finger-joint blank",
    product_number=1,
    value=1.5,
    probability=0.9,
    grade="III",
    status="ok",
    reasons=[],
)
PLAN = Plan(
    cutting_list="blanks@0123456789ab",
    axis="along",
    sections=[SECTION],
    value=1.5,
    uncut_value=1,
    yield_fraction=0.83,
)
SHOW_VIEW = """(view) => {
    history.replaceState(null, "", `#${view}`);
    dispatchEvent(new Event("hashchange"));
}"""


@pytest.fixture
def five_grade_store(tmp_path):
    """Pieces with a lot and a plan: a failed one, each grade, one in review; and a shadow trial."""
    rules = Rules.load(find_toml("en635", "rules"))
    knots = [make_defect("live_knot", size) for size in (0.5, 5)]
    knots[0].confidence = 0
    knots += [make_defect("dead_knot", size) for size in (3, 30, 70)]
    knots.append(make_defect("dead_knot", 19, probabilities={"live_knot": 0.45, "dead_knot": 0.55}))
    results = []
    for index, knot in enumerate([knots[0], *knots]):
        knot.bbox_px = KNOT_PX
        result = grade_defects(rules, knot, width=140, length=300, mm_per_px=(MM_PER_PX,) * 2)
        result.piece_id = f"infeed-camera-2027-03-01-{index:06d}~12"
        result.sorter_grade = result.grade if result.status == "ok" else "reinspect"
        result.lot = Lot("2027-0301-N1", "PO 70412", "Northern Forest Products", 22.0)
        result.model, result.plan = MODELS[0], PLAN
        results.append(result)
    results[0].fail("the image is damaged")
    thumbnail = encode_thumbnail(draw_board(KNOT).image, 2560)
    store = create_store(tmp_path / "line.db", results, [(None, thumbnail)], rules.as_json)
    pairs = Counter(shadow_trials.VerdictPair("ok", "III", "ok", grade) for grade in rules.grades)
    disagreement = shadow_trials.Disagreement(
        results[-1].piece_id, results[-2].to_json().decode(), []
    )
    with contextlib.closing(open_for_editing(store)) as connection, connection:
        trial_id = shadow_trials.update_trial(connection, MODELS, pairs, 0)
        shadow_trials.add_disagreement(connection, trial_id, disagreement)
    return store


def find_clipped_elements(page):
    """Return what is cut off in the current view, by screen width."""
    clipped = {}
    for width, height in SCREEN_SIZES:
        page.set_viewport_size({"width": width, "height": height})
        if descriptions := page.evaluate(FIND_CLIPPED):
            clipped[width] = descriptions
    return clipped


def find_clipped_views(page, selectors_by_view):
    """Return what is cut off in each tab and in the given views, once its selector matches."""
    expect(page.locator("nav a").first).to_be_visible()
    tabs = page.locator("nav a").evaluate_all("links => links.map(link => link.hash.slice(1))")
    clipped = {}
    for view, selector in (dict.fromkeys(tabs, ":scope > *") | selectors_by_view).items():
        page.evaluate(SHOW_VIEW, view)
        expect(page.locator(".view").locator(selector).first).to_be_attached()
        expect(page.get_by_text("This cannot be shown")).to_have_count(0)
        clipped[view] = find_clipped_elements(page)
    return {view: elements for view, elements in clipped.items() if elements}


def test_no_view_of_wood_is_cut_off(open_view, five_grade_store, map_directory):
    page = open_view("live", five_grade_store, map_directory)
    views = {"live": ".share", "history": "tbody tr", "shifts": "tbody tr", "models": ".face"}
    views["piece?n=7"] = ".face"
    assert find_clipped_views(page, views) == {}


def test_no_view_of_forms_is_cut_off(open_view, paper_batch, template):
    page = open_view("live", paper_batch, template)
    views = {"live": ".share", "history": "tbody tr", "piece?n=2": ".face", "piece?n=3": "image"}
    assert find_clipped_views(page, views) == {}
    page.evaluate(SHOW_VIEW, "templates")
    page.locator(".field-list").get_by_text("supplier").click()
    assert find_clipped_elements(page) == {}


def test_no_view_of_a_long_form_with_crops_is_cut_off(open_view, tmp_path):
    names = [f"quantity_delivered_{index}" for index in range(11)]
    fields = {name: FieldReading("NORTHERN FOREST PRODUCTS", 0.5, "review") for name in names}
    form = Result(source="a", piece_id="a", template="note", fields=fields)
    form.update_form_status()
    crop = encode_thumbnail(np.full((100, 800), 230, np.uint8), 800)
    store = create_store(tmp_path / "forms.db", [form], [(name, crop) for name in names], "{}")
    views = {"live": ".crop", "history": "tbody tr", "piece?n=1": ".crop"}
    assert find_clipped_views(open_view("live", store), views) == {}


def test_text_that_does_not_fit_its_box_is_reported(open_view, store):
    page = open_view("history", store)
    page.locator("button.primary").evaluate("button => button.style.width = '1em'")
    assert list(find_clipped_elements(page)) == [width for width, _ in SCREEN_SIZES]
